"""What to do about a slow loader: how many workers to give it, or what to do instead."""

import math

from slurm_profile.analysis.evidence.loading import Loading, busy_share, is_cached, reads_shards
from slurm_profile.analysis.plan import planner, sizing
from slurm_profile.analysis.plan.needs import CORES, MEMORY, Needs
from slurm_profile.model.job import Job
from slurm_profile.model.job_wall import Wall, seconds_of
from slurm_profile.model.wall import (
    BACKWARD,
    COMPUTE,
    DATA_LOADER,
    GPU,
    GPU_BACKWARD,
    IMPORT,
    IN_MEMORY,
    STREAM,
    TF_DATA,
    TRANSFORMERS,
    LoaderUse,
)
from slurm_profile.text.units import MIB
from slurm_profile.text.words import counted

# Batches differ, so a few more workers than the mean would need keep the loop fed.
_HEADROOM = 1.2
# With more than this, starting the workers and taking in their batches cost more than they save.
_MOST_WORKERS = 16
# Workers that fetch for less than this share of their time are not what it waits for.
_BUSY_SHARE = 0.5
# Passing a batch of a few tensors from a worker takes the main process up to about this long.
_LEAST_BATCH_S = 0.004
# If an epoch waits less than this, starting its workers anew would cost much of what they save.
_SHORT_EPOCH_S = 60
# Of the memory that imports take, a worker's garbage collector copies no more than the rest.
_UNTOUCHED_SHARE = 0.6
_USABLE_SHARE = 0.9
_LIBRARIES_BYTES = 100 * MIB
# Each tensor from a worker holds a file open for as long as it is kept. A batch has about so many.
_BATCH_TENSORS = 4
_KEEP = Needs(keep=(CORES, MEMORY))


def loader_remedy(job: Job, wall: Wall, loading: Loading) -> tuple[str, Needs]:
    cause = next(use.cause for use in wall.uses if use.kind == DATA_LOADER)
    if cause == TF_DATA:
        fix = "Give each `map` `num_parallel_calls=tf.data.AUTOTUNE`, and end the pipeline with "
        return f"{fix}`prefetch(tf.data.AUTOTUNE)`. That needs spare cores.", _KEEP
    if not loading.fetching:
        return "Give the loader more workers, and the job a core for each.", _KEEP
    if loading.share_of(IN_MEMORY) > 0.5:
        fix = "Its samples are in memory already, and the time goes on taking them one by one. "
        return f"{fix}Slice whole batches out of the tensors instead.", _KEEP
    if instead := _instead_of_workers(job, wall, loading):
        return instead, _KEEP
    return _more_workers(job, wall, loading)


def _instead_of_workers(job: Job, wall: Wall, loading: Loading) -> str | None:
    loader = wall.slowest_loader
    # A stream's workers can each read their own shards.
    if loader and reads_shards(loader) and loading.share_of(STREAM) < 0.5:
        return (
            f"One batch in every {loader.slow_every:,} was slow, as when a dataset loads a shard "
            "and then reads on in it. Each worker would load every shard. Load the next shard in "
            "a thread meanwhile, or use an `IterableDataset` whose workers each have their own."
        )
    are_idle = loading.workers and busy_share(wall) < _BUSY_SHARE
    idle = "Its workers were mostly idle, so more will not help."
    if are_idle and not (loader and loader.persistent):
        fix = "Keep them between epochs with `persistent_workers=True`, and have them return "
        return f"{idle} {fix}fewer, larger tensors."
    if not are_idle and _lacks_cores(job, wall, loading):
        return None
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
    if is_cached(loader):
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


def _lacks_cores(job: Job, wall: Wall, loading: Loading) -> bool:
    """Whether its present workers would use more cores than they had, and a node has more."""
    cores = _cores(job, wall)
    return cores + 1 <= min(loading.workers * loading.core_share, _most_cores(job, wall))


def _cores(job: Job, wall: Wall) -> float:
    """The cores of one leading process."""
    return (job.cores or 1) / max(wall.sampling.leaders, 1)


def _most_cores(job: Job, wall: Wall) -> float:
    """The cores that one leading process could get."""
    if not job.on_slurm:
        return _cores(job, wall)
    task_cores = planner.most_cpus_per_task(job) / sizing.cpus_for_threads(job, 1)
    return task_cores / _leaders_per_task(job, wall)


def _leaders_per_task(job: Job, wall: Wall) -> int:
    tasks = max(sum(node.tasks for node in job.node_uses), 1)
    return max(wall.sampling.leaders // tasks, 1)


def _most_useful_workers(loader: LoaderUse) -> int:
    """An epoch's batches. Each worker has one ready beside the last that the loop waited for."""
    workers = max(loader.workers, 1)
    return math.ceil(loader.epoch_batches / workers) * workers


def _more_workers(job: Job, wall: Wall, loading: Loading) -> tuple[str, Needs]:
    present = loading.workers
    cores = _cores(job, wall)
    most_cores = _most_cores(job, wall)
    core_share = loading.core_share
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
        worker_cores=_leaders_per_task(job, wall) * (working_cores + (threads or 1)) - 1,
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


def _how_to_add_workers(wall: Wall, loading: Loading, wanted: int) -> str:
    loader = wall.slowest_loader or LoaderUse()
    is_stream = loading.share_of(STREAM) > 0.5
    settings = [f"num_workers={wanted}"]
    has_short_epochs = loader.epochs > 1 and loader.wait_s / loader.epochs < _SHORT_EPOCH_S
    # Epochs from a cache can pass unseen. Workers that end with each would fill it anew every time.
    may_cache = loader.epochs == 1 and not (loader.workers or is_stream)
    persists = has_short_epochs or may_cache
    if persists:
        settings.append("persistent_workers=True")
    how = f"`DataLoader(…, {', '.join(settings)})`"
    if wall.sampling.trainer == TRANSFORMERS:
        how = f"`dataloader_{', dataloader_'.join(settings)}` in its `TrainingArguments`"
    fix = f"Load the data in {counted(wanted, 'worker')}, with {how}."
    if loader.keeps_file_open:
        fix = "Its dataset seems to keep a file open. Workers would share its position and return "
        fix += "wrong samples, so first have each open the file itself, when it loads its first "
        fix += f"sample. Then load the data in {counted(wanted, 'worker')}, with {how}."
    if persists and not loader.persistent:
        fix += " Leave out `persistent_workers` if the script changes the dataset between epochs, "
        fix += "as with a dataset's `set_epoch`."
    if not loader.workers:
        fix += " If the dataset draws from a random generator that the script made, seed that in "
        fix += "each worker with `get_worker_info().seed`, or all draw the same numbers."
    if not loader.workers and _BATCH_TENSORS * loader.batches > (loader.file_limit or math.inf):
        fix += " Where the script keeps a tensor of each batch, keep its `clone()`: one from a "
        fix += f"worker holds a file open, and the job may open only {loader.file_limit:,}."
    if is_stream:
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
