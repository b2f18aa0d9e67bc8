"""The configs for Snakemake and Nextflow keep what the user has set, and let retries grow."""

import os
import shutil
import subprocess
import sys
import time

import pytest
import yaml

from support import EPOCH, profjob, record, write_tree

RUN = "5b1e0c7a-1111-4222-8333-944445555666"
HEADER = (
    "JobID|JobName|User|State|Submit|Start|End|Timelimit|NNodes|AllocCPUS|ReqMem|TotalCPU|MaxRSS|"
    "NTasks|Comment"
)
CLUSTER = "set-resources:\n  train: {slurm_partition: gpu, gpu: 2, mem: 64GB}\nlatency-wait: 9\n"
DEFAULT = "default-resources: [slurm_account=lab]\nretries: 2\nconfigfile: own.yaml\n"
SNAKEFILE = """
rule train:
    output: "done"
    resources: mem_mb=lambda wildcards, attempt: 65536 * attempt
    shell: "echo {resources.slurm_partition} {resources.gpu} {resources.slurm_account} "
           "{resources.mem_mb} {resources.runtime} >>asked; false"
"""


def import_job(name, comment="", memory="64G"):
    """One job that used 700 MiB for 10 minutes, of a day."""
    times = [time.strftime("%FT%T", time.localtime(EPOCH + s)) for s in (0, 0, 600)]
    common = f"COMPLETED|{'|'.join(times)}|1-00:00:00|1|1"
    rows = [f"1|{name}|ada|{common}|{memory}|10:00|||{comment}"]
    rows.append(f"1.batch|batch||{common}||10:00|700M|1|")
    profjob("import", "-", input="\n".join([HEADER, *rows]))


def tuned(home, *options):
    import_job(RUN, "rule_train")
    files = {"cluster/config.yaml": CLUSTER, "profiles/default/config.yaml": DEFAULT}
    write_tree(home, files | {"Snakefile": SNAKEFILE, "profiles/default/own.yaml": "a: 1"})
    return profjob("workflow", "1", "--config=snakemake", *options, cwd=home).stdout


def test_a_snakemake_profile_keeps_the_users_own(home):
    assert yaml.safe_load(tuned(home, "--profile", "cluster")) == {
        "default-resources": ["slurm_account=lab"],
        "retries": 2,
        "configfile": str(home / "profiles/default/own.yaml"),
        "set-resources": {
            "train": {
                "slurm_partition": "gpu",
                "gpu": 2,
                "mem_mb": "900 if attempt == 1 else 65536 * (attempt - 1)",
                "runtime": "15 if attempt == 1 else 1440 * (attempt - 1)",
            }
        },
    }


@pytest.mark.parametrize("text", ["", "a: [", "set-resources: [train]", "__use_yte__: true"])
def test_a_profile_that_cannot_be_kept_is_refused(home, text):
    import_job(RUN, "rule_train")
    write_tree(home, {"own/config.yaml": text})
    done = profjob("workflow", "1", "--config=snakemake", "--profile=own", cwd=home, status=2)
    assert (done.stdout, "own/config.yaml" in done.stderr) == ("", True)


@pytest.mark.parametrize(
    ("memory", "closure"),
    [
        ("6G", "task.attempt == 1 ? 900.MB : 6144.MB * (task.attempt - 1)"),
        ("1700M", "900.MB * task.attempt"),
    ],
)
def test_a_nextflow_task_asks_for_more_at_each_retry(memory, closure):
    import_job("nf-ALIGN_(a)", memory=memory)
    config = profjob("workflow", "1", "--config=nextflow").stdout
    assert f"memory = {{ {closure} }}\n" in config
    assert "cpus =" not in config


def test_a_refusal_by_sacct_is_said(home):
    record()
    write_tree(home, {"bin/sacct": "#!/bin/sh\necho 'sacct: error: Too wide a range' >&2; exit 1"})
    (home / "bin/sacct").chmod(0o755)
    env = os.environ | {"PATH": f"{home}/bin:{os.environ['PATH']}"}
    words = "`sacct` refused: Too wide a range."
    assert words in profjob("workflow", "1", env=env).stdout
    assert words in profjob("workflow", "2", env=env, status=2).stderr


if os.environ.get("PROFJOB_TEST_ALL_PROGRAMS"):

    def test_snakemake_keeps_partition_and_gpus_and_grows_on_retries(home):
        if not (snakemake := shutil.which("snakemake")):
            subprocess.run([sys.executable, "-m", "venv", home / "venv"], check=True)
            subprocess.run([home / "venv/bin/pip", "-q", "install", "snakemake"], check=True)
            snakemake = home / "venv/bin/snakemake"
        write_tree(home, {"tuned/config.yaml": tuned(home, "--profile", "cluster")})
        subprocess.run([snakemake, "-c1", "--profile=cluster", "--workflow-profile=tuned"])
        assert (home / "asked").read_text().splitlines() == [
            "gpu 2 lab 900 15",
            "gpu 2 lab 65536 1440",
            "gpu 2 lab 131072 2880",
        ]
