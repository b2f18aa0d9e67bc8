"""Follow one PyTorch `DataLoader` through its epochs, by the attributes of its iterator."""

import os
import resource
from collections import deque
from collections.abc import Collection

from slurm_profile.collectors.kernel_files import field_after, read_bytes
from slurm_profile.model.job_profile import Frame
from slurm_profile.model.wall import LoaderUse
from slurm_profile.system.files import open_files

ATTRIBUTES = ("_num_yielded", "_num_workers", "_persistent_workers", "_base_seed")
# Its process's files are looked at in the first few of its batches that are seen.
_FILE_LOOKS = 6
_MOST_STACKS = 1000
# A batch is slow if it takes this many times the mean, and is seen in more than one sample.
_SLOW_FACTOR = 2.5
# Slow batches are regular if this share of the latest gaps between them is this near to the median.
_REGULAR_SHARE = 0.8
_NEAR_SHARE = 0.3
_LEAST_GAPS = 5
_MOST_GAPS = 32
# A batch is overdue if it takes this many times the longest before it. An epoch's first few never
# are: they wait for workers to start, and for buffers to fill. But a loader's very first has to
# come some time.
_OVERDUE_FACTOR = 10
_FIRST_BATCHES = 8


class _Steps:
    """The loop's work between its waits.

    Batches from a cache come too fast to be sampled. That the loop goes on shows by its steps.
    """

    def __init__(self) -> None:
        self.first_work_s = 0.0
        self.later_work_s = 0.0
        # The hashes of the stacks between two batches of the first epoch, and of those since then.
        self._step_stacks: set[int] = set()
        self._recent_stacks: set[int] = set()
        self._since_batch_s = 0.0

    def add(self, frames: tuple[Frame, ...], seconds: float) -> None:
        stack = hash(frames)
        self._since_batch_s += seconds
        if stack in self._step_stacks:
            self.later_work_s += seconds
        elif len(self._step_stacks) + len(self._recent_stacks) < _MOST_STACKS:
            self._recent_stacks.add(stack)

    def end_first_epochs_step(self) -> None:
        """All work since the last batch that was seen has been the first epoch's."""
        self.first_work_s += self._since_batch_s
        self.later_work_s = 0.0
        self._step_stacks |= self._recent_stacks
        self._recent_stacks = set()
        self._since_batch_s = 0.0


class _SlowBatches:
    """The batches that take several times the mean, and the gaps between them."""

    def __init__(self) -> None:
        self.wait_s = 0.0
        self.gaps = deque[int](maxlen=_MOST_GAPS)
        # The wait for the present batch, and in how many samples it was seen.
        self._batch_s = 0.0
        self._batch_samples = 0
        self._last_slow: int | None = None

    def add_wait(self, seconds: float) -> None:
        self._batch_s += seconds
        self._batch_samples += 1

    def end_batch(self, batches: int, total_wait_s: float) -> None:
        if self._batch_samples > 1 and self._batch_s * batches > _SLOW_FACTOR * total_wait_s:
            if self._last_slow is not None:
                self.gaps.append(batches - self._last_slow)
            self._last_slow = batches
            self.wait_s += self._batch_s
        self._batch_s = 0.0
        self._batch_samples = 0

    def end_epoch(self) -> None:
        """A slow start of every epoch makes no gaps."""
        self._last_slow = None


class _LatestBatch:
    """The wait for the latest batch that was seen, beside the longest before it."""

    def __init__(self) -> None:
        self.wait_s = self.work_s = self._longest_s = 0.0

    @property
    def is_overdue(self) -> bool:
        """A loop that has worked since has got the batch."""
        return self.wait_s > _OVERDUE_FACTOR * max(self._longest_s, self.work_s)

    def end(self) -> None:
        self._longest_s = max(self._longest_s, self.wait_s)
        self.wait_s = self.work_s = 0.0


