"""The same questions, through pyslurm and through the commands."""

import importlib.util
import os
import subprocess

import pytest

from campus import start_cluster
from slurm_profile.slurm import states
from slurm_profile.slurm.calls import client
from support import MIB, wait_for


@pytest.fixture(scope="module")
def jobs():
    """The cluster, and the ids of a job that completed, one that failed and one that waits."""
    for cluster in start_cluster("--accounting"):

        def submit(*options):
            command = ["sbatch", "--parsable", "-o/dev/null", "-D/", *options]
            return subprocess.check_output(command, env=os.environ | cluster, text=True).strip()  # noqa: B023

        big = ["-pgpu", "-n2", "-c2", "--gres=gpu:2", "--mem=300M", "-t5"]
        ids = (
            submit("-W", *big, "--wrap=true"),
            submit("--wrap=exit 137"),
            submit("-H", "--wrap=true"),
        )
        yield cluster, ids


@pytest.fixture(params=["commands", "pyslurm"])
def ids(request, jobs, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", jobs[0]["SLURM_CONF"])
    if request.param == "commands":
        monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    elif not importlib.util.find_spec("pyslurm"):
        pytest.skip("pyslurm is not installed: it must be built against this very Slurm")
    elif "commands_too" not in request.fixturenames:
        monkeypatch.setenv("PATH", "/nowhere")
    return jobs[1]


@pytest.fixture
def commands_too():
    """pyslurm leaves to the commands what it can't tell exactly."""


def final(ask, job_id):
    """Accounting may hear of a short job's end before it hears of its start."""

    def settled():
        found = ask([job_id]) or []
        return [job for job in found if job.state in states.FINAL and job.request.partition]

    return wait_for(settled)[0]


@pytest.mark.parametrize("ask", [client.ask_controller, client.ask_accounting])
def test_a_job_that_completed(ids, ask):
    job = final(ask, ids[0])
    assert (job.job, job.state, job.exit_code) == (ids[0], "COMPLETED", 0)
    given = job.request
    assert (given.partition, given.nodes, given.cpus, given.gpus) == ("gpu", 1, 4, 2)
    assert (given.mem_bytes, given.time_limit_s) == (300 * MIB, 300)
    assert given.submit_time <= given.start_time <= job.end_time


def test_a_high_exit_code(ids, commands_too):
    assert final(client.ask_controller, ids[1]).exit_code == 137


def test_a_job_that_waits_and_one_that_does_not_exist(ids):
    (job,) = client.ask_controller([ids[2]])
    assert (job.state, job.attempt, job.user) == (
        "PENDING",
        0,
        subprocess.getoutput("/usr/bin/id -un"),
    )
    assert client.ask_controller(["99999"]) == client.ask_accounting(["99999"]) == []


def test_a_pyslurm_that_does_not_load_gives_way_to_the_commands(jobs, home, monkeypatch):
    (home / "pyslurm.py").write_text("raise ImportError('libslurm.so.99: no such file')")
    monkeypatch.setenv("SLURM_CONF", jobs[0]["SLURM_CONF"])
    monkeypatch.setenv("PYTHONPATH", str(home))
    monkeypatch.syspath_prepend(home)
    assert final(client.ask_controller, jobs[1][0]).state == "COMPLETED"
