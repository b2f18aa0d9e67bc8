"""Open the kernel's events, as any user may. The numbers are from linux/perf_event.h."""

import ctypes
import errno
import os
import struct
import time

from slurm_profile.collectors.kernel_files import read_text

CPU_CLOCK = 0
TASK_CLOCK = 1
DUMMY = 9
HARDWARE = 0
SOFTWARE = 1
CYCLES = 0
INSTRUCTIONS = 1
CACHE_MISSES = 3
INHERIT = 1 << 1
# Records of new mappings, programs and threads, each with its time.
WITH_RECORDS = sum(1 << bit for bit in (8, 9, 13, 18, 23, 24))
ANY_CPU = -1
# The recorder sets this where a seccomp filter would kill whoever opens an event.
is_fatal = False

_SYSTEM_CALL = {"x86_64": 298, "aarch64": 241, "riscv64": 241, "ppc64le": 319}
_USER_ONLY = 0b11 << 5
_OWN_CLOCK = 1 << 25
# A sample has its address, its thread, its time and its event.
_SAMPLED = 0b1000111
_CLOSE_ON_EXEC = 8
# A count comes with how long it was wanted, and how long it had a counter.
_WITH_TIMES = 0b11
_COUNT = struct.Struct("QQQ")
_ATTRIBUTES = struct.Struct("IIQQQQQ44xi")
_library = ctypes.CDLL(None, use_errno=True)


def open_event(clock: int, thread: int, cpu: int, flags: int = 0, period_s: float = 0) -> int:
    """Open a software event, which samples if it has a period and else counts. Raises OSError."""
    return _open(
        (SOFTWARE, _ATTRIBUTES.size, clock, round(period_s * 1e9), _SAMPLED, 0), thread, cpu, flags
    )


def open_counter(kind: int, event: int, thread: int) -> int:
    """Count an event in the user code of a thread and of all that it starts. Raises OSError."""
    return _open((kind, _ATTRIBUTES.size, event, 0, 0, _WITH_TIMES), thread, ANY_CPU, INHERIT)


def read_counter(descriptor: int) -> tuple[int, float, float]:
    """The count, and the seconds for which it was wanted and for which it ran."""
    count, wanted_ns, ran_ns = _COUNT.unpack(os.read(descriptor, _COUNT.size))
    return count, wanted_ns / 1e9, ran_ns / 1e9


def _open(first: tuple[int, ...], thread: int, cpu: int, flags: int) -> int:
    if is_fatal or (number := _SYSTEM_CALL.get(os.uname().machine)) is None:
        raise OSError(errno.EPERM if is_fatal else errno.ENOSYS, "no perf events")
    attributes = _ATTRIBUTES.pack(*first, flags | _USER_ONLY | _OWN_CLOCK, time.CLOCK_MONOTONIC)
    buffer = ctypes.create_string_buffer(attributes, len(attributes))
    arguments = map(ctypes.c_long, (thread, cpu, -1, _CLOSE_ON_EXEC))
    if (descriptor := _library.syscall(ctypes.c_long(number), buffer, *arguments)) < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return int(descriptor)


def why_forbidden() -> str | None:
    """Why this process may not take samples, and what would let it. None if it may."""
    try:
        os.close(open_event(DUMMY, 0, ANY_CPU))
    except OSError as error:
        level = read_text("/proc/sys/kernel/perf_event_paranoid")
        if error.errno == errno.EACCES and level.isdecimal() and int(level) > 2:
            return (
                f"kernel.perf_event_paranoid is {level} on this node. Ask your admin for "
                "`sysctl kernel.perf_event_paranoid=2`, which lets users sample only their own code"
            )
        if error.errno in (errno.EPERM, errno.EACCES) or (error.errno == errno.ENOSYS and level):
            return (
                "a security filter forbids it, as in many containers. "
                "Ask your admin to allow the system call `perf_event_open`"
            )
        return f"this kernel can't take samples ({error.strerror})"
    return None


if __name__ == "__main__":  # A process that may be killed in place of the recorder.
    why_forbidden()
    print("alive")
