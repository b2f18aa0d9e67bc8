"""What `site prune` may remove, and what a late recording does to a job."""

import json
import os
import shutil
import subprocess
import sys
import time

import duckdb
import pytest

from slurm_profile.site.archive import job_folders
from support import EPOCH, MIB, ROOT, profjob, require, shown

DAY = 86400


def step(site, number, age_days, job="1", **options):
    times = {"start": 240.0 * number, "elapsed_s": 240.0, "samples": 2}
    return site.record(job, age_days, step=str(number), **times | options)


def rows(site, columns="label, elapsed_s"):
    files = f"{site.store}/.archive/jobs/*/*.parquet"
    sql = f"SELECT {columns} FROM read_parquet('{files}', union_by_name = true) ORDER BY ALL"
    return duckdb.connect().execute(sql).fetchall()


def test_each_job_that_stays_is_named_with_its_reason_and_holds_no_other_in_its_pack(site):
    paths = {job: site.record(job, 40, samples=2) for job in "12345"}
    site.record("6", 40, cluster="local", samples=2)
    newer = paths["2"].read_bytes()
    paths["2"].write_bytes(newer[:60] + (2).to_bytes(4, "big") + newer[64:])
    paths["3"].write_bytes(paths["3"].read_bytes()[:-9])
    paths["1"].with_suffix(".lines").write_text("{}")  # The agent's, for a failed job's mail.
    paths["4"].with_name("notes.txt").write_text("mine")
    for path in paths.values():
        os.utime(path, (0, time.time() - 40 * DAY))
    site.accounted({"JobID": 2}, {"JobID": 3}, {"JobID": 5, "User": "bob"})
    site.run("archive", "--since=1d")
    site.run("prune")
    done = site.run("prune", "--keep-days=30", "--json")
    found = json.loads(done.stdout)
    assert (found["jobs"], found["kept"], found["unarchived"]) == (1, 5, 5)
    reasons = {each["path"][-1]: each["why"] for each in found["withheld"]}
    assert "upgrade profjob" in reasons["2"]
    assert "is damaged" in reasons["3"]
    assert "notes.txt is no file of profjob's" in reasons["4"]
    assert reasons["5"] is None  # Slurm says that the job is another user's.
    assert "of no Slurm job" in reasons["6"]
    assert [why for why in reasons.values() if why and why not in done.stderr] == []
    assert (shown("1")["samples"], shown("4")["samples"]) == (0, 2)


@pytest.mark.parametrize("lacks_duckdb", [False, True])
def test_without_an_archive_or_its_library_nothing_is_removed(site, lacks_duckdb):
    path = site.record("1", 40)
    hide = "sys.modules['duckdb'] = None; " if lacks_duckdb else ""
    code = f"import sys; {hide}from slurm_profile.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", code, "site", "prune", "--keep-days=30", "--quiet"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (path.exists(), done.returncode) == (True, 2 if lacks_duckdb else 0)
    assert ("needs DuckDB" in done.stderr) == lacks_duckdb
    assert "keeping 1 job past the retention period" in done.stderr


@pytest.mark.parametrize(
    ("name", "is_removed"), [("jobs.parquet", False), ("jobs.parquet", True), ("_spare", False)]
)
def test_a_damaged_day_keeps_its_own_jobs_and_is_a_fault(site, name, is_removed):
    kept = site.record("1", 40, samples=2)
    gone = site.record("2", 40, start=DAY, samples=2)
    site.run("archive")
    first_day = min(site.store.glob(f".archive/jobs/*/{name}"))
    if is_removed:
        first_day.unlink()
    else:
        os.truncate(first_day, 100)
    said = profjob("site", "prune", "--keep-days=30", status=2).stderr
    assert f"{first_day} is damaged" in said
    assert (kept.exists(), gone.exists()) == (True, False)
    site.run("archive")
    site.run("prune", "--keep-days=30")
    assert (kept.exists(), len(rows(site))) == (False, 2)


