"""Where an install puts things."""

import os
from typing import NamedTuple

from slurm_profile.settings.loading import SITE_FILE, Site
from slurm_profile.system.host_mounts import file_system_of

UNIT_NAME = "profjob-agent.service"
# Our name for each hook, and slurm.conf's.
HOOKS = {"prolog": "Prolog", "epilog": "Epilog", "mail": "MailProg"}
_SHARED = ("nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb", "panfs", "wekafs", "fuse.")


class Paths(NamedTuple):
    """An install's files and folders. `store` and `spool` are only the defaults."""

    prefix: str | None
    settings: str
    programs: str
    unit: str
    store: str
    spool: str

    def program(self, name: str) -> str:
        return os.path.join(self.programs, name)

    @property
    def plugin(self) -> str:
        return self.program("profjob.so")

    def command(self, verb: str) -> str:
        """A `profjob site` command for this install, as the admin would type it."""
        return f"profjob site {verb}" + (f" --prefix {self.prefix}" if self.prefix else "")


def paths_under(prefix: str | None) -> Paths:
    unit = f"/etc/systemd/system/{UNIT_NAME}"
    store = "/var/lib/profjob"
    spool = Site().spool
    root = os.path.abspath(prefix).rstrip("/") if prefix else ""
    if not root:
        return Paths(None, SITE_FILE, "/usr/local/libexec/profjob", unit, store, spool)
    if not is_shared(root):
        spool = root + spool
    return Paths(
        root, root + SITE_FILE, f"{root}/libexec/profjob", root + unit, root + store, spool
    )


def is_shared(path: str) -> bool:
    """Whether a path lies, or would lie, on a network file system."""
    found = file_system_of(path)
    return found is not None and found.fstype.startswith(_SHARED)


def closed_folder(path: str) -> str | None:
    """The first folder on the way to `path` that not every user may enter."""
    parts = os.path.realpath(path).split("/")
    folders = ("/".join(parts[:depth]) or "/" for depth in range(1, len(parts) + 1))
    return next((f for f in folders if os.path.isdir(f) and not os.stat(f).st_mode & 0o001), None)
