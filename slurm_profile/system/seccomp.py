"""A seccomp filter that holds chosen system calls until another process has answered them."""

import ctypes
import errno
import fcntl
import os
import struct
from typing import NamedTuple


class _Machine(NamedTuple):
    audit_arch: int
    seccomp_call: int


MACHINE = os.uname().machine
_MACHINES = {"x86_64": _Machine(0xC000003E, 317), "aarch64": _Machine(0xC00000B7, 277)}

# The constants below are those of linux/prctl.h, linux/seccomp.h and linux/filter.h.
_PR_SET_NO_NEW_PRIVS = 38
_PR_SET_PTRACER = 0x59616D61
_SET_MODE_FILTER = 1
_GET_ACTION_AVAIL = 2
# Without SPEC_ALLOW, Linux before 5.16 slows a filtered program with a defence against Spectre.
_SPEC_ALLOW = 1 << 2
_NEW_LISTENER = 1 << 3
_WAIT_KILLABLE = 1 << 5

# A filter's instructions, its results, and the offsets of what it can load.
_LOAD = 0x20
_JUMP_IF_EQUAL = 0x15
_JUMP_IF_SET = 0x45
_RETURN = 0x06
_ALLOW = 0x7FFF0000
_HOLD = 0x7FC00000
_NUMBER_AT = 0
_ARCH_AT = 4
_ARGUMENTS_AT = 16

# The listener's ioctl requests.
_RECEIVE = 0xC0502100
_SEND = 0xC0182101
_ADD_DESCRIPTOR = 0x40182103
_CONTINUE = 1
_NOTIFICATION = struct.Struct("=QIIiIQ6Q")

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long


class Trap(NamedTuple):
    """A system call to hold. With `bits`, it is held only if that `argument` has one of them."""

    number: int
    argument: int = 0
    bits: int = 0


class HeldCall(NamedTuple):
    id: int
    thread: int
    number: int
    arguments: list[int]


def system_call(number: int, *arguments: int) -> int:
    """Make a raw system call, and return its result. Raises OSError."""
    result = int(_libc.syscall(*map(ctypes.c_long, (number, *arguments))))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def forbid_new_privileges() -> None:
    """Set no_new_privs, which the kernel demands of an ordinary process that restricts itself."""
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)


def let_read_memory(pid: int) -> None:
    """Let `pid` read this process's memory. Under Yama, as in Ubuntu, only an ancestor could."""
    _prctl(_PR_SET_PTRACER, pid)


def can_hold_calls() -> bool:
    if MACHINE not in _MACHINES:
        return False
    action = ctypes.c_uint32(_HOLD)
    try:
        system_call(_MACHINES[MACHINE].seccomp_call, _GET_ACTION_AVAIL, 0, ctypes.addressof(action))
    except OSError:
        return False
    return True


def has_listener() -> bool:
    """Whether this process's calls are held already. The kernel allows one listener only."""
    try:
        os.close(hold_calls([]))
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        return True
    return False


def hold_calls(traps: list[Trap]) -> int:
    """Filter this process and its children. Returns the listener. Raises OSError."""
    machine = _MACHINES[MACHINE]
    instructions = _program(machine.audit_arch, traps)
    code = ctypes.create_string_buffer(b"".join(instructions))
    program = ctypes.create_string_buffer(
        struct.pack("@HP", len(instructions), ctypes.addressof(code))
    )

    def install(flags: int) -> int:
        return system_call(machine.seccomp_call, _SET_MODE_FILTER, flags, ctypes.addressof(program))

    forbid_new_privileges()
    try:
        return install(_SPEC_ALLOW | _NEW_LISTENER | _WAIT_KILLABLE)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return install(_SPEC_ALLOW | _NEW_LISTENER)  # Linux before 5.19.


def receive(listener: int) -> HeldCall:
    """Take the next held call.

    Raises OSError if its caller has gone meanwhile, as do the functions that answer a call.
    """
    buffer = bytearray(_NOTIFICATION.size)
    fcntl.ioctl(listener, _RECEIVE, buffer)
    call_id, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(buffer)
    return HeldCall(call_id, thread, number, arguments)


def answer(listener: int, call: HeldCall, result: int | None) -> None:
    """Answer a held call with `result`, where a negative one is an errno. None lets it run."""
    if result is None:
        response = struct.pack("=QqiI", call.id, 0, 0, _CONTINUE)
    else:
        response = struct.pack("=QqiI", call.id, max(result, 0), min(result, 0), 0)
    fcntl.ioctl(listener, _SEND, bytearray(response))


def hand_over(listener: int, call: HeldCall, descriptor: int, flags: int) -> int:
    """Give the caller one of our descriptors. Returns its number there."""
    request = struct.pack("=QIIII", call.id, 0, descriptor, 0, flags)
    return int(fcntl.ioctl(listener, _ADD_DESCRIPTOR, bytearray(request)))


def _program(audit_arch: int, traps: list[Trap]) -> list[bytes]:
    def instruction(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
        return struct.pack("=HBBI", code, skip_if_true, skip_if_false, value)

    allow = instruction(_RETURN, _ALLOW)
    hold = instruction(_RETURN, _HOLD)
    program = [
        instruction(_LOAD, _ARCH_AT),
        instruction(_JUMP_IF_EQUAL, audit_arch, skip_if_true=1),
        allow,
        instruction(_LOAD, _NUMBER_AT),
    ]
    for trap in traps:
        if trap.bits:
            body = [
                instruction(_LOAD, _ARGUMENTS_AT + 8 * trap.argument),
                instruction(_JUMP_IF_SET, trap.bits, skip_if_false=1),
                hold,
                allow,
            ]
        else:
            body = [hold]
        program += [instruction(_JUMP_IF_EQUAL, trap.number, skip_if_false=len(body)), *body]
    return [*program, allow]


def _prctl(option: int, value: int) -> None:
    zero = ctypes.c_ulong(0)
    _libc.prctl(option, ctypes.c_ulong(value), zero, zero, zero)
