"""A probe runs in a copy of its folder, since it may write the program's real output files."""

import os
import re
import shutil
from collections.abc import Iterator

from slurm_profile.errors import ProfjobError
from slurm_profile.text.units import GIB, show_bytes
from slurm_profile.text.words import printable
from slurm_profile.trials.probe.signal import scripts_of

MOST_BYTES, MOST_FILES = GIB, 20_000
FOLDER, FILE, LINK = "folder", "file", "link"
# A folder that has one of these holds software, and no results.
_ENVIRONMENTS = ("pyvenv.cfg", "conda-meta")
_SOFTWARE = (".git", ".hg", ".svn", ".pixi", ".conda")
_LEAVING = re.compile(r"""(?m)(?:^|[;&(])\s*(?:cd|pushd)\s+["']?((?:[/~$]|\.\.)[^\s"';&|]*)""")
_SUBMIT_FOLDER = re.compile(r"\$\{?(?:SLURM_SUBMIT_DIR|PBS_O_WORKDIR|PWD|TMPDIR)\b|\$\(dirname")
_PATH = re.compile(r"(?:^|(?<=[\s=<>'\"]))(?:/|\.\./)[^\s'\";|&<>]*")


def check_size(workdir: str, store: str) -> None:
    size_bytes = 0
    for count, (kind, path) in enumerate(_entries(workdir, store), 1):
        size_bytes += os.path.getsize(path) if kind == FILE else 0
        if size_bytes > MOST_BYTES or count > MOST_FILES:
            raise ProfjobError(
                f"a probe runs in a copy of {printable(workdir)}, and that has over "
                f"{show_bytes(MOST_BYTES)} or {MOST_FILES:,} files. Nothing was submitted\n"
                "Start from a folder with just its input, or make its large input read-only, so "
                "that it is linked.\nIf the probes may overwrite its files, add --in-place."
            )


def make_copy(workdir: str, store: str, copy: str) -> None:
    os.makedirs(copy)
    for kind, path in _entries(workdir, store):
        target = os.path.join(copy, os.path.relpath(path, workdir))
        if kind == FOLDER:
            os.mkdir(target)
        elif kind == FILE:
            shutil.copy2(path, target)
        else:
            os.symlink(path, target)


def moved(command: list[str], workdir: str, copy: str) -> list[str]:
    """Paths into the folder lead into its copy, and those out of it still lead where they did."""

    def new(found: re.Match[str]) -> str:
        path = os.path.normpath(os.path.join(workdir, found[0]))
        if (inside := _inside(path, workdir)) is not None and not _is_software(path, workdir):
            return os.path.normpath(os.path.join(copy, inside)) + "/" * found[0].endswith("/")
        return path if found[0].startswith("..") else found[0]

    return [_PATH.sub(new, word) for word in command]


def writable_outside(command: list[str], workdir: str) -> list[str]:
    """The paths in the command, and folders in its scripts, that a copy does not protect."""
    scripts = re.sub(r"(?m)^\s*#.*", "", "\n".join(scripts_of(command, workdir)))
    found = [workdir] * bool(re.search(rf"{re.escape(workdir)}(?![\w.-])", scripts))
    found += [to for to in _LEAVING.findall(scripts) if not _SUBMIT_FOLDER.match(to)]
    for text in (each for word in command for each in _PATH.findall(word)):
        path = os.path.normpath(os.path.join(workdir, text))
        is_program = os.path.isfile(path) and os.access(path, os.X_OK)
        place = path if os.path.exists(path) else os.path.dirname(path)
        is_outside = _inside(path, workdir) is None and not path.startswith(("/dev/", "/proc/"))
        if is_outside and os.access(place, os.W_OK) and not is_program and place != "/":
            found += [path] * (not path.endswith((".py", ".sh", ".R", ".jl", ".sif")))
    return list(dict.fromkeys(found))


def _inside(path: str, workdir: str) -> str | None:
    relative = os.path.relpath(
        os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path)), workdir
    )
    relative = "." if os.path.realpath(path) == workdir else relative
    return None if relative.split(os.sep)[0] == ".." else relative


def _is_software(path: str, workdir: str) -> bool:
    first = (_inside(path, workdir) or ".").split(os.sep)[0]
    return first != "." and _is_linked(os.path.join(workdir, first))


def _is_linked(folder: str) -> bool:
    has = (os.path.exists(os.path.join(folder, name)) for name in _ENVIRONMENTS)
    return os.path.isdir(folder) and (os.path.basename(folder) in _SOFTWARE or any(has))


def _entries(folder: str, store: str) -> Iterator[tuple[str, str]]:
    """Links are followed, since writing through one would reach the real file."""
    waiting = [folder]
    for each in waiting:
        for name in sorted(os.listdir(each)):
            path = os.path.join(each, name)
            if os.path.realpath(path) == os.path.realpath(store):
                continue
            safe = not os.access(path, os.W_OK) or not os.access(path, os.R_OK)
            if os.path.isdir(path) and not (safe or _is_linked(path)):
                waiting.append(path)
                yield FOLDER, path
            elif os.path.isfile(path) and not safe:
                yield FILE, path
            elif os.path.exists(path):
                yield LINK, path
