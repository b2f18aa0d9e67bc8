"""SIGKILL at random moments: 160 times for the wrapper, and 40 for the agent."""

import contextlib
import functools
import itertools
import json
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from slurm_profile.collectors.client_files import read_client_files
from slurm_profile.record.agent import pace
from slurm_profile.record.children import Children
from slurm_profile.record.wrapper import recorder
from slurm_profile.record.wrapper.inbox import Inbox
from slurm_profile.record.wrapper.options import Options
from slurm_profile.record.wrapper.siblings import Siblings
from slurm_profile.settings.loading import load_settings
from slurm_profile.store.reader import read_recording
from support import UNSHIELDED, profjob, shown, wait_for

SCRIPT = ["sh", "-c", "echo begun; sleep 0.4; echo done"]
# A run of that script makes about this many calls that change a file.
FILE_CALLS = 150


def whole_recordings(folder):
    found = []
    for path in folder.rglob("*.sqlite"):
        found.append(recording := read_recording(str(path)))
        with contextlib.closing(sqlite3.connect(f"file:{path}?immutable=1", uri=True)) as database:
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            (sampled_s,) = database.execute("SELECT total(dt_s) FROM samples").fetchone()
        assert sampled_s == pytest.approx(recording.status.elapsed_s)
    return found


def test_killed_wrappers_leave_whole_recordings_and_their_workloads_running(faulty, store):
    def killed(seed):
        """In a write for an odd seed, and after some time for an even one. Tries until it hits."""
        chance, status = random.Random(seed), 0
        while status != -signal.SIGKILL:
            env = faulty(kill_at=seed % 2 and chance.randint(1, FILE_CALLS))
            command = [UNSHIELDED, "--quiet", "--interval", "0.02", "--", *SCRIPT]
            with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, bufsize=0) as wrapper:
                assert wrapper.stdout.readline() == b"begun\n"
                if seed % 2 == 0:
                    time.sleep(chance.uniform(0, 0.45))
                    wrapper.kill()
                assert wrapper.stdout.read() == b"done\n"
            status = wrapper.returncode
            assert status in (0, -signal.SIGKILL)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(killed, range(160)))
    published = whole_recordings(store)
    done = profjob("list", "--all", "--json")
    jobs = json.loads(done.stdout)
    assert done.stderr == ""
    assert len(jobs) == len(whole_recordings(store)) >= len(published)
    assert {job["state"] for job in jobs} - {"COMPLETED"} == {"CUT_SHORT"}
    assert not list(store.rglob("*.partial"))


def test_a_kill_in_mid_publish_is_made_good_by_the_next_command(faulty, store):
    done = profjob(
        "--", *SCRIPT, env=faulty(kill_in_rename=1), program=UNSHIELDED, status=-signal.SIGKILL
    )
    assert done.stdout == "begun\ndone\n"
    assert [path.suffix for path in store.rglob("*") if path.is_file()] == [".partial"]
    profjob("--", "true")
    assert sorted(r.status.state for r in whole_recordings(store)) == ["COMPLETED", "CUT_SHORT"]
    assert not list(store.rglob("*.partial"))


def test_killed_agents_leave_whole_recordings_and_none_running(agent, faulty):
    chance, jobs = random.Random(1), []
    for turn in range(40):
        agent.start(faulty(kill_at=turn % 2 and chance.randint(1, FILE_CALLS)))
        if turn % 4 == 0:
            agent.end(*jobs[-1:])
            jobs.append(str(turn + 1))
            agent.begin(jobs[-1])
        with contextlib.suppress(subprocess.TimeoutExpired):
            agent.process.wait(1 if turn % 2 else chance.uniform(0.1, 0.6))
        agent.kill()
        whole_recordings(agent.store)
    agent.start()
    agent.end(jobs[-1])
    wait_for(lambda: not any(agent.node.glob("[jor]*/*")), 60)
    found = whole_recordings(agent.store)
    assert len({recording.header.job for recording in found}) > len(jobs) / 2
    assert "RUNNING" not in {recording.status.state for recording in found}


def test_wherever_an_agent_is_killed_in_closing_a_job_the_next_leaves_nothing_of_it(agent, faulty):
    def left():
        return [*agent.node.glob("*/*"), *agent.node.glob("*.partial")]

    for count in itertools.count(1):
        job = str(count)
        agent.start()
        agent.begin(job)
        wait_for(functools.partial(agent.recordings, job))
        agent.kill()
        agent.end(job)
        agent.start(faulty(kill_at_name=count))
        wait_for(lambda: agent.process.poll() or not left())
        was_killed = agent.process.poll()
        agent.kill()
        agent.start()
        wait_for(lambda: not left())
        agent.kill()
        assert "RUNNING" not in {each.status.state for each in agent.recordings(job)}
        if not was_killed:
            break
    assert count > 5


def test_a_job_that_ends_while_its_agent_is_dead_is_cut_short(agent, monkeypatch):
    agent.start()
    agent.begin("7")
    wait_for(agent.recordings)
    agent.kill()
    agent.end("7")
    time.sleep(1.1)
    agent.start()
    wait_for(lambda: agent.recordings()[0].status.state != "RUNNING")
    monkeypatch.setenv("PROFJOB_CONFIG", str(agent.settings))
    assert shown("7")["state"] == "CUT_SHORT"


@pytest.mark.parametrize("words", [[], ["--interval", "1"], ["--interval", "9"]])
def test_the_spool_is_never_ten_seconds_behind(home, monkeypatch, words):
    clock = SimpleNamespace(now_s=time.monotonic(), time=time.time)
    clock.monotonic = lambda: clock.now_s
    monkeypatch.setattr(recorder, "time", clock)
    workload = SimpleNamespace(children=Children(), started_s=clock.now_s, start_time=time.time())
    options, settings = Options(words), load_settings()
    recording = recorder.Recorder(
        workload, Siblings(0), Inbox(), ["app"], options, settings, read_client_files()
    )
    (spooled,) = home.glob("spool/*/*.sqlite")
    while clock.now_s < workload.started_s + 400:
        recording.sample(urgent=False)
        clock.now_s = recording.due_s
        saved_s = read_recording(shutil.copy(spooled, os.fspath(home / "copy"))).status.elapsed_s
        assert clock.now_s - workload.started_s - saved_s < 10


def test_however_crowded_its_node_the_agent_saves_within_ten_seconds():
    assert pace.next_sample_s(age_s=1e6, jobs=10_000) - time.monotonic() <= 8
