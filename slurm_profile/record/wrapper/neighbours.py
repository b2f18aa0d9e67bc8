"""What the job's script runs beside the wrapper, as in `profjob -- bwa mem | samtools sort`."""

import os

from slurm_profile.collectors.processes.process import read_stat
from slurm_profile.model.programs import LAUNCHERS, MPI_DAEMONS
from slurm_profile.record.wrapper.siblings import children_of
from slurm_profile.slurm.stepd import read_title
from slurm_profile.system.files import list_folder
from slurm_profile.text.units import MIB

# What runs under these is recorded, or is known to be missing.
_RECORDED = ("profjob", *LAUNCHERS, *MPI_DAEMONS)
# A shell, `tee` or `grep` stays below both. These wait for their input, and then hold all of it.
_WORKING_S, _WORKING_BYTES = 0.2, 32 * MIB
_HOARDERS = ("sort", "samtools", "bcftools", "sambamba", "shuf", "tac")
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
            return next(iter(_children(pid)), None)
    return None


def working_beside(script: int) -> str | None:
    """The name of a process of that script's which works, and which no wrapper records."""
    waiting, ancestors = [script], _ancestors()
    for pid in waiting:
        stat = read_stat(pid)
        if stat is None or stat.name.startswith(_RECORDED) or len(waiting) > _MOST_PROCESSES:
            continue
        size_bytes = stat.resident_pages * os.sysconf("SC_PAGESIZE")
        works = stat.user_s > _WORKING_S or size_bytes > _WORKING_BYTES or stat.name in _HOARDERS
        children = _children(pid)
        # One that has started a recorded command only waits for it, as a workflow engine does.
        stats = filter(None, map(read_stat, children))
        if works and pid not in ancestors and not any(s.name.startswith(_RECORDED) for s in stats):
            return stat.name
        waiting += children
    return None


def _ancestors() -> set[int]:
    found, pid = set(), os.getppid()
    while pid > 1 and pid not in found and (stat := read_stat(pid)):
        found.add(pid)
        pid = stat.parent
    return found


def _children(parent: int) -> list[int]:
    return [pid for pid in children_of(parent) if (s := read_stat(pid)) and s.parent == parent]
