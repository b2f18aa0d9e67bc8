"""The casebook of `make bench-advice`: its cases, its scoring, and a real run of a few."""

import dataclasses
import importlib
import json
import shutil
import subprocess

import pytest

from slurm_profile.analysis.findings import IDS
from support import GIB, ROOT, require

ADVICE = ROOT / "benchmarks/advice"
FAILURE_KINDS = {
    "cannot_allocate",
    "crash",
    "java_heap",
    "missing_command",
    "missing_file",
    "missing_module",
    "no_permission",
    "other_rank",
}


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(ADVICE)
    return importlib.import_module


@pytest.fixture
def cases(module):
    return module("casebook").read_cases()


@pytest.fixture
def outcome(module):
    """Makes an outcome from how its first and its second run differ from a plain one."""
    request = {"cpus": 2, "gpus": 0, "mem_bytes": GIB, "time_limit_s": 600}
    ending = {"state": "COMPLETED", "is_done": True, "elapsed_s": 10, "mem_peak_bytes": GIB / 2}
    advice = {"findings": [], "failure_cause": None, "notes": [], "suggested_sbatch": None}
    plain = module("runs").Run("1", "", log=[], corrected_script="", **request, **ending, **advice)

    def make(first, second, **case):
        runs = [dataclasses.replace(plain, **changes) for changes in (first, second)]
        times = [[run.elapsed_s] for run in runs]
        return module("score").Outcome(module("casebook").Case("", "", "", **case), *runs, *times)

    return make


def test_there_are_eighty_cases_and_a_third_are_healthy(cases):
    assert len(cases) >= 80
    assert 3 * sum(case.is_healthy for case in cases) >= len(cases)


def test_cases_name_only_known_causes(cases):
    named = {name for case in cases for name in case.cause + case.also}
    assert named <= {*IDS, *FAILURE_KINDS}


def test_each_knob_and_mend_is_in_its_script(cases):
    for case in cases:
        assert all(text in case.script for text in [*case.knobs.values(), *case.mend[:1]]), case


TIMEOUT = {"state": "TIMEOUT", "is_done": False}
FAILED = {"state": "FAILED", "is_done": False}
ANNOUNCED = {"findings": [{"id": "idle_cores", "fix": "It may take up to 20% more."}]}


@pytest.mark.parametrize(
    ("first", "second", "is_better", "is_harmed"),
    [
        ({}, {"cpus": 1, "elapsed_s": 10.9}, True, False),
        ({}, {"cpus": 1, "elapsed_s": 11.1}, False, True),
        (ANNOUNCED, {"cpus": 1, "elapsed_s": 12}, False, False),
        ({}, {"mem_bytes": GIB / 4}, False, True),
        ({}, FAILED, False, True),
        (FAILED, FAILED | {"cpus": 1}, False, False),
        (TIMEOUT, TIMEOUT, False, True),
        (TIMEOUT, {"elapsed_s": 99}, True, False),
    ],
)
def test_a_next_run_is_better_or_harmed_or_neither(outcome, first, second, is_better, is_harmed):
    found = outcome(first, second)
    assert (bool(found.gains), bool(found.harms)) == (is_better, is_harmed)


def test_an_endless_job_is_harmed_only_by_more_time(outcome):
    assert outcome(TIMEOUT, TIMEOUT | {"cpus": 1}, is_endless=True).gains == ["less cpus"]
    assert outcome(TIMEOUT, TIMEOUT | {"time_limit_s": 1200}, is_endless=True).harms


def test_needs_set_the_knobs_and_only_a_named_cause_is_mended(module, outcome):
    needs = {"workers": 3, "threads": None, "heap_bytes": 2 * GIB}
    script = "java -Xmx1g A --workers 0 -t 8; java B typo"
    first = {"corrected_script": script, "findings": [{"id": "java_heap", "needs": needs}]}
    edits = {"knobs": {"workers": "--workers ", "threads": "-t "}, "mend": ["typo", "right"]}
    for cause, word in (("java_heap", "right"), ("missing_file", "typo")):
        found = outcome(first, {}, cause=[cause], **edits)
        followed = module("follow").next_script(found.case, found.first)
        assert followed == f"java -Xmx2048m A --workers 3 -t 8; java -Xmx2048m B {word}"


@pytest.mark.alone
def test_following_the_advice_helps_the_quick_cases(installed, tmp_path):
    for program in ("lmp", "bwa", "samtools", "mariadb-install-db"):
        require(shutil.which(program), f"{program} is not installed")
    results = tmp_path / "results.json"
    command = [installed / "venv/bin/python", "-B", ADVICE, "--quick", "--json", results]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for found in json.loads(results.read_text())["cases"]:
        if found["case"]["cause"]:
            assert found["is_named"] and found["gains"], done.stdout
