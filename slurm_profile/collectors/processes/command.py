"""One running command of a script, with all of its descendants."""

import contextlib
import itertools
import os
from collections.abc import Callable

from slurm_profile.collectors.kernel_files import read_bytes
from slurm_profile.collectors.processes.process import exit_code_of
from slurm_profile.collectors.processes.tree import COUNT_FIELDS, Member
from slurm_profile.model.command_run import CommandRun
from slurm_profile.system.files import list_folder
from slurm_profile.system.program_names import SLEEPERS
from slurm_profile.text.units import MIB

# CPU time, and then these.
IO = ("read_bytes", "written_bytes", "disk_written_bytes")
Amounts = list[float]
_PLACES = [COUNT_FIELDS.index(name) for name in IO]
# Its peak memory is unknown unless it was last seen this far into its life.
_SEEN_SHARE = 0.3
# Its memory is growing if one look finds this much more than the last.
_GROWTH_BYTES = 16 * MIB
_MOST_THREADS, _LEAST_LOOKS = 64, 5


def amounts_of(members: list[Member]) -> Amounts:
    cpu_s = sum([m.counts[0] + m.counts[1] + m.cpu_s - m.read_s for m in members])
    return [cpu_s, *(sum([member.counts[place] for member in members]) for place in _PLACES)]


