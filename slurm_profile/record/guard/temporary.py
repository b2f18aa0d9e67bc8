"""A trial's own temporary folders, on each node.

As a program, it removes those of the name that it is given.
"""

import contextlib
import os
import sys
from collections.abc import Mapping

# Besides TMPDIR, sites and programs name a folder for temporary files with these.
_OTHER_VARIABLES = ("TMP", "TEMP", "SLURM_TMPDIR")
# A socket's path has at most 107 bytes. Python's multiprocessing adds 32 to TMPDIR, and MPI more.
_LONGEST_PATH = 56


def temporary_folders(name: str, environment: Mapping[str, str]) -> dict[str, str]:
    """The trial's value of each variable: its own folder, inside the one that was named."""
    given = {"TMPDIR": environment.get("TMPDIR", "/tmp")}
    given |= {key: environment[key] for key in _OTHER_VARIABLES if key in environment}
    folders = {}
    for variable, folder in given.items():
        if name in folder.split("/"):  # An outer wrapper has set it.
            folders[variable] = folder
        elif os.path.isabs(folder) and os.access(folder, os.W_OK | os.X_OK):
            folders[variable] = os.path.join(os.path.realpath(folder), name)
        elif variable == "TMPDIR":
            folders[variable] = os.path.join(os.path.realpath("/tmp"), name)
    return folders


def make_private(folder: str) -> None:
    """Create a folder that is ours alone. Raises OSError if another user has taken its name."""
    os.makedirs(folder, 0o700, exist_ok=True)
    if os.lstat(folder).st_uid != os.geteuid():
        raise PermissionError(f"{folder} belongs to another user")


def short_path(folder: str, name: str) -> str:
    """The folder, or a link to it if its path would leave no room for the name of a socket."""
    if len(os.fsencode(folder)) <= _LONGEST_PATH:
        return folder
    link = f"/tmp/{name}"
    with contextlib.suppress(OSError):  # Another task may have made it.
        os.symlink(folder, link)
    is_ours = os.path.realpath(link) == os.path.realpath(folder)
    return link if is_ours and os.lstat(link).st_uid == os.geteuid() else folder


def remove_temporary(name: str) -> None:
    # Imported here, or every task would pay for it before it starts.
    import shutil

    for folder in {*temporary_folders(name, os.environ).values(), f"/tmp/{name}"}:
        shutil.rmtree(folder, ignore_errors=True)
    with contextlib.suppress(OSError):
        os.unlink(f"/tmp/{name}")


if __name__ == "__main__":
    remove_temporary(sys.argv[1])
