"""A clock that jumps, and a job that is suspended."""

import json
import os
import signal
import subprocess
import time

import pytest

import slurm_profile
from slurm_profile.record.sampler import Sampler
from slurm_profile.record.timeline import Timeline
from support import EPOCH, PROFJOB, UNSHIELDED, load, profjob, python, record, shown, wait_for

YEAR_S = 365 * 86400
PAUSE_S = 3


@pytest.mark.parametrize("jump_s", [-YEAR_S, YEAR_S])
def test_a_clock_that_jumps_changes_no_duration_and_ends_no_job(faulty, home, store, jump_s):
    env, began_s = faulty(clock=home / "offset"), time.monotonic()
    with subprocess.Popen(
        [UNSHIELDED, "-q", "--", "cat"], env=env, stdin=subprocess.PIPE
    ) as wrapper:
        wait_for(lambda: list(store.rglob("*.sqlite")))
        (home / "offset").write_text(str(jump_s))
        wait_for(lambda: abs(load().recordings[0].heard_time - time.time()) > YEAR_S / 2)
        assert (
            json.loads(profjob("show", "last", "--json", env=env, program=UNSHIELDED).stdout)[
                "state"
            ]
            == "RUNNING"
        )
    job = shown()
    assert (wrapper.returncode, job["state"]) == (0, "COMPLETED")
    assert 1 < job["elapsed_s"] < time.monotonic() - began_s
    assert (slurm_profile.samples().dt_s >= 0).all()


@pytest.mark.parametrize("jump_s", [-YEAR_S, YEAR_S])
def test_a_clock_that_jumps_changes_no_duration_for_the_agent(agent, faulty, home, jump_s):
    agent.start(faulty(clock=home / "offset"))
    began_s = time.monotonic()
    agent.begin("7")
    wait_for(agent.recordings)
    (home / "offset").write_text(str(jump_s))
    agent.end("7", epilog=False)
    (start,) = agent.node.glob("jobs/*.start")
    (home / "end").touch()
    os.utime(home / "end", (time.time() + jump_s,) * 2)
    (home / "end").rename(start.with_suffix(".end"))
    status = agent.completed("7").status
    assert 1 < status.elapsed_s < time.monotonic() - began_s


def suspend(process, send=os.killpg):
    send(process.pid, signal.SIGSTOP)
    time.sleep(PAUSE_S)
    send(process.pid, signal.SIGCONT)


def test_a_suspended_jobs_times_leave_the_pause_out_and_it_has_not_stalled(home, store, gpu_node):
    gpu_node(CUDA_VISIBLE_DEVICES="0")
    with (home / "settings.toml").open("a") as settings:
        settings.write("[thresholds]\nshortest_s = 0\nstalled_s = 2\n")
    code = """import slurm_profile, time
slurm_profile.mark("work")
while time.process_time() < 1.5: pass"""
    began_s = time.monotonic()
    with subprocess.Popen([PROFJOB, "-q", "--", *python(code)], start_new_session=True) as wrapper:
        wait_for(lambda: list(store.rglob("*.sqlite")))
        time.sleep(0.5)
        suspend(wrapper)
    ran_s, job = time.monotonic() - began_s - PAUSE_S, shown()
    assert wrapper.returncode == 0
    assert PAUSE_S - 0.5 < job["suspended_s"] < PAUSE_S + 0.5
    assert 1.4 < job["elapsed_s"] == pytest.approx(job["allocated_s"], abs=0.01)
    assert job["elapsed_s"] < ran_s + 0.5
    assert sum(phase.elapsed_s for phase in load().steps[0].phases) == pytest.approx(
        job["elapsed_s"]
    )
    assert slurm_profile.gpu_samples().dt_s.sum() <= job["elapsed_s"] + 0.01
    assert "stalled" not in [finding["id"] for finding in job["findings"]]
    assert "was suspended for" in profjob("show", "last").stdout


def test_a_workload_that_runs_on_while_its_wrapper_is_stopped_was_not_suspended(store):
    with subprocess.Popen([PROFJOB, "-q", "--", "cat"], stdin=subprocess.PIPE) as wrapper:
        wait_for(lambda: list(store.rglob("*.sqlite")))
        suspend(wrapper, os.kill)
        wait_for(lambda: load().elapsed_s > PAUSE_S)
    assert shown()["suspended_s"] == 0


def test_what_the_node_does_for_others_meanwhile_is_left_out():
    timeline, reading = Timeline(100), {}
    sampler = Sampler({"node": lambda: reading}, timeline)
    for clock_s, energy_j in ((110, 5), (200, 900), (210, 905)):
        if clock_s == 200:
            timeline.suspend(120, 200)
        reading["node_energy_j"] = energy_j
        sampler.sample(clock_s)
    assert (sampler.elapsed_s, sampler.totals().node_energy_j) == (30, 10)
    assert [timeline.at(clock_s) for clock_s in (115, 150, 205)] == [15, 20, 25]


def test_a_pause_counts_once_for_all_nodes_and_again_for_a_later_step():
    for node in ("n1", "n2"):
        record(nodes=2, node=node, elapsed_s=100, suspended_s=1000)
        record(nodes=2, node=node, step="1", start=1100, elapsed_s=50, suspended_s=10)
    job = load()
    assert (job.elapsed_s, job.allocated_s, job.suspended_s) == (150, 150, 1010)
    assert (job.cpu_efficiency, job.steps[-1].end_time) == (pytest.approx(1), EPOCH + 1160)
