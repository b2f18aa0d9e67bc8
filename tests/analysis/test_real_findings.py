"""Findings from workloads that really run. The healthy ones are their near misses."""

import os
import subprocess
import sys

import pytest

from support import MIB, PROGRAMS, profjob, require, shown

pytestmark = pytest.mark.alone  # Beside other work, a job also gets the finding `contention`.


@pytest.fixture
def hasty(home):
    """A site that judges short jobs, and calls a short pause a stall."""
    with (home / "settings.toml").open("a") as settings:
        settings.write("[thresholds]\nshortest_s = 1\nstalled_s = 1.5\n")


def behave(name, seconds):
    return [sys.executable, str(PROGRAMS / "behave.py"), name, str(seconds)]


def findings(command, cpus=2):
    every = sorted(os.sched_getaffinity(0))
    require(len(every) >= cpus, f"this needs {cpus} CPUs")
    off = ["python_bound"]  # Python only stands in for a program here.
    with open(os.environ["PROFJOB_CONFIG"], "r+") as settings:
        settings.write("" if "[findings]" in settings.read() else f"[findings]\noff = {off}\n")
    profjob(
        "--name", "app", "--", *command, preexec_fn=lambda: os.sched_setaffinity(0, every[:cpus])
    )
    return {finding["id"]: finding for finding in shown()["findings"]}


@pytest.mark.parametrize(
    ("name", "cpus", "found", "words"),
    [
        ("four_workers", 1, "oversubscribed", "busy threads shared 1 CPU."),
        ("long_serial_start", 2, "serial_phase", "mostly at its start"),
        ("uneven_workers", 2, "imbalance", "unevenly over 2 processes"),
        ("hang", 2, "stalled", "to its end, it used no CPU"),
        ("synced_writes", 2, "io_bound", "of its time on files"),
        ("tiny_writes", 2, "small_io", "tiny writes"),
    ],
)
def test_a_fault_gives_one_finding(hasty, name, cpus, found, words):
    raised = findings(behave(name, 3), cpus)
    assert list(raised) == [found]
    assert words in raised[found]["message"]
    assert "At stake: " in raised[found]["message"]
    assert raised[found]["core_hours"] > 0


def test_a_leak_far_from_any_limit_is_found_and_has_no_stake(hasty):
    raised = findings(behave("leak", 3))
    assert list(raised) == ["memory_growth"]
    assert "At that rate it meets" in raised["memory_growth"]["message"]
    assert raised["memory_growth"]["core_hours"] is None


@pytest.mark.parametrize(
    "name",
    [
        "serial",
        "short_pause",
        "loads_then_computes",
        "buffered_log",
        "many_short_programs",
        "compresses_in_bursts",
        "even_workers",
        "short_serial_start",
        "threads_and_idle_helpers",
        "checkpoints",
    ],
)
def test_a_healthy_workload_gives_none(name):
    assert findings(behave(name, 5.2)) == {}


def test_a_very_short_job_gives_none():
    assert findings(behave("four_workers", 1), cpus=1) == {}


@pytest.mark.parametrize(("niceness", "found"), [(0, ["contention"]), (19, [])])
def test_a_neighbour_that_takes_the_cpu(hasty, niceness, found):
    def beside():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        os.nice(niceness)

    with subprocess.Popen(behave("serial", 60), preexec_fn=beside) as neighbour:
        try:
            raised = findings(behave("serial", 2), cpus=1)
        finally:
            neighbour.kill()
    assert list(raised) == found


def test_a_run_that_is_slower_than_before_names_what_changed(hasty, home, monkeypatch):
    command = ["sh", "-c", f'exec "$@" $(cat {home}/length)', "sh", *behave("serial", 0)[:-1]]
    for seconds, modules in (
        (1.2, "gcc/12:fftw/3"),
        (1.2, "gcc/12:fftw/3"),
        (1.1, "gcc/12:fftw/3"),
    ):
        (home / "length").write_text(str(seconds))
        monkeypatch.setenv("LOADEDMODULES", modules)
        assert findings(command) == {}
    (home / "length").write_text("2.6")
    monkeypatch.setenv("LOADEDMODULES", "gcc/13:fftw/3")
    message = findings(command)["regression"]["message"]
    assert "slower than its 3 earlier runs" in message
    assert "the modules went from `gcc/12` to `gcc/13`" in message


@pytest.mark.parametrize(("watts", "found"), [(77, ["gpu_underfilled"]), (380, [])])
def test_the_published_card_that_was_busy_and_nearly_empty(hasty, gpu_node, watts, found):
    node = gpu_node([0])
    node.set(0, busy=99, total_bytes=24564 * MIB, used_bytes=524 * MIB, limit_mw=450_000)
    node.set(0, power_mw=watts * 1000, counter_w=watts)
    raised = findings(["sh", "-c", node.program(0, mib=524, percent=99, readings=15) + "; :"])
    assert list(raised) == found
    for finding in raised.values():
        assert "W of 450 W and held 524 MiB of 24 GiB" in finding["message"]
        assert "MPS" in finding["fix"]
        assert "saves no memory" in finding["fix"]
