"""Answer through pyslurm, in the lines that `squeue` would have printed.

Run as a program, with `controller` or `accounting` and then job ids.
"""

import contextlib
import sys
from typing import Any

from slurm_profile.slurm import states
from slurm_profile.text.units import slurm_time

# The exit status for an answer that the commands would give more exactly. pyslurm takes 128 off a
# high exit code, and of an array or a requeued job it may give only one task or attempt.
INEXACT = 3


def main(source: str, job_ids: list[int]) -> int:
    import pyslurm

    if source == "accounting":
        jobs = list(pyslurm.db.Jobs.load(pyslurm.db.JobFilter(ids=job_ids)).values())
    elif len(job_ids) > 1:
        return INEXACT  # It would fetch every job of the cluster, or make a call for each.
    else:
        try:
            jobs = [pyslurm.Job.load(job_ids[0])]
        except pyslurm.RPCError as error:
            if "Invalid job id" not in str(error):
                raise
            jobs = []
    for job in jobs:
        print("|".join("" if cell is None else str(cell) for cell in _cells(job, source)))
    rough = any(
        job.exit_code or job.array_id or (source == "accounting" and job.requeue_count != 0)
        for job in jobs
    )
    return INEXACT if rough else 0


def _cells(job: Any, source: str) -> list[object]:
    """A job's cells, in the order of `queries.SQUEUE_FIELDS`."""
    label = job.id
    if job.array_id:
        label = f"{job.array_id}_{'[]' if job.array_task_id is None else job.array_task_id}"
    elif job.heterogeneous_id:
        label = f"{job.heterogeneous_id}+{job.heterogeneous_offset or 0}"
    limit = slurm_time(60 * job.time_limit) if isinstance(job.time_limit, int) else None
    ended = job.end_time if source == "controller" or job.state in states.FINAL else None
    cells = [job.id, label, job.state, f"{job.exit_code}:{job.exit_code_signal}", job.partition]
    cells += [job.account, limit, job.submit_time, job.eligible_time, job.start_time, ended]
    cells.append(_tres(job))
    if source == "controller":
        cells += [job.requeue_count, job.ntasks, job.cpus_per_task, job.user_name]
    return cells


def _tres(job: Any) -> str:
    counts = {"cpu": job.cpus, "node": job.num_nodes, "mem": job.memory}
    with contextlib.suppress(AttributeError):  # A job that waits has been given nothing.
        counts |= {f"gres/{name}": gres.count for name, gres in job.allocated_tres.gres.items()}
        counts["billing"] = job.allocated_tres.billing.count
    return ",".join(f"{name}={count}" for name, count in counts.items() if count)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], [int(job_id) for job_id in sys.argv[2:]]))
