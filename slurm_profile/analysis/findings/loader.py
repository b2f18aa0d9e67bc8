"""The findings about a training loop that waits for its data."""

from slurm_profile.analysis.evidence.loading import Loading, loading_of, loop_time_s
from slurm_profile.analysis.evidence.waits import main_place, stall_during
from slurm_profile.analysis.findings.base import REQUEST, Case, Finding
from slurm_profile.analysis.findings.loader_remedy import loader_remedy
from slurm_profile.analysis.findings.pauses import overdue_batch
from slurm_profile.analysis.plan.needs import Needs
from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.job_wall import seconds_of
from slurm_profile.model.wall import (
    DATA_LOADER,
    FROZEN,
    IN_MEMORY,
    INDEXED,
    TF_DATA,
    VALIDATION,
    WORKERS,
    WallUse,
)
from slurm_profile.text.units import show_duration, show_percent
from slurm_profile.text.words import counted, printable

# Without a GPU, workers that compute only move the work to more cores. So they are advised only if
# loading is most of the loop.
_SHARE_WITHOUT_GPU = 0.6
_EXPLAINED = (
    "stalled",
    "gpu_starved",
    "gpu_imbalance",
    "gpu_underfilled",
    "gpu_oversized",
    "idle_cores",
    "oversubscribed",
    "imbalance",
    "serial_phase",
    "thread_wait",
    "io_bound",
    "small_io",
    "gil_bound",
)


def data_loader_bound(case: Case) -> Finding | None:
    job, wall = case.job, case.wall
    if wall is None:
        return None
    waits = [use for use in wall.uses if use.kind == DATA_LOADER]
    wait_s = seconds_of(waits, DATA_LOADER)
    loop_s = loop_time_s(wall)
    least = max(case.thresholds.data_loader_share, 0.01)
    if wait_s < least * max(loop_s, wall.total_s / 2) or _has_hung(case, wait_s):
        return None
    # The GPU works on while the loop that has launched its kernels waits for the next batch.
    if (job.gpu_utilization or 0) > 1 - least * loop_s / wall.total_s:
        return None
    loading = loading_of(job, wall, waits)
    only_computes = loading.cpu_s > loading.fetch_s / 2 and not case.works_on_gpu
    if only_computes and wait_s < _SHARE_WITHOUT_GPU * loop_s:
        return None
    fix, needs = loader_remedy(job, wall, loading)
    return Finding(
        f"the job waited for its data for {show_percent(wait_s / wall.total_s)} of its time",
        f"Its loop waited {show_duration(wait_s)} of {show_duration(loop_s)} for the "
        f"{_loader_name(waits)}. {_fetching_sentence(loading)}".rstrip(),
        f"{fix} Request {REQUEST} for the workers." if needs.workers else fix,
        needs,
        fix,
        explains=_EXPLAINED,
    ).with_stake(job, wait_s / wall.total_s)


def stuck_loader(case: Case) -> Finding | None:
    """The part of `stalled` for a loader that works on, and gives no more batches."""
    job = case.job
    if job.wall is None or (pause := overdue_batch(case)) is None:
        return None
    if (stall := stall_during(job, pause)) and stall.reason == FROZEN:
        return None  # It is stuck at one line, which is another fault.
    waits = [use for use in job.wall.uses if use.kind == DATA_LOADER]
    loading = loading_of(job, job.wall, waits)
    length_s = pause[1] - pause[0]
    wait = "Its last wait for a batch was over ten times as long as any before."
    if job.wall.slowest_loader and job.wall.slowest_loader.is_at_first_batch:
        wait = "Its first batch never came."
    return Finding(
        f"the job's loader gave no batch for {show_duration(length_s)}",
        f"{wait} The loader kept running{main_place(loading.fetching)}.",
        "Look in the dataset for a loop that never ends, such as one that retries a bad sample. "
        "More time helps only if that batch is meant to take so long.",
        Needs(was_idle=True),
        explains=(*_EXPLAINED, "python_bound"),
        span_s=pause,
    ).with_stake(job, min(length_s / job.recorded_s, 1))


def _has_hung(case: Case, wait_s: float) -> bool:
    """Whether much of the wait was one stall, or the wait for a batch that never came."""
    if overdue_batch(case):
        return True
    frozen = (stall for stall in case.job.stalls if stall.reason == FROZEN)
    in_loader = (s for s in frozen if any(group.kind == DATA_LOADER for group in s.leaders))
    share = 0.5 if case.is_whole_run else min(case.thresholds.stalled_share, 0.5)
    return any(stall.length_s > share * wait_s for stall in in_loader)


def _loader_name(waits: list[WallUse]) -> str:
    """The loader that was waited for longest. A program often has several."""
    loops = grouped(waits, lambda use: use.loop)
    main = max(loops.values(), key=lambda uses: seconds_of(uses, DATA_LOADER))[0]
    name = "`DataLoader`" if main.cause in (INDEXED, WORKERS, IN_MEMORY) else "next batch"
    if main.cause == TF_DATA:
        name = "`tf.data` pipeline"
    if main.loop == VALIDATION:
        return f"{name} of its validation"
    return f"{name} at {printable(main.loop).replace('`', '')}" if main.loop else name


def _fetching_sentence(loading: Loading) -> str:
    if not loading.fetching:
        return ""
    who = "With no workers, the main process"
    if loading.workers:
        who = f"Its {counted(loading.workers, 'worker')}"
    did = (
        "prepared the samples" if loading.cpu_s > loading.fetch_s / 2 else "waited for the samples"
    )
    return f"{who} {did}{main_place(loading.fetching)}."
