import json
import os
import shutil
import subprocess
import sys
import time

import duckdb
import pytest

from slurm_profile.store import layout
from slurm_profile.store.reader import read_header
from support import EPOCH, PROFJOB, PROGRAMS, ROOT, profjob, shown

DAY = 86400


def filed(site, columns="label"):
    """As anyone's own DuckDB would read it."""
    files = f"{site.store}/.archive/jobs/*/*.parquet"
    return duckdb.connect().execute(f"SELECT {columns} FROM '{files}' ORDER BY ALL").fetchall()


def test_each_finished_job_is_added_once_to_the_file_of_its_day(site):
    site.record("1", cpus=8)
    site.record("2", start=3 * DAY)
    site.record("3", state="RUNNING", exit_code=None, start=(start := time.time() - EPOCH - 600))
    assert site.json("archive") == {"new": 2, "updated": 0, "running": 1, "history": False}
    before = {path: path.stat().st_ino for path in site.store.rglob("*.parquet")}
    assert (len(before), site.json("archive")["new"]) == (2, 0)
    site.record("3", start=start)
    assert site.json("archive") == {"new": 1, "updated": 0, "running": 0, "history": False}
    assert {path: path.stat().st_ino for path in before} == before
    assert filed(site, "label, findings[1].finding")[:2] == [("1", "idle_cores"), ("2", None)]


@pytest.mark.parametrize("first", ["recording", "accounting"])
def test_slurm_says_what_a_job_held_and_its_recording_what_it_used(site, first):
    start = int(time.time()) - 3 * DAY
    jobs = [{"JobID": n, "Start": start, "AllocCPUS": 4, "State": "TIMEOUT"} for n in (1, 2, 3, 4)]
    jobs[1]["User"], jobs[2]["Elapsed"] = "bob", 6000

    def record():
        for job in "123":
            site.record(job, start=start - EPOCH + 2, cpus=2, busy=2, request={"account": "mine"})

    steps = [record, lambda: site.accounted(*jobs)]
    for step in steps if first == "recording" else steps[::-1]:
        step()
        site.run("archive", "--since=4d")
    assert filed(site, "label, user, account, cpus, state, recorded, cpu_efficiency") == [
        ("1", site.user, "chem", 4, "TIMEOUT", True, 1),
        ("2", "bob", "chem", 4, "TIMEOUT", False, 0.125),  # Another's recording of it is none.
        ("3", site.user, "chem", 4, "TIMEOUT", True, 0.0125),  # A tenth of it was recorded.
        ("4", site.user, "chem", 4, "TIMEOUT", False, 0.125),
    ]
    assert site.json("archive") == {"new": 0, "updated": 0, "running": 0, "history": True}


def test_attempts_that_sacct_tells_of_apart_are_two_jobs_and_so_are_ids_that_come_round(site):
    now = int(time.time())
    for start, state in ((now - 9000, "REQUEUED"), (now - 4000, "COMPLETED")):
        site.accounted({"JobID": 1, "Start": start, "State": state})
        site.run("archive", "--since=1d")
    site.record("1", start=now - 4000 - EPOCH, attempt=1)
    site.record("1", pid=2, request={"submit_time": 5.0})
    site.run("archive")
    assert filed(site, "started, attempt, recorded") == [
        (EPOCH, 0, True),
        (now - 9000, 0, False),
        (now - 4000, 1, True),
    ]


def test_every_admin_sees_the_history_and_is_told_when_it_is_missing_or_stale(site, monkeypatch):
    site.record("1")
    site.run("archive")
    assert "lacks Slurm's history" in profjob("cluster").stdout
    export = site.export({"JobID": 1}, {"JobID": 2, "User": "bob"})
    assert "give --site" in profjob("import", "-", input=export).stderr
    assert profjob("import", "--site", "-", input=export).stdout.startswith(
        "Imported 1 job. 1 more"
    )
    monkeypatch.setenv("PROFJOB_HOME", "/proc/no-home")
    site.accounted({"JobID": 3, "Start": time.time() - 900})
    site.run("archive", "--since=1d")
    site.record("4")  # Not archived yet.
    found = json.loads(profjob("cluster", "--json").stdout)
    assert (found["jobs"], found["recorded_jobs"], "history" in str(found["notes"])) == (
        4,
        2,
        False,
    )
    state = site.store / ".archive/state/history.json"
    state.write_text(json.dumps([1, json.loads(state.read_text())[1] | {"asked": EPOCH}]))
    site.command("sacct", "exit 1")
    assert "sacct does not answer" in site.run("archive", "--quiet").stderr
    assert "last fetched on 2023-11" in profjob("cluster").stdout
    assert (shown("2")["user"], shown("2")["cpu_s"]) == ("bob", 300)


