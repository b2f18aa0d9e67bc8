"""The finding about a GPU that waits for its host: for files, or for work on the CPU."""

import math
import re
from typing import NamedTuple

from slurm_profile.analysis.evidence.io_time import io_share
from slurm_profile.analysis.evidence.places import busiest_place
from slurm_profile.analysis.evidence.waits import main_place
from slurm_profile.analysis.findings.base import REQUEST, Case, Finding
from slurm_profile.analysis.findings.gpu import gpus_in_words
from slurm_profile.analysis.plan import planner, sizing
from slurm_profile.analysis.plan.needs import CORES, MEMORY, Needs
from slurm_profile.model.job import Job
from slurm_profile.model.job_wall import seconds_of
from slurm_profile.model.wall import (
    CHECKPOINT,
    DATA_LOADER,
    FILES,
    NETWORK,
    SLEEP,
    SUBPROCESS,
    WALL_KINDS,
    WallUse,
)
from slurm_profile.text.units import show_percent
from slurm_profile.text.words import counted

# A core that works for this share of the time counts as fully busy.
_FULL_SHARE = 0.8
# If a job spends this share of its time in I/O, its GPU is taken to wait for files.
_IO_SHARE = 0.3
# Workers are added until the GPU should be this busy, and up to this many for each task.
_WANTED_SHARE = 0.9
_MOST_WORKERS = 16
_PYTHON = re.compile(r"python|pt_|torchrun|ipykernel")
_LOADER_FILE = re.compile(r"torch/utils/data/|/datasets?/|torchvision/|PIL/")
_LOADER_FUNCTION = re.compile(r"__getitems?__|__iter__|__next__|collate")
_KEEP = Needs(keep=(CORES, MEMORY))


class _Remedy(NamedTuple):
    """`fix` is what to change in the program. The request that goes with it is the planner's."""

    fix: str
    needs: Needs = _KEEP


def gpu_starved(case: Case) -> Finding | None:
    job = case.job
    busy = job.gpu_utilization
    if busy is None or case.crashed or not case.is_measured:
        return None
    if not case.thresholds.gpu_unused_share <= busy < case.thresholds.gpu_starved_share:
        return None
    cores = (job.cpu_s or 0) / job.recorded_s
    explains = ["gpu_underfilled", "idle_cores", "oversubscribed"]
    remedy = None
    if (share := io_share(job) - _saving_share(case)) > _IO_SHARE:
        cause = "files"
        evidence = f"the job spent {show_percent(share)} on I/O."
        explains += ["io_bound", "small_io"]
        remedy = _Remedy(
            "Have the program read ahead. Or first copy its input to each node's own disk, and "
            "read it from there. Leave its output where it is, since that disk may be wiped."
        )
    elif wait := _main_wait(case):
        cause = "its host"
        uses = [use for use in _beside_saving(case) if use.kind == wait]
        spent = show_percent(seconds_of(uses, wait) / job.recorded_s)
        evidence = f"the job spent {spent} {WALL_KINDS[wait]}{main_place(uses)}."
        remedy = _Remedy(
            "Do that in a thread while the GPU works, or beforehand in a job without a GPU."
        )
    elif cores > _FULL_SHARE * min(_tasks(job), job.cores or 1):
        cause = "the CPU"
        evidence = f"{case.program} kept {counted(round(cores, 1), 'core')} busy to feed it. "
        evidence += busiest_place(job.profile)
        remedy = _more_workers(job, max(busy, 0.01))
    if remedy is None:
        return None
    return Finding(
        f"the job's {gpus_in_words(job)} waited for {cause}",
        f"{'It' if job.gpus == 1 else 'They'} worked {show_percent(busy)} of the time, "
        f"while {evidence}".rstrip(),
        f"{remedy.fix} Request {REQUEST} for them.",
        remedy.needs,
        remedy.fix,
        gpu_hours=case.hours((1 - busy) * (job.gpus or 1)),
        explains=tuple(explains),
    )


