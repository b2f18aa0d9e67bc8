"""Which of the files that are kept in memory are the job's."""

from slurm_profile.collectors.attribution import memory_writes
from slurm_profile.collectors.base import Reading
from slurm_profile.collectors.memory_files import MemoryFiles
from slurm_profile.collectors.processes.streams import Streams
from slurm_profile.collectors.processes.tree import Member


class FileMemory:
    """The memory that the job holds in files, beyond what its processes have mapped.

    The same user's other jobs may have such files too, so no more counts than this job has written
    or mapped. `possible_bytes` is the peak size of the files that were not counted.
    """

    def __init__(self, since_time: float | None) -> None:
        self.files = MemoryFiles(since_time)
        self.possible_bytes = self._most_mapped_bytes = 0
        self._written_bytes = 0.0
        self._writes = memory_writes.MemoryWrites()

    def read(
        self,
        reading: Reading,
        streams: Streams,
        members: dict[int, Member],
        changed: list[Member],
    ) -> int:
        """Estimates of where its writes went lower what counts, but never what is possible."""
        files = self.files
        files.update(members)
        self._most_mapped_bytes = max(
            [self._most_mapped_bytes, *(member.memory.shared_bytes for member in changed)]
        )
        written = max(reading.get("written_bytes", 0) - reading.get("disk_written_bytes", 0), 0)
        self._note_writes(written, streams.piped_share)
        if not (files.found_bytes or (files.is_partial and files.grown_bytes)):
            return 0
        sizes = [member.memory.shared_bytes for member in members.values()]
        to_memory_bytes = written if streams.shows_files_in_memory else self._writes.to_memory_bytes
        ours_bytes = min(files.found_bytes, int(to_memory_bytes) + self._most_mapped_bytes)
        # Mapped pages may be those of the files, or others. The node's growth tells which.
        both_bytes = min(ours_bytes + sum(sizes), max(files.grown_bytes, ours_bytes))
        more_bytes = min(max(both_bytes - sum(sizes), 0), ours_bytes)
        unseen_bytes = min(files.grown_bytes - sum(sizes), written) if files.is_partial else 0
        rest_bytes = max(files.found_bytes - sum(sizes), unseen_bytes) - more_bytes
        self.possible_bytes = max(self.possible_bytes, int(rest_bytes))
        return more_bytes

    def _note_writes(self, written_bytes: float, piped_share: float) -> None:
        new_bytes = max(written_bytes - self._written_bytes, 0)
        self._written_bytes += new_bytes
        self._writes = memory_writes.with_sample(
            self._writes, new_bytes * (1 - piped_share), self.files.risen_bytes
        )
