"""SQLite 3.26 is that of RHEL 8. PROFJOB_TEST_SQLITE may name its library, to run on."""

import json
import os
import re
import sqlite3
import subprocess
import sys
from pathlib import Path

from support import PROGRAMS, python

LIBRARY = os.environ.get("PROFJOB_TEST_SQLITE", "")


def run(*command, **options):
    # This Python can't load without the later functions. It takes those from its own library.
    own = re.findall(r"/\S+/libsqlite3\S+", Path("/proc/self/maps").read_text())[:1]
    env = os.environ | {"LD_PRELOAD": " ".join([LIBRARY, *own])}
    done = subprocess.run(command, env=env, capture_output=True, text=True, **options)
    assert (done.returncode, "warning" in done.stderr) == (0, False), done.stderr
    return done.stdout


def profjob(*words, **options):
    return run(sys.executable, PROGRAMS / "with_old_sqlite.py", *words, **options)


def test_jobs_are_recorded_imported_and_read(home):
    version = run(*python("import sqlite3; print(sqlite3.sqlite_version)"))
    assert version.startswith("3.26." if LIBRARY else sqlite3.sqlite_version)
    profjob("-q", "--name", "work", "--", "sleep", "0.3")
    (home / "spool").rename(home / "gone")
    (home / "spool").touch()  # So that the next is recorded in memory.
    profjob("-q", "--name", "work", "--", "sleep", "0.3")
    rows = "".join(f"{n}|COMPLETED|01:00:00|2|01:00:00\n" for n in range(1, 1501))
    for added in (1500, 0):
        text = f"JobID|State|Elapsed|AllocCPUS|TotalCPU\n{rows}"
        assert json.loads(profjob("import", "-", "--json", input=text))["added"] == added
    profjob("import", "-", input="name,elapsed_s\nold,5\n")
    assert json.loads(profjob("show", "1500", "--json"))["cpu_efficiency"] == 0.5
    jobs = json.loads(profjob("list", "--name", "work", "--json"))
    assert len(jobs) == 2
    assert "<svg" in profjob("report", jobs[0]["job"], "-o", "-")
    for words in (["compare", "--name", "work"], ["export", jobs[1]["job"]], ["cluster", "--json"]):
        assert profjob(*words)
