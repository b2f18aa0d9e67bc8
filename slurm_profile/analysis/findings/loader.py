"""The finding about a training loop that waits for its data."""

import math
from typing import NamedTuple

from slurm_profile.analysis.evidence.waits import main_place
from slurm_profile.analysis.findings.base import REQUEST, Case, Finding
from slurm_profile.analysis.plan import planner, sizing
from slurm_profile.analysis.plan.needs import CORES, MEMORY, Needs
from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.job import Job
from slurm_profile.model.job_wall import Wall, seconds_of
from slurm_profile.model.wall import (
    BACKWARD,
    COMPUTE,
    DATA_LOADER,
    FROZEN,
    GPU,
    GPU_BACKWARD,
    IMPORT,
    IN_MEMORY,
    INDEXED,
    OTHER_RANKS,
    START_UP,
    STREAM,
    TF_DATA,
    TRANSFORMERS,
    VALIDATION,
    WORKERS,
    LoaderUse,
    WallUse,
)
from slurm_profile.text.units import MIB, show_duration, show_percent
from slurm_profile.text.words import counted, printable

# Without a GPU, workers that compute only move the work to more cores. So they are advised only if
# loading is most of the loop.
_SHARE_WITHOUT_GPU = 0.6
# Batches differ, so a few more workers than the mean would need keep the loop fed.
_HEADROOM = 1.2
# With more than this, starting the workers and taking in their batches cost more than they save.
_MOST_WORKERS = 16
# Workers that fetch for less than this share of their time are not what it waits for.
_BUSY_SHARE = 0.5
# Passing a batch of a few tensors from a worker takes the main process up to about this long.
_LEAST_BATCH_S = 0.004
# Samples are taken to be cached if a batch of the first epoch took this many times a later one.
_CACHED_FACTOR = 4
# If an epoch waits less than this, starting its workers anew would cost much of what they save.
_SHORT_EPOCH_S = 60
# Of the memory that imports take, a worker's garbage collector copies no more than the rest.
_UNTOUCHED_SHARE = 0.6
_USABLE_SHARE = 0.9
_LIBRARIES_BYTES = 100 * MIB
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
_KEEP = Needs(keep=(CORES, MEMORY))


class _Loading(NamedTuple):
    """One leading process's loop. `fetching` is its own time or its workers', in `fetch_s` in all.

    Of that, `cpu_s` needed a core. In `other_s` the loop did something else than wait for data.
    """

    workers: int
    fetching: list[WallUse]
    fetch_s: float
    cpu_s: float
    wait_s: float
    other_s: float

    def share_of(self, cause: str) -> float:
        return sum(use.seconds for use in self.fetching if use.cause == cause) / (self.fetch_s or 1)


def data_loader_bound(case: Case) -> Finding | None:
    job, wall = case.job, case.wall
    if wall is None:
        return None
    waits = [use for use in wall.uses if use.kind == DATA_LOADER]
    wait_s = seconds_of(waits, DATA_LOADER)
    loop_s = _loop_s(wall)
    least = max(case.thresholds.data_loader_share, 0.01)
    if wait_s < least * max(loop_s, wall.total_s / 2) or _has_hung(job, wait_s):
        return None
    # The GPU works on while the loop that has launched its kernels waits for the next batch.
    if (job.gpu_utilization or 0) > 1 - least * loop_s / wall.total_s:
        return None
    loading = _loading(job, wall, waits)
    only_computes = loading.cpu_s > loading.fetch_s / 2 and not case.works_on_gpu
    if only_computes and wait_s < _SHARE_WITHOUT_GPU * loop_s:
        return None
    fix, needs = _remedy(job, wall, loading)
    return Finding(
        f"the job waited for its data for {show_percent(wait_s / wall.total_s)} of its time",
        f"Its loop waited {show_duration(wait_s)} of {show_duration(loop_s)} for the "
        f"{_loader_name(waits)}. {_fetching_sentence(loading)}".rstrip(),
        f"{fix} Request {REQUEST} for the workers." if needs.workers else fix,
        needs,
        fix,
        explains=_EXPLAINED,
    ).with_stake(job, wait_s / wall.total_s)


