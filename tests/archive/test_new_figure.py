"""The new figure of CONTRIBUTING.md, declared in a copy of the source."""

import csv
import json
import re
import shutil
import subprocess
import sys

import pytest

from serving import get
from support import ROOT, profjob

COMMAND = "from slurm_profile.cli import main; sys.exit(main())"
# `profjob serve` refuses root, whom the tests may run as.
PORTAL = """
import uvicorn
from slurm_profile.settings.loading import load_settings
from slurm_profile.web import app, cluster_state, gate, listening
portal = app.portal(cluster_state.ClusterState(load_settings()), gate.Token("word", "cookie"), "")
listener = listening.on_port(listening.LOOPBACK, 0)
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(portal, lifespan="off", log_level="error")).run([listener])
"""


@pytest.fixture
def changed(home):
    """The start of a Python program that imports a profjob with that one more declaration."""
    guide = (ROOT / "CONTRIBUTING.md").read_text()
    declaration = re.search(r'(?m)^ *(Figure\("cpus_per_task".*)$', guide)[1]
    shutil.copytree(ROOT / "slurm_profile", home / "source/slurm_profile")
    figures = home / "source/slurm_profile/model/figures.py"
    text = figures.read_text()
    end = text.index("\n)\n", text.index("\nFIGURES = ("))
    figures.write_text(f"{text[:end]}\n    {declaration}{text[end:]}")
    return f"import sys; sys.path.insert(0, {str(home / 'source')!r})\n"


def test_one_declaration_shows_everywhere_and_is_unknown_in_an_older_archive(site, changed):
    def run(*words):
        return profjob("-c", changed + COMMAND, *words, program=sys.executable).stdout

    older = site.record("1", cpus=4)
    site.run("archive")
    site.record("2", cpus=6, start=1000)
    shutil.rmtree(older.parent)
    run("site", "archive")
    assert json.loads(run("show", "2", "--json"))["cpus_per_task"] == 6
    lines = csv.DictReader(run("list", "--all-users", "--csv").splitlines())
    assert [(line["job"], line["cpus_per_task"]) for line in lines] == [("2", "6"), ("1", "")]
    assert "CPUs a task" in run("list", "--sort", "cpus_per_task")

    # From here on, only the archive has the jobs.
    shutil.rmtree(site.store / site.user / "recordings")
    sql = "SELECT job, cpus_per_task FROM jobs ORDER BY job"
    assert run("query", "--csv", sql) == "job,cpus_per_task\n1,\n2,6\n"
    assert [json.loads(run("show", job, "--json"))["cpus_per_task"] for job in "12"] == [None, 6]
    serving = [sys.executable, "-c", changed + PORTAL]
    with subprocess.Popen(serving, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = f"http://127.0.0.1:{int(server.stdout.readline())}/"
            token = "token=word"
            assert json.loads(get(f"{address}api/jobs/2?{token}")[1])["cpus_per_task"] == 6
            assert "cpus_per_task" in get(f"{address}jobs.csv?{token}")[1]
            assert "CPUs a task" in get(f"{address}jobs/2?{token}")[1]
        finally:
            server.terminate()
    # The profjob without the declaration still reads what the other wrote.
    assert profjob("query", "--csv", "SELECT count(*) AS jobs FROM jobs").stdout == "jobs\n2\n"
