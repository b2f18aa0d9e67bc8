"""What to ask `squeue` and `sacct` about a job, and how to read the answers.

A job's name is asked for only of one job at a time, and comes last, so it can't shift a column.
"""

import os

from slurm_profile.slurm.accounting.devices import energy_j
from slurm_profile.slurm.environment import Request, SlurmJob
from slurm_profile.slurm.fields import count_gpus, parse_exit_code, parse_tres
from slurm_profile.slurm.script.engines import rule_comment
from slurm_profile.slurm.script.output_names import output_name
from slurm_profile.system.secrets import masked_name
from slurm_profile.text.durations import parse_slurm_time
from slurm_profile.text.units import parse_count, parse_slurm_memory

# squeue's name for each field, and sacct's.
_FIELDS = {
    "JobID": "JobIDRaw",
    "JobArrayID": "JobID",
    "State": "State",
    "exit_code": "ExitCode",
    "Partition": "Partition",
    "Account": "Account",
    "TimeLimit": "Timelimit",
    "SubmitTime": "Submit",
    "EligibleTime": "Eligible",
    "StartTime": "Start",
    "EndTime": "End",
    "tres-alloc": "AllocTRES",
}
SQUEUE_FIELDS = (*_FIELDS, "RestartCnt", "NumTasks", "cpus-per-task", "UserName")
# The fields that show how the request was written. Only a recorder asks for these.
FORM_FIELDS = (
    "NTPerNode",
    "tres-per-job",
    "tres-per-node",
    "tres-per-task",
    "tres-per-socket",
    "cpus-per-tres",
    "mem-per-tres",
    "MinMemory",
    "MinCpus",
    "Threads",
    "OverSubscribe",
)
_NAMED_FIELDS = (*SQUEUE_FIELDS, *FORM_FIELDS, "Name")
# Fields of users' text, which may hold a `|`. They share the last cell, each followed by `_MARK`.
_TEXT_FIELDS = ("Name", "AllocSID", "WorkDir", "Comment", "BatchFlag", "STDOUT", "STDERR")
_MARK = "\x1f"
_RESTYLING = ("SQUEUE_", "SACCT_", "SINFO_")


def squeue_command(job_ids: list[str], named: bool = False) -> list[str]:
    columns = ",".join(f"{field}:|" for field in (_NAMED_FIELDS[:-1] if named else SQUEUE_FIELDS))
    if named:
        columns += "".join(f",{field}:{_MARK}" for field in _TEXT_FIELDS)
    # For several ids squeue fetches every job of the cluster, unless it is given one user.
    owner = ["--me"] if len(job_ids) > 1 else []
    return ["squeue", "-h", "-a", "-t", "all", *owner, "-j", ",".join(job_ids), "-O", columns]


def sacct_command(job_ids: list[str]) -> list[str]:
    columns = ",".join(_FIELDS.values())
    return ["sacct", "-nPXD", "--noconvert", "-j", ",".join(job_ids), "-o", columns]


def command_environment() -> dict[str, str]:
    """The environment for Slurm's commands, without variables that restyle or filter them."""
    env = {k: v for k, v in os.environ.items() if not k.startswith(_RESTYLING)}
    # The zone is UTC because sacct takes local times, of which an hour comes twice each autumn.
    return env | {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0", "TZ": "UTC0"}


def parse_jobs(output: str) -> list[SlurmJob]:
    """Read what either command printed."""
    rows = (line.split("|", len(_NAMED_FIELDS) - 1) for line in output.split("\n"))
    return [
        _job(dict(zip(_NAMED_FIELDS, map(str.strip, row), strict=False)))
        for row in rows
        if len(row) >= len(_FIELDS)
    ]


def _job(row: dict[str, str]) -> SlurmJob:
    tres = parse_tres(row["tres-alloc"])
    name, session, workdir, comment, batch, *rest = (row.get("Name", "") + _MARK * 7).split(_MARK)
    ids = row["JobID"], row["JobArrayID"]
    named = {"x": name, "u": row.get("UserName", "")}
    output, errors = (
        output_name(pattern, workdir, *ids, **named) if parse_count(batch) else None
        for pattern in rest[:2]
    )
    return SlurmJob(
        job_id=row["JobID"],
        job=row["JobArrayID"],
        state=row["State"].partition(" ")[0],
        exit_code=parse_exit_code(row["exit_code"]),
        attempt=parse_count(row.get("RestartCnt")),
        end_time=parse_count(row["EndTime"]),
        request=Request(
            partition=row["Partition"] or None,
            account=None if row["Account"] in ("", "(null)") else row["Account"],
            nodes=parse_count(tres.get("node")),
            cpus=parse_count(tres.get("cpu")),
            gpus=count_gpus(tres),
            tasks=parse_count(row.get("NumTasks")) or None,
            cpus_per_task=parse_count(row.get("cpus-per-task")) or None,
            mem_bytes=parse_slurm_memory(tres.get("mem", "")) or None,
            time_limit_s=parse_slurm_time(row["TimeLimit"]),
            submit_time=parse_count(row["SubmitTime"]),
            eligible_time=parse_count(row["EligibleTime"]),
            start_time=parse_count(row["StartTime"]),
            billing=parse_count(tres.get("billing")),
            job_name=masked_name(name[:1024]) if session else None,
            comment=rule_comment(comment),
            workdir=workdir or None,
            submit_session=parse_count(session) or None,
            energy_j=energy_j("", row["tres-alloc"]),
            output=output,
            errors=None if errors == output else errors,
        ),
        user=row.get("UserName") or None,
        name=name.removesuffix("|") or None,
        asked="|".join(row[name] for name in FORM_FIELDS) if "Name" in row else None,
    )
