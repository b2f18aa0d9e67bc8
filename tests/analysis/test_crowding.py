"""Fewer workers are advised only where that may save time."""

import pytest

from profile_rows import profile_tables
from slurm_profile.model.profile import PythonHotspot
from slurm_profile.model.recording import CoreUse, ProcessUse
from slurm_profile.model.wall import WallSampling, WallUse
from support import judged, record


def oversubscribed(processes, shares, more_tables=()):
    """The finding for four busy threads on one CPU. `shares` are those of its profile."""
    workers = [ProcessUse(pid, 1, "app", 0.0, 600 / processes, 600.0) for pid in range(processes)]
    tables = [[CoreUse(0, 600.0)], workers, *more_tables]
    if shares:
        tables += profile_tables(9000, {kind: 600 * share for kind, share in shares.items()})
    request = {"form": "", "tasks": 1, "cpus_per_task": 1}
    in_kernel = (shares or {}).get("kernel", 0.0)
    use = {"busy": 1 - in_kernel, "flow": {"cpu_system_s": in_kernel, "cpu_wait_s": 3}}
    record(**use, threads=4, request=request, tables=tables)
    (finding,) = [each for each in judged() if each.id == "oversubscribed"]
    return finding


def test_a_pool_that_takes_turns_at_work_gets_more_cpus_and_a_small_stake():
    finding = oversubscribed(4, {"math": 0.9, "kernel": 0.1})
    assert finding.needs.threads is None
    assert "fewer would mainly save memory" in finding.fix
    assert finding.fix.endswith("give each a CPU: `--cpus-per-task=4`.")
    assert finding.core_hours == pytest.approx(0.1 * 600 / 3600)


THREADS = (
    "Lower the program's own setting for threads or workers. "
    "If it has none, put `export OMP_NUM_THREADS=1` before it."
)
OWN_THREADS = "Its 2 processes each run several threads. Put `export OMP_NUM_THREADS=1` before it"
WORKERS = "Lower its number of worker processes to 1."


@pytest.mark.parametrize(
    ("processes", "shares", "fix"),
    [
        pytest.param(1, {"math": 1.0}, THREADS, id="threads of one process"),
        pytest.param(2, {"math": 1.0}, OWN_THREADS, id="workers with threads of their own"),
        pytest.param(4, {"math": 0.9, "mpi": 0.1}, WORKERS, id="ranks that poll"),
        pytest.param(4, {"math": 0.6, "kernel": 0.4}, WORKERS, id="much time in the kernel"),
        pytest.param(4, None, WORKERS, id="no profile"),
    ],
)
def test_other_crowded_jobs_get_fewer_threads(processes, shares, fix):
    finding = oversubscribed(processes, shares)
    assert finding.needs.threads == 1
    assert finding.fix.startswith(fix)


def test_workers_that_spend_long_on_imports_are_told_to_be_fewer():
    sampling = WallSampling(900, others_run_s=2400, others_start_up_s=1200)
    wait = WallUse("job", 600, "subprocess", state="subprocess")
    finding = oversubscribed(4, {"math": 1.0}, [[wait], [sampling]])
    assert finding.fix.startswith(WORKERS)
    assert finding.core_hours == pytest.approx(0.5 * 600 / 3600)


def test_pythons_fewer_workers_are_kept_from_starting_more_threads():
    hotspots = [PythonHotspot("solve", "a.py", 1, 600.0, 600.0)]
    in_python = oversubscribed(4, {"math": 0.6, "kernel": 0.4}, [hotspots])
    assert in_python.fix.startswith(f"{WORKERS} Also put `export OMP_NUM_THREADS=1` before it")


def test_the_cpus_are_shared_out_among_workers_that_have_threads_of_their_own():
    workers = [ProcessUse(pid, 4, "app", 0.0, 1200.0, 600.0) for pid in range(2)]
    cores = [CoreUse(core, 600.0) for core in range(4)]
    record(cpus=4, busy=4, threads=8, flow={"cpu_wait_s": 4}, tables=[cores, workers])
    (finding,) = [each for each in judged() if each.id == "oversubscribed"]
    assert "`export OMP_NUM_THREADS=2`" in finding.fix


@pytest.mark.parametrize(
    ("shares", "lost"),
    [
        ({"program": 0.95, "kernel": 0.05}, 0.05),
        ({"math": 0.6, "thread_wait": 0.4}, 0.4),
        ({"math": 0.1, "thread_wait": 0.9}, 0.75),
    ],
)
def test_the_time_that_threads_spent_on_work_is_not_at_stake(shares, lost):
    assert oversubscribed(1, shares).core_hours == pytest.approx(lost * 600 / 3600)
