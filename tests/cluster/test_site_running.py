"""A site from day to day, with the `site` extra: notices, metrics, the archive and its packs."""

import itertools
import json
import os
import shutil
import signal
import time
from pathlib import Path

import pytest

from campus import burn, files_of, sacct_cpu_s, start_campus_with_extra
from mailbox_server import text_of
from support import wait_for

RULES = """
[notify]
digest_core_hours = 0
exempt_users = ["daemon"]
[notify.rules.idle_cpus]
minutes = 0.1
"""


@pytest.fixture(scope="module")
def campus(installed):
    yield from start_campus_with_extra(installed, "running-site")


@pytest.fixture(scope="module")
def ada(campus):
    return campus.user("nobody")


@pytest.fixture(scope="module")
def bob(campus):
    return campus.user("daemon")


@pytest.fixture(autouse=True)
def _no_job_is_left(campus):
    yield
    # By id, since Slurm 26.05 takes `nobody` for no user's name.
    campus.admin.run("squeue -ho %i | xargs -r scancel")


def from_cron(campus, words):
    """Run the line that `site install` prints, as cron would for a user without a home."""
    lines = [line.lstrip("#") for line in campus.json("install", "--dry-run")["cron_lines"]]
    user, command = next(line for line in lines if words in line).split(None, 6)[5:]
    runner = campus.user(user)
    runner.env = dict(line.split("=", 1) for line in lines if line[0].isupper())
    runner.env["HOME"] = "/nonexistent"
    done = runner.run(f"cd /; {command}")
    assert done.stdout + done.stderr == ""


def test_an_idle_allocation_gets_one_warning_and_a_stopped_agent_is_named(campus, ada, bob):
    campus.settings.write_text(campus.settings.read_text() + RULES)
    campus.admin.run("sacctmgr -i add account chem; sacctmgr -i add user nobody,sys account=chem")
    campus.admin.run("sacctmgr -i add coordinator account=chem names=sys")
    for user in (ada, bob):
        user.run("salloc -A chem -p gpu -c2 -J forgotten --no-shell")
    busy = ada.submit("-A chem -J busy", burn(100))
    forgotten = ada.run("squeue --me -hn forgotten -o %i").stdout.strip()
    named = f"Job {forgotten} ("
    wait_for(lambda: named in campus.run("notify", "--dry-run").stdout, 60, pause_s=1)
    assert campus.server.about("Job") == []
    for _ in range(2):
        from_cron(campus, "site notify")
        (mail,) = campus.server.about("Job")
    assert (mail.recipients, f"scancel {forgotten}" in text_of(mail)) == (
        ["nobody@example.org"],
        True,
    )
    slurm = campus.user("slurm")
    idle = wait_for(lambda: len(found := slurm.json("cluster")["wasting_now"]) > 1 and found)
    assert sorted((job["user"], job["idle_cores"]) for job in idle) == [
        ("daemon", 2),
        ("nobody", 2),
    ]
    assert "profjob_agents_reporting 2.0" in campus.run("metrics").stdout
    os.kill(campus.pid("agent"), signal.SIGSTOP)
    try:
        time.sleep(0.5)
        os.utime(files_of(campus, busy)[0], (0, time.time() - 600))
        assert 'profjob_agent_unseen_jobs{node="s1"} 1.0' in campus.run("metrics").stdout
        stopped = slurm.json("cluster")["stopped_agents"]
        assert [node["name"] for node in stopped] == ["s1"]
    finally:
        os.kill(campus.pid("agent"), signal.SIGCONT)