def _loop_s(wall: Wall) -> float:
    most_s = wall.total_s - seconds_of(wall.uses, START_UP)
    return max(min(wall.sampling.loop_s, most_s), seconds_of(wall.uses, DATA_LOADER))


def _has_hung(job: Job, wait_s: float) -> bool:
    """Whether most of the wait was one stall, in which neither the loop nor a worker moved."""
    frozen = (stall for stall in job.stalls if stall.reason == FROZEN)
    in_loader = (s for s in frozen if any(group.kind == DATA_LOADER for group in s.leaders))
    return any(stall.length_s > wait_s / 2 for stall in in_loader)


def _loading(job: Job, wall: Wall, waits: list[WallUse]) -> _Loading:
    wait_s = seconds_of(waits, DATA_LOADER)
    # A GPU loads its kernels in the first step, which can take as long as a hundred others.
    other_s = max(_loop_s(wall) - wait_s - wall.sampling.first_step_s, 0.01)
    # Ranks wait for whichever has the slowest batch, so that is no work of the loop's either.
    other_s = max(other_s - seconds_of(wall.uses, OTHER_RANKS), other_s / 2)
    own = [use for use in waits if use.cause in (INDEXED, STREAM, IN_MEMORY)]
    workers, fetching = wall.sampling.loader_workers, wall.loaders
    if wall.slowest_loader and wall.slowest_loader.workers:
        workers = wall.slowest_loader.workers
    if seconds_of(own, DATA_LOADER) > wait_s / 2:
        workers, fetching = 0, own
    elif sampled_s := seconds_of(fetching, DATA_LOADER):
        # Workers that live for only one short epoch are often missed.
        scale = max(_busy_share(wall) * workers * wait_s / sampled_s, 1)
        fetching = [use._replace(seconds=scale * use.seconds) for use in fetching]
    running_s = sum(use.seconds for use in fetching if use.state == COMPUTE)
    waiting_s = seconds_of(fetching, DATA_LOADER) - running_s
    # Workers that share too few cores look as if they ran all the time.
    cpu_s = running_s
    if workers and job.cpu_s:
        main_s = sum(use.seconds for use in wall.uses if use.state == COMPUTE)
        cpu_s = min(running_s, max(job.cpu_s / wall.sampling.leaders - main_s, running_s / workers))
    return _Loading(workers, fetching, cpu_s + waiting_s, cpu_s, wait_s, other_s)


def _busy_share(wall: Wall) -> float:
    """The share of the workers' time in which they fetched samples."""
    fetching_s = seconds_of(wall.loaders, DATA_LOADER)
    return fetching_s / max(wall.sampling.worker_s, fetching_s, 0.001)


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


def _fetching_sentence(loading: _Loading) -> str:
    if not loading.fetching:
        return ""
    who = "With no workers, the main process"
    if loading.workers:
        who = f"Its {counted(loading.workers, 'worker')}"
    did = (
        "prepared the samples" if loading.cpu_s > loading.fetch_s / 2 else "waited for the samples"
    )
    return f"{who} {did}{main_place(loading.fetching)}."


def _remedy(job: Job, wall: Wall, loading: _Loading) -> tuple[str, Needs]:
    cause = next(use.cause for use in wall.uses if use.kind == DATA_LOADER)
    if cause == TF_DATA:
        fix = "Give each `map` `num_parallel_calls=tf.data.AUTOTUNE`, and end the pipeline with "
        return f"{fix}`prefetch(tf.data.AUTOTUNE)`. That needs spare cores.", _KEEP
    if not loading.fetching:
        return "Give the loader more workers, and the job a core for each.", _KEEP
    if loading.share_of(IN_MEMORY) > 0.5:
        fix = "Its samples are in memory already, and the time goes on taking them one by one. "
        return f"{fix}Slice whole batches out of the tensors instead.", _KEEP
    if instead := _instead_of_workers(wall, loading):
        return instead, _KEEP
    return _more_workers(job, wall, loading)


