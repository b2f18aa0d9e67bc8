"""One process, as /proc describes it."""

import os
import signal
import sys
import time
from typing import NamedTuple

from slurm_profile.collectors.kernel_files import TICK_S, field_after, parse_variables, read_bytes
from slurm_profile.system.files import list_folder

_FORKED_WITHOUT_EXEC = 0x40
_INTERRUPTS = 1 << (signal.SIGINT - 1) | 1 << (signal.SIGQUIT - 1)
_PIDFD_OPEN = 434  # The system call's number on x86, Arm, POWER and RISC-V alike.
_GET_INFO, _WITH_EXIT = 0xC040FF0B, 1 << 3  # PIDFD_GET_INFO and PIDFD_INFO_EXIT.
# Scheduler figures cost a file per thread; past this many, only the main thread is read.
_MAX_THREADS_READ = 512
# An environment is read in one call, since an exec between two calls would cut it short.
_ENVIRONMENT_BYTES = 1 << 20


class Stat(NamedTuple):
    """`/proc/PID/stat`. The children's figures are those of the children it has waited for.

    While the kernel loads a new program into it, a process `is_in_exec`. It may then have either
    program's name, and its command line and environment read as empty.
    """

    name: str
    state: bytes
    parent: int
    group: int
    forked: bool
    is_in_exec: bool
    minor_faults: int
    children_faults: int
    major_faults: int
    user_s: float
    system_s: float
    children_user_s: float
    children_system_s: float
    threads: int
    start_ticks: int
    virtual_bytes: int
    resident_pages: int
    ignores_children: bool
    ignores_interrupts: bool

    @property
    def is_dead(self) -> bool:
        """Whether its parent is taking over its use just now, and may already have it."""
        return self.state == b"X"

    def age_s(self) -> float:
        return time.clock_gettime(time.CLOCK_BOOTTIME) - self.start_ticks * TICK_S


class Memory(NamedTuple):
    """Resident memory. `file_bytes` is page cache, which the kernel can drop."""

    anon_bytes: int = 0
    shared_bytes: int = 0
    file_bytes: int = 0
    swap_bytes: int = 0
    peak_bytes: int = 0

    @property
    def held_bytes(self) -> int:
        """What the kernel can't drop."""
        return self.anon_bytes + self.shared_bytes


class Reaped(NamedTuple):
    """A child that the recorder has waited for, with its own use and without its children's."""

    pid: int
    name: str
    cpu_s: float
    minor_faults: int


IO_FIELDS = (
    "read_bytes",
    "written_bytes",
    "read_calls",
    "write_calls",
    "disk_read_bytes",
    "disk_written_bytes",
)
_MEMORY_LABELS = (b"\nRssAnon:", b"\nRssShmem:", b"\nRssFile:", b"\nVmSwap:", b"\nVmHWM:")


def read_stat(pid: int, proc: str = "/proc") -> Stat | None:
    head, _, tail = read_bytes(f"{proc}/{pid}/stat").rpartition(b") ")
    field = tail.split(None, 31)
    # One that is removed in mid-read has no threads, and 0 for its parent and its children's use.
    if len(field) < 31 or field[17] == b"0":
        return None
    return Stat(
        name=os.fsdecode(head.partition(b"(")[2]),
        state=field[0],
        parent=int(field[1]),
        group=int(field[2]),
        forked=bool(int(field[6]) & _FORKED_WITHOUT_EXEC),
        is_in_exec=field[20] != b"0" and field[23] == b"0",  # It has memory, but no code yet.
        minor_faults=int(field[7]),
        children_faults=int(field[8]),
        major_faults=int(field[9]) + int(field[10]),
        user_s=int(field[11]) * TICK_S,
        system_s=int(field[12]) * TICK_S,
        children_user_s=int(field[13]) * TICK_S,
        children_system_s=int(field[14]) * TICK_S,
        threads=int(field[17]),
        start_ticks=int(field[19]),
        virtual_bytes=int(field[20]),
        resident_pages=int(field[21]),
        ignores_children=bool(int(field[30]) >> (signal.SIGCHLD - 1) & 1),
        ignores_interrupts=int(field[30]) & _INTERRUPTS == _INTERRUPTS,
    )


def read_memory(pid: int, proc: str = "/proc") -> Memory:
    status = read_bytes(f"{proc}/{pid}/status")
    return Memory(*[int(field_after(status, label) or 0) * 1024 for label in _MEMORY_LABELS])


def read_io(folder: str) -> tuple[int, ...] | None:
    """`IO_FIELDS` of a thread, or of a process with the children it has waited for."""
    words = read_bytes(f"{folder}/io").split()
    return tuple(map(int, words[1:12:2])) if len(words) >= 12 else None


