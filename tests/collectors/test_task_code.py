"""The helper that reads a running task's code, and says if it is the same for all tasks."""

import os
import shutil
import subprocess
import sys

import pytest

from slurm_profile.collectors.tasks.answer import HELPER, SAME_FOR_ALL
from support import require

PYTHON = "print(flush=True)\ninput()\n"
R = 'cat("\\n")\nreadLines("stdin")\n'
SHELL = "echo\nread line\n"
C = """#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(void) { puts(""); fflush(stdout); getchar(); return %s; }
"""
# Never called, so that it needs no variable or package.
UNCALLED = "def f():\n    %s\n"


@pytest.fixture
def is_same(tmp_path):
    """Writes the files, starts the command among them, and asks the helper about it."""

    def ask(command, files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, cwd=tmp_path, **pipes) as task:
            assert task.stdout.readline() == b"\n"
            helper = [sys.executable, "-m", HELPER, "0", str(task.pid)]
            done = subprocess.run(helper, capture_output=True, text=True, check=True, timeout=30)
            task.kill()
        return done.stdout.strip() == SAME_FOR_ALL

    return ask


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("import json, numpy as np  # Both are known.", True),
        ("# It does not read SLURM_PROCID.\n    pass", True),
        ("os.environ['CUDA_VISIBLE_DEVICES'] = '0'", True),
        ("os.environ['SLURM_PROCID']", False),
        ("os.environ.get('CUDA_VISIBLE_DEVICES')", False),
        ("random.seed(os.getpid())", False),
        ("open(name, 'x')", False),
        ("for name in names:\n        if os.path.exists(name):\n            continue", False),
        ("import lightning", False),
        ("importlib.import_module(name)", False),
    ],
)
def test_a_python_script_is_judged_by_what_it_mentions(is_same, line, expected):
    assert is_same([sys.executable, "a.py"], {"a.py": UNCALLED % line + PYTHON}) is expected


@pytest.mark.parametrize("command", [["a.py"], ["-m", "a"], ["-c", "import a"]])
@pytest.mark.parametrize(("variable", "expected"), [("HOME", True), ("LOCAL_RANK", False)])
def test_the_users_modules_are_followed(is_same, command, variable, expected):
    files = {
        "a.py": f"from own import (\n    first,  # Its part.\n)\n{PYTHON}",
        "own/__init__.py": "",
        "own/first.py": "from . import second as other",
        "own/second.py": UNCALLED % f"os.environ['{variable}']",
    }
    assert is_same([sys.executable, *command], files) is expected


def test_settings_that_name_a_rank_count(is_same):
    files = {"a.py": PYTHON, "run.yaml": "seed: ${oc.env:SLURM_PROCID}"}
    assert not is_same([sys.executable, "a.py", "--config=run.yaml"], files)


def test_a_script_that_is_too_long_is_not_judged(is_same):
    assert not is_same([sys.executable, "a.py"], {"a.py": PYTHON + "\n" * (1 << 20)})


def test_a_named_pipe_among_the_arguments_is_not_opened(is_same, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert is_same([sys.executable, "a.py", "pipe"], {"a.py": PYTHON})


@pytest.mark.parametrize(
    ("line", "expected"),
    [("mkdir -p out", True), ("n=$SLURM_LOCALID", False), ("mkdir claimed || exit", False)],
)
def test_a_shell_script_is_read_with_what_it_sources(is_same, line, expected):
    assert is_same(["bash", "a.sh"], {"a.sh": f". ./b.sh\n{SHELL}", "b.sh": line}) is expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("library(stats)", True),
        ('Sys.getenv("SLURM_PROCID")', False),
        ("pbdMPI::init()", False),
        ("source(name)", False),
    ],
)
def test_an_r_script_is_read_with_what_it_sources(is_same, line, expected):
    require(shutil.which("Rscript"), "R is not installed")
    files = {"a.R": f'source("b.R")\n{R}', "b.R": f"f <- function() {line}\n"}
    assert is_same(["Rscript", "a.R"], files) is expected


@pytest.mark.parametrize(
    ("value", "flags", "expected"),
    [
        ("0", [], True),
        ('!getenv("SLURM_PROCID")', [], False),
        ("getpid()", [], False),
        ("0", ["-static"], False),
    ],
)
def test_an_executable_is_judged_by_its_words_and_calls(is_same, tmp_path, value, flags, expected):
    require(shutil.which("gcc"), "gcc is not installed")
    build = ["gcc", "-x", "c", "-", "-o", tmp_path / "app", *flags]
    subprocess.run(build, input=C % value, text=True, check=True)
    assert is_same(["./app"], {}) is expected
