"""What a Python stack means: the kind of wall time that it stands for, and the line to name.

All that profjob knows of libraries' frames is in the tables here. A rule is a pattern for
`FILE:FUNCTION`, which is searched for in the frames that are not the user's own.
"""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from slurm_profile.model.job_profile import Frame
from slurm_profile.model.stacks import is_installed, own_index, place_in, short_name
from slurm_profile.model.wall import (
    BACKWARD,
    CHECKPOINT,
    COMPILE,
    COMPUTE,
    DATA_LOADER,
    FILES,
    GIL,
    GPU,
    GPU_BACKWARD,
    IMPORT,
    IN_MEMORY,
    INDEXED,
    LAUNCH,
    LOCK,
    NETWORK,
    OTHER_RANKS,
    SLEEP,
    SPAWN,
    START_UP,
    STREAM,
    SUBPROCESS,
    TF_DATA,
    TRANSFORMERS,
    VALIDATION,
    WORKERS,
)


class _Rule(NamedTuple):
    """`call` is the name under which users know it, if that is not its function's."""

    pattern: str
    kind: str
    cause: str | None = None
    call: str | None = None


_COLLECTIVES = (
    r"(monitored_)?barrier|all_(reduce|gather|to_all)\w*|reduce(_scatter\w*)?|broadcast\w*"
    r"|gather\w*|scatter\w*|i?send\w*|i?recv\w*|init_process_group|new_group"
)
# These count whether the thread runs or waits. The outermost that matches wins, so a loader that
# imports or reads files is a loader.
_ACTIVITIES = (
    _Rule(r"<frozen importlib\._bootstrap|<frozen site>|/site\.py:", START_UP, IMPORT, "import"),
    _Rule(r"torch/(_dynamo/convert_frame|_inductor/compile_fx)\.py:", START_UP, COMPILE, "compile"),
    _Rule(r"torch/utils/cpp_extension\.py:|triton/compiler/compiler\.py:", START_UP, COMPILE),
    _Rule(r"jax/_src/(compiler\.py:|.*:trace_to_jaxpr|.*:lower_jaxpr)", START_UP, COMPILE, "jit"),
    _Rule(r"numba/core/dispatcher\.py:_compile_for_args", START_UP, COMPILE, "jit"),
    _Rule(r"tensorflow/.*/func_graph\.py:func_graph_from_py", START_UP, COMPILE, "tf.function"),
    _Rule(r"(transformers|diffusers|sentence_transformers)/.*:from_pretrained$", START_UP),
    _Rule(r"datasets/load\.py:load_(dataset|from_disk)$", START_UP),
    _Rule(r"torch/cuda/__init__\.py:_lazy_init$", START_UP, call="CUDA's start"),
    _Rule(r"torch/serialization\.py:save$", FILES, CHECKPOINT, "torch.save"),
    _Rule(r"torch/serialization\.py:load$", FILES, call="torch.load"),
    _Rule(r"torch/distributed/checkpoint/.*:save(_state_dict)?$", FILES, CHECKPOINT),
    _Rule(r"safetensors/\w+\.py:save_(file|model)$", FILES, CHECKPOINT),
    _Rule(r"transformers/.*:(_save_checkpoint|save_model|save_pretrained)$", FILES, CHECKPOINT),
    _Rule(r"(lightning\w*|deepspeed)/.*:save_checkpoint$", FILES, CHECKPOINT),
    _Rule(r"accelerate/accelerator\.py:save_state$", FILES, CHECKPOINT),
    _Rule(r"(orbax/checkpoint|flax/training/checkpoints).*:save\w*$", FILES, CHECKPOINT),
    _Rule(r"keras/.*saving.*:save\w*$|tensorflow/python/checkpoint/.*:save$", FILES, CHECKPOINT),
    _Rule(r"torch/utils/data/(dataloader|_utils/fetch)\.py:", DATA_LOADER, WORKERS, "DataLoader"),
    _Rule(
        r"accelerate/data_loader\.py:_(fetch_batches|_iter__)$", DATA_LOADER, WORKERS, "DataLoader"
    ),
    _Rule(r"datasets/(iterable_dataset|arrow_dataset)\.py:(__iter__|iter)$", DATA_LOADER, STREAM),
    _Rule(r"tensorflow/python/data/ops/iterator_ops\.py:", DATA_LOADER, TF_DATA, "tf.data"),
    _Rule(r"nvidia/dali/plugin/.*:__next__$", DATA_LOADER, call="DALI"),
    _Rule(rf"torch/distributed/distributed_c10d\.py:({_COLLECTIVES})$", OTHER_RANKS),
    _Rule(r"torch/distributed/(utils\.py:_(sync|verify)_|_functional_coll.*:wait)", OTHER_RANKS),
    _Rule(r"jax/(experimental/multihost_utils\.py:|_src/distributed\.py:initialize)", OTHER_RANKS),
    _Rule(r"horovod/.*:(synchronize|allreduce|allgather|broadcast)$", OTHER_RANKS),
    _Rule(r"torch/(cuda|accelerator|xpu)/(__init__|streams)\.py:synchronize$", GPU),
    _Rule(r"torch/multiprocessing/spawn\.py:join$", SUBPROCESS, SPAWN),
)
# These count only while the thread waits. The outermost wins here too: a pool's result is waited
# for with a lock, and comes from other processes.
_WAITS = (
    _Rule(
        r"torch/(distributed/|nn/parallel/distributed\.py:)(?!fsdp|elastic|run|launch)", OTHER_RANKS
    ),
    _Rule(r"joblib/parallel\.py:|/loky/|/multiprocess(ing)?/|futures/process\.py:", SUBPROCESS),
    _Rule(
        r"/subprocess\.py:|dask/multiprocessing\.py:|/(distributed/client|ray/.*)\.py:", SUBPROCESS
    ),
    _Rule(r"/(socket|ssl|ftplib|http/client)\.py:|/(urllib3?|requests|httpx|botocore)/", NETWORK),
    _Rule(r"/(threading|queue)\.py:|concurrent/futures/|dask/local\.py:|/filelock/", LOCK),
)
_PACKAGES = re.compile(r".*(-packages|/python[\d.]+t?)/")
# Frames that only lead to a thread's or a worker's own code, or to the user's next function.
_ENTRIES = re.compile(r":(_bootstrap(_inner)?|run|_worker(_loop)?|spawn_main|_main|_wrap)$")
_WRAPPERS = re.compile(r"wrap|decorat|^inner$|^_*call(_impl|__)?$|^<")
_BACKWARD = re.compile(r"torch/autograd/(graph|__init__)\.py:(_engine_run_backward|backward|grad)$")
# Within these, a process that has a GPU hands it kernels.
_LAUNCHING = re.compile(r"^/(torch/(nn/|optim/|amp/|_inductor/|_dynamo/eval_frame)|cupyx?/)")
# These wait for a device. Without a GPU, the device is other threads of the process.
_DEVICE = re.compile(
    r"jax/_src/.*:(\w*block_until_ready|try_to_block|_value|device_get|__array__|__call__)$"
    r"|tensorflow/python/(eager/execute\.py:quick_execute|framework/ops\.py:_numpy)$"
)
_FETCH = re.compile(r"torch/utils/data/_utils/fetch\.py:")
_BATCH = re.compile(r"torch/utils/data/(_utils/fetch\.py:fetch|dataloader\.py:_get_data)$")
_ITERATOR = "torch/utils/data/dataloader.py:__next__"
_WORKER = re.compile(r"torch/utils/data/_utils/worker\.py:_worker_loop$")
_TRAINER = re.compile(r"transformers/trainer\.py:")
_VALIDATING = re.compile(r"loops/evaluation_loop\.py:|transformers/trainer\.py:evaluation_loop$")
_STREAMING = ("__iter__", "__next__", "_iter_pytorch")

