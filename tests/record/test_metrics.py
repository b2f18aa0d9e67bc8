"""One table of metrics: both recorders fill it alike, and a new metric needs nothing else."""

import csv
import json
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import support
from site_install import LoneAgent
from slurm_profile.model.metrics import NODE, SUM
from slurm_profile.model.usage import UNLABELLED
from slurm_profile.store.reader import read_recording
from support import MIB, ROOT, profjob, shown, wait_for

WORKLOAD = """
import os, sys, threading, time
sys.stdin.readline()
held = b"x" * (200 << 20)
threading.Thread(target=time.sleep, args=[60], daemon=True).start()
with open("data", "wb", buffering=0) as file:
    for _ in range(2000):
        file.write(held[: 32 << 10])
    os.fsync(file.fileno())
with open("data", "rb", buffering=0) as file:
    while file.read(32 << 10):
        pass
while time.process_time() < 2:
    sum(range(10_000))
time.sleep(1)
"""
# How far two recorders may differ, beyond a tenth. They sample at different moments, and only one
# of them starts before the workload does.
SLACK = {"s": 0.3, "B": 4 * MIB, "": 1.01, "%": 0.1}
SAMPLED = {"context_switches": 300, "read_calls": 100, "major_faults": 50, "blocked_s": 1}

MORE_COLLECTORS = {
    "example_heat": """
from slurm_profile.collectors.base import Collector, InHelper

class Weather(Collector):
    subject = "the weather"
    def __init__(self, job): ...
    def read(self): return {"node_example_c": 21}

def start(job): return InHelper(f"{__name__}:Weather", Weather.subject)
""",
    "places": """
from slurm_profile.collectors.base import Collector

class Mounts(Collector):
    subject = "its mounts"
    def read(self): return {"/home": {"example_bytes": 5}, "/<b>": {"example_bytes": 2048}}

def start(job): return Mounts()
""",
}
MORE_METRICS = """
Metric("node_example_c", CELSIUS, "Heat", NODE, PEAK, PEAK, collector="example_heat"),
Metric("example_bytes", BYTES, "Moved", JOB, SUM, SUM, "places", Label("place", str)),
"""


@pytest.fixture
def agent(home):
    made = LoneAgent(home)
    yield made
    made.close()


def recorded_by_both(agent, store):
    """The wrapper is around the step's daemon, so both see the very same processes."""
    agent.start()
    assert agent.hook("prolog", SLURM_JOB_CPUS_PER_NODE="1") == 0
    wait_for(agent.recordings)
    (agent.home / "workload.py").write_text(WORKLOAD)
    step = 'exec -a "slurmstepd: [7.batch]" ./slurmstepd -c "$0 workload.py; sleep 0.3"'
    command = [support.PROFJOB, "-q", "--", "bash", "-c", step, sys.executable]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as wrapper:
        wait_for(lambda: any(r.header.tasks for r in agent.recordings()))
    assert wrapper.returncode == 0
    (agent.home / "ended.7").touch()
    assert agent.hook("epilog") == 0
    (path,) = store.glob("recordings/*/*/*.sqlite")
    return read_recording(str(path)), agent.completed("7")


def test_both_recorders_agree_on_every_metric_of_one_workload(agent, store):
    wrapped, watched = (each.totals for each in recorded_by_both(agent, store))
    assert wrapped.cpu_s == pytest.approx(2, abs=0.2)
    assert wrapped.written_bytes == pytest.approx(2000 * 32 << 10, rel=0.01)
    for name, metric in UNLABELLED.metrics.items():
        ours, theirs = getattr(wrapped, name), getattr(watched, name)
        assert (ours is None) == (theirs is None), name
        if ours is not None and (metric.scope, metric.over_time) == (NODE, SUM):
            assert ours <= theirs + 0.1, name  # The agent has read the node for longer.
        elif ours is not None:
            slack = SAMPLED.get(name, SLACK.get(metric.unit.name, 1))
            assert abs(ours - theirs) <= slack + max(ours, theirs) / 10, name


@pytest.fixture
def extended(home, monkeypatch):
    """A copy of profjob with the metric of CONTRIBUTING.md, one in a helper, and a labelled one."""
    package = home / "copy/slurm_profile"
    shutil.copytree(ROOT / "slurm_profile", package)
    shutil.copytree(ROOT / "templates", package / "templates")
    blocks = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text())
    collector, declaration = (
        textwrap.dedent(block).strip().replace("open_files", "example") for block in blocks
    )
    for name, code in (MORE_COLLECTORS | {"example": collector}).items():
        (package / f"collectors/{name}.py").write_text(code)
    table = package / "model/metrics.py"
    table.write_text(f"{table.read_text().rstrip()[:-1]}{declaration},{MORE_METRICS})")

    def use():
        """As after `pip install --target`, the only install that may be on PYTHONPATH."""
        (package.parent / "bin").mkdir()
        for name in ("profjob", "_profjob"):
            shutil.copy(Path(support.PROFJOB).with_name(name), package.parent / "bin")
        monkeypatch.setattr(support, "PROFJOB", str(package.parent / "bin/profjob"))
        monkeypatch.setenv("PYTHONPATH", str(package.parent))

    return use


def test_a_new_metric_shows_in_both_recorders_and_everywhere(agent, store, extended, monkeypatch):
    extended()
    recorded_by_both(agent, store)
    for folder in (store, next(agent.store.iterdir())):
        monkeypatch.setenv("PROFJOB_HOME", str(folder))
        job = shown()
        assert 3 <= job["example"] < 30
        assert job["node_example_c"] == 21
        assert [each["place"] for each in job["places"]] == ["/home", "/<b>"]
        assert job["places"][1]["example_bytes"] == pytest.approx(2048, rel=0.05)
        rows = list(csv.DictReader(profjob("export", "last").stdout.splitlines()))
        assert max(int(row["example"] or 0) for row in rows) == job["example"]
        by_mount = json.loads(profjob("export", "last", "--places", "--format=json").stdout)
        assert {row["place"] for row in by_mount["samples"]} == {"/home", "/<b>"}
        page = profjob("report", "last", "-o", "-").stdout
        assert f"<dt>Open files, at most</dt><dd>{job['example']}</dd>" in page
        assert "<dt>Heat</dt><dd>21 °C</dd>" in page
        assert "/&lt;b&gt;" in page


def test_code_that_knows_a_newer_column_and_table_reads_an_older_recording(extended):
    profjob("--", "sleep", "0.2")
    before = shown()
    extended()
    assert shown() == before | {"example": None, "node_example_c": None, "places": []}
    assert "example" in profjob("export", "last").stdout
    assert len(profjob("export", "last", "--places").stdout.splitlines()) == 1
    assert (
        "Heat" in profjob("report", "last", "-o", "-").stdout.partition("What was not measured")[2]
    )
