"""Fewer workers are advised only where that may save time."""

import pytest

from profile_rows import profile_tables
from slurm_profile.model.recording import CoreUse, ProcessUse
from support import judged, record


def oversubscribed(processes, shares):
    """The finding for four busy threads on one CPU. `shares` are those of its profile."""
    workers = [ProcessUse(pid, 1, "app", 0.0, 600 / processes, 600.0) for pid in range(processes)]
    tables = [[CoreUse(0, 600.0)], workers]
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


@pytest.mark.parametrize(
    ("processes", "shares"),
    [
        pytest.param(1, {"math": 1.0}, id="threads of one process"),
        pytest.param(2, {"math": 1.0}, id="workers with threads of their own"),
        pytest.param(4, {"math": 0.9, "mpi": 0.1}, id="ranks that poll"),
        pytest.param(4, {"math": 0.6, "kernel": 0.4}, id="much time in the kernel"),
        pytest.param(4, None, id="no profile"),
    ],
)
def test_other_crowded_jobs_get_fewer_threads(processes, shares):
    finding = oversubscribed(processes, shares)
    assert finding.needs.threads == 1
    assert finding.fix.startswith("Lower the program's own setting")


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