def _main_wait(case: Case) -> str | None:
    """The kind of wait that took most of the time in which the GPU was idle, if one did."""
    if case.wall is None:
        return None
    uses = _beside_saving(case)
    kind = max((FILES, NETWORK, SUBPROCESS, SLEEP), key=lambda each: seconds_of(uses, each))
    idle_s = (1 - (case.job.gpu_utilization or 0)) * case.wall.total_s
    return kind if seconds_of(uses, kind) > idle_s / 2 else None


def _beside_saving(case: Case) -> list[WallUse]:
    """Its wall time without the checkpoints, if those have a finding of their own."""
    uses = case.wall.uses if case.wall else []
    if any(each.id == "slow_checkpoints" for each in case.found):
        return [use for use in uses if use.cause != CHECKPOINT]
    return uses


def _saving_share(case: Case) -> float:
    if case.wall is None:
        return 0
    return 1 - sum(use.seconds for use in _beside_saving(case)) / case.wall.total_s


def _more_workers(job: Job, gpu_share: float) -> _Remedy | None:
    """How many loaders or threads would keep the GPU busy. None if it has enough, with cores."""
    is_python = bool(job.commands and _PYTHON.match(job.commands[0].name))
    present = _loaders(job) if is_python else 0
    if is_python and not _is_held_up_by_loading(job, present):
        return _Remedy(
            "Its main process is the limit, so more workers will not help. Give the GPU larger "
            "batches, and take work on the CPU out of the loop."
        )
    working = max((job.cpu_s or 0) / job.recorded_s / _tasks(job), 1)
    wanted = min(math.ceil(working * _WANTED_SHARE / gpu_share), _MOST_WORKERS)
    cores = (job.cores or 1) // _tasks(job)
    if wanted <= present < cores:
        return None
    most_cores = cores
    if job.on_slurm:
        most_cores = planner.most_cpus_per_task(job) // sizing.cpus_for_threads(job, 1)
        wanted = min(wanted, most_cores - 1)
    has_all_cores = wanted <= present and cores >= most_cores
    if has_all_cores or max(wanted, present) <= working + 0.5:
        return _Remedy(
            "It has as many workers as a node has cores for. Do the costly part of preparing the "
            "data once, before the run, or on the GPU."
        )
    if not is_python:
        return _Remedy(f"Set the program to run {wanted:,} threads.", Needs(workers=wanted))
    if wanted <= present:
        fix = f"Keep its {counted(present, 'worker')}, which had too few cores."
        return _Remedy(fix, Needs(workers=present))
    # Each worker is a copy of the process, and may end up with its own copy of the data.
    needs = Needs(workers=wanted, mem_factor=(wanted + 1) / (present + 1))
    fix = f"Load the data in {wanted:,} workers, as with `DataLoader(…, num_workers={wanted})`."
    return _Remedy(fix, needs)


def _tasks(job: Job) -> int:
    return max(sum(node.tasks for node in job.node_uses), 1)


def _loaders(job: Job) -> int:
    """How many more Python processes ran beside each task's main one."""
    seen = sum(use.processes for use in job.commands if _PYTHON.match(use.name))
    at_once = min(seen, round(job.usage.processes or seen))
    return max(at_once // _tasks(job) - 1, 0)


def _is_held_up_by_loading(job: Job, loaders: int) -> bool:
    """Whether preparing the data is the CPU's work. True if nothing says otherwise."""
    if job.wall and job.wall.has_stacks and any(use.kind == DATA_LOADER for use in job.wall.uses):
        return job.wall.share(DATA_LOADER) > _IO_SHARE
    if loaders:
        processes = [each for recording in job.recordings for each in recording.processes]
        parents = {each.parent for each in processes if _PYTHON.match(each.name)}
        mains = [each for each in processes if each.pid in parents and _PYTHON.match(each.name)]
        return not any(each.cpu_s > _FULL_SHARE * job.recorded_s for each in mains)
    hot = job.profile.python_hotspots if job.profile else []
    loading = (_LOADER_FILE.search(h.file) or _LOADER_FUNCTION.search(h.function) for h in hot)
    return not hot or any(loading)