# Compiled functions have no frame, so these go by the text of the innermost line.
_SLEEP_CALL = re.compile(r"\b(sleep)\(")
_GPU_CALL = re.compile(r"\.(item|cpu|tolist|numpy|to|cuda|synchronize|copy_to_host|asnumpy)\(")
_MPI_CALL = re.compile(
    r"(?i)(?:comm|world|req|mpi)[\w.\[\]]*\.(barrier|bcast|(?:all)?(?:reduce|gatherv?|toallv?)"
    r"|scatterv?|s?send|recv|sendrecv|probe|wait(?:all|any|some)?)\("
)
# Only MPI has these, whatever its communicator is called.
_POLLING_CALL = re.compile(
    r"\.([Bb](?:arrier|cast)|[Aa]ll(?:reduce|gatherv?|toallv?)|[Ss]endrecv|[Rr]ecv|[Ss]s?end|Reduce"
    r"|Gatherv?|Scatterv?|Probe|Wait(?:all|any|some)?)\("
)
_WAIT_CALL = re.compile(r"\.(wait)\(")
_FILE_CALL = re.compile(r"\b(read|readinto|write|fsync|open)\(")


class Surroundings(NamedTuple):
    """What is known of a thread and its process, beside the stack.

    `state` is the kernel's view, as a kind. `text` is the innermost line's. The process `is_busy`
    if its other threads compute.
    """

    state: str
    text: str = ""
    is_busy: bool = False
    waits_for_gil: bool = False
    has_gpu: bool = False
    uses_mpi: bool = False
    uses_collectives: bool = False

    @property
    def has_busy_threads(self) -> bool:
        return self.is_busy and self.state in (LOCK, SLEEP)


