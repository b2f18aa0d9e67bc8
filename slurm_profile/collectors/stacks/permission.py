"""Who may read a process's memory. Nothing here changes that."""

import os

from slurm_profile.collectors.kernel_files import read_number

# With this value of Yama's setting, as on Ubuntu, only a process's ancestors may.
ONLY_ANCESTORS = 1


def ptrace_scope() -> int:
    return read_number("/proc/sys/kernel/yama/ptrace_scope") or 0


def open_memory(pid: int, owner: int | None = None) -> int:
    """A descriptor that can only read a process's memory. Raises OSError.

    Root gives the `owner` on whose behalf it asks, and gets only what that user could debug.
    """
    memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    # The file is root's if the process has more rights than its user.
    if owner is not None and os.fstat(memory).st_uid != owner:
        os.close(memory)
        raise PermissionError
    return memory


def why_unreadable() -> str:
    scope = ptrace_scope()
    if scope > ONLY_ANCESTORS:
        return f"`kernel.yama.ptrace_scope` is {scope}, so no user may read a process's memory"
    if scope == ONLY_ANCESTORS:
        return "`kernel.yama.ptrace_scope` is 1, and no wrapper of profjob's is above the process"
    return "the process's memory may not be read, as when it has other rights than its user"
