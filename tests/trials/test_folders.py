"""A trial's folder behaves like the working folder, and its outputs can be copied back."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from slurm_profile.record.wrapper.confinement import can_confine
from support import MIB, profjob, python, require

LARGE = 17 * MIB


@pytest.fixture(autouse=True)
def work(home, monkeypatch):
    require(can_confine(), "this kernel has no Landlock")
    (work := home / "user/run").mkdir(parents=True)
    monkeypatch.chdir(work)
    return work


def large(path):
    Path(path).parent.mkdir(exist_ok=True)
    with open(path, "wb") as file:
        file.write(b"old")
        file.truncate(LARGE)


def outputs(*words):
    done = profjob("sweep", "--json", "-o", os.devnull, *words)
    (trial,) = json.loads(done.stdout)["trials"]
    assert trial["refusals"] == []
    return Path(trial["folder"])


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def test_programs_that_resolve_links_write_to_the_trials_own_files(work):
    database = sqlite3.connect("runs.db", isolation_level=None)
    database.executescript(
        f"CREATE TABLE t AS SELECT zeroblob({LARGE}) x; PRAGMA journal_mode=WAL;"
        "INSERT INTO t VALUES (1)"
    )
    large("../scratch/old.pt")
    Path("../beside").write_text("found")
    Path("results").symlink_to("../scratch")
    code = """if True:
        import pathlib, sqlite3
        database = sqlite3.connect("runs.db", isolation_level=None)
        database.execute("INSERT INTO t VALUES (2)")
        (count,) = database.execute("SELECT count(*) FROM t").fetchone()
        results = pathlib.Path("results").resolve()
        (results / "new").write_text(f"{count} {(results.parent / 'beside').read_text()}")
    """
    folder = outputs("--", *python(code))
    assert (folder / "results/new").read_text() == "3 found"
    assert names(folder / "results") == ["new"]
    assert names(work.parent / "scratch") == ["old.pt"]
    assert database.execute("SELECT count(*) FROM t").fetchone() == (2,)
    assert not list(folder.parent.glob("*.tree"))
    database.close()


def test_git_many_files_and_the_users_links_work_as_they_do_outside(work):
    require(shutil.which("git"), "git is not installed")
    Path("data").mkdir()
    for number in range(2500):
        Path(f"data/{number}").touch()
    large("ckpt/last.pt")
    Path("../repo").mkdir()
    Path("../repo/train.py").write_text("import sibling")
    Path("../repo/sibling.py").write_text("print('imported')")
    Path("train.py").symlink_to("../repo/train.py")
    commit = "git -c user.name=a -c user.email=a@example.org commit -q --allow-empty -m first"
    subprocess.run(f"git init -q . && {commit}", shell=True, check=True)
    script = f"""set -e; exec > seen
        git status --porcelain >/dev/null; git tag mine; git log --format=%s
        find data -type f | wc -l; {sys.executable} train.py
        cp -r ckpt $TMPDIR; cd $TMPDIR; echo x >> ckpt/last.pt; wc -c < ckpt/last.pt
    """
    folder = outputs("--", "sh", "-c", script)
    assert (folder / "seen").read_text().split() == ["first", "2500", "imported", str(LARGE + 2)]
    assert [n for n in names(folder) if (folder / n).is_file()] == [".git/refs/tags/mine", "seen"]
    assert os.path.getsize("ckpt/last.pt") == LARGE


def test_outputs_have_real_backups_and_links_that_lead_somewhere(work):
    large("md.trr")
    large("input")
    script = """set -e
        mv md.trr '#md.trr.1#'; echo new > md.trr; mkdir r1; echo best > r1/best.pt
        ln -s $PWD/r1/best.pt best.pt; ln -s $PWD/r1 latest; ln -s input used; ln -s /bin/sh sh
    """
    folder = outputs("--", "sh", "-c", script)
    links = {path.name: os.readlink(path) for path in folder.iterdir() if path.is_symlink()}
    assert links == {
        "best.pt": "r1/best.pt",
        "latest": "r1",
        "used": str(work / "input"),
        "sh": "/bin/sh",
    }
    subprocess.run(["cp", "-a", f"{folder}/.", work], check=True)
    assert Path("md.trr").read_text() == "new\n"
    assert Path("#md.trr.1#").read_bytes().rstrip(b"\0") == b"old"


def test_what_is_linked_is_named_and_can_be_copied():
    large("big.dat")
    done = profjob("sweep", "--", "gzip", "-1", "big.dat", status=2)
    assert "and so linked: big.dat." in " ".join(done.stdout.split())
    assert "add --copy PATH" in done.stderr
    assert names(outputs("--copy=big.dat", "--", "gzip", "-1", "big.dat")) == ["big.dat.gz"]
    assert os.path.getsize("big.dat") == LARGE


def test_a_full_path_through_a_link_to_the_working_folder_leads_to_the_copy(work):
    (alias := work.parent / "my scratch").symlink_to(work)
    script = f'echo x > "{alias}/one"; echo x > "${{0#--out=}}"'
    folder = outputs("--", "sh", "-c", script, f"--out={alias}/two")
    assert (names(folder), names(work)) == (["one", "two"], [])


def test_git_in_a_subfolder_sees_the_real_work_tree(work):
    (work.parent / "src").mkdir()
    for name in ("../src/code", "../README", "input"):
        Path(name).write_text("x")
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm x"
    subprocess.run(commit, shell=True, check=True, cwd=work.parent)
    script = "git describe --always --dirty > seen; git status --porcelain >> seen"
    script += "; git -c user.name=a -c user.email=a@b commit -q --allow-empty -m trial"
    before = subprocess.check_output(["git", "log", "--all"])
    kept = outputs("--", "sh", "-c", script)
    assert subprocess.check_output(["git", "log", "--all"]) == before
    bare = subprocess.check_output(["git", "describe", "--always", "--dirty"], text=True)
    assert (kept / "seen").read_text() == bare
    assert not kept.with_suffix(".tree").exists()


def test_an_input_is_found_among_many_logs_two_folders_up(home):
    (home / "data").mkdir()
    (home / "data/input").write_text("x")
    for job in range(600):
        (home / f"slurm-{job}.out").touch()
    assert (outputs("--", "cp", "../../data/input", "out") / "out").read_text() == "x"


def test_a_trial_has_named_pipes_of_its_own():
    os.mkfifo("pipe")
    kept = outputs("--time", "20s", "--", "sh", "-c", "cat pipe > out & echo hi > pipe; wait")
    assert (names(kept), (kept / "out").read_text()) == (["out"], "hi\n")


def test_an_output_with_its_inputs_size_and_date_is_kept():
    for name in "ab":
        Path(name).write_text(name)
        os.utime(name, (1e9, 1e9))
    assert (outputs("--", "cp", "-p", "b", "a") / "a").read_text() == "b"


def test_a_probes_program_behind_a_shell_can_write_its_checkpoint():
    Path("app.py").write_text(
        "import signal, sys, time\n"
        "def save(*_):\n"
        "    time.sleep(5)\n"
        "    open('checkpoint', 'w').close()\n"
        "    sys.exit()\n"
        "signal.signal(signal.SIGTERM, save)\n"
        "for step in range(10000):\n"
        "    print('step', step, flush=True)\n"
        "    time.sleep(0.05)\n"
    )
    probe = ["--probe", "3s", "--progress", r"step (\d+)", "--work", "10000"]
    kept = outputs(*probe, "--", "sh", "-c", f"{sys.executable} app.py; echo finished")
    assert names(kept) == ["checkpoint"]


def test_a_trial_that_runs_again_keeps_its_earlier_files_and_does_not_loop():
    kept = outputs("--", "sh", "-c", "echo x >> out")
    runner = [sys.executable, "-m", "slurm_profile.trials.runner", kept.with_suffix(".order")]
    subprocess.run(runner, check=True, env=os.environ | {"SLURM_RESTART_COUNT": "1"})
    assert [path.read_text() for path in kept.parent.glob("1.files*/out")] == ["x\n", "x\n"]
    env = os.environ | {"SLURM_RESTART_COUNT": "4"}
    done = subprocess.run(runner, env=env, capture_output=True, text=True)
    assert (done.returncode, "requeued 4 times" in done.stderr) == (1, True)
    assert (kept / "out").exists()
