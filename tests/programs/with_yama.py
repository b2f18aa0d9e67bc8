"""The `profjob` command, as it behaves where only ancestors may open a process's memory.

`make test-vm` tests the real Yama.
"""

import os
import runpy

from slurm_profile.collectors.processes.process import read_stat
from slurm_profile.collectors.stacks import permission

open_any = permission.open_memory


def open_descendant(pid, owner=None):
    ancestor = pid
    while ancestor != os.getpid():
        if ancestor <= 1 or not (stat := read_stat(ancestor)):
            raise PermissionError
        ancestor = stat.parent
    return open_any(pid, owner)


permission.ptrace_scope = lambda: permission.ONLY_ANCESTORS
permission.open_memory = open_descendant
runpy.run_module("slurm_profile", run_name="__main__")
