"""The text of the NFS and Lustre clients' counters.

It is read as a job starts, before the recorder has loaded, so that the job's first operations
count. Only a job that lasts long enough pays for parsing it.
"""

from typing import NamedTuple

from slurm_profile.collectors.kernel_files import read_text
from slurm_profile.system.files import list_folder


class ClientFiles(NamedTuple):
    mountstats: str
    lustre_stats: dict[str, str]


def read_client_files(proc: str = "/proc", sys: str = "/sys") -> ClientFiles:
    return ClientFiles(read_mountstats(proc), read_lustre_stats(proc, sys))


def read_mountstats(proc: str = "/proc") -> str:
    return read_text(f"{proc}/self/mountstats")


def read_lustre_stats(proc: str = "/proc", sys: str = "/sys") -> dict[str, str]:
    """Each Lustre mount's file of counters. From release 2.12 on, only root may read them."""
    found = {}
    for folder in (f"{sys}/kernel/debug/lustre/llite", f"{proc}/fs/lustre/llite"):
        for mount in list_folder(folder):
            if text := read_text(f"{folder}/{mount}/stats"):
                found[mount] = text
        if found:
            break
    return found