def test_a_job_array_archives_the_same_as_one_process(campus, ada, bob):
    users = [ada, bob, *map(campus.user, ("sys", "bin", "games"))]
    jobs = [user.submit("-A chem -p large -N2 -a 1-2", "sleep 1") for user in users]
    campus.wait_until_idle()
    # slurmdbd hears of each task of an array at a time of its own.
    for job, task in itertools.product(jobs, (1, 2)):
        sacct_cpu_s(ada, f"{job}_{task}")
    wait_for(lambda: not any(campus.spool.glob("nodes/*/outgoing/*")))
    slurm, tables = campus.user("slurm"), []
    sql = "SELECT * FROM jobs LEFT JOIN findings USING (job) WHERE jobs.name != 'profjob-archive'"
    for options in ("--jobs 4 --partition gpu", ""):
        shutil.rmtree(campus.store / ".archive")
        done = slurm.run(f"profjob site archive --prefix {campus.prefix} --since 1d {options}")
        assert done.stderr == ""
        tables.append(slurm.json(f'query "{sql} ORDER BY ALL"'))
    assert tables[0] == tables[1]
    assert len({row["job"] for row in tables[0] if row["recorded"] and row["accounted"]}) >= 10
    ends = "sacct -nXP --name profjob-archive -o State"
    assert wait_for(lambda: slurm.run(ends).stdout == "COMPLETED\n" * 4)


def test_the_lines_for_cron_archive_pack_and_mail_and_packs_stay_private(campus, ada, bob):
    job = ada.submit("-A chem -J last", burn(0.5))
    campus.wait_until_idle()
    sacct_cpu_s(ada, job)
    before = ada.run(f"profjob export {job}").stdout
    for path in campus.store.glob("*/recordings/*/*/*"):
        os.utime(path, (0, time.time() - 10 * 86400))
    for words in ("site prune", "site archive", "--verify", "cluster"):
        from_cron(campus, words)
    (pack,) = [path for path in (campus.store / "nobody").rglob("[!.]*") if path.is_file()]
    assert ada.run(f"profjob export {job}").stdout == before
    assert campus.user("slurm").json(f"show {job}")["samples"] > 0
    bob.run(f"cat {pack} || ls {campus.store}/.archive", status=2)
    assert bob.json("query 'SELECT DISTINCT user FROM jobs'") == [{"user": "daemon"}]
    assert "may not use" in bob.run("profjob site archive", status=2).stderr
    count = len(campus.admin.run("sacct -anX").stdout.splitlines())
    assert f"{count} jobs · " in text_of(campus.server.about("Cluster report")[0])
    total = campus.json("statement", "--month", time.strftime("%Y-%m"))["total"]
    held_s = campus.admin.run("sacct -anXP -o CPUTimeRAW").stdout.split()
    assert total["core_hours"] * 3600 == pytest.approx(sum(map(int, held_s)))
    found = campus.user("slurm").json("cluster")
    assert found["capacity"]["gpus"] == 4
    for path in campus.store.glob(".archive/notices/*.log"):
        path.unlink()
    sent = json.loads(campus.run("notify", "--json").stdout)["notices"]
    assert ("sys", "chem") in [(each["user"], each.get("account")) for each in sent]


def test_a_run_from_which_slurm_hides_jobs_does_not_pass_for_whole(campus, ada, bob):
    """`sys` is given the archive, as a member of the admin group is, but is no Slurm operator."""
    member, archive = campus.user("sys"), campus.store / ".archive"
    job = bob.submit("-A other -c2", "sleep 1")
    campus.wait_until_idle()
    sacct_cpu_s(bob, job)
    settings = Path(campus.admin.env["SLURM_CONF"]).with_name("slurmdbd.conf")
    settings.write_text(settings.read_text() + "PrivateData=jobs\n")
    campus.admin.run("sacctmgr -i reconfigure")
    wait_for(lambda: job not in member.run("sacct -anXP -o JobID").stdout.split())
    shutil.rmtree(archive)
    os.chown(campus.store, member.uid, -1)
    command = f"profjob site archive --prefix {campus.prefix} --since 1d"
    assert "PrivateData=jobs" in member.run(command, status=2).stderr
    assert "lacks Slurm's history" in str(member.json("cluster")["notes"])
    month = f"site statement --prefix {campus.prefix} --month {time.strftime('%Y-%m')}"
    assert "only those that Slurm shows you" in str(member.json(month)["notes"])
    campus.admin.run("sacctmgr -i modify user sys set AdminLevel=Operator")
    member.run(command)
    (found,) = member.json("query 'SELECT sum(cpus * elapsed_s) AS held_s FROM jobs'")
    held_s = campus.admin.run("sacct -anXP -o CPUTimeRAW").stdout.split()
    assert found["held_s"] == sum(map(int, held_s))
