"""The step's other tasks on this node. They are slurmstepd's children, not ours."""

import fcntl
import os

from slurm_profile.collectors.kernel_files import read_bytes
from slurm_profile.collectors.processes.process import children_of, open_handle, read_stat

# From linux/pidfd.h. Since Linux 6.15 a pidfd tells how any process ended.
_PIDFD_GET_INFO = 0xC040FF0B
_PIDFD_INFO_EXIT = 8
_PIDFD_INFO_BYTES = 64


class Siblings:
    """The step's other tasks on this node. Make it early: one that has ended leaves no trace."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.parent = os.getppid()
        self._starts: dict[int, int] = {}
        self._handles: dict[int, int] = {}
        self._tasks: set[int] = set()
        if not count:
            return
        for pid in children_of(self.parent):
            stat = read_stat(pid)
            if pid != os.getpid() and stat:
                self._starts[pid] = stat.start_ticks
                if stat.group == os.getpgrp():
                    self._tasks.add(pid)
                if (handle := open_handle(pid)) is not None:
                    self._handles[pid] = handle

    def running(self) -> bool:
        """Whether another task is left. slurmstepd's helpers may wait for us, and don't count."""
        for pid, start_ticks in list(self._starts.items()):
            stat = read_stat(pid)
            if stat is None or stat.start_ticks != start_ticks:
                del self._starts[pid]
            elif pid in self._tasks or b"SLURM_LOCALID=" in read_bytes(f"/proc/{pid}/environ"):
                self._tasks.add(pid)
                return True
        return False

    def statuses(self) -> list[int]:
        """The wait status of each ended task, where the kernel tells."""
        found = []
        for pid in self._tasks & self._handles.keys():
            info = bytearray(_PIDFD_INFO_BYTES)
            mask = memoryview(info).cast("Q")
            mask[0] = _PIDFD_INFO_EXIT
            try:
                fcntl.ioctl(self._handles[pid], _PIDFD_GET_INFO, info)
            except OSError:
                continue
            if mask[0] & _PIDFD_INFO_EXIT:
                found.append(memoryview(info).cast("i")[-1])
        return found
