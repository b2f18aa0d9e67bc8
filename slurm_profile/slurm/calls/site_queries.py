"""What an admin asks Slurm about everyone: who runs what now, and who coordinates each account."""

import contextlib
import os
import re
from typing import NamedTuple

from slurm_profile.slurm.calls import client
from slurm_profile.slurm.config.conf import version
from slurm_profile.slurm.fields import count_gpus, parse_tres
from slurm_profile.slurm.hostlist import expand_hosts
from slurm_profile.system.privilege import own_name
from slurm_profile.text.units import parse_count, parse_slurm_memory

_TIMEOUT_S = 60
# None of these is a user's own text, which could pass for another job's line.
_FIELDS = (
    "JobID",
    "JobArrayID",
    "UserName",
    "Account",
    "Partition",
    "StartTime",
    "RestartCnt",
    "BatchFlag",
    "NodeList",
    "tres-alloc",
)


class RunningJob(NamedTuple):
    """A running job. `has_steps` is false for an allocation with no script and no step now."""

    job_id: str
    label: str
    user: str
    account: str | None
    partition: str
    start_time: int
    attempt: int
    has_steps: bool
    nodes: list[str]
    cpus: int
    gpus: int
    mem_bytes: int | None


def running_jobs(job_id: str | None = None) -> list[RunningJob] | None:
    """Everyone's running jobs, or only `job_id`. None if Slurm does not answer."""
    which = ["-j", job_id] if job_id else []
    columns = ",".join(f"{field}:|" for field in _FIELDS)
    jobs = client.run(["squeue", "-ha", "-t", "RUNNING", *which, "-O", columns], _TIMEOUT_S)
    steps = jobs and client.run(["squeue", "-has", *which, "-o", "%i"], _TIMEOUT_S)
    if jobs is None or steps is None:
        return None
    stepping = {step.partition(".")[0] for step in steps.split() if not step.endswith(".extern")}
    found = []
    for line in jobs.splitlines():
        with contextlib.suppress(ValueError):
            found.append(_running([cell.strip() for cell in line.split("|")], stepping))
    return found


def _running(cells: list[str], stepping: set[str]) -> RunningJob:
    job_id, label, user, account, partition, start, attempt, batch, nodes, held, _ = cells
    tres = parse_tres(held)
    return RunningJob(
        job_id=job_id,
        label=label,
        user=user,
        account=None if account in ("", "(null)") else account,
        partition=partition,
        start_time=int(start),
        attempt=int(attempt),
        has_steps=batch != "0" or bool({job_id, label} & stepping),
        nodes=expand_hosts(nodes),
        cpus=parse_count(tres.get("cpu")) or 0,
        gpus=count_gpus(tres) or 0,
        mem_bytes=parse_slurm_memory(tres.get("mem", "")) or None,
    )


def sees_all_jobs() -> bool | None:
    """Whether accounting surely shows everyone's jobs to this user. None if it is silent.

    With `PrivateData=jobs`, slurmdbd shows them to root, its `SlurmUser` and operators alone.
    """
    if os.geteuid() == 0:
        return True
    output = client.run(["sacctmgr", "show", "config"], _TIMEOUT_S) or ""
    # slurm.conf's values come first, but those of slurmdbd.conf decide.
    section = output.partition("SlurmDBD configuration")[2]
    config = dict(re.findall(r"(?m)^(\w+) += (.*)$", section))
    if "PrivateData" not in config:
        return None
    if f"({os.geteuid()})" in config.get("SlurmUser", ""):
        return True
    # Since 26.05 sacctmgr prints slurm.conf's value in both places, and that proves nothing.
    if "jobs" not in config["PrivateData"] and version() < (26, 5):
        return True
    command = ["sacctmgr", "-nP", "show", "user", f"names={own_name()}", "format=AdminLevel"]
    level = client.run(command, _TIMEOUT_S)
    return None if level is None else level.strip() in ("Operator", "Administrator")


def coordinators() -> dict[str, list[str]] | None:
    """The users who coordinate each account. None if accounting does not answer."""
    command = ["sacctmgr", "-nP", "show", "account", "withcoord", "format=Account,Coordinators"]
    if (output := client.run(command, _TIMEOUT_S)) is None:
        return None
    rows = (line.partition("|") for line in output.splitlines())
    return {account: users.split(",") for account, _, users in rows if users}
