import os
import resource
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from support import PROFJOB, listed, load, profjob, python, shown, wait_for

SPIN = python("import time\nwhile time.process_time() < 1: pass")


def test_the_verdict_goes_to_standard_error_with_the_command_for_the_page():
    done = profjob("--name", "greeting", "--", "echo", "hello")
    assert done.stdout == "hello\n"
    assert "(greeting) completed in" in done.stderr
    assert done.stderr.endswith(f"profjob report {shown()['job']}\n")
    assert profjob("--quiet", "--", "true").stderr == ""


def test_a_missing_command_exits_127_and_one_that_cannot_run_126(home):
    (home / "data").write_text("text")
    (home / "binary").write_bytes(b"\0\1\2")
    (home / "windows").write_bytes(b"#!/bin/sh\r\necho\r\n")
    for name in ("binary", "windows"):
        (home / name).chmod(0o755)
    for command, status, words in [
        ("no-such-command", 127, "command not found"),
        ("", 127, "command not found"),
        ("./gone", 127, "No such file"),
        ("data", 127, "write ./data"),
        ("./windows", 127, "line endings"),
        ("./data", 126, "Permission denied"),
        ("./binary", 126, "Exec format error"),
        (str(home), 126, "Is a directory"),
    ]:
        (line,) = profjob("--", command, status=status).stderr.splitlines()
        assert words in line


def test_a_script_without_a_first_line_runs_as_in_a_shell(home):
    (home / "script").write_text("echo $1")
    (home / "script").chmod(0o755)
    assert profjob("--", "./script", "word").stdout == "word\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--nmae", "x", "--", "touch", "ran"], "unknown option --nmae"),
        (["--interval", "fast", "--", "touch", "ran"], "--interval needs seconds"),
        (["--interval=nan", "--", "touch", "ran"], "--interval needs seconds"),
        (["--work", "-1", "--", "touch", "ran"], "--work needs a number above 0"),
        (["--rate", "(", "--", "touch", "ran"], "--rate needs a regular expression"),
        (["--set", "x", "--", "touch", "ran"], "--set needs KEY=VALUE"),
        (["--name", "--", "touch", "ran"], "--name needs a value"),
        (["--name", "x", "touch", "ran"], "Put `--` before the command"),
        (["touch", "ran"], "profjob -- touch ran"),
        (["--"], "no command"),
    ],
)
def test_a_bad_command_line_is_one_message(words, message):
    stderr = profjob(*words, status=2).stderr
    assert message in stderr
    assert stderr.count("profjob: ") == 1
    assert not Path("ran").exists()


def test_broken_settings_cost_one_warning_and_the_job_is_still_recorded(home):
    (home / ".config").mkdir()
    (home / ".config/profjob.toml").write_text("currency = \n")
    done = profjob("--quiet", "--", "sh", "-c", "echo ran; exit 3", status=3)
    (line,) = done.stderr.splitlines()
    assert done.stdout == "ran\n"
    assert "profjob.toml" in line
    assert "line 1" in line
    assert "line 1" in profjob("list", status=2).stderr
    (home / ".config/profjob.toml").unlink()
    assert shown()["exit_code"] == 3


@pytest.mark.parametrize("place", ["/proc/no/such/store", "/dev/null/store", "/sys/store"])
def test_a_store_that_cannot_be_written_costs_one_line(monkeypatch, place):
    monkeypatch.setenv("PROFJOB_HOME", place)
    done = profjob("--", "sh", "-c", "echo ran; exit 3", status=3)
    (line,) = done.stderr.splitlines()
    assert done.stdout == "ran\n"
    assert line.startswith(f"profjob: warning: could not save the recording in {place}: ")


def test_a_full_disk_costs_one_line_and_leaves_no_half_file(store):
    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2048, 2048))

    done = profjob("--", "sh", "-c", "echo ran", preexec_fn=no_room)
    (line,) = done.stderr.splitlines()
    assert done.stdout == "ran\n"
    assert "could not save" in line
    assert not [path for path in store.rglob("*") if path.is_file()]


