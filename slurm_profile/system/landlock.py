"""Landlock, with which an ordinary process gives up its right to write to most files."""

import ctypes
import os
import struct

from slurm_profile.system.seccomp import forbid_new_privileges, system_call

# The versions of the interface that first allow a move between folders, and govern truncation.
MOVES_ABI = 2
TRUNCATION_ABI = 3

# The numbers of the system calls, their flags, and the rights, from linux/landlock.h.
_CREATE_RULESET = 444
_ADD_RULE = 445
_RESTRICT_SELF = 446
_ASK_VERSION = 1
_PATH_BENEATH = 1
_WRITE_FILE = 1 << 1
_REFER = 1 << 13
_TRUNCATE = 1 << 14
# Bits 4 to 12: to remove a folder or a file, and to make each kind of file.
_CHANGE_FOLDER = sum(1 << bit for bit in range(4, 13))


def abi() -> int:
    """The kernel's version of Landlock, or 0 if it has none that we may use."""
    try:
        return system_call(_CREATE_RULESET, 0, 0, _ASK_VERSION)
    except OSError:
        return 0


def restrict(writable: list[str], existing_files_in: list[str]) -> None:
    """From now on this process and its children can write only in these places.

    Under `existing_files_in`, nothing can be made or removed. Raises OSError.
    """
    version = abi()
    file_rights = _WRITE_FILE
    if version >= TRUNCATION_ABI:
        file_rights |= _TRUNCATE
    all_rights = file_rights | _CHANGE_FOLDER
    if version >= MOVES_ABI:
        all_rights |= _REFER
    handled = ctypes.c_uint64(all_rights)
    ruleset = system_call(_CREATE_RULESET, ctypes.addressof(handled), ctypes.sizeof(handled), 0)
    try:
        for path in writable:
            _allow(ruleset, path, all_rights if os.path.isdir(path) else file_rights)
        for path in existing_files_in:
            _allow(ruleset, path, file_rights)
        forbid_new_privileges()
        system_call(_RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def _allow(ruleset: int, path: str, rights: int) -> None:
    try:
        descriptor = os.open(path, os.O_PATH)
    except (FileNotFoundError, PermissionError):
        return
    try:
        rule = ctypes.create_string_buffer(struct.pack("=Qi", rights, descriptor))
        system_call(_ADD_RULE, ruleset, _PATH_BENEATH, ctypes.addressof(rule), 0)
    finally:
        os.close(descriptor)