class Command:
    """Times are on the monotonic clock. What its `leader` had used `before` is not its own."""

    def __init__(self, leader: Member, start_s: float, before: Amounts) -> None:
        self.leader, self.members = leader, [leader]
        self.label = self.name = ""
        self.start_s = self.seen_s = self.end_s = self._gone_s = start_s
        self.used: Amounts = [0.0] * len(before)
        # Can be read once it has ended, if it is watched.
        self.handle: int | None = None
        # The stages on either side of it in a pipeline, and the names of its pipes.
        self.source: Command | None = None
        self.sink: Command | None = None
        self.pipes = [_pipe(leader.pid, descriptor) for descriptor in (0, 1)]
        self.exit_code: int | None = None
        self.is_growing = False
        self._files: list[str | None] = [None, None]
        # What it most likely used after it was last seen, and the most CPU time that it can have.
        self.likely, self.possible_s = self.used, 0.0
        self._highest, self._rates, self._threads, self._mem_bytes = before, self.used, 1, 0
        self._looks, self._looked_s, self._waited_s = 0, 0.0, 0.0

    def read(self, now_s: float, has_changed: bool, is_over: bool) -> Amounts:
        """Returns what it has used since the last call."""
        more, span_s = [0.0] * len(self.used), now_s - self.seen_s
        self.is_growing = False
        if has_changed:
            now = list(map(max, amounts_of(self.members), self._highest))
            more = [new - old for new, old in zip(now, self._highest, strict=True)]
            self._highest = now
            self.add(more)
            sizes = [member.memory for member in self.members]
            largest = max([size.peak_bytes - size.file_bytes for size in sizes], default=0)
            held = sum([size.anon_bytes + size.shared_bytes for size in sizes])
            self.is_growing = max(held, largest) > self._mem_bytes + _GROWTH_BYTES
            self._mem_bytes = max(self._mem_bytes, held, largest)
            self._threads = sum([member.stat.threads for member in self.members])
        if not is_over and span_s > 0:
            self._rates, self.seen_s = [amount / span_s for amount in more], now_s
            if self.source or self.sink:
                self._looks, self._looked_s = self._looks + 1, self._looked_s + span_s
                self._waited_s += span_s * self._waits_for_pipe()
        return more

    def leave_out(self, until_s: float, now_s: float) -> None:
        """Leave out what it used before that moment, which is taken to be in step with its age."""
        share = (until_s - self.start_s) / (now_s - self.start_s)
        self._highest = [share * amount for amount in amounts_of(self.members)]
        self.start_s = self.seen_s = until_s

    def look_at_streams(self) -> None:
        """Once it is the program itself, since a shell redirects them just before."""
        self._files = [_file(self.leader.pid, n) or old for n, old in enumerate(self._files, 1)]

    def add(self, more: Amounts) -> None:
        self.used = [old + new for old, new in zip(self.used, more, strict=True)]

    def add_last(self, more: Amounts) -> None:
        """If its end was only guessed, it lasted long enough to use that."""
        self.add(more)
        self.end_s = max(
            self.end_s, min(self.seen_s + more[0] / max(self._rates[0], 1), self._gone_s)
        )

    def end(self, now_s: float, is_exact: bool) -> None:
        """Unless the moment `is_exact`, a young one most likely ended soon after it was seen."""
        unseen_s = max(now_s - self.seen_s, 0)
        unseen_s = unseen_s if is_exact else min(unseen_s / 2, self.seen_s - self.start_s)
        self.end_s, self._gone_s = self.seen_s + unseen_s, now_s
        if self.name not in SLEEPERS:
            cores = max(2 * self._rates[0], self._threads * is_exact)
            self.possible_s = cores * unseen_s + 0.03
            usual = [amount / (self.seen_s - self.start_s or 1) for amount in self.used]
            rates = map(max, self._rates, (amount / 10 for amount in usual))
            self.likely = [rate * unseen_s + 0.01 * self.possible_s for rate in rates]
        self.members = []
        self.learn_exit_code()
        if self.exit_code is not None:
            self.stop_watching()

    def learn_exit_code(self) -> None:
        """Its parent may be yet to wait for it, so this is tried once more before it is stored."""
        if self.handle is not None and self.exit_code is None:
            self.exit_code = exit_code_of(self.leader.pid, self.handle)

    def stop_watching(self) -> None:
        if self.handle is not None:
            os.close(self.handle)
            self.handle = None

    def row(self, at: Callable[[float], float], end_s: float, has_io: bool) -> CommandRun:
        """`at` gives the recording's own time. Bytes in a pipeline's pipes are left out."""
        cpu_s, read, written, to_disk = self.used
        read = max(read - self.source.piped_bytes, 0) if self.source else read
        from_s = round(max(at(self.start_s), 0), 3)
        to_s = round(max(at(end_s), from_s), 3)
        seen = self.seen_s - self.start_s >= _SEEN_SHARE * (end_s - self.start_s)
        return CommandRun(
            *(self.label, self.name, from_s, to_s, to_s - from_s, cpu_s),
            mem_bytes=(self._mem_bytes or None) if seen else None,
            read_bytes=round(read) if has_io else None,
            written_bytes=round(min(to_disk, written) if self.sink else written)
            if has_io
            else None,
            pipeline=self._pipeline(),
            pipe_wait_share=self._waited_s / self._looked_s
            if self._looks >= _LEAST_LOOKS
            else None,
            output=self._files[0],
            errors=self._files[1],
            exit_code=self.exit_code,
        )

    @property
    def piped_bytes(self) -> float:
        return max(self.used[2] - self.used[3], 0)

    def _pipeline(self) -> str | None:
        stages = [self]
        while stages[0].source and stages[0].source not in stages:
            stages.insert(0, stages[0].source)
        while stages[-1].sink and stages[-1].sink not in stages:
            stages.append(stages[-1].sink)
        return " | ".join(stage.label for stage in stages) if stages[1:] else None

    def _waits_for_pipe(self) -> bool:
        """Whether a thread sleeps on a pipe, and none runs."""
        folders = (f"/proc/{member.pid}/task" for member in self.members)
        threads = (f"{folder}/{name}" for folder in folders for name in list_folder(folder))
        places = [read_bytes(f"{each}/wchan") for each in itertools.islice(threads, _MOST_THREADS)]
        return b"0" not in places and any(b"pipe" in place for place in places)


def _pipe(pid: int, descriptor: int) -> str | None:
    name = _opened(pid, descriptor)
    return name if name.startswith("pipe:") else None


def _file(pid: int, descriptor: int) -> str | None:
    name = _opened(pid, descriptor)
    is_file = name.startswith("/") and not name.startswith(("/dev/", "/proc/", "/memfd:"))
    return name if is_file and not name.endswith(" (deleted)") else None


def _opened(pid: int, descriptor: int) -> str:
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{pid}/fd/{descriptor}")
    return ""
