import os
import shutil

import pytest

from slurm_profile.errors import ProfjobError
from slurm_profile.query.jobs import index
from slurm_profile.query.jobs.finder import Finder
from slurm_profile.settings.loading import load_settings
from support import EPOCH, load, record


@pytest.fixture
def finder():
    return Finder(load_settings(), pytest.fail)


def labels(jobs):
    return [job.job for job in jobs]


def test_the_catalog_follows_the_store_and_can_be_deleted_or_damaged(finder, store):
    first = record("1")
    assert labels(finder.recent()) == ["1"]
    record("90001", start=5)
    assert labels(finder.recent()) == ["90001", "1"]
    (path,) = store.glob("catalog*")
    path.write_bytes(b"junk" * 1000)
    assert labels(finder.recent()) == ["90001", "1"]
    path.unlink()
    assert labels(finder.recent(1)) == ["90001"]
    shutil.rmtree(first.parent)
    assert labels(finder.recent()) == ["90001"]


def test_a_settled_store_is_not_read_again_but_a_late_step_is_found(finder, store, monkeypatch):
    record("1")
    for folder in (store / "recordings").rglob("*"):
        os.utime(folder, (EPOCH, EPOCH))
    finder.recent()
    with monkeypatch.context() as patch:
        patch.setattr(index.JobIndex, "_index", lambda *_: pytest.fail("indexed again"))
        finder.recent()
    record("1", step="1", name="late", start=700)
    assert labels(finder.named("late")) == ["1"]


def test_without_a_catalog_a_question_opens_few_of_the_recordings(finder, store, monkeypatch):
    for job in range(1, 121):
        path = record(str(job * 20), start=1000 * job, samples=1)
        for each in (path, *path.parents[:2]):
            os.utime(each, (EPOCH + 1000 * job + 600,) * 2)
    opened, read_header = [], index.read_header
    monkeypatch.setattr(index, "BATCH", 10)
    monkeypatch.setattr(index, "read_header", lambda *a: opened.append(a) or read_header(*a))
    assert labels(finder.recent(3)) == ["2400", "2380", "2360"]
    job = finder.one("400")
    assert "380" in labels(job.other_runs)
    assert len(opened) < 30
    assert len(finder.recent()) == len(opened) == 120
    shutil.rmtree(store / "recordings/17")
    assert labels(finder.recent(2)) == ["2400", "2280"]


def test_the_newest_jobs_are_found_although_all_files_are_new(finder, monkeypatch):
    for job in range(60):
        record(str(job), start=-job, samples=1)
    monkeypatch.setattr(index, "BATCH", 2)
    assert labels(finder.recent(2)) == ["0", "1"]


def test_one_id_can_be_several_jobs(finder):
    record("5", cluster="other")
    record("5", start=10, nodes=2)
    record("5", start=10, nodes=2, node="n2", request={"submit_time": None})
    record("5", start=9000, request={"submit_time": EPOCH + 8000})
    assert [(job.cluster, len(job.recordings)) for job in finder.recent()] == [
        ("test", 1),
        ("test", 2),
        ("other", 1),
    ]
    assert load("5").start_time == EPOCH + 9000


def test_a_requeued_job_has_attempts(finder):
    record("5", state="CANCELLED", exit_code=143)
    record("5", attempt=1, start=700)
    assert (finder.one("5").state, finder.one("5", 0).state) == ("COMPLETED", "REQUEUED")


def test_array_tasks_go_by_either_id(finder):
    record("12_1", job_id="13")
    record("12_2", job_id="14", start=1)
    record("121", start=2)
    assert finder.one("12_1").job == finder.one("13").job == "12_1"
    assert labels(finder.with_parts("12")) == ["12_2", "12_1"]
    with pytest.raises(ProfjobError, match="profjob compare 12"):
        finder.one("12")
