"""Whose job this is, and what it was given: from the prolog, its first task and the controller."""

import itertools
import os

from slurm_profile.model.recording import ALL_STEPS, SCOPE_JOB, Header
from slurm_profile.record.agent.registry import Registration
from slurm_profile.record.identity import header_of, workload_name
from slurm_profile.slurm.accounting.jobs import JOB_LABEL
from slurm_profile.slurm.environment import Allocation, Request, SlurmJob, read_allocation
from slurm_profile.slurm.hostlist import expand_hosts
from slurm_profile.slurm.script.request_form import completed_request
from slurm_profile.slurm.task import in_srun
from slurm_profile.system.program_names import LAUNCHERS
from slurm_profile.system.secrets import masked_command
from slurm_profile.text.units import parse_count

# The variables that the prolog has under another name than a task.
_RENAMED = {
    "SLURM_NODELIST": "SLURM_JOB_NODELIST",
    "SLURM_JOB_NTASKS": "SLURM_NTASKS",
    "SLURM_JOB_RESTART_COUNT": "SLURM_RESTART_COUNT",
}
# A user can set a task's variables, so these only fill the gaps that the prolog leaves.
_OF_JOB = (
    "SLURM_JOB_DEPENDENCY",
    "SLURM_JOB_NAME",
    "SLURM_ARRAY_JOB_ID",
    "SLURM_ARRAY_TASK_ID",
    "SLURM_JOB_NODELIST",
    "SLURM_JOB_CPUS_PER_NODE",
)
# In one of srun's steps, these may describe only that step's part of the job.
_OF_JOB_OR_STEP = ("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_CPUS_PER_TASK")
_MOST_CHARACTERS = 1024


def allocation_of(job: Registration, task: dict[str, str]) -> Allocation:
    from_prolog = {_RENAMED.get(name, name): value for name, value in job.variables.items()}
    usable = _OF_JOB if in_srun(task) else _OF_JOB + _OF_JOB_OR_STEP
    return read_allocation({name: task[name] for name in usable if name in task} | from_prolog)


def is_first_node(job: Registration, request: Request) -> bool:
    """Whether this is the job's first node, which asks the controller. True if that is unknown."""
    try:
        return expand_hosts(request.node_list or "")[:1] in ([], [job.node])
    except ValueError:
        return True


def describe(
    job: Registration,
    allocation: Allocation,
    slurm_job: SlurmJob | None,
    command: list[str],
    tasks: int,
    environment: dict[str, str],
) -> tuple[Header, Request]:
    """The job's header and request. `pid` and `start_time` are of its first recording here."""
    request = allocation.request
    if slurm_job:
        request = completed_request(request, slurm_job, job.node, job.variables | environment)
    label = slurm_job.job if slurm_job else allocation.job
    # Finding the program behind a launcher means looking at files, on which the agent could hang.
    program = list(
        itertools.takewhile(lambda word: os.path.basename(word) not in LAUNCHERS, command)
    )
    name = workload_name((slurm_job and slurm_job.name) or allocation.job_name, program)
    header = header_of(
        allocation, masked_command(command), name[:_MOST_CHARACTERS], job.user.name, job.start_time
    )
    header = header._replace(
        job=label if JOB_LABEL.fullmatch(label) else job.job_id,
        step=ALL_STEPS,
        named=0,
        pid=parse_count(job.name.rpartition(".")[2]) or 0,
        scope=SCOPE_JOB,
        step_nodes=request.nodes or 1,
        step_tasks=tasks,
        tasks=tasks,
        cpus=request.node_cpus,
        workdir=job.variables.get("SLURM_JOB_WORK_DIR"),
    )
    return header, request
