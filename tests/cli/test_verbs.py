import csv
import io
import json
import os
import pty
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from slurm_profile.cli import VERBS
from slurm_profile.version import __version__
from support import PROFJOB, listed, profjob, record, shown, wait_for

FIXED_KEYS = {
    "job",
    "name",
    "user",
    "partition",
    "state",
    "exit_code",
    "nodes",
    "cpus",
    "gpus",
    "elapsed_s",
    "time_limit_s",
    "cpu_s",
    "cpu_efficiency",
    "mem_requested_bytes",
    "mem_peak_bytes",
    "read_bytes",
    "written_bytes",
    "gpu_utilization",
    "gpu_mem_peak_bytes",
    "energy_j",
    "cost",
    "rate",
    "cost_per_unit",
    "samples",
    "findings",
    "suggested_sbatch",
}


def on_a_terminal(*words, **env):
    master, slave = pty.openpty()
    streams = {"stdout": slave, "stderr": slave, "env": os.environ | {"TERM": "xterm"} | env}
    with subprocess.Popen([PROFJOB, *words], **streams) as process, open(master, "rb", 0) as screen:
        os.close(slave)
        seen = b""
        try:
            while chunk := screen.read(4096):
                seen += chunk
        except OSError:  # The end of a terminal's output.
            pass
    assert process.returncode == 0, seen
    return seen.decode()


def test_help_has_examples_and_version_is_printed():
    assert profjob("--version").stdout == f"profjob {__version__}\n"
    for words in ([], *([verb] for verb in VERBS)):
        assert "examples:\n" in profjob(*words, "--help").stdout


def test_json_has_the_fixed_keys_and_null_for_unknown():
    record("4211", cpus=4, elapsed_s=1800.0, time_limit_s=3600.0)
    job = shown("4211")
    assert job.keys() >= FIXED_KEYS
    assert (job["job"], job["cpu_efficiency"], job["cost"]) == ("4211", 0.25, 2)
    assert job["energy_j"] is job["gpu_utilization"] is job["rate"] is None
    assert job["findings"][0].keys() >= {"id", "severity", "message", "fix"}
    assert listed() == [job]
    (group,) = json.loads(profjob("compare", "4211", "last", "--json").stdout)["groups"]
    assert group.keys() >= {
        "key",
        "elapsed_s",
        "rate",
        "speedup",
        "cost",
        "cost_per_unit",
        "energy_j",
    }
    assert group["runs"] == 1


def test_an_empty_store_lists_nothing_and_is_not_made(store):
    assert listed() == []
    assert "No such jobs yet" in profjob("list").stdout
    assert not store.exists()


def test_a_long_list_says_that_there_are_more():
    for index in range(3):
        record(str(index), start=index)
    done = profjob("list", "-n", "2", "--json")
    assert [job["job"] for job in json.loads(done.stdout)] == ["2", "1"]
    assert "--all" in done.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("show 99", "no recording of job 99"),
        ("watch 99", "no recording of job 99"),
        ("show ../x", "no recording of job ../x"),
        ("show", "required: JOB"),
        ("show 1 --jsno", "--jsno"),
        ("shwo 1", "Did you mean `profjob show`"),
        ("compare", "nothing to compare"),
        ("compare --name wokr", "Similar names: `work`"),
        ("compare 1 --by size", "none of these runs has `size`"),
        ("compare 1 --baseline x", "--baseline can be: small"),
        ("export 1 --format xls", "invalid choice"),
        ("report 1 -o no/such/folder.html", "cannot write no/such/folder.html"),
        ("export 1 -o /dev/full", "No space left"),
        ("list -n 0", "--limit"),
    ],
)
def test_an_error_is_one_message_and_status_2(line, message):
    record("1")
    done = profjob(*line.split(), status=2)
    assert message in done.stderr
    assert done.stderr.startswith("profjob: ")
    assert len(done.stderr.splitlines()) <= 2
    assert done.stdout == ""


@pytest.mark.parametrize("keep", [0, 100, 0.5])
def test_a_damaged_recording_is_named_and_the_others_still_show(keep):
    record("1")
    path = record("2", start=5, samples=500)
    data = path.read_bytes()
    path.write_bytes(data[: int(keep * len(data)) if keep < 1 else keep])
    done = profjob("list", "--json")
    assert [job["job"] for job in json.loads(done.stdout)] == ["1"]
    assert done.stderr.count(f"{path} is damaged") == 1
    assert shown("last")["job"] == "1"
    assert str(path) in profjob("show", "2", status=2).stderr


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (b"<script>[bold]x[/]:smile:", "<script>[bold]x[/]:smile:"),
        (b"=cmd()';--", "=cmd()';--"),
        (b"two\nlines\x1b[2J", "two\\nlines\\x1b[2J"),
        (b"caf\xe9", "caf\\xe9"),
    ],
)
def test_a_name_stays_text_everywhere(name, text):
    assert text in profjob("--name", name, "--set", b"k=" + name, "--", "true", name).stderr
    for words in (["list"], ["show", "last"], ["compare", "--name", name, "--by", "k"]):
        out = profjob(*words).stdout
        assert text in out
        assert "\x1b" not in out
    assert shown()["name"] == name.decode("utf-8", "backslashreplace")
    assert profjob("report", "last", "-o", "-").stdout.count("<script") == 1


def test_colour_is_for_terminals_unless_no_color_is_set():
    record(cpus=8)
    assert "\x1b[" in on_a_terminal("show", "1")
    assert "\x1b[" not in on_a_terminal("show", "1", NO_COLOR="1")


def test_a_terminal_without_unicode_still_shows_a_job():
    record(cpus=8)
    env = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert "7 of your 8 cores" in profjob("show", "1", env=env).stdout


def test_export_gives_the_same_samples_in_every_format():
    record(node="=cmd()", busy=0.5)
    rows = list(csv.DictReader(io.StringIO(profjob("export", "1").stdout)))
    assert (len(rows), rows[0]["node"], rows[0]["node_energy_j"]) == (20, "'=cmd()", "")
    samples = json.loads(profjob("export", "1", "--format", "json").stdout)["samples"]
    profjob("export", "1", "-o", "samples.parquet")
    for column in (
        [float(row["cpu_cores"]) for row in rows],
        [row["cpu_cores"] for row in samples],
        list(pd.read_parquet("samples.parquet").cpu_cores),
    ):
        assert column == [0.5] * 20


def test_report_names_its_file_after_the_job(home):
    record("12_3")
    assert profjob("report", "12_3").stdout == f"{home}/profjob-12_3.html\n"
    assert Path("profjob-12_3.html").read_text().startswith("<!doctype html>")


def test_watch_follows_a_job_to_its_end(store):
    with subprocess.Popen([PROFJOB, "-q", "--", "sleep", "5"]):
        wait_for(lambda: list(store.rglob("*.sqlite")))
        seen = on_a_terminal("watch", "last")
    assert "has been running for" in seen
    assert "Ctrl-C stops watching" in seen
    assert "completed in" in seen
