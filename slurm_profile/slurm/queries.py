"""What to ask `squeue` and `sacct` about a job, and how to read the answers.

No field that is asked for holds a user's free text, so a job's name can't shift a column.
"""

import os
from typing import NamedTuple

from slurm_profile.slurm.environment import Request
from slurm_profile.units import parse_count, parse_slurm_memory, parse_slurm_time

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
_SQUEUE_ONLY = ("RestartCnt", "NumTasks", "cpus-per-task")


class SlurmJob(NamedTuple):
    """One attempt at a job, as Slurm knows it."""

    job_id: str
    job: str
    state: str
    exit_code: int | None
    attempt: int | None
    end_time: float | None
    request: Request


def squeue_command(job_ids: list[str]) -> list[str]:
    columns = ",".join(f"{field}:|" for field in (*_FIELDS, *_SQUEUE_ONLY))
    # For several ids squeue fetches every job of the cluster, unless it is given one user.
    owner = ["--me"] if len(job_ids) > 1 else []
    return ["squeue", "-h", "-a", "-t", "all", *owner, "-j", ",".join(job_ids), "-O", columns]


def sacct_command(job_ids: list[str]) -> list[str]:
    columns = ",".join(_FIELDS.values())
    return ["sacct", "-nPXD", "--noconvert", "-j", ",".join(job_ids), "-o", columns]


def command_environment() -> dict[str, str]:
    """Ours, without the variables through which users restyle and filter these commands."""
    env = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SACCT_"))}
    return env | {"SLURM_TIME_FORMAT": "%s"}


def parse_jobs(output: str) -> list[SlurmJob]:
    """Read what either command printed."""
    rows = (line.split("|") for line in output.splitlines())
    names = (*_FIELDS, *_SQUEUE_ONLY)
    return [
        _job(dict(zip(names, map(str.strip, row), strict=False)))
        for row in rows
        if len(row) >= len(_FIELDS)
    ]


def _job(row: dict[str, str]) -> SlurmJob:
    tres = dict(item.partition("=")[::2] for item in row["tres-alloc"].split(","))
    return SlurmJob(
        job_id=row["JobID"],
        job=row["JobArrayID"],
        state=row["State"].partition(" ")[0],
        exit_code=_exit_code(row["exit_code"]),
        attempt=parse_count(row.get("RestartCnt")),
        end_time=parse_count(row["EndTime"]),
        request=Request(
            partition=row["Partition"] or None,
            account=None if row["Account"] in ("", "(null)") else row["Account"],
            nodes=parse_count(tres.get("node")),
            cpus=parse_count(tres.get("cpu")),
            gpus=_gpus(tres),
            tasks=parse_count(row.get("NumTasks")) or None,
            cpus_per_task=parse_count(row.get("cpus-per-task")) or None,
            mem_bytes=parse_slurm_memory(tres.get("mem", "")) or None,
            time_limit_s=parse_slurm_time(row["TimeLimit"]),
            submit_time=parse_count(row["SubmitTime"]),
            eligible_time=parse_count(row["EligibleTime"]),
            start_time=parse_count(row["StartTime"]),
        ),
    )


def _gpus(tres: dict[str, str]) -> int | None:
    """`gres/gpu` is the total; `gres/gpu:a100` counts the same cards again, by model.

    Slurm lists GPUs only where the site accounts for them, so their absence proves nothing.
    """
    by_model = sum(parse_count(n) or 0 for name, n in tres.items() if name.startswith("gres/gpu:"))
    return parse_count(tres.get("gres/gpu")) or by_model or None


def _exit_code(text: str) -> int | None:
    """As a shell gives it. Slurm prints `code:signal`, and older squeue the raw wait status."""
    code, colon, signal = text.partition(":")
    status = parse_count(code)
    if status is None:
        return None
    status, number = (status, parse_count(signal) or 0) if colon else (status >> 8, status & 0x7F)
    if number > 64 or status > 255:  # Slurm's own marks, as for out of memory.
        return None
    return 128 + number if number else status