def test_a_damaged_recording_is_named_once_and_taken_when_it_is_mended(site):
    site.record("1")
    whole = (path := site.record("2")).read_bytes()
    path.write_bytes(whole[:-9])
    assert "is damaged" in site.run("archive").stderr
    assert site.run("archive").stderr == ""
    path.write_bytes(whole)
    assert site.json("archive")["new"] == 1


def test_a_store_of_the_first_release_is_archived_and_packed_whole(site):
    for name in ("agent", "wrapper"):
        source = ROOT / f"tests/fixtures/format-1/{name}.sqlite"
        path = layout.recording_path(str(site.store / site.user), read_header(str(source)))
        layout.put(str(site.store / site.user), path, source.read_bytes())
        os.utime(path, (0, time.time() - 30 * DAY))
    assert site.json("prune")["packed"] == site.json("archive")["new"] == 2
    for name in ("agent", "wrapper"):
        was = json.loads((ROOT / f"tests/fixtures/format-1/{name}.json").read_text())
        figures = ("job", "state", "elapsed_s", "cpu_efficiency", "mem_peak_bytes")
        assert tuple(map(was.get, figures)) in filed(site, "label, " + ", ".join(figures[1:]))
        assert shown(was["job"])["samples"] == was["samples"]


def test_an_archive_that_a_user_has_made_is_neither_written_nor_believed(site):
    if os.geteuid():
        pytest.skip("only root can give a folder away")
    site.record("1")
    site.run("archive")
    shutil.rmtree(site.store / site.user)
    os.chown(site.store / ".archive", 65534, -1)
    assert "made by nobody, who is no admin" in site.run("archive", status=2).stderr
    assert json.loads(profjob("cluster", "--json").stdout)["jobs"] == 0


def test_runs_at_once_add_each_job_once(site):
    for job in range(60):
        site.record(str(job), start=job % 4 * DAY, samples=2)
    ways = ("--json", "--json", "--quiet", "--share=0/1", "--share=1/2")
    runs = [subprocess.Popen([PROFJOB, "site", "archive", way]) for way in ways]
    assert [run.wait() for run in runs] == [0] * len(ways)
    assert len(set(filed(site))) == len(filed(site)) == 60


@pytest.mark.long
def test_two_hundred_kills_lose_no_job_and_count_none_twice(site):
    done = subprocess.run(
        [sys.executable, PROGRAMS / "kill_archiver.py", "200"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    jobs = [(str(job),) for job in range(int(done.stdout))]
    assert sorted(filed(site)) == sorted(jobs)
    assert [
        path.name for path in site.store.rglob("*") if path.suffix in (".sqlite", ".partial")
    ] == []
    listed = json.loads(profjob("list", "--all", "--json").stdout)
    assert sorted((job["job"],) for job in listed if job["samples"] == 2) == sorted(jobs)


def test_the_use_of_an_allocation_in_which_no_step_was_seen_is_unknown(site):
    for job in "12":
        site.record(job, tasks=0, step="all", scope="job", busy=0, request={"gpus": 1})
    site.run("archive")
    jobs = [{"JobID": job, "TotalCPU": "00:00:00"} for job in ("1", "2", "2.batch", "3")]
    profjob("import", "--site", "-", input=site.export(*jobs))
    assert filed(site, "label, cpu_efficiency, gpu_utilization") == [
        ("1", None, None),
        ("2", None, None),
        ("3", None, None),
    ]


def test_an_export_of_another_time_zone_neither_doubles_nor_moves_a_job(site):
    for start in (EPOCH, EPOCH + 3600):
        job = {"JobID": 1, "Start": start, "AllocCPUS": 8, "ReqCPUS": 4}
        profjob("import", "--site", "-", input=site.export(job))
    assert filed(site, "started") == [(EPOCH,)]
    assert (shown("1")["cores"], shown("1")["wasted_core_hours"]) == (None, None)