class Meaning(NamedTuple):
    kind: str
    cause: str | None
    place: Frame | None
    call: str | None
    loop: str | None = None


class Reading(NamedTuple):
    """What the frames alone say. Each rule comes with the function that matched it.

    While PyTorch fetches a batch or waits for one, `iterator_depth` is its iterator's frame.
    A thread `is_at_wait` if its innermost frame is that of a lock, a queue or a pool.
    """

    place: Frame | None
    has_own_code: bool
    call: str | None
    activity: _Rule | None
    wait: _Rule | None
    is_at_wait: bool
    is_backward: bool
    launches: bool
    waits_for_device: bool
    is_loader_worker: bool
    trainer: str | None
    loop: str | None
    iterator_depth: int | None


class _Matches(NamedTuple):
    activity: _Rule | None = None
    wait: _Rule | None = None
    text: str = ""
    # Whether it is in a library that waits, even at one of its `_ENTRIES`.
    may_wait: bool = False


@functools.lru_cache(16_000)
def _matches(file: str, function: str) -> _Matches:
    if not is_installed(file):
        return _Matches()
    name = short_name(function)
    text = f"{_PACKAGES.sub('/', file)}:{name}"
    activity = next((rule for rule in _ACTIVITIES if re.search(rule.pattern, text)), None)
    wait = next((rule for rule in _WAITS if re.search(rule.pattern, text)), None)
    may_wait = wait is not None
    if _ENTRIES.search(text) and not file.endswith("/subprocess.py"):
        wait = None
    activity = activity and activity._replace(call=activity.call or name)
    return _Matches(activity, wait, text, may_wait)


@functools.lru_cache(2000)
def read_frames(frames: tuple[Frame, ...]) -> Reading:
    own = own_index(frames)
    inside = len(frames) if own is None else own
    found = [_matches(frame.file, frame.function) for frame in frames]
    innermost = found[0].text if found else ""
    activity = None
    for index, each in enumerate(found):
        # An import that runs the user's own code may be running the whole program.
        if each.activity and (index < inside or each.activity.cause != IMPORT):
            activity = _outer(each.activity, activity)
    if activity and activity.cause == WORKERS:
        activity = activity._replace(cause=_loader_cause(frames, found))
    return Reading(
        place=place_in(frames),
        has_own_code=own is not None,
        call=_library_call(frames[:inside]) if own is not None else None,
        activity=activity,
        wait=next((each.wait for each in reversed(found[:inside]) if each.wait), None),
        is_at_wait=bool(found) and found[0].may_wait,
        is_backward=bool(_BACKWARD.search(innermost)),
        launches=any(_LAUNCHING.search(each.text) for each in found),
        waits_for_device=bool(_DEVICE.search(innermost)),
        is_loader_worker=any(_WORKER.search(each.text) for each in found),
        trainer=TRANSFORMERS if any(_TRAINER.search(each.text) for each in found) else None,
        loop=_loop(frames, found) if activity and activity.kind == DATA_LOADER else None,
        iterator_depth=_iterator_depth(found),
    )


def meaning_of(reading: Reading, around: Surroundings) -> Meaning:
    place, call = reading.place, reading.call
    if rule := reading.activity:
        if rule.kind == DATA_LOADER and rule.cause in (INDEXED, STREAM):
            call = call or _compiled_call(around)
        else:
            call = rule.call
        return Meaning(rule.kind, rule.cause, place, call, reading.loop)
    if reading.is_backward:
        return Meaning(*_of_backward(around), place, call)
    if by_text := _by_text(around):
        return Meaning(by_text[0], None, place, call or by_text[1])
    if around.waits_for_gil and not reading.wait:
        return Meaning(LOCK, GIL, place, call)
    if reading.launches and around.has_gpu and around.state == COMPUTE:
        return Meaning(COMPUTE, LAUNCH, place, call)
    return Meaning(_by_state(reading, around), None, place, call or _compiled_call(around))