def test_a_recording_that_missed_the_store_is_published_by_the_next_command(store):
    store.touch()
    profjob("--", "true")
    store.unlink()
    assert shown()["state"] == "COMPLETED"


def test_a_spool_that_cannot_be_used_costs_nothing(home):
    (home / "spool").touch()
    assert "warning" not in profjob("--", "sleep", "0.3").stderr
    assert shown()["samples"] > 1


def test_a_fault_in_the_recorder_costs_one_line(home):
    (home / "sqlite3.py").write_text("raise RuntimeError('broken install')")
    command = [sys.executable, "-m", "slurm_profile", "--", "sh", "-c", "echo ran; exit 5"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (5, "ran\n")
    assert done.stderr == "profjob: warning: this job is not fully recorded: broken install\n"


def test_a_killed_recorder_leaves_the_workload_running_and_its_job_cut_short(store):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([PROFJOB, "--", "cat"], **pipes) as wrapper:
        wait_for(lambda: list(store.rglob("*.sqlite")))
        assert shown()["state"] == "RUNNING"
        os.kill(wrapper.pid, signal.SIGKILL)
        assert wrapper.communicate(b"still here")[0] == b"still here"
    job = shown()
    assert (job["state"], job["cut_short"], job["exit_code"]) == ("CUT_SHORT", True, None)


def test_a_command_wrapped_twice_counts_once():
    done = profjob("--", "sh", "-c", '"$@"; true', "sh", PROFJOB, "--name", "inner", "--", *SPIN)
    (job,) = listed()
    assert 1 <= job["cpu_s"] < 1.8
    assert len(job["steps"]) == 2
    assert done.stderr.count("profjob report") == 1


def test_secrets_stay_out_of_the_store(store, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hunter2")
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    monkeypatch.setenv("LOADEDMODULES", "gcc/12:fftw/3")
    monkeypatch.setenv("APPTAINER_CONTAINER", "/images/lab.sif")
    profjob("--set", "api_key=hunter2", "--", "true", "--token=hunter2", "--password", "hunter2")
    (path,) = store.rglob("*.sqlite")
    assert b"hunter2" not in path.read_bytes()
    (recording,) = load().recordings
    assert recording.named("environment")["OMP_NUM_THREADS"] == "3"
    assert recording.named("machine")["modules"] == "gcc/12 fftw/3"
    assert recording.named("machine")["container"] == "/images/lab.sif"


def test_a_recording_is_plain_sqlite(store):
    profjob("--", "sleep", "0.5")
    database = sqlite3.connect(*store.rglob("*.sqlite"))
    assert database.execute("PRAGMA user_version").fetchone() == (1,)
    assert database.execute("SELECT name, state FROM header, status").fetchall() == [
        ("sleep", "COMPLETED")
    ]
    assert database.execute("SELECT max(t_s) FROM samples").fetchone()[0] >= 0.5
    database.close()


def test_the_wrapper_imports_only_the_standard_library_and_little_before_it_forks():
    code = """
import os, sys
before = set(sys.modules)
def note(when):
    new = {name.partition(".")[0] for name in set(sys.modules) - before}
    os.write(2, f"{when} {sorted(new - sys.stdlib_module_names)} {'sqlite3' in new}\\n".encode())
os.register_at_fork(before=lambda: note("fork"))
real_exit = os._exit
os._exit = lambda status: (note("exit"), real_exit(status))
from slurm_profile.cli import main
sys.argv = ["profjob", "--", "sleep", "0.3"]
main()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "profjob report" in done.stderr
    assert [line for line in done.stderr.splitlines() if not line.startswith("profjob")] == [
        "fork ['slurm_profile'] False",
        "exit ['slurm_profile'] True",
    ]


def test_a_recorder_that_hangs_does_not_keep_the_job(home):
    (home / "settings.toml").unlink()
    os.mkfifo(home / "settings.toml")
    done = profjob("--", "sh", "-c", "exit 3", status=3)
    assert done.stderr == "profjob: warning: gave up waiting for the recording to be saved\n"