def test_a_job_that_a_mark_has_passed_over_is_kept_and_then_archived(site):
    site.run("archive")
    path = site.record_unnoticed("1", 40)
    assert (site.json("prune", "--keep-days=30")["jobs"], path.exists()) == (0, True)
    assert site.json("archive")["new"] == site.json("prune", "--keep-days=30")["jobs"] == 1


def test_a_step_that_arrives_after_its_job_was_packed_joins_the_job_everywhere(site):
    step(site, 0, 40)
    site.run("prune")
    assert json.loads(profjob("cluster", "--json").stdout)["jobs"] == 1  # Fills the index.
    step(site, 1, 0)
    seconds = "SELECT elapsed_s FROM jobs"
    assert json.loads(profjob("query", seconds, "--json").stdout) == [{"elapsed_s": 480}]
    site.run("archive")
    assert rows(site) == [("1", 480)]
    assert site.json("prune", "--keep-days=30")["jobs"] == 0
    assert [job["elapsed_s"] for job in json.loads(profjob("list", "-n1", "--json").stdout)] == [
        480
    ]


def test_steps_that_arrive_after_the_others_were_removed_are_added_to_the_row(site):
    step(site, 0, 40, mem=550 * MIB)
    site.run("archive")
    assert site.json("prune", "--keep-days=30")["jobs"] == 1
    for number in (1, 2):
        step(site, number, 40, busy=0.25, mem=100 * MIB)
        site.run("archive")
    figures = "elapsed_s, cpu_efficiency, mem_peak_bytes"
    assert rows(site, figures) == [(720, pytest.approx(0.5), 550 * MIB)]
    assert site.json("prune", "--keep-days=30")["jobs"] == 1


def test_a_recording_that_arrives_while_its_folder_is_removed_stays(site):
    folder = step(site, 0, 0).parent
    stamp = job_folders.stamp_of(str(folder))
    step(site, 1, 0)
    assert not job_folders.remove_folder(str(folder), stamp)
    assert shown("1")["elapsed_s"] == 480


def test_the_archive_and_packs_of_release_0_1_0_open_whole_and_no_row_shrinks(site):
    """That release had removed the recordings of jobs 1 and 2, and given job 5 half its time."""
    require(site.user == "root", "the fixture's jobs are root's")
    fixture = ROOT / "tests/fixtures/archive-0.1.0"
    shutil.copytree(fixture / "store", site.store, dirs_exist_ok=True)
    was = json.loads((fixture / "jobs.json").read_text())
    columns = ", ".join(f'"{name}"' for name in was[0] if name != "start_date")
    findings = "(SELECT job, list(finding) AS findings FROM findings GROUP BY 1)"
    sql = f"SELECT {columns} FROM jobs LEFT JOIN {findings} USING (job) ORDER BY job"
    for job in was:
        del job["start_date"]

    def jobs():
        return json.loads(profjob("query", sql, "--json").stdout)

    assert jobs() == was
    later = "SELECT DISTINCT gpu_model, gpu_mem_peak_bytes, qos, reservation FROM jobs"
    assert profjob("query", later, "--csv").stdout.splitlines()[1:] == [",,,"]
    assert (shown("4")["elapsed_s"], shown("4")["samples"]) == (480, 6)
    for pack in site.store.rglob("*.zip"):
        os.utime(pack, (0, EPOCH))
    assert site.json("prune", "--keep-days=30")["jobs"] == 0
    step(site, 1, 40, mem=MIB)
    site.accounted()
    site.run("archive", "--verify")
    now = jobs()
    assert [now[place] for place in (1, 2, 3, 5)] == [was[place] for place in (1, 2, 3, 5)]
    assert (now[0]["elapsed_s"], now[0]["mem_peak_bytes"]) == (480, 550 * MIB)
    assert now[4]["elapsed_s"] == 480
    assert (site.json("prune", "--keep-days=30")["jobs"], jobs()) == (4, now)
