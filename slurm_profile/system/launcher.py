"""Restore the variables that `bin/profjob` set aside so that they could not break Python."""

import os
import sys

_ORDER = b"PROFJOB_GIVEN"
_KEPT = b"PROFJOB_GIVEN_"
_LAUNCHER = "PROFJOB_LAUNCHER"
_IGNORED = "PROFJOB_IGNORED_SIGNALS"
# The first line of `bin/profjob` sets these, whether they were given or not.
_ALWAYS_SET = (b"LD_LIBRARY_PATH", b"LD_PRELOAD", b"LC_ALL")
# Our stand-ins for srun and its neighbours, which go on the PATH of some workloads.
SLURM_COMMANDS_FOLDER = os.path.join(
    os.path.dirname(os.path.dirname(__file__)), "record/wrapper/path"
)
_LIBRARIES = (
    "capstone",
    "chardet",
    "dateutil",
    "duckdb",
    "elftools",
    "jinja2",
    "matplotlib",
    "numpy",
    "orjson",
    "pandas",
    "psutil",
    "pynvml",
    "rich",
    "scipy",
    "tomlkit",
)


def given_environment() -> dict[bytes, bytes]:
    """The environment exactly as the caller gave it.

    It is read from the kernel's copy, since Python's start-up may have set LC_CTYPE.
    """
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    except OSError:
        return _restored(dict(os.environb))
    return _restored({name: value for name, equals, value in entries if name and equals})


def users_environment() -> dict[str, str]:
    """The present environment with the user's variables restored, for their programs and jobs."""
    return {os.fsdecode(k): os.fsdecode(v) for k, v in _restored(dict(os.environb)).items()}


def was_ignored(signal_number: int) -> bool:
    """Whether our caller ignored that signal."""
    try:
        return bool(int(os.environ.get(_IGNORED, "0"), 16) >> (signal_number - 1) & 1)
    except ValueError:
        return False


def hiding_arguments(launcher: str) -> list[str]:
    """The arguments of `env` with which the launcher's first line hides variables from bash."""
    with open(launcher, encoding="utf-8") as file:
        _, has_them, rest = file.readline().partition(" -S ")
    if not has_them:  # The line was replaced, for a system whose `env` has no -S.
        return []
    return ["-S", rest.partition(" /bin/bash")[0] + " _PJS=${SHELLOPTS}"]


def launcher_path() -> str | None:
    """The `profjob` command of this install."""
    path = os.environ.get(_LAUNCHER) or os.path.join(os.path.dirname(sys.executable), "profjob")
    return path if os.access(path, os.X_OK) else None


def profjob_command() -> list[str]:
    path = launcher_path()
    return [path] if path else [sys.executable, "-P", "-m", "slurm_profile"]


def find_libraries(*extras: str) -> None:
    """Add the user's PYTHONPATH to the end of the search path, if a library is missing without.

    That happens because pip does not install a library that it finds on PYTHONPATH.
    """
    from importlib.util import find_spec

    folders = os.fsdecode(os.environb.get(_KEPT + b"PYTHONPATH", b"")).split(":")
    if any(folders) and not all(map(find_spec, (*_LIBRARIES, *extras))):
        sys.path += filter(None, folders)


def _restored(ours: dict[bytes, bytes]) -> dict[bytes, bytes]:
    if _ORDER not in ours:
        return ours
    names = list(filter(None, ours[_ORDER].split(b"=")))
    if not names:  # The launcher could not read them: there is no /proc, or its bash is old.
        added = (_ORDER, b"PYTHON", _LAUNCHER.encode(), _IGNORED.encode(), *_ALWAYS_SET)
        names = [n for n in ours if not n.startswith(added)]
        names += [n.removeprefix(_KEPT) for n in ours if n.startswith(_KEPT)]
    values = ((name, ours.get(_KEPT + name, ours.get(name))) for name in names)
    return {name: value for name, value in values if value is not None}
