"""The ordinary user who runs the jobs: `nobody` if we are root, and else ourselves."""

import os
import pwd
import shutil
from pathlib import Path

AS_USER = {}
if os.geteuid() == 0:
    _nobody = pwd.getpwnam("nobody")
    AS_USER = {"user": _nobody.pw_uid, "group": _nobody.pw_gid, "extra_groups": []}


def system_path():
    """The user's PATH. Slurm may be one that was built apart from the system."""
    slurm = Path(shutil.which("sbatch") or "/usr/bin/sbatch").parent
    return f"{slurm}:/usr/bin:/bin"


def hand_over(folder):
    """Make a folder, and all in it, the user's. Links are not followed."""
    if not AS_USER:
        return
    for path in (folder, *folder.rglob("*")):
        os.chown(path, AS_USER["user"], AS_USER["group"], follow_symlinks=False)
