"""The system calls that change files, and how to read which files they mean."""

import os
import re
from typing import NamedTuple

from slurm_profile.system.seccomp import MACHINE, HeldCall, Trap

# What a call does to a file. CHANGE is to its mode, owner, times or attributes.
WRITE, CREATE, REMOVE, REPLACE, CHANGE = "write", "create", "remove", "replace", "change"
# Going into a folder changes nothing. But through a link, it would lead out of the trial's own.
ENTER = "enter"
# A hard link gives a file another name, under which it could be written.
LINK = "link"

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_AT_FDCWD = -100
_AT_SYMLINK_NOFOLLOW = 0x100
_AT_SYMLINK_FOLLOW = 0x400
_MOST_PATH_BYTES = 4096
# These paths lead to different files for each process, so they are read as the caller's.
_OWN_PATHS = re.compile(r"/(?:proc/self|proc/thread-self|dev(?=/fd/))(?=/|$)")
_STREAMS = {"/dev/stdin": "/dev/fd/0", "/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}


class _Operand(NamedTuple):
    """A file that a call names. Each number is the index of the argument that has that part."""

    effect: str
    path: int | None = None
    descriptor: int | None = None
    flags: int | None = None
    follows_link: bool = False


class _Call(NamedTuple):
    x86_64: int
    aarch64: int | None
    operands: tuple[_Operand, ...] = ()


class Access(NamedTuple):
    """What a call is about to do to one file. `path` is absolute, and `flags` are open(2)'s."""

    effect: str
    path: str
    follows_link: bool
    flags: int = 0


_BY_PATH = (_Operand(CHANGE, 0, follows_link=True),)
_OF_LINK = (_Operand(CHANGE, 0),)
_BY_DESCRIPTOR = (_Operand(CHANGE, descriptor=0, follows_link=True),)
_RENAME_AT = (_Operand(REMOVE, 1, 0), _Operand(REPLACE, 3, 2))


def _change_at(flags: int | None) -> tuple[_Operand]:
    return (_Operand(CHANGE, 1, 0, flags, follows_link=True),)


_CALLS = {
    "open": _Call(2, None, (_Operand(WRITE, 0, flags=1),)),
    "openat": _Call(257, 56, (_Operand(WRITE, 1, 0, flags=2),)),
    "openat2": _Call(437, 437, (_Operand(WRITE, 1, 0, flags=2),)),
    "creat": _Call(85, None, (_Operand(WRITE, 0),)),
    "truncate": _Call(76, 45, (_Operand(WRITE, 0),)),
    "mkdir": _Call(83, None, (_Operand(CREATE, 0),)),
    "mkdirat": _Call(258, 34, (_Operand(CREATE, 1, 0),)),
    "mknod": _Call(133, None, (_Operand(CREATE, 0),)),
    "mknodat": _Call(259, 33, (_Operand(CREATE, 1, 0),)),
    "symlink": _Call(88, None, (_Operand(CREATE, 1),)),
    "symlinkat": _Call(266, 36, (_Operand(CREATE, 2, 1),)),
    "link": _Call(86, None, (_Operand(LINK, 0), _Operand(CREATE, 1))),
    "linkat": _Call(265, 37, (_Operand(LINK, 1, 0, flags=4), _Operand(CREATE, 3, 2))),
    "rmdir": _Call(84, None, (_Operand(REMOVE, 0),)),
    "unlink": _Call(87, None, (_Operand(REMOVE, 0),)),
    "unlinkat": _Call(263, 35, (_Operand(REMOVE, 1, 0),)),
    "rename": _Call(82, None, (_Operand(REMOVE, 0), _Operand(REPLACE, 1))),
    "renameat": _Call(264, 38, _RENAME_AT),
    "renameat2": _Call(316, 276, _RENAME_AT),
    "chmod": _Call(90, None, _BY_PATH),
    "fchmod": _Call(91, 52, _BY_DESCRIPTOR),
    "fchmodat": _Call(268, 53, _change_at(None)),
    "fchmodat2": _Call(452, 452, _change_at(3)),
    "chown": _Call(92, None, _BY_PATH),
    "lchown": _Call(94, None, _OF_LINK),
    "fchown": _Call(93, 55, _BY_DESCRIPTOR),
    "fchownat": _Call(260, 54, _change_at(4)),
    "utime": _Call(132, None, _BY_PATH),
    "utimes": _Call(235, None, _BY_PATH),
    "futimesat": _Call(261, None, _change_at(None)),
    "utimensat": _Call(280, 88, _change_at(3)),
    "setxattr": _Call(188, 5, _BY_PATH),
    "lsetxattr": _Call(189, 6, _OF_LINK),
    "fsetxattr": _Call(190, 7, _BY_DESCRIPTOR),
    "setxattrat": _Call(463, 463, _change_at(2)),
    "removexattr": _Call(197, 14, _BY_PATH),
    "lremovexattr": _Call(198, 15, _OF_LINK),
    "fremovexattr": _Call(199, 16, _BY_DESCRIPTOR),
    "removexattrat": _Call(466, 466, _change_at(2)),
    "chdir": _Call(80, 49, (_Operand(ENTER, 0, follows_link=True),)),
    "socket": _Call(41, 198),
    "mount": _Call(165, 40),
}
NAMES: dict[int, str] = {
    number: name for name, call in _CALLS.items() if (number := getattr(call, MACHINE, None))
}


def traps() -> list[Trap]:
    """The calls that the guard holds. Opening a file only to read it is not among them."""
    found = []
    for number, name in NAMES.items():
        if name == "open":
            found.append(Trap(number, 1, _WRITING))
        elif name == "openat":
            found.append(Trap(number, 2, _WRITING))
        else:
            found.append(Trap(number))
    return found


def accesses(call: HeldCall) -> list[Access]:
    """What a held call would do to which files.

    Raises PermissionError if the kernel hides the caller's memory, or another OSError.
    """
    found = []
    for operand in _CALLS[NAMES[call.number]].operands:
        if operand.effect == WRITE:
            flags = _open_flags(call, operand)
            if flags & _WRITING:
                is_new = flags & os.O_CREAT and flags & os.O_EXCL
                follows_link = not (is_new or flags & os.O_NOFOLLOW)
                effect = CREATE if is_new else WRITE
                found.append(Access(effect, _path(call, operand), follows_link, flags))
        elif operand.effect == LINK and operand.flags:
            follows_link = bool(call.arguments[operand.flags] & _AT_SYMLINK_FOLLOW)
            found.append(Access(LINK, _path(call, operand), follows_link))
        elif operand.flags and call.arguments[operand.flags] & _AT_SYMLINK_NOFOLLOW:
            found.append(Access(operand.effect, _path(call, operand), False))
        else:
            found.append(Access(operand.effect, _path(call, operand), operand.follows_link))
    return found


def truncates(call: HeldCall) -> bool:
    """Whether the call cuts a file short without opening it for writing."""
    name = NAMES[call.number]
    if name in ("open", "openat"):
        return _open_flags(call, _CALLS[name].operands[0]) & os.O_ACCMODE == os.O_RDONLY
    return name == "truncate"


def _open_flags(call: HeldCall, operand: _Operand) -> int:
    name = NAMES[call.number]
    if operand.flags is None:
        return os.O_WRONLY | os.O_CREAT | os.O_TRUNC if name == "creat" else os.O_WRONLY
    # This call's argument points at a structure that begins with the flags.
    if name == "openat2":
        return int.from_bytes(_memory(call.thread, call.arguments[operand.flags], 8), "little")
    return call.arguments[operand.flags]


def _path(call: HeldCall, operand: _Operand) -> str:
    process, path = f"/proc/{call.thread}", ""
    if operand.path is not None and (address := call.arguments[operand.path]):
        path = os.fsdecode(_memory(call.thread, address, _MOST_PATH_BYTES).partition(b"\0")[0])
    if path.startswith("/"):
        path = _STREAMS.get(path, path)
        own = _OWN_PATHS.match(path)
        return process + path[own.end() :] if own else path
    start = f"{process}/cwd"
    if operand.descriptor is not None:
        descriptor = call.arguments[operand.descriptor] & 0xFFFFFFFF
        if descriptor != _AT_FDCWD & 0xFFFFFFFF:
            start = f"{process}/fd/{descriptor}"
    # A descriptor without a path, such as a pipe, gets one under /proc this way.
    start = os.path.join(process, os.readlink(start))
    return os.path.join(start, path) if path else start


def _memory(thread: int, address: int, size: int) -> bytes:
    descriptor = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
    try:
        return os.pread(descriptor, size, address)
    finally:
        os.close(descriptor)
