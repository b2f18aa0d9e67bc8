"""One running command of a script, with all of its descendants."""

import itertools
import operator
import os
from collections.abc import Callable

from slurm_profile.collectors.attribution.commands import (
    NOTHING,
    Amounts,
    Ended,
    lacks_bytes,
    lacks_cpu_time,
    with_disk_ahead,
    written_to_files,
)
from slurm_profile.collectors.kernel_files import read_bytes
from slurm_profile.collectors.processes.process import (
    IO_FIELDS,
    exit_code_of,
    read_children_io,
    read_io,
)
from slurm_profile.collectors.processes.tree import PLACES, Member
from slurm_profile.model.command_run import CommandRun
from slurm_profile.system.files import Streams, list_folder, opened_as, streams_of
from slurm_profile.text.units import KIB, MIB

# A command's peak memory is unknown unless it was last seen this far into its life.
_SEEN_SHARE = 0.3
# A command's memory is growing if one look finds this much more than the last.
_GROWTH_BYTES = 16 * MIB
# A parent's count of its children's CPU time is in ticks, so it may be off by a few.
_TICKS_SLACK_S = 0.03
# A stage's waiting for its pipes is judged from this many threads, and after this many looks.
_MOST_THREADS = 64
_LEAST_LOOKS = 5
_PIPE_BYTES = 64 * KIB
_USER = PLACES["cpu_user_s"]
_SYSTEM = PLACES["cpu_system_s"]
_IO_PLACES = [PLACES[name] for name in Amounts._fields[1:]]


def amounts_of(members: list[Member]) -> Amounts:
    cpu_s = sum([m.counts[_USER] + m.counts[_SYSTEM] + m.cpu_s - m.read_s for m in members])
    return Amounts(cpu_s, *[sum([m.counts[place] for m in members]) for place in _IO_PLACES])


def used_as_shell(member: Member, shell_cpu_s: float, shell_io: tuple[int, ...]) -> Amounts:
    """What a process had used before it became a command: as a shell, and through its children."""
    used = amounts_of([member])
    cpu_s = max(used.cpu_s - (member.cpu_s - shell_cpu_s), 0)
    children_io = read_children_io(f"/proc/{member.pid}", at_most=True)
    if children_io is None:
        return used._replace(cpu_s=cpu_s)
    earlier = dict(zip(IO_FIELDS, map(operator.add, shell_io, children_io), strict=True))
    return Amounts(cpu_s, *[min(earlier[n], getattr(used, n)) for n in Amounts._fields[1:]])


