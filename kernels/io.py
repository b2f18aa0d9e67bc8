"""Write a file, sync it, and read it back past the page cache."""

import mmap
import os
import shutil
import tempfile

from slurm_profile.errors import ProfjobError, cause
from slurm_profile.text.units import MIB, show_bytes
from slurm_profile.text.words import printable

from .base import Kernel, Problem, Stage
from .device import Cpu


class Io(Kernel):
    unit = "GB"

    def __init__(self, problem: Problem) -> None:
        self._blocks = problem.size
        # Whole pages: some processors copy far slower to a buffer that starts just inside one.
        self._block = mmap.mmap(-1, MIB)
        self._read_back = mmap.mmap(-1, MIB)
        self._block[:] = os.urandom(MIB)  # Random, so that a file system can't compress it.
        try:
            free_bytes = shutil.disk_usage(problem.folder).free
            if problem.size * MIB > free_bytes:
                raise OSError(f"only {show_bytes(free_bytes)} is free")
            # The file has no name, so nothing is left behind however the run ends.
            self._file = tempfile.TemporaryFile(dir=problem.folder, buffering=0)  # noqa: SIM115
        except OSError as error:
            folder = printable(problem.folder)
            raise ProfjobError(
                f"cannot write {problem.size:,} MiB in {folder}: {cause(error)}\n"
                "Choose another place with --folder, or a smaller --size."
            ) from error
        gigabytes = problem.size * MIB / 1e9
        self.stages = [Stage("write", self._write, gigabytes), Stage("read", self._read, gigabytes)]

    @staticmethod
    def usual_size(device: Cpu) -> int:
        return 128

    @staticmethod
    def elements(size: int) -> int:
        """The file's size, which counts against the job's memory on a memory file system."""
        return min(size, 128) * MIB // 8

    def is_right(self) -> bool:
        return all(
            os.pread(self._file.fileno(), MIB, index * MIB) == self._numbered(index).tobytes()
            for index in range(self._blocks)
        )

    def _numbered(self, index: int) -> memoryview:
        self._block[:8] = index.to_bytes(8)
        return memoryview(self._block)

    def _write(self) -> None:
        self._file.seek(0)
        for index in range(self._blocks):
            rest = self._numbered(index)
            while rest:
                rest = rest[self._file.write(rest) :]
        os.fsync(self._file.fileno())

    def _read(self) -> None:
        os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        self._file.seek(0)
        while self._file.readinto(self._read_back):
            continue
