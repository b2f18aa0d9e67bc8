"""Add jobs to a site, and kill runs that archive and pack them at random moments.

After each kill, every job must be readable, and in the archive at most once. Prints their count.
"""

import os
import random
import signal
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent))

import duckdb

from slurm_profile.query import changes
from slurm_profile.query.jobs.loader import read_folders
from slurm_profile.settings.loading import load_settings
from slurm_profile.site.archive import archiving, prune
from slurm_profile.store import packs
from slurm_profile.store.user_folders import UserFolder
from slurm_profile.system.privilege import own_name
from support import record

os.nice(19)  # Tests that measure a workload may run meanwhile.
DAY, JOBS_PER_ROUND = 86400, 6
settings, chance = load_settings(), random.Random(1)
folder = UserFolder(f"{settings.site.store}/{own_name()}", os.geteuid())
archiving.BATCH, changes.SLACK_NS = 2, 0
os.environ["PROFJOB_HOME"] = folder.path


def archive():
    archiver = archiving.Archiver(settings, sys.exit)
    archiver.read_recordings()
    archiver.close()


def pack():
    prune._prune_alone(folder, prune.Limits(time.time() - DAY), dry_run=False)


def check():
    if list(Path(settings.site.store).glob(".archive/jobs/*/*.parquet")):
        files = f"'{settings.site.store}/.archive/jobs/*/*.parquet'"
        sql = f"SELECT count(*) - count(DISTINCT label) FROM {files}"
        assert duckdb.connect().execute(sql).fetchall() == [(0,)]


def run(work, kill_after_s=None):
    """How long it took, or None if it was killed first."""
    began = time.monotonic()
    if (pid := os.fork()) == 0:
        work()
        os._exit(0)
    if kill_after_s is not None:
        time.sleep(kill_after_s)
        os.kill(pid, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return None if status else time.monotonic() - began


def add_jobs(first):
    for job in range(first, first + JOBS_PER_ROUND):
        path = record(str(job), start=job % 3 * DAY, samples=2)
        os.utime(path, (0, time.time() - (9 + job % 2) * DAY))
    return first + JOBS_PER_ROUND


jobs, kills = add_jobs(0), {archive: 0, pack: 0}
usual_s = {work: run(work) for work in kills}
while sum(kills.values()) < int(sys.argv[1]):
    if jobs % (20 * JOBS_PER_ROUND) == 0:
        # If the machine was busier before, every run would now end before its kill.
        jobs = add_jobs(jobs)
        usual_s = {work: run(work) for work in kills}
    jobs = add_jobs(jobs)
    for work in sorted(kills, key=kills.get):
        for _ in range(5):
            if kills[work] * 2 >= int(sys.argv[1]) or run(work, chance.uniform(0, usual_s[work])):
                break
            kills[work] += 1
            for job in map(str, range(jobs - JOBS_PER_ROUND, jobs)):
                assert len(read_folders([folder], packs.job_keys(folder.path, job), sys.exit)) == 1
            if work is archive:
                run(check)
        run(work)
run(archive)
print(jobs)
