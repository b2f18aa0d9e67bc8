"""Which of the files that are kept in memory are the job's."""

from slurm_profile.collectors.attribution import memory_writes
from slurm_profile.collectors.base import Reading
from slurm_profile.collectors.memory_files import MemoryFiles
from slurm_profile.collectors.processes.streams import Streams
from slurm_profile.collectors.processes.tree import Member


class FileMemory:
    """The memory that the job holds in files, beyond what its processes have mapped.

    The same user's other jobs may have such files too, so no more counts than this job has written
    or mapped.
    """

    def __init__(self, since_time: float | None) -> None:
        self.files = MemoryFiles(since_time)
        self.writes = memory_writes.MemoryWrites()
        # The best estimate of what the job now holds. Less may count, if that is in doubt.
        self.estimate_bytes = 0
        # The peak size of the files that were not counted.
        self.possible_bytes = 0
        self._most_mapped_bytes = 0
        self._written_bytes = 0.0
        self._read_s: float | None = None

    def read(
        self,
        clock_s: float,
        reading: Reading,
        streams: Streams,
        members: dict[int, Member],
        changed: list[Member],
    ) -> int:
        """The bytes that count as the job's memory now."""
        files = self.files
        files.update(members)
        self._most_mapped_bytes = max(
            [self._most_mapped_bytes, *(member.memory.shared_bytes for member in changed)]
        )
        written = max(reading.get("written_bytes", 0) - reading.get("disk_written_bytes", 0), 0)
        self._note_writes(clock_s, written, streams)
        if not (files.found_bytes or (files.is_partial and files.grown_bytes)):
            self.estimate_bytes = 0
            return 0
        mapped_bytes = sum(member.memory.shared_bytes for member in members.values())
        self.estimate_bytes = self._unmapped(self._to_memory(written, streams), mapped_bytes)
        counted_bytes = self.estimate_bytes
        if files.has_neighbour:
            sure_bytes = self.writes.likely_bytes if streams.has_file_in_memory else 0
            counted_bytes = self._unmapped(sure_bytes, mapped_bytes)
        unseen_bytes = min(files.grown_bytes - mapped_bytes, written) if files.is_partial else 0
        rest_bytes = max(files.found_bytes - mapped_bytes, unseen_bytes) - counted_bytes
        self.possible_bytes = max(self.possible_bytes, int(rest_bytes))
        return counted_bytes

    def _note_writes(self, clock_s: float, written_bytes: float, streams: Streams) -> None:
        new_bytes = max(written_bytes - self._written_bytes, 0)
        self._written_bytes += new_bytes
        span_s = 0.0 if self._read_s is None else clock_s - self._read_s
        self._read_s = clock_s
        sample = memory_writes.Sample(
            new_bytes,
            self.files.change_bytes,
            self.files.unfound_bytes,
            streams.piped_share,
            streams.has_file_in_memory,
            span_s,
        )
        self.writes = memory_writes.with_sample(self.writes, sample)

    def _to_memory(self, written_bytes: float, streams: Streams) -> float:
        """How many of its writes to no disk may have made the files that were found."""
        if streams.has_file_in_memory and not self.files.has_neighbour:
            return written_bytes
        if streams.may_copy_files:
            return self.writes.with_rise_bytes
        return self.writes.likely_bytes

    def _unmapped(self, to_memory_bytes: float, mapped_bytes: int) -> int:
        """The files that so many writes, and the job's mappings, explain. Mapped pages are out."""
        files = self.files
        ours_bytes = min(files.found_bytes, int(to_memory_bytes) + self._most_mapped_bytes)
        # Mapped pages may be those of the files, or others. The node's growth tells which.
        both_bytes = min(ours_bytes + mapped_bytes, max(files.grown_bytes, ours_bytes))
        return min(max(both_bytes - mapped_bytes, 0), ours_bytes)
