"""Run as if the kernel's Landlock were older.

old_kernel.py 0 COMMAND...     the kernel denies having it, to the command and its children
old_kernel.py ABI WORD...      `profjob WORD...` asks only for what that version has
"""

import ctypes
import errno
import os
import struct
import sys

from slurm_profile.system import landlock, seccomp

if int(sys.argv[1]):
    from slurm_profile.cli import main

    version = int(sys.argv[1])
    landlock.abi = lambda: version
    sys.argv = ["profjob", *sys.argv[2:]]
    sys.exit(main())

# Load the call's number. If it is landlock_create_ruleset, fail it, and else allow it.
rules = [
    (0x20, 0, 0, 0),
    (0x15, 0, 1, 444),
    (6, 0, 0, 0x50000 | errno.ENOSYS),
    (6, 0, 0, 0x7FFF0000),
]
code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *rule) for rule in rules))
program = struct.pack("@HP", len(rules), ctypes.addressof(code))
seccomp.forbid_new_privileges()
assert ctypes.CDLL(None).prctl(22, ctypes.c_ulong(2), program) == 0
os.execvp(sys.argv[2], sys.argv[2:])
