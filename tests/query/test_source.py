"""The one source of rows, and the caches behind it."""

import contextlib
import csv
import json
import os
import resource
import shutil
import subprocess
import sys

import pytest

from slurm_profile.model.choice import Choice
from slurm_profile.query.tables import imported_rows, job_rows
from slurm_profile.query.tables.source import Reading, open_known
from slurm_profile.settings.loading import load_settings
from support import EPOCH, ROOT, profjob, record

HEADER = "JobID|State|Start|Elapsed|AllocCPUS\n"


def settled(path, age_s=0):
    """As if the recording had been published long ago."""
    for each in (path, *path.parents[:2]):
        os.utime(each, (EPOCH + age_s, EPOCH + age_s))
    return path


def jobs(since=None, skip=pytest.fail):
    tables, _ = open_known(Reading(load_settings(), skip), Choice(since))
    with contextlib.closing(tables):
        return tables.rows("SELECT label, state, elapsed_s FROM stored ORDER BY label")


def listed(*words):
    lines = profjob("list", "--csv", *words).stdout.splitlines()
    return [line["job"] for line in csv.DictReader(lines)]


def test_a_folder_is_read_once_and_again_when_it_has_changed(store, monkeypatch):
    settled(record("1"))
    second = settled(record("2"))
    first = jobs()
    with monkeypatch.context() as patch:
        patch.setattr(job_rows, "read_copies", lambda *_: pytest.fail("read again"))
        assert jobs() == first == [("1", "COMPLETED", 600), ("2", "COMPLETED", 600)]
    settled(record("1", step="1", start=600), 1)
    shutil.rmtree(second.parent)
    assert jobs() == [("1", "COMPLETED", 1200)]


def test_a_job_from_before_the_period_is_not_read():
    record("1")
    settled(record("2")).write_text("damaged")
    assert [label for label, _, _ in jobs(EPOCH + 48 * 3600)] == ["1"]


def test_an_import_is_worked_out_once(monkeypatch):
    profjob("import", "-", input=f"{HEADER}7|COMPLETED|{EPOCH:.0f}|00:10:00|2\n")
    first = jobs()
    monkeypatch.setattr(imported_rows, "accounted_rows", lambda *_: pytest.fail("read again"))
    assert jobs() == first == [("7", "COMPLETED", 600)]


@pytest.mark.parametrize("harm", ["flipped", "cut", "removed", "unwritable"])
def test_the_caches_can_be_lost_in_any_way(store, harm):
    settled(record("1"))
    profjob("import", "-", input=f"{HEADER}7|COMPLETED|{EPOCH:.0f}|00:10:00|2\n")
    before = jobs()
    files = list(store.glob("rows/*"))
    assert len(files) == 2
    for path in files:
        data = bytearray(path.read_bytes())
        data[100] ^= 1
        path.write_bytes(data if harm == "flipped" else data[:200])
    if harm in ("removed", "unwritable"):
        shutil.rmtree(store / "rows")
    if harm == "unwritable":
        (store / "rows").write_text("a file in the folder's place")
    assert jobs() == before


def test_the_rows_of_a_removed_import_go_with_it(store):
    profjob("import", "-", input=f"{HEADER}7|COMPLETED|{EPOCH:.0f}|00:10:00|2\n")
    assert len(jobs()) == 1
    shutil.rmtree(store / "history")
    assert (jobs(), list(store.glob("rows/import*"))) == ([], [])


def test_a_job_that_is_imported_twice_and_recorded_has_one_row():
    profjob("import", "-", input=f"{HEADER}7|RUNNING|{EPOCH:.0f}|00:05:00|1\n")
    profjob("import", "-", input=f"{HEADER}7|TIMEOUT|{EPOCH + 3600:.0f}|00:10:10|1\n")
    assert jobs() == [("7", "TIMEOUT", 610)]
    record("7", start=3600, request={"start_time": EPOCH + 3600})
    assert jobs() == [("7", "TIMEOUT", 610)]


def test_a_plain_list_and_a_filtered_one_agree():
    for job in range(1, 6):
        record(str(job), start=1000 * job, name="water" if job % 2 else "ice")
    record("2", step="1", start=2700, name="water")
    profjob("import", "-", input=f"{HEADER}9|COMPLETED|{EPOCH + 3500:.0f}|00:10:00|2\n")
    assert listed() == listed("--since=2020-01-01") == ["5", "4", "9", "3", "2", "1"]
    assert listed("-n3") == listed("-n3", "--state=completed") == ["5", "4", "9"]
    assert listed("--name=water") == listed("--name=water", "--sort=end") == ["5", "3", "2", "1"]