class LoaderWatch:
    def __init__(self, pid: int) -> None:
        self._use = LoaderUse(file_limit=_file_limit(pid))
        self._pid = pid
        self._yielded = -1
        self._seed: int | None = None
        self._file_looks = 0
        self._positions: dict[tuple[int, str], bytes] = {}
        self._steps = _Steps()
        self._slow = _SlowBatches()
        self._latest = _LatestBatch()

    @property
    def use(self) -> LoaderUse:
        can_be_overdue = self._use.is_at_first_batch or self._yielded >= _FIRST_BATCHES
        is_overdue = can_be_overdue and self._latest.is_overdue
        return self._use._replace(
            first_work_s=self._steps.first_work_s,
            later_work_s=self._steps.later_work_s,
            slow_wait_s=self._slow.wait_s,
            slow_every=_regular_gap(self._slow.gaps),
            overdue_s=self._latest.wait_s if is_overdue else 0.0,
        )

    def add_wait(self, seconds: float) -> None:
        self._slow.add_wait(seconds)
        self._latest.wait_s += seconds
        use = self._use._replace(wait_s=self._use.wait_s + seconds)
        if use.epochs <= 1:
            use = use._replace(first_wait_s=use.wait_s, first_batches=use.batches)
        self._use = use

    def add_work(self, frames: tuple[Frame, ...], seconds: float) -> None:
        """Count time in which the thread waits for no data."""
        self._steps.add(frames, seconds)
        self._latest.work_s += seconds

    def note_batch(self, attributes: dict[str, int]) -> bool:
        """Call it with the iterator's `ATTRIBUTES` while the loop waits. True for a new batch."""
        yielded, seed = attributes["_num_yielded"], attributes["_base_seed"]
        use = self._use
        epochs = use.epochs
        # Each iterator has its own seed. That of persistent workers only starts again from 0.
        is_new_epoch = seed != self._seed or yielded < self._yielded
        if yielded == self._yielded and not is_new_epoch:
            return False
        self._slow.end_batch(use.batches, use.wait_s)
        self._latest.end()
        if is_new_epoch:
            epochs += 1
            self._yielded = -1
            self._slow.end_epoch()
        self._use = use._replace(
            workers=attributes["_num_workers"],
            persistent=attributes["_persistent_workers"],
            epochs=epochs,
            batches=use.batches + yielded - self._yielded,
            epoch_batches=max(use.epoch_batches, yielded + 1),
        )
        self._yielded = yielded
        self._seed = seed
        if epochs == 1:
            self._steps.end_first_epochs_step()
        if not self._use.workers and self._file_looks < _FILE_LOOKS:
            self._look_at_files()
        return True

    def _look_at_files(self) -> None:
        """Find a file that stays open from batch to batch, and is read at a moving position."""
        self._file_looks += 1
        before, self._positions = self._positions, _read_positions(self._pid)
        if any(before.get(file, at) != at for file, at in self._positions.items()):
            self._use = self._use._replace(keeps_file_open=1)


def _regular_gap(gaps: Collection[int]) -> int:
    """The usual gap, if nearly all are like it. Else 0."""
    if len(gaps) < _LEAST_GAPS:
        return 0
    median = sorted(gaps)[len(gaps) // 2]
    near = sum(abs(gap - median) <= _NEAR_SHARE * median for gap in gaps)
    return median if near >= _REGULAR_SHARE * len(gaps) else 0


def _file_limit(pid: int) -> int | None:
    try:
        return resource.prlimit(pid, resource.RLIMIT_NOFILE)[0]
    except OSError:
        return None


def _read_positions(pid: int) -> dict[tuple[int, str], bytes]:
    """The position in each file that a process has open for reading, by descriptor and name."""
    positions = {}
    for descriptor, name in open_files(pid).items():
        if name.startswith("/"):
            info = read_bytes(f"/proc/{pid}/fdinfo/{descriptor}")
            if info and int(field_after(info, b"flags:"), 8) & os.O_ACCMODE != os.O_WRONLY:
                positions[descriptor, name] = field_after(info, b"pos:")
    return positions
