"""Keep what the looks at descriptors have shown of a job's pipes, sockets and devices."""

import contextlib
import os
from typing import NamedTuple

from slurm_profile.collectors.attribution import streams
from slurm_profile.collectors.attribution.streams import Flow, Pace, Seen, Traces
from slurm_profile.collectors.base import Reading
from slurm_profile.collectors.processes.descriptors import Look, Transfer
from slurm_profile.collectors.processes.tree import PLACES, Member
from slurm_profile.system.mounts import Mount, mount_of, read_mounts
from slurm_profile.text.units import KIB, MIB

# On these, the kernel counts every write of a process's. On GPFS or tmpfs, for example, it doesn't.
_COUNTING = {"ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "nfs", "nfs4", "overlay"}
# A process's mounts are checked if it has written this much since the last look.
_MUCH_WRITTEN_BYTES = 256 * KIB
# Less than this in files in memory is no sign that the job writes there: it may be another job's.
_LEAST_IN_MEMORY_BYTES = 16 * MIB
_MOST_PIPES = 4096
_READ = PLACES["read_bytes"]
_WRITES = [PLACES[name] for name in ("written_bytes", "write_calls", "disk_written_bytes")]


class _Totals(NamedTuple):
    """The job's bytes so far. `streamed_bytes` were written, but to no disk."""

    clock_s: float = 0.0
    read_bytes: float = 0.0
    read_calls: float = 0.0
    disk_written_bytes: float = 0.0
    streamed_bytes: float = 0.0


class Streams:
    """Splits a job's totals into files and the rest, and notes what each member's bytes were."""

    def __init__(self, proc: str = "/proc") -> None:
        # Whether the job may write to files that the kernel keeps no count of.
        self.has_uncounted_files = False
        # Whether the job's script is in a loop of short commands that only read generators.
        self.is_in_generator_loop = False
        # Whether a look has shown a file in memory.
        self.has_file_in_memory = False
        # Whether a look has shown that what seems to pass through its pipes may be files.
        self.may_copy_files = False
        self._in_memory_bytes = 0
        self._proc = proc
        self._seen = Seen()
        self._readers: dict[str, set[int]] = {}
        self._mounts: list[Mount] = []
        self._paces: dict[Member, Pace] = {}
        # For each process that reads from a generator: up to which count of bytes that is booked.
        self._generators: dict[Member, float] = {}
        self._generated_bytes = self._generated_before_bytes = 0.0
        self._awaited: list[Pace] = []
        self._traces = Traces()
        self._totals = _Totals()

    def take_looks(self, looks: dict[Member, Look], members: dict[int, Member]) -> None:
        """Begin a sample with its looks. `split` then ends it."""
        self._generated_before_bytes = self._generated_bytes
        if looks:
            self._add_looks(looks, members)

    @property
    def piped_share(self) -> float:
        """How much of what the job has written to no disk is taken to have gone into its pipes."""
        if self.has_file_in_memory:  # Then its files are among those writes too.
            return streams.passed_share_of_all(self._seen)
        return streams.passed_share(self._seen)

    def split(
        self,
        clock_s: float,
        reading: Reading,
        members: dict[int, Member],
        looks: dict[Member, Look],
        in_memory_bytes: int,
    ) -> None:
        """Leave only files in the reading's bytes, and add the piped bytes to it.

        `in_memory_bytes` is how much the job's files in memory now hold.
        """
        if in_memory_bytes > _LEAST_IN_MEMORY_BYTES:
            self.has_uncounted_files = True
            self._in_memory_bytes = max(self._in_memory_bytes, in_memory_bytes)
        if "written_bytes" not in reading or "read_bytes" not in reading:
            return
        needs_estimate = bool(self._generators or self._awaited)
        live = [_writes_of(member) for member in members.values()] if needs_estimate else []
        disk_bytes = reading.get("disk_written_bytes", 0)
        totals = _Totals(
            clock_s=clock_s,
            read_bytes=reading["read_bytes"],
            read_calls=reading.get("read_calls", 0),
            disk_written_bytes=disk_bytes,
            streamed_bytes=streams.streamed_in_all(reading["written_bytes"], disk_bytes, live),
        )
        if needs_estimate:
            self._follow_generators(totals, members, looks)
        if self.is_in_generator_loop:
            by_loop_bytes = self._read_by_loop(totals, looks)
            self._generated_bytes = self._generated_before_bytes + by_loop_bytes
        if totals.read_bytes >= self._totals.read_bytes:
            self._totals = totals
        reading |= streams.split(
            reading,
            self._seen,
            self._generated_bytes,
            self.has_uncounted_files,
            self._in_memory_bytes,
        )

    def note_folder(self, pid: int) -> None:
        """Check a process's working folder, since it may write there too quickly to be seen."""
        self._mounts = self._mounts or read_mounts(f"{self._proc}/{pid}")
        with contextlib.suppress(OSError):
            mount = mount_of(os.readlink(f"{self._proc}/{pid}/cwd"), self._mounts)
            if mount and mount.kind not in _COUNTING:
                self.has_uncounted_files = True

    def _add_looks(self, looks: dict[Member, Look], members: dict[int, Member]) -> None:
        looks = {member: look for member, look in looks.items() if not streams.is_ending(look)}
        if len(self._readers) > _MOST_PIPES:
            self._readers.clear()
        if not self._generators:
            self._paces = {m: pace for m, pace in self._paces.items() if m.pid in members}
        for look in looks.values():
            for descriptor in look.descriptors:
                if descriptor.reads and descriptor.name.startswith("pipe:"):
                    self._readers.setdefault(descriptor.name, set()).add(look.pid)
        flows = {member: streams.flow_of(look, self._readers) for member, look in looks.items()}
        self._seen = streams.with_flows(self._seen, list(flows.values()))
        for member, look in looks.items():
            member.to_files_bytes += flows[member].to_files_bytes
            self._note_pace(member, look, flows[member])
            if flows[member].written_bytes >= _MUCH_WRITTEN_BYTES:
                self._note_mounts(look)
            self.has_file_in_memory = self.has_file_in_memory or self._shows_file_in_memory(look)
            self.may_copy_files = self.may_copy_files or streams.may_copy_files(look, flows[member])

    def _note_pace(self, member: Member, look: Look, flow: Flow) -> None:
        last_pace = self._paces.get(member)
        self._paces[member] = streams.pace_of(look, flow)
        if flow.generated_bytes:
            if not look.has_reaped:
                self._traces = streams.traces_of(look)
            self._generators.setdefault(member, member.counts[_READ] - look.read.size_bytes)
            return
        booked_bytes = self._generators.pop(member, None)
        if last_pace and booked_bytes is not None and streams.reads_no_file(look):
            # It has closed the device since its last look, so these bytes were still from there.
            self._book(member, last_pace.generated_share * (member.counts[_READ] - booked_bytes))

    def _book(self, member: Member, generated_bytes: float) -> None:
        member.generated_bytes += generated_bytes
        self._generated_bytes += generated_bytes

    def _note_mounts(self, look: Look) -> None:
        self.note_folder(look.pid)
        ids = {file.mount for file in streams.own_files(look)}
        if any(mount.id in ids and mount.kind not in _COUNTING for mount in self._mounts):
            self.has_uncounted_files = True

    def _shows_file_in_memory(self, look: Look) -> bool:
        if any(each.name.startswith("/memfd:") for each in streams.own_files(look)):
            return True
        ids = {each.mount for each in look.descriptors}
        if look.fleeting and (mount := mount_of(look.fleeting.name, self._mounts)):
            ids.add(mount.id)
        return any(mount.id in ids and mount.kind == "tmpfs" for mount in self._mounts)

    def _read_by_loop(self, totals: _Totals, looks: dict[Member, Look]) -> float:
        """The generated bytes since the last sample. A command after the loop keeps its reads."""
        others = (look for member, look in looks.items() if member not in self._generators)
        other_bytes = sum(look.read.size_bytes for look in others if not look.has_reaped)
        before = self._totals
        return streams.generated_by_loop(
            self._traces,
            read_bytes=totals.read_bytes - before.read_bytes - other_bytes,
            read_calls=totals.read_calls - before.read_calls,
            disk_bytes=totals.disk_written_bytes - before.disk_written_bytes,
        )

    def _follow_generators(
        self, totals: _Totals, members: dict[int, Member], looks: dict[Member, Look]
    ) -> None:
        for member, booked_bytes in self._generators.items():
            read_bytes = self._generators[member] = member.counts[_READ]
            self._book(member, self._paces[member].generated_share * (read_bytes - booked_bytes))
        gone = [member for member in self._paces if members.get(member.pid) is not member]
        for member in gone:
            self._generators.pop(member, None)
        just_ended = [self._paces.pop(member) for member in gone]
        ended = [*self._awaited, *just_ended]
        self._awaited = []

        own = [look for look in looks.values() if not look.has_reaped]
        read_bytes = totals.read_bytes - self._totals.read_bytes
        read_bytes -= sum(look.read.size_bytes for look in own)
        streamed_bytes = totals.streamed_bytes - self._totals.streamed_bytes
        streamed_bytes -= sum(look.written.size_bytes - look.written.disk_bytes for look in own)
        if read_bytes <= 0:  # A process that ends in mid-sample reaches the totals in the next.
            self._awaited = just_ended
            return
        span_s = totals.clock_s - self._totals.clock_s
        self._generated_bytes += streams.generated_before_ending(
            ended, span_s, read_bytes, streamed_bytes
        )


def _writes_of(member: Member) -> Transfer:
    return Transfer._make(member.counts[place] for place in _WRITES)