def test_recording_import_and_show_work_where_duckdb_does_not_load(home):
    (home / "broken").mkdir()
    (home / "broken/duckdb.py").write_text("raise ImportError('GLIBC_2.28 not found')")
    code = f"import sys; sys.path.insert(0, {str(home / 'broken')!r}); "
    code += "from slurm_profile.cli import main; sys.exit(main())"

    def run(*words, **options):
        command = [sys.executable, "-c", code, *words]
        return subprocess.run(command, capture_output=True, text=True, **options)

    assert run("--", "true").returncode == 0
    assert run("import", "-", input=f"{HEADER}7|COMPLETED|{EPOCH:.0f}|00:10:00|2\n").returncode == 0
    for words in (["show", "last"], ["show", "7", "--json"], ["report", "7", "-o", "page.html"]):
        assert run(*words).returncode == 0
    for words in (["list"], ["cluster"], ["query", "SELECT 1"]):
        done = run(*words)
        assert (done.returncode, "Traceback" in done.stderr) == (2, False)
        assert "needs DuckDB, which can't be loaded here (GLIBC_2.28 not found)" in done.stderr


@pytest.mark.parametrize("release", ["2c4ba33", "32db8ad"])
def test_what_a_release_has_imported_gives_the_same_values(store, release):
    fixture = ROOT / "tests/fixtures/released-imports" / release
    shutil.copytree(fixture, store)
    was = json.loads((fixture / "jobs.json").read_text())
    for old in was:  # What they called the GPUs' use was Slurm's busiest sample.
        if "gpu_utilization" in old:
            old["gpu_peak_utilization"] = old.pop("gpu_utilization")
    now = json.loads(profjob("list", "--json").stdout)
    assert [{key: job[key] for key in old} for job, old in zip(now, was, strict=True)] == was
    assert [job["qos"] for job in now] == [None] * 3
    assert jobs()[:2] == [("7", "COMPLETED", 3600), ("8_1", "TIMEOUT", 86410)]


def test_open_tables_outlive_their_caches(store):
    settled(record("1"))
    profjob("import", "-", input=f"{HEADER}7|COMPLETED|{EPOCH:.0f}|00:10:00|2\n")
    tables, _ = open_known(Reading(load_settings(), pytest.fail), Choice())
    with contextlib.closing(tables):
        shutil.rmtree(store / "rows")
        assert list(tables.ask("SELECT job FROM jobs ORDER BY job").rows) == [("1",), ("7",)]


def test_caches_of_another_time_zone_stay_for_a_week(store):
    settled(record("1"))
    profjob("import", "-", input=f"{HEADER}7|COMPLETED|{EPOCH:.0f}|00:10:00|2\n")
    for zone in ("AAA-9", "BBB+8"):
        profjob("list", env=os.environ | {"TZ": zone})
    assert len(list(store.glob("rows/*"))) == 4
    for path in store.glob("rows/*"):
        os.utime(path, (EPOCH, EPOCH))
    profjob("list", env=os.environ | {"TZ": "AAA-9"})
    assert len(list(store.glob("rows/*"))) == 2


def test_where_no_large_file_can_be_written_questions_work_and_a_pipe_is_refused():
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    text = f"{HEADER}7|COMPLETED|{EPOCH:.0f}|00:10:00|2\n"
    profjob("import", "-", input=text)
    assert "COMPLETED" in profjob("list", preexec_fn=small_files).stdout
    done = profjob("import", "-", input=text * 100, preexec_fn=small_files, status=2)
    assert "Set TMPDIR" in done.stderr


@pytest.mark.parametrize("words", ["list --csv", "list --csv --state=failed", "query --csv -"])
def test_every_question_learns_from_slurm_that_a_script_failed_after_its_step(
    home, monkeypatch, words
):
    settled(record("1"))
    assert jobs() == [("1", "COMPLETED", 600)]
    times = "|".join(f"{EPOCH + offset_s:.0f}" for offset_s in (-30, -30, 0, 700))
    (home / "squeue").write_text(f"#!/bin/sh\necho '1|1|FAILED|768|small||15:00|{times}|cpu=1|0'")
    (home / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", f"{home}:{os.environ['PATH']}")
    assert "FAILED" in profjob(*words.split(), input="SELECT state FROM jobs").stdout
