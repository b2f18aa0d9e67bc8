"""The finding that several tasks each do the whole of the same work."""

from slurm_profile.analysis.findings.base import Case, Finding
from slurm_profile.model.job import Job
from slurm_profile.model.profile import LoneTask
from slurm_profile.slurm import states
from slurm_profile.text.units import MIB, show_duration

# The least that a copy uses, as a share of the most. Cores and their neighbours differ in speed.
_EQUAL_SHARE = 0.8
# One copy may also fill a cache that the others then use, such as Python's compiled modules.
_SLACK_BYTES = 4 * MIB
# A task that kept less of a core busy mostly waited, which other findings report.
_WORKING_CORES = 0.25
# Copies in a smaller part of the run may be meant, as when each node unpacks the same data.
_LEAST_RUN_SHARE = 0.5
# These would have the job spread its copies better, or run more of them.
_CONTRADICTING = (
    "gpu_imbalance",
    "gpu_underfilled",
    "oversubscribed",
    "stacked_threads",
    "imbalance",
    "serial_phase",
)


def duplicate_tasks(case: Case) -> Finding | None:
    job = case.job
    # Tasks that have not run to their end may have been about to connect.
    if not case.is_measured or case.crashed or job.running or job.state == states.PROBED:
        return None
    launches = [tasks for tasks in _launches(job) if _are_copies(tasks, case.thresholds.shortest_s)]
    copied_s = sum(map(_elapsed_s, launches))
    if not launches or copied_s < _LEAST_RUN_SHARE * job.recorded_s:
        return None
    longest = max(launches, key=_elapsed_s)
    count = len(longest)
    cpu_s = sum(task.cpu_s for task in longest) / count
    who = "both tasks" if count == 2 else f"all {count:,} tasks"
    remedies = []
    rank = "`SLURM_PROCID`"
    if longest[0].launch.startswith("mpirun"):
        remedies.append("leave out `mpirun`")
        rank = "the rank that `mpirun` sets"
    if job.on_slurm:
        remedies.append("ask for one task, with `--ntasks=1`")
    return Finding(
        f"{who} seem to do the same work",
        f"Each ran the same command, for about {show_duration(cpu_s)} of CPU time. "
        "They were not seen to exchange data, and their code does not ask which task it is.",
        f"If the work is meant to be done once, {' and '.join(remedies) or 'start one task'}. "
        "If the program has threads or workers, give it the cores with `--cpus-per-task`. "
        "If each task is meant to have its own input or random seed, use a job array, "
        f"or choose them by {rank}.",
        explains=_CONTRADICTING,
    ).with_stake(job, _extra_share(job, launches))


def _launches(job: Job) -> list[list[LoneTask]]:
    """The tasks that worked alone on any node, by the `srun` or `mpirun` that started them."""
    rows = [row for recording in (*job.recordings, *job.profiled) for row in recording.lone_tasks]
    launches: dict[str, dict[int, LoneTask]] = {}
    # Of several recordings of one task, the one with most of its work counts.
    for row in sorted(rows, key=lambda row: row.cpu_s):
        launches.setdefault(row.launch, {})[row.task] = row
    return [list(tasks.values()) for tasks in launches.values()]


def _are_copies(tasks: list[LoneTask], shortest_s: float) -> bool:
    if len(tasks) < 2 or any(task.tasks != len(tasks) for task in tasks):
        return False
    if len({task.checksum for task in tasks}) > 1 or _elapsed_s(tasks) < shortest_s:
        return False
    if any(task.cpu_s < _WORKING_CORES * task.elapsed_s for task in tasks):
        return False
    return (
        _are_equal([task.cpu_s for task in tasks], 0)
        and _are_equal([task.read_bytes for task in tasks], _SLACK_BYTES)
        and _are_equal([task.written_bytes for task in tasks], _SLACK_BYTES)
    )


def _are_equal(amounts: list[float], slack: float) -> bool:
    return min(amounts) + slack >= _EQUAL_SHARE * max(amounts)


def _elapsed_s(tasks: list[LoneTask]) -> float:
    return max(task.elapsed_s for task in tasks)


def _extra_share(job: Job, launches: list[list[LoneTask]]) -> float:
    """The share of the allocation that was held by all but one task of each launch."""
    places = max(job.request.tasks or 1, *map(len, launches))
    extra_s = sum((len(tasks) - 1) * _elapsed_s(tasks) for tasks in launches)
    return min(extra_s / job.recorded_s, places - 1) / places