def _instead_of_workers(wall: Wall, loading: _Loading) -> str | None:
    loader = wall.slowest_loader
    are_idle = loading.workers and _busy_share(wall) < _BUSY_SHARE
    idle = "Its workers were mostly idle, so more will not help."
    if are_idle and not (loader and loader.persistent):
        fix = "Keep them between epochs with `persistent_workers=True`, and have them return "
        return f"{idle} {fix}fewer, larger tensors."
    if loader and (suited := _for_its_use(loader)):
        return suited
    return f"{idle} Have them return fewer, larger tensors." if are_idle else None


def _for_its_use(loader: LoaderUse) -> str | None:
    """What to do instead, if the way in which a loader is used would make more workers useless."""
    if loader.epoch_batches <= max(loader.workers, 1):
        whose = "the" if loader.workers < 2 else "each worker's"
        return (
            f"It waited only for {whose} first batch in each pass over the loader, so more workers "
            "will not help. If the script calls `next(iter(…))`, keep one iterator. Else use "
            "smaller batches where that changes no result, as in validation."
        )
    if _is_cached(loader):
        return (
            "Only its first epoch was slow, so the samples are cached after that. If the dataset "
            "keeps them, each worker would have to fill a cache of its own. Load them all before "
            "the loop instead, with a pool of threads or processes."
        )
    batch_s = loader.wait_s / loader.batches
    if not loader.workers and batch_s < _LEAST_BATCH_S:
        return (
            f"A batch takes only {1000 * batch_s:.2g} ms, and passing it from a worker can take "
            "longer. Use larger batches, or slice whole batches out of one array."
        )
    return None


def _is_cached(loader: LoaderUse) -> bool:
    """Whether it waited mostly in its first epoch, and then got its batches far faster."""
    later_batches = loader.batches - loader.first_batches
    later_wait_s = loader.wait_s - loader.first_wait_s
    if not 0 < loader.first_batches <= 4 * later_batches or later_wait_s > loader.first_wait_s:
        return False
    first_s = loader.first_wait_s / loader.first_batches
    return first_s > _CACHED_FACTOR * later_wait_s / later_batches


def _most_useful_workers(loader: LoaderUse) -> int:
    """An epoch's batches. Each worker has one ready beside the last that the loop waited for."""
    workers = max(loader.workers, 1)
    return math.ceil(loader.epoch_batches / workers) * workers


