"""Recordings that are cut off, newer, forged or old, and an index with several writers."""

import contextlib
import json
import os
import sqlite3
import subprocess

import pytest

import slurm_profile
from slurm_profile.store import layout
from slurm_profile.store.reader import UnreadableRecording, read_recording
from support import PROFJOB, ROOT, listed, profjob, record, require, shown

FIRST_FORMAT = ROOT / "tests/fixtures/format-1"


def test_a_recording_that_is_cut_off_anywhere_is_never_misread(home):
    data = record().read_bytes()
    for size in range(0, len(data), 128):
        (home / "cut").write_bytes(data[:size])
        for owner in (None, os.getuid()):
            with pytest.raises(UnreadableRecording, match="damaged"):
                read_recording(str(home / "cut"), owner)


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def make_newer(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 2")


@pytest.mark.parametrize(("harm", "cause"), [(truncate, "damaged"), (make_newer, "upgrade")])
def test_an_unreadable_recording_is_named_and_kept_and_hides_no_other(harm, cause):
    record("1")
    record("2", nodes=2, start=5)
    paths = [record("2", nodes=2, node="n2", start=5), record("3", start=9)]
    for path in paths:
        harm(path)
    before = [path.read_bytes() for path in paths]
    for verb in ("show", "report", "export"):
        (line,) = profjob(verb, "3", status=2).stderr.splitlines()
        assert str(paths[1]) in line
        assert cause in line
    assert profjob("list").stderr.count(cause) == 2
    assert [(job["job"], job["cpu_s"]) for job in listed()] == [("2", None), ("1", 600)]
    assert [path.read_bytes() for path in paths] == before


def test_a_recording_that_another_user_has_put_among_ones_own_is_not_read(home, monkeypatch):
    require(os.geteuid() == 0, "only root can make a file of another user's")
    with monkeypatch.context() as patch:
        patch.setenv("PROFJOB_HOME", str(home / "site/root"))
        record("1")
        os.chown(record("1", step="1", busy=50), 12345, -1)
        misplaced = record("2")
        misplaced.rename(record("3").parent / "other.sqlite")
    with (home / "settings.toml").open("a") as settings:
        settings.write(f'[site]\nstore = "{home}/site"\n')
    done = profjob("list", "--json")
    assert {job["job"]: job["cpu_s"] for job in json.loads(done.stdout)} == {"1": 600, "3": 600}
    assert "not a file of its folder's owner" in done.stderr
    assert "of another job than its folder" in done.stderr


def test_commands_that_write_the_catalog_together_each_find_every_job(store):
    for job in range(300):
        record(str(job * 37), start=job, samples=1, name=f"name{job % 2}")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    lists = [subprocess.Popen([PROFJOB, "list", "--all", "--json"], **pipes) for _ in range(4)]
    record("99999", start=999)
    for process in lists:
        stdout, stderr = process.communicate()
        assert (process.returncode, stderr) == (0, "")
        assert len({job["job"] for job in json.loads(stdout)} | {"99999"}) == 301
    assert shown()["job"] == "99999"
    (path,) = store.glob("catalog*")
    with contextlib.closing(sqlite3.connect(path)) as other:
        assert other.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        other.execute("BEGIN EXCLUSIVE")
        record("5", start=9999)
        assert shown("5")["job"] == "5"


@pytest.mark.parametrize("name", ["wrapper", "agent"])
def test_a_recording_of_the_first_format_opens_whole(store, name):
    """Its files must never change. A new format gets fixtures of its own."""
    data = (FIRST_FORMAT / f"{name}.sqlite").read_bytes()
    header = read_recording(str(FIRST_FORMAT / f"{name}.sqlite")).header
    layout.put(str(store), layout.recording_path(str(store), header), data)
    expected, job = json.loads((FIRST_FORMAT / f"{name}.json").read_text()), shown(header.job)
    assert {key: job[key] for key in expected} == pytest.approx(expected)
    frame = slurm_profile.samples(header.job)
    assert len(frame) == expected["samples"]
    assert (frame.cpu_user_s + frame.cpu_system_s).sum() == pytest.approx(expected["cpu_s"])
    assert header.name in profjob("report", header.job, "-o", "-").stdout


def test_a_profile_of_release_0_2_0_has_the_values_that_the_release_showed(store):
    """Its files must never change. It ran two MPI ranks, and then a Python script."""
    folder = ROOT / "tests/fixtures/profile-0.2.0"
    header = read_recording(str(folder / "ranks.sqlite")).header
    path = layout.recording_path(str(store), header)
    layout.put(str(store), path, (folder / "ranks.sqlite").read_bytes())
    layout.put(str(store), layout.profile_path(path), (folder / "ranks.profile").read_bytes())
    expected, job = json.loads((folder / "ranks.json").read_text()), shown(header.job)
    assert {key: job[key] for key in expected} == expected
    assert 'class="flames"' in profjob("report", header.job, "-o", "-").stdout
