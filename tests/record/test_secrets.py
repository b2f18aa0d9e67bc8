import shlex

import pytest

from slurm_profile.record.identity import program_name
from slurm_profile.record.secrets import masked_command


@pytest.mark.parametrize(
    "line",
    [
        "app --token=XYZ",
        "app --hf_token XYZ",
        "app '--password=two XYZ'",
        "app --apiKey=XYZ",
        "env AWS_SECRET_ACCESS_KEY=XYZ app",
        "git clone https://me:XYZ@example.org/repo",
        "git clone https://XYZ@example.org/repo",
        "curl -H 'Authorization: Bearer XYZ'",
        "curl 'https://example.org/?a=1&api_key=XYZ'",
        "sh -c 'PGPASSWORD=XYZ psql; app --secret XYZ'",
        """app --config '{"token": "XYZ"}'""",
        "srun --export=ALL,HF_TOKEN=XYZ app",
    ],
)
def test_a_secret_is_masked(line):
    masked = masked_command(shlex.split(line))
    assert "XYZ" not in masked
    assert "***" in masked


def test_ordinary_arguments_are_kept():
    line = "app --max_tokens=5 --tokenizer bert --bypass 1 --keys 3 'a b' me@host:data"
    assert masked_command(shlex.split(line)) == line


def test_a_huge_command_is_cut():
    assert len(masked_command(["app", *["--key"] * 100_000])) < 5000
    assert len(masked_command(["app", "-" * 10**6 + "key"])) < 5000


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("./bin/gmx mdrun", "gmx"),
        ("python3.12 -u src/train.py --fast", "train.py"),
        ("python -m pkg.tool", "pkg.tool"),
        ("bash -c 'a; b'", "bash"),
        ("mpirun -np 4 env A=1 ./solver", "solver"),
        ("srun -p large --mem 4G ./solver", "solver"),
    ],
)
def test_a_job_is_named_after_its_program(line, name):
    assert program_name(shlex.split(line)) == name