def _more_workers(job: Job, wall: Wall, loading: _Loading) -> tuple[str, Needs]:
    present = loading.workers
    per_task = max(wall.sampling.leaders // max(sum(node.tasks for node in job.node_uses), 1), 1)
    cores = (job.cores or 1) / max(wall.sampling.leaders, 1)
    most_cores = cores
    if job.on_slurm:
        most_cores = planner.most_cpus_per_task(job) / sizing.cpus_for_threads(job, 1) / per_task
    core_share = max(loading.cpu_s / (loading.fetch_s or 1), 0.01)
    # The main process needs a core only for the share of the time in which it does not wait.
    spare_cores = most_cores - 1 if most_cores > 4 else most_cores
    limits = [_MOST_WORKERS, spare_cores / core_share, _workers_that_fit(job, wall, present)]
    if wall.slowest_loader:
        limits.append(_most_useful_workers(wall.slowest_loader))
    needed = math.ceil(_HEADROOM * loading.fetch_s / loading.other_s)
    wanted = max(min(needed, *map(round, limits)), 1)
    working_cores = math.ceil(max(wanted, present) * core_share)
    had_cores = cores >= min(working_cores + 1, most_cores)
    if wanted <= present and had_cores:
        fix = "More workers would not fit, or not help. Do the costly part of preparing the data "
        return f"{fix}once, before the run, and keep the result on a fast disk.", _KEEP
    threads = None
    if core_share > 0.5 and _trains_in_threads(job, wall):
        # So many keep up with the workers, even if all of its present cores were of use.
        keeping_up = cores * min(loading.other_s * max(wanted, present) / loading.fetch_s, 1)
        threads = max(min(math.ceil(keeping_up), math.floor(most_cores) - working_cores), 1)
    needs = Needs(
        workers=max(wanted, present),
        worker_cores=per_task * (working_cores + (threads or 1)) - 1,
        mem_factor=_mem_factor(job, wall, present, max(wanted, present)),
    )
    if wanted <= present:
        fix = f"Keep its {counted(present, 'worker')}, which had too few cores."
    else:
        fix = _how_to_add_workers(wall, loading, wanted)
    if threads:
        fix += f" Put `export OMP_NUM_THREADS={threads}` before it, or its own threads take the "
        fix += "workers' cores."
    return fix, needs


def _trains_in_threads(job: Job, wall: Wall) -> bool:
    """Whether its model is on the CPU, where PyTorch starts a thread for every core."""
    limits = {each.named("environment").get("OMP_NUM_THREADS") for each in job.recordings}
    backward = [use for use in wall.uses if use.cause in (BACKWARD, GPU_BACKWARD)]
    # With a GPU, the main thread mostly waits through a backward pass.
    running_s = sum(use.seconds for use in backward if use.state == COMPUTE)
    waiting_s = seconds_of(backward, COMPUTE, GPU) - running_s
    return running_s > waiting_s and limits != {"1"}


def _how_to_add_workers(wall: Wall, loading: _Loading, wanted: int) -> str:
    loader = wall.slowest_loader or LoaderUse()
    settings = [f"num_workers={wanted}"]
    has_short_epochs = loader.epochs > 1 and loader.wait_s / loader.epochs < _SHORT_EPOCH_S
    if has_short_epochs:
        settings.append("persistent_workers=True")
    how = f"`DataLoader(…, {', '.join(settings)})`"
    if wall.sampling.trainer == TRANSFORMERS:
        how = f"`dataloader_{', dataloader_'.join(settings)}` in its `TrainingArguments`"
    fix = f"Load the data in {counted(wanted, 'worker')}, with {how}."
    if loader.keeps_file_open:
        fix = "Its dataset seems to keep a file open. Workers would share its position and return "
        fix += "wrong samples, so first have each open the file itself, when it loads its first "
        fix += f"sample. Then load the data in {counted(wanted, 'worker')}, with {how}."
    if has_short_epochs and not loader.persistent:
        fix += " Workers that persist see no later change to the dataset."
    if loading.share_of(STREAM) > 0.5:
        fix += " Its dataset is a stream: each worker must read only its own part of it, as "
        fix += "`get_worker_info` tells, or every sample is repeated."
    return fix


def _mem_factor(job: Job, wall: Wall, present: int, wanted: int) -> float:
    """By what factor the job's peak may grow with that many workers."""
    if job.request.kills_by_rss and job.node_peak_bytes:
        # Each worker then counts with all that it shares, its libraries included.
        return (wanted + 1) * (1 + _LIBRARIES_BYTES / job.node_peak_bytes)
    return 1 + (wanted - present) * _worker_share(job, wall, present)


def _worker_share(job: Job, wall: Wall, present: int) -> float:
    """The share of the job's peak that one more worker may add.

    A worker is a fork, and may end up with its own copy of all the data. It leaves most of the
    imported modules alone.
    """
    if present or not job.node_peak_bytes:
        return 1 / (present + 1)
    imports = {(use.file, use.line) for use in wall.uses if use.cause == IMPORT}
    modules_bytes = sum(m.mem_bytes for m in job.memory_lines if (m.file, m.line) in imports)
    return 1 - _UNTOUCHED_SHARE * min(modules_bytes / job.node_peak_bytes, 1)


def _workers_that_fit(job: Job, wall: Wall, present: int) -> float:
    """How many workers a node has memory for. Their share is a bound, and needs no headroom."""
    most_bytes = job.request.max_node_mem_bytes or sizing.node_fact(job, "mem_bytes")
    if not (most_bytes and job.node_peak_bytes):
        return _MOST_WORKERS
    most_factor = _USABLE_SHARE * most_bytes / job.node_peak_bytes
    counts = range(present + 1, _MOST_WORKERS + 1)
    fitting = (n for n in counts if _mem_factor(job, wall, present, n) <= most_factor)
    return max(fitting, default=present)
