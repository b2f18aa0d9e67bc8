"""Whose a process on a GPU is, if it has left its parents and overwritten its variables."""

import os
from pathlib import Path

import pytest

from slurm_profile.collectors.gpu.owners import JOB, OTHER, OWN, Owners
from support import write_tree

SCOPE = "/system.slice/slurmstepd.scope"
USER = 1000


def owner(home, cgroup, user=USER, variables=""):
    after_parent = Path("/proc/self/stat").read_text().rpartition(")")[2].split()[2:]
    files = {
        "proc/50/stat": f"50 (ray::worker) S 1 {' '.join(after_parent)}",
        "proc/50/status": f"Name:\tray::worker\nUid:\t{USER}\n",
        "proc/50/environ": variables,
        "proc/50/cgroup": f"{cgroup}\n",
    }
    for folder, job_id in (("sOURS", 7), ("sTHEIRS", 8)):
        files[f"sys/fs/cgroup{SCOPE}/{folder}/step_0/slurm/cgroup.procs"] = f"{job_id}0\n"
        files[f"proc/{job_id}0/cmdline"] = f"slurmstepd: [{job_id}.0]"
    write_tree(home, files)
    roots = [] if user else [os.getpid()]
    return Owners(roots, "7", str(home / "proc"), user, str(home / "sys")).of(50)[0]


@pytest.mark.parametrize(
    ("cgroup", "expected"),
    [
        (f"0::{SCOPE}/job_7/step_batch/user/task_0", OWN),
        (f"0::{SCOPE}/job_77/step_batch/user/task_0", OTHER),
        ("5:pids:/system.slice\n4:freezer:/slurm/uid_1000/job_7/step_0", OWN),
        (f"0::{SCOPE}/sOURS/step_0/user/task_0", OWN),
        (f"0::{SCOPE}/sTHEIRS/step_0/user/task_0", OTHER),
        ("0::/user.slice/user-1000.slice/user@1000.service/job_7/step_0", OTHER),
        ("0::/", OTHER),
    ],
)
def test_the_agent_goes_by_a_daemons_cgroup(home, cgroup, expected):
    assert owner(home, cgroup) == expected


def test_the_cgroup_outranks_the_variables_which_count_only_without_one(home):
    variables = "SLURM_JOB_ID=7\0"
    assert owner(home, f"0::{SCOPE}/job_8/step_0/user", variables=variables) == OTHER
    assert owner(home, "0::/", variables=variables) == OWN


def test_to_the_wrapper_such_a_daemon_is_of_its_job(home):
    assert owner(home, f"0::{SCOPE}/job_7/step_0/user", user=None) == JOB
