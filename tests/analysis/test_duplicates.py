"""When tasks that worked alone count as copies of each other."""

import pytest

from slurm_profile.model.profile import LoneTask
from support import GIB, judged, record

COPY = LoneTask("0", 0, 4, 77, elapsed_s=600, cpu_s=590, read_bytes=GIB, written_bytes=0)


def found(last=None, every=None, **job):
    """The findings of two nodes with two tasks each. `last` changes one task, and `every` all."""
    tasks = [COPY._replace(task=task, **every or {}) for task in range(4)]
    tasks[-1] = tasks[-1]._replace(**last or {})
    job = {"nodes": 2, "cpus": 2, "tasks": 2, "busy": 2} | job
    record(node="n1", tables=[tasks[:2]], **job)
    record(node="n2", tables=[tasks[2:]], **job)
    return {finding.id: finding for finding in judged()}


def test_all_but_one_of_the_copies_are_at_stake_and_no_task_is_cut():
    finding = found()["duplicate_tasks"]
    assert finding.headline == "All 4 tasks seem to do the same work."
    assert finding.core_hours == pytest.approx(3 * 600 / 3600)
    assert not finding.options


@pytest.mark.parametrize(
    "change",
    [
        {"last": {"checksum": 78}},
        {"last": {"cpu_s": 400}},
        {"last": {"read_bytes": GIB / 2}},
        {"last": {"written_bytes": GIB}},
        {"last": {"launch": "1"}},
        {"every": {"tasks": 5}},
        {"every": {"cpu_s": 30}},
        {"every": {"elapsed_s": 100, "cpu_s": 100}},
        {"state": "FAILED", "exit_code": 1},
    ],
    ids=str,
)
def test_tasks_that_differ_or_did_little_are_no_copies(change):
    assert "duplicate_tasks" not in found(**change)


def test_copies_that_each_start_a_thread_for_every_core_are_not_told_to_get_more_cores():
    crowded = {"waiting": lambda share: 2, "threads": 2}
    assert "oversubscribed" in found(last={"checksum": 78}, **crowded)
    assert list(found(**crowded)) == ["duplicate_tasks"]