class Command:
    """A command's use so far. Its times are on the monotonic clock.

    What its `leader` had used `before`, as the shell that became it, is not its own.
    """

    def __init__(self, leader: Member, start_s: float, before: Amounts) -> None:
        self.leader = leader
        self.members = [leader]
        self.label = self.name = ""
        self.start_s = self.seen_s = self.end_s = self._gone_s = start_s
        self.used = NOTHING
        # What it may have used besides, but can't be told from others' use.
        self.disputed = NOTHING
        # A descriptor that becomes readable when it ends, if it is watched.
        self.handle: int | None = None
        # The stages on either side of it in a pipeline, and the names of its pipes.
        self.source: Command | None = None
        self.sink: Command | None = None
        self.input_pipe = _pipe(leader.pid, 0)
        self.output_pipe = _pipe(leader.pid, 1)
        # Whether its input is a pipe that was made for it, and not one that its shell had.
        self._has_own_pipe = bool(self.input_pipe) and self.input_pipe != _pipe(
            leader.stat.parent, 0
        )
        # The commands that write to its input, and what those that are no longer kept sent.
        self._sources: set[Command] = set()
        self._earlier_input_bytes = 0.0
        # What no known command sent while it ran. Any of that may have been its input.
        self._unsure_input_bytes = 0.0
        self.exit_code: int | None = None
        # Whether it is a zombie whose last I/O is hidden, until its parent has waited for it.
        self.has_unread_io = False
        self.is_growing = False
        # Whether its command line has a device such as /dev/zero.
        self.names_generator = False
        self._streams = Streams()
        self._highest = before
        self._cores = 0.0
        self._threads = 1
        self._mem_bytes = 0
        self._was_watched = False
        self._looks = 0
        self._looked_s = 0.0
        self._waited_s = 0.0
        self._generated_bytes: dict[Member, float] = {}
        self._generated_share = 0.0
        self._to_files_bytes: dict[Member, float] = {}

    def read(self, now_s: float, has_changed: bool, is_over: bool) -> Amounts:
        """Bring it up to date, and return what it has used since the last call."""
        more, span_s = NOTHING, now_s - self.seen_s
        self.is_growing = False
        if has_changed:
            more = amounts_of(self.members).beyond(self._highest)
            self._highest = self._highest.plus(more)
            self.used = self.used.plus(more)
            self._read_members()
        if not is_over and span_s > 0:
            self._cores = more.cpu_s / span_s
            self.seen_s = now_s
            if self.source or self.sink:
                self._looks += 1
                self._looked_s += span_s
                if self._waits_for_pipe():
                    self._waited_s += span_s
        return more

    def add_source(self, source: "Command") -> None:
        """Note a command that writes to its input. In a loop, many do so in turn."""
        ended = {each for each in self._sources if not each.members and each is not self.source}
        self._earlier_input_bytes += sum(each.used.streamed_bytes for each in ended)
        self._sources -= ended
        self._sources.add(source)
        self.source = source
        source.sink = self

    def add_unsure_input(self, size_bytes: float) -> None:
        """Note bytes that no known command has sent, and that it may have read from its pipe."""
        if self.source or self._has_own_pipe:
            self._unsure_input_bytes += size_bytes

    def leave_out(self, until_s: float, now_s: float) -> None:
        """Leave out what it used before `until_s`, taking it to have worked at a steady rate."""
        share = (until_s - self.start_s) / (now_s - self.start_s)
        self._highest = amounts_of(self.members).scaled(share)
        self.start_s = self.seen_s = until_s

    def look_at_streams(self, launchers: Streams) -> None:
        """Note the files of its output and errors. Call it after `exec`, when they are set.

        What it writes to no file of its own is passed on to its launcher's.
        """
        self._streams = streams_of(self.leader.pid).or_else(self._streams).or_else(launchers)

    def end(self, now_s: float, is_exact: bool) -> None:
        """Note that it has ended, either just now or at some time since it was last seen."""
        unseen_s = max(now_s - self.seen_s, 0)
        if not is_exact:  # A young command most likely ended soon after it was seen.
            unseen_s = min(unseen_s / 2, self.seen_s - self.start_s)
        self.end_s = self.seen_s + unseen_s
        self._gone_s = now_s
        self._was_watched = self.handle is not None
        if self.leader.stat.state == b"Z":
            self.has_unread_io = read_io(f"/proc/{self.leader.pid}") is None
        self.members = []
        self.learn_exit_code()
        if self.exit_code is not None:
            self.stop_watching()

    def as_ended(self) -> Ended:
        most_cores = max(2 * self._cores, self._threads)
        most_cpu_s = most_cores * max(self._gone_s - self.seen_s, 0) + _TICKS_SLACK_S
        return Ended(self.label, self.end_s - self.start_s, most_cpu_s, self._was_watched)

    def add_last(self, more: Amounts, disputed: Amounts) -> None:
        """Add what it used after it was last seen. An estimated end moves to leave time for it."""
        self.used, self.disputed = self.used.plus(more), self.disputed.plus(disputed)
        needed_s = more.cpu_s / max(self._cores, 1)
        self.end_s = max(self.end_s, min(self.seen_s + needed_s, self._gone_s))

    def learn_exit_code(self) -> None:
        """Ask the kernel how it ended. It may only tell once the parent has waited for it."""
        if self.handle is not None and self.exit_code is None:
            self.exit_code = exit_code_of(self.leader.pid, self.handle)

    def stop_watching(self) -> None:
        if self.handle is not None:
            os.close(self.handle)
            self.handle = None

    def row(
        self, at: Callable[[float], float], end_s: float, has_io: bool, has_uncounted_files: bool
    ) -> CommandRun:
        """Its row in the recording. `at` turns the monotonic clock into the recording's time."""
        from_s = round(max(at(self.start_s), 0), 3)
        to_s = round(max(at(end_s), from_s), 3)
        was_seen_late = self.seen_s - self.start_s >= _SEEN_SHARE * (end_s - self.start_s)
        row = CommandRun(
            command=self.label,
            name=self.name,
            start_s=from_s,
            end_s=to_s,
            elapsed_s=to_s - from_s,
            cpu_s=self.used.cpu_s,
            pipeline=self._pipeline(),
            output=self._streams.output,
            errors=self._streams.errors,
            exit_code=self.exit_code,
            cpu_is_lower_bound=int(lacks_cpu_time(self.used, self.disputed)),
        )
        if was_seen_late and self._mem_bytes:
            row = row._replace(mem_bytes=self._mem_bytes)
        # A command whose output is only a log, as after `exec > >(tee log)`, holds nothing up.
        is_stage = self.source is not None or self.used.streamed_bytes > _PIPE_BYTES
        if is_stage and self._looks >= _LEAST_LOOKS:
            row = row._replace(pipe_wait_share=self._waited_s / self._looked_s)
        return self._with_file_bytes(row, has_uncounted_files) if has_io else row

    def _with_file_bytes(self, row: CommandRun, has_uncounted_files: bool) -> CommandRun:
        """Add its bytes, without those of its pipeline's pipes and of devices like /dev/zero."""
        read_bytes = self.used.read_bytes * (1 - self._generated_share)
        if self.names_generator and not self._generated_bytes:  # It was too brief for a look.
            read_bytes = 0.0
        input_bytes = self._earlier_input_bytes + sum(s.used.streamed_bytes for s in self._sources)
        read_bytes = max(read_bytes - input_bytes, 0)
        unsure_bytes = min(self._unsure_input_bytes, read_bytes)
        read_bytes -= unsure_bytes
        disputed = self.disputed.plus(Amounts(read_bytes=unsure_bytes))
        seen_bytes = sum(self._to_files_bytes.values())
        written_bytes = written_to_files(
            self.used, seen_bytes, has_uncounted_files and not self.sink
        )
        if not seen_bytes:  # It was seen to write no file, so only the kernel can say that it did.
            disputed = with_disk_ahead(disputed, [self.used])
            disputed = disputed._replace(
                written_bytes=written_to_files(disputed, 0, has_uncounted_files)
            )
        in_files = Amounts(read_bytes=read_bytes, written_bytes=written_bytes)
        lacks_end = self.has_unread_io or self.leader.has_lost_io
        lacks_writes = lacks_bytes(in_files, disputed._replace(read_bytes=0))
        return row._replace(
            read_bytes=round(read_bytes),
            written_bytes=round(written_bytes),
            io_is_lower_bound=int(lacks_end or lacks_bytes(in_files, disputed)),
            written_is_exact=int(not (lacks_end or lacks_writes)),
        )

    def _read_members(self) -> None:
        sizes = [member.memory for member in self.members]
        largest_bytes = max([size.peak_bytes - size.file_bytes for size in sizes], default=0)
        mem_bytes = max(sum([size.held_bytes for size in sizes]), largest_bytes)
        self.is_growing = mem_bytes > self._mem_bytes + _GROWTH_BYTES
        self._mem_bytes = max(self._mem_bytes, mem_bytes)
        self._threads = sum([member.stat.threads for member in self.members]) or self._threads
        self._to_files_bytes |= {m: m.to_files_bytes for m in self.members if m.to_files_bytes}
        self._generated_bytes |= {m: m.generated_bytes for m in self.members if m.generated_bytes}
        if self._generated_bytes and self.used.read_bytes:
            share = sum(self._generated_bytes.values()) / self.used.read_bytes
            self._generated_share = min(share, 1)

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
    name = opened_as(pid, descriptor)
    return name if name.startswith("pipe:") else None
