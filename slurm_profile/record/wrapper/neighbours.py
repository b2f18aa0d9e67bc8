"""What the job's script runs beside the wrapper, as in `profjob -- bwa mem | samtools sort`."""

import os

from slurm_profile.collectors.kernel_files import PAGE_BYTES
from slurm_profile.collectors.processes.process import children_of, read_stat
from slurm_profile.slurm.stepd import read_title
from slurm_profile.system.files import list_folder
from slurm_profile.system.program_names import LAUNCHERS, MPI_DAEMONS
from slurm_profile.text.units import MIB, parse_count

# The children of these programs are recorded, or are already reported as missing.
_RECORDED = ("profjob", *LAUNCHERS, *MPI_DAEMONS)
# A process counts as working above this CPU time or memory. A shell, `tee` or `grep` stays below.
_WORKING_S = 0.2
_WORKING_BYTES = 32 * MIB
# These count as working even while idle: they wait for their input, and then hold all of it.
_BUFFERING_PROGRAMS = ("sort", "samtools", "bcftools", "sambamba", "shuf", "tac")
_MOST_PROCESSES = 2000


def batch_script(job_id: str, step: str) -> int | None:
    """The process of the job's script, if that runs on this node."""
    task = os.environ.get("SLURM_TASK_PID", "")
    if step == "batch":
        return int(task) if task.isdecimal() else None
    pids = [int(name) for name in list_folder("/proc") if name.isdecimal()]
    own = os.getpid()
    for pid in sorted(pids, key=lambda pid: (pid > own, abs(own - pid)))[:_MOST_PROCESSES]:
        if read_title(pid) == (job_id, "batch"):
            return next(iter(children_of(pid)), None)
    return None


def working_beside(script: int | None) -> str | None:
    """The name of an unrecorded process that is at work in that script, or in our task."""
    task = os.environ.get("SLURM_TASK_PID", "")
    parents: dict[int, int | None] = dict.fromkeys(filter(None, (script, parse_count(task))))
    waiting, working = list(parents), dict[int, str]()
    for pid in waiting:
        if (stat := read_stat(pid)) is None or len(waiting) > _MOST_PROCESSES:
            continue
        if stat.name.startswith(_RECORDED):
            # Its ancestors only wait for it, as a workflow engine does.
            above = parents[pid]
            while above:
                working.pop(above, None)
                above = parents[above]
            continue
        size_bytes = stat.resident_pages * PAGE_BYTES
        if (
            stat.user_s > _WORKING_S
            or size_bytes > _WORKING_BYTES
            or stat.name in _BUFFERING_PROGRAMS
        ):
            working[pid] = stat.name
        children = [child for child in children_of(pid) if child not in parents]
        parents |= dict.fromkeys(children, pid)
        waiting += children
    return next(iter(working.values()), None)
