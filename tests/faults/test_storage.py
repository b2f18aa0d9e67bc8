"""A store or a spool that is full, over its quota, hanging or wiped."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from slurm_profile.record.wrapper import run
from support import PROFJOB, ROOT, UNSHIELDED, profjob, require, shown, wait_for

FAILS = ["--quiet", "--", "sh", "-c", "sleep 0.3; echo ran; exit 3"]


def warning_of(**options):
    done = profjob(*FAILS, status=3, **options)
    assert done.stdout == "ran\n"
    assert done.stderr.count("\n") <= 1
    return done.stderr


def is_whole():
    job = shown()
    return (job["state"], job["exit_code"], job["cut_short"]) == ("FAILED", 3, False)


def test_a_full_store_costs_one_line_and_gets_the_recording_later(full, store):
    with full(store):
        assert "No space left on device" in warning_of()
        assert [path.name for path in store.rglob("*") if path.is_file()] == ["filler"]
    assert is_whole()


def test_a_store_over_its_quota_costs_one_line_and_can_still_be_read(faulty, store):
    profjob("--name", "earlier", "--", "true")
    assert "quota exceeded" in warning_of(env=faulty(quota=store), program=UNSHIELDED)
    assert "earlier" in profjob("list", env=faulty(quota=store), program=UNSHIELDED).stdout
    assert is_whole()
    assert not list(store.rglob("*.partial"))


def test_a_spool_that_is_full_or_over_its_quota_costs_nothing(full, faulty, home):
    assert warning_of(env=faulty(quota=home / "spool"), program=UNSHIELDED) == ""
    assert is_whole()
    with full(home / "spool"):
        assert warning_of() == ""
    assert is_whole()


def test_a_store_that_hangs_does_not_keep_the_job_and_gets_the_recording_later(hanging, store):
    with hanging(store):
        assert "it does not answer" in warning_of()
    assert is_whole()
    assert run.STORE_WAIT_S < run.CLOSING_WAIT_S < 5


def test_a_spool_that_hangs_does_not_keep_the_job(hanging, home):
    with hanging(home / "spool"):
        assert "gave up waiting" in warning_of()


def test_a_spool_that_is_wiped_as_the_job_ends_costs_nothing(home, store):
    with subprocess.Popen(
        [PROFJOB, "--quiet", "--", "sh", "-c", "cat; rm -r spool; exit 3"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as job:
        wait_for(lambda: list(store.rglob("*.sqlite")))
        assert (job.communicate()[1], job.returncode) == (b"", 3)
    assert is_whole()


@pytest.mark.parametrize("fault", ["full", "hanging"])
def test_the_agent_goes_on_while_the_store_is_away_and_publishes_afterwards(agent, request, fault):
    with request.getfixturevalue(fault)(agent.store):
        agent.start()
        agent.begin("7")
        wait_for(lambda: (agent.home / "asked").exists())
        agent.end("7")
        wait_for(lambda: not any(agent.node.glob("jobs/*")) and any(agent.node.glob("outgoing/*")))
    assert agent.completed("7").totals.cpu_s is not None


def test_the_agent_outlives_a_spool_that_is_wiped_at_a_jobs_end(agent):
    agent.start()
    agent.begin("7")
    agent.begin("8")
    wait_for(lambda: len(agent.recordings()) == 2)
    agent.end("7", epilog=False)
    shutil.rmtree(agent.spool, ignore_errors=True)
    first = agent.completed("7")
    agent.begin("9")
    wait_for(lambda: agent.recordings("9"))
    agent.end("8", "9")
    assert agent.completed("8").status.elapsed_s > first.status.elapsed_s
    assert agent.completed("9").totals.cpu_s is not None
    assert len(agent.recordings()) == 3


def test_tasks_that_end_together_are_all_published_and_samples_ask_nobody(agent):
    jobs = [str(job) for job in range(1, 41)]
    agent.start()
    for job in jobs:
        agent.begin(job)
    wait_for(lambda: len(agent.recordings()) == len(jobs))
    agent.end(*jobs)
    assert all(agent.completed(job).samples > 2 for job in jobs)
    assert sorted((agent.home / "asked").read_text().split()) == sorted(jobs * 2)


def test_the_spool_avoids_a_folder_that_slurm_removes_with_the_job(home):
    """As job_container/tmpfs mounts it. The store is out of reach until the job has ended."""
    require(os.geteuid() == 0, "no right to mount")
    (home / "settings.toml").write_text("")
    for folder in ("base/7/.7", "lasting", "tmp"):
        (home / folder).mkdir(parents=True)
    env = os.environ | {"PROFJOB_HOME": "/var/tmp/store", "PROFJOB_CONFIG": "/dev/null"}
    # This install may lie under /tmp itself.
    ours = [path[5:] for path in (str(ROOT), sys.prefix) if path.startswith("/tmp/")]
    script = "".join(f"mkdir -p $1/{path}; mount --bind /tmp/{path} $1/{path}; " for path in ours)
    script += 'mount --bind lasting /var/tmp && mount --rbind $1 /tmp && shift && cd / && exec "$@"'

    def run(own_tmp, *words, **variables):
        command = ["unshare", "-m", "sh", "-c", script, "sh", own_tmp, PROFJOB, *words]
        return subprocess.run(command, env=env | variables, capture_output=True, text=True)

    (home / "lasting/store").touch()
    assert "could not save" in run("base/7/.7", "--", "true", SLURM_JOB_ID="7").stderr
    shutil.rmtree(home / "base")
    (home / "lasting/store").unlink()
    assert json.loads(run("tmp", "show", "7", "--json").stdout)["state"] == "COMPLETED"