def read_children_io(folder: str, at_most: bool = False) -> list[int] | None:
    """The I/O of the children that a process has waited for: its total, less its threads' own.

    The threads go on working while they are read, so the result is a lower bound, or an upper one
    with `at_most`. A thread that has ended counts as a child.
    """
    whole = None if at_most else read_io(folder)
    threads = [read_io(f"{folder}/task/{name}") for name in list_folder(f"{folder}/task")]
    whole = whole or read_io(folder)
    if whole is None or not any(threads):
        return None
    return [all_ - sum(own) for all_, *own in zip(whole, *filter(None, threads), strict=True)]


class Schedule(NamedTuple):
    """How long a thread has run and waited for a CPU, and how often it has got one.

    All are 0 if the kernel does not count, or the thread has gone.
    """

    run_s: float = 0.0
    wait_s: float = 0.0
    runs: int = 0


def read_thread_schedule(pid: int, thread: int, proc: str = "/proc") -> Schedule:
    words = read_bytes(f"{proc}/{pid}/task/{thread}/schedstat").split()
    if len(words) != 3:
        return Schedule()
    return Schedule(int(words[0]) / 1e9, int(words[1]) / 1e9, int(words[2]))


def read_schedule(pid: int, threads: int, proc: str = "/proc") -> tuple[float, int] | None:
    """How long a process's live threads have waited for a CPU, and how often they got one."""
    names = list_folder(f"{proc}/{pid}/task") if 1 < threads <= _MAX_THREADS_READ else [str(pid)]
    schedules = [read_thread_schedule(pid, int(name), proc) for name in names]
    switches = sum(each.runs for each in schedules)
    return (sum(each.wait_s for each in schedules), switches) if switches else None


def cpu_clock_s(pid: int) -> float | None:
    """A process's exact CPU time, or None if it is gone. It costs a tenth of reading a file."""
    try:
        return time.clock_gettime((~pid << 3) | 2)  # What clock_getcpuclockid(3) returns.
    except OSError:
        return None


def open_handle(pid: int) -> int | None:
    """A descriptor that becomes readable when the process ends.

    None if the process is gone, or before Linux 5.3.
    """
    try:
        if hasattr(os, "pidfd_open"):
            return os.pidfd_open(pid)
        import ctypes  # Conda builds Python for systems that are too old to have the call.

        descriptor = ctypes.CDLL(None).syscall(*map(ctypes.c_long, (_PIDFD_OPEN, pid, 0)))
    except (OSError, ImportError):
        return None
    return int(descriptor) if descriptor >= 0 else None


def exit_code_of(pid: int, handle: int) -> int | None:
    """The exit code of a process that has just ended, if the kernel tells it.

    Once its parent has waited for it, that needs Linux 6.15.
    """
    fields = read_bytes(f"/proc/{pid}/stat").rpartition(b") ")[2].split()
    # The status reads as 0 to a user who may not trace the process, so 0 proves nothing.
    if fields[:1] == [b"Z"] and fields[49:] and (status := int(fields[49])):
        return _shell_exit_code(status)
    import fcntl

    info = bytearray(_WITH_EXIT.to_bytes(8, sys.byteorder).ljust(64, b"\0"))
    try:
        fcntl.ioctl(handle, _GET_INFO, info)
    except OSError:
        return None
    if int.from_bytes(info[:8], sys.byteorder) & _WITH_EXIT:
        return _shell_exit_code(int.from_bytes(info[60:], sys.byteorder))
    return None


def _shell_exit_code(status: int) -> int:
    return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def read_environment(pid: int, proc: str = "/proc") -> dict[str, str]:
    return parse_variables(read_bytes(f"{proc}/{pid}/environ", chunk_bytes=_ENVIRONMENT_BYTES))


def read_command(pid: int, proc: str = "/proc") -> list[str]:
    words = read_bytes(f"{proc}/{pid}/cmdline").rstrip(b"\0").split(b"\0")
    return [os.fsdecode(word) for word in words] if words[0] else []


def children_of(parent: int) -> list[int]:
    if not os.path.exists("/proc/thread-self/children"):  # The kernel was built without the lists.
        pids = [int(name) for name in list_folder("/proc") if name.isdecimal()]
        return [pid for pid in pids if (stat := read_stat(pid)) and stat.parent == parent]
    tasks = f"/proc/{parent}/task"
    lists = [read_bytes(f"{tasks}/{thread}/children", whole=True) for thread in list_folder(tasks)]
    return [int(pid) for pid in b" ".join(lists).split()]


def session_of(pid: int) -> int | None:
    try:
        return os.getsid(pid) or None
    except OSError:
        return None