def waits_for_work(frames: tuple[Frame, ...]) -> bool:
    """Whether a thread that sleeps here waits for a task or a result, and not for the GIL.

    A pool's own locks are held for a moment. One that is not free has a holder that lacks the GIL.
    """
    return read_frames(frames).is_at_wait and not frames[0].function.endswith("__enter__")


def _outer(rule: _Rule, inner: _Rule | None) -> _Rule:
    """Of two activities, the one that counts: the outer, unless it only waits for other ranks."""
    if inner and inner.kind == OTHER_RANKS and rule.kind == DATA_LOADER:
        return inner
    return rule


def _loader_cause(frames: Sequence[Frame], found: Sequence[_Matches]) -> str:
    """Whether this thread fetches samples itself, and how, or waits for workers."""
    fetch = next((n for n, each in enumerate(found) if _FETCH.search(each.text)), None)
    if fetch is None:
        return WORKERS
    if "torch/utils/data/" in frames[0].file:
        return IN_MEMORY
    called = short_name(frames[fetch - 1].function) if fetch else ""
    return STREAM if called in _STREAMING or "Iterable" in frames[fetch].function else INDEXED


def _loop(frames: Sequence[Frame], found: Sequence[_Matches]) -> str | None:
    """Which of a program's loaders it is: by the user's line that loops over it."""
    if any(_VALIDATING.search(each.text) for each in found):
        return VALIDATION
    outermost = max(n for n, m in enumerate(found) if m.activity and m.activity.kind == DATA_LOADER)
    own = own_index(frames[outermost:])
    if own is None:
        return None
    frame = frames[outermost + own]
    return f"{frame.file.rpartition('/')[2][:100]}, line {frame.line}"


def _iterator_depth(found: Sequence[_Matches]) -> int | None:
    if not any(_BATCH.search(each.text) for each in found):
        return None
    return max((n for n, each in enumerate(found) if each.text.endswith(_ITERATOR)), default=None)


def _library_call(frames: Sequence[Frame]) -> str | None:
    """The function that the user's line called, among the frames inside that line."""
    names = (short_name(frame.function) for frame in reversed(frames))
    name = next((name for name in names if not _WRAPPERS.search(name)), None)
    return "map" if name == "result_iterator" else name


def _compiled_call(around: Surroundings) -> str | None:
    pattern = {SLEEP: _SLEEP_CALL, FILES: _FILE_CALL}.get(around.state)
    found = pattern.search(around.text) if pattern else None
    return found[1] if found else None


def _of_backward(around: Surroundings) -> tuple[str, str]:
    """The kind and the cause of a backward pass.

    On CPUs the calling thread does the work itself, and then waits for the others' gradients. With
    a GPU it waits for a thread of PyTorch's, which launches the kernels.
    """
    if around.state == COMPUTE:
        return COMPUTE, BACKWARD
    if around.has_gpu:
        return GPU, GPU_BACKWARD
    return OTHER_RANKS if around.uses_collectives else COMPUTE, BACKWARD


def _by_text(around: Surroundings) -> tuple[str, str] | None:
    """The kind and the call of a line that waits in compiled code, and may poll meanwhile."""
    if around.has_gpu and (found := _GPU_CALL.search(around.text)):
        return GPU, found[1]
    if around.uses_mpi and (found := _MPI_CALL.search(around.text)):
        return OTHER_RANKS, found[1]
    polls = around.uses_mpi and around.state == COMPUTE
    if polls and (found := _POLLING_CALL.search(around.text)):
        return OTHER_RANKS, found[1]
    return None


def _by_state(reading: Reading, around: Surroundings) -> str:
    if reading.waits_for_device:
        return GPU if around.has_gpu else COMPUTE
    if around.state in (COMPUTE, FILES):
        return around.state
    if reading.wait:
        # joblib and `multiprocessing` have pools of threads too.
        has_threads = reading.wait.kind == SUBPROCESS and around.has_busy_threads
        return LOCK if has_threads else reading.wait.kind
    if _SLEEP_CALL.search(around.text):
        return SLEEP
    return _of_lock(around) if around.state == LOCK else around.state


def _of_lock(around: Surroundings) -> str:
    """What a lock in compiled code stands for."""
    if around.uses_collectives and _WAIT_CALL.search(around.text):
        return OTHER_RANKS
    if around.is_busy and "acquire" not in around.text:
        return COMPUTE  # A library has handed the work to threads of its own.
    return LOCK
