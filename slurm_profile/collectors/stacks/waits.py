"""What the kernel says that a thread is doing, as a kind of wall time."""

import os
from typing import NamedTuple

from slurm_profile.collectors.kernel_files import read_bytes
from slurm_profile.model.wall import COMPUTE, FILES, GPU, LOCK, NETWORK, OTHER, SLEEP, SUBPROCESS
from slurm_profile.system.files import open_files, opened_as, socket_protocol

# Calls whose kind depends on one descriptor, on how many there are, or on all of the process's.
_TRANSFER, _SELECT, _POLL = "transfer", "select", "poll"
# The numbers of the system calls in which threads wait, on x86-64 and on ARM64.
_CALLS = {
    "x86_64": {
        SLEEP: (34, 35, 230),
        LOCK: (65, 72, 73, 202, 220, 449),
        SUBPROCESS: (56, 58, 61, 128, 130, 247, 435),
        NETWORK: (42, 43, 44, 45, 46, 47, 288, 299),
        FILES: (2, 4, 5, 6, 17, 18, 74, 75, 208, 217, 257, 262, 332),
        _TRANSFER: (0, 1, 19, 20),
        _SELECT: (23, 270),
        _POLL: (7, 232, 271, 281, 441),
    },
    "aarch64": {
        SLEEP: (101, 115),
        LOCK: (25, 32, 98, 192, 193, 449),
        SUBPROCESS: (95, 133, 137, 220, 260, 435),
        NETWORK: (202, 203, 206, 207, 211, 212, 242, 243),
        FILES: (4, 56, 61, 67, 68, 79, 80, 82, 83, 291),
        _TRANSFER: (63, 64, 65, 66),
        _SELECT: (72,),
        _POLL: (22, 73, 441),
    },
}
_KINDS = {
    b"%d" % number: kind
    for kind, numbers in _CALLS.get(os.uname().machine, {}).items()
    for number in numbers
}
# Under Yama only its ancestors may see a thread's system call. Anyone of the same user may see the
# name of the kernel's function in which it sleeps.
_CHANNELS = (
    ((b"nanosleep", b"pause"), SLEEP),
    ((b"futex", b"lock_inode_wait", b"fcntl_setlk", b"semtimedop"), LOCK),
    ((b"do_wait", b"pipe_", b"sigsuspend", b"sigtimedwait", b"unix_stream"), SUBPROCESS),
    ((b"sk_", b"inet_", b"tcp_", b"wait_woken", b"skb_wait"), NETWORK),
    ((b"rpc", b"nfs", b"request_wait_answer", b"cl_sync_io", b"cxiWait"), FILES),
    ((b"poll", b"select"), _POLL),
)


class ThreadState(NamedTuple):
    """`letter` is the state as `ps` shows it."""

    letter: str
    kind: str


RUNNING = ThreadState("R", COMPUTE)


def read_letter(pid: int, thread: int) -> str:
    """A thread's state as `ps` shows it. Empty if it has gone."""
    return read_bytes(f"/proc/{pid}/task/{thread}/stat").rpartition(b") ")[2][:1].decode()


def read_state(pid: int, thread: int) -> ThreadState | None:
    letter = read_letter(pid, thread)
    if letter == "R":
        return RUNNING
    if letter in ("", "Z", "X"):
        return None
    if letter in ("T", "t"):
        return ThreadState(letter, OTHER)
    return _waiting(pid, thread, letter)


def _waiting(pid: int, thread: int, letter: str) -> ThreadState:
    folder = f"/proc/{pid}/task/{thread}"
    call = read_bytes(f"{folder}/syscall").split()
    if call == [b"running"]:
        return RUNNING
    kind = _by_call(pid, call) or _by_channel(read_bytes(f"{folder}/wchan"))
    if kind is None and read_letter(pid, thread) == "R":  # It has woken meanwhile.
        return RUNNING
    if letter == "D" and kind != SUBPROCESS:
        return ThreadState(letter, FILES)
    if kind == _POLL:
        kind = _polled_for(pid)
    return ThreadState(letter, kind or OTHER)


def _by_call(pid: int, call: list[bytes]) -> str | None:
    kind = _KINDS.get(call[0]) if len(call) > 2 else None
    if kind == _SELECT:
        return _POLL if int(call[1], 16) & 0xFFFFFFFF else SLEEP
    if kind == _TRANSFER:
        return _by_file(opened_as(pid, int(call[1], 16) & 0xFFFFFFFF))
    return kind


def _by_channel(name: bytes) -> str | None:
    return next((kind for words, kind in _CHANNELS if any(word in name for word in words)), None)


def _by_file(target: str) -> str | None:
    if target.startswith("socket:"):
        return NETWORK
    if target.startswith("pipe:"):
        return SUBPROCESS
    if target.startswith("/") and not target.startswith("/dev/"):
        return FILES
    return None


def _polled_for(pid: int) -> str:
    """What a process can be waiting for in `poll` or `select`, by what it has."""
    files = open_files(pid)
    if any(map(_is_gpu, files.values())):
        return GPU
    if read_bytes(f"/proc/{pid}/task/{pid}/children"):
        return SUBPROCESS
    if any(_is_internet(pid, n) for n, to in files.items() if to.startswith("socket:")):
        return NETWORK
    return SLEEP


def _is_internet(pid: int, descriptor: int) -> bool:
    """An event loop has a pair of local sockets even if it only sleeps."""
    protocol = socket_protocol(pid, descriptor) or b""
    return protocol.startswith((b"TCP", b"UDP"))


def _is_gpu(target: str) -> bool:
    return target == "/dev/kfd" or target.removeprefix("/dev/nvidia").isdecimal()
