"""What `bin/profjob` has set aside, so that the job's Python settings can't break ours."""

import os
import sys

_ORDER, _KEPT, _LAUNCHER = b"PROFJOB_GIVEN", b"PROFJOB_GIVEN_", "PROFJOB_LAUNCHER"
_LIBRARIES = (
    *("capstone", "chardet", "dateutil", "elftools", "jinja2", "matplotlib", "numpy", "pandas"),
    *("pynvml", "rich", "scipy", "tomlkit"),
)


def given_environment() -> dict[bytes, bytes]:
    """As our caller gave it. Python's start-up may have set LC_CTYPE, but the kernel's is older."""
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    except OSError:
        return _restored(dict(os.environb))
    return _restored({name: value for name, equals, value in entries if name and equals})


def users_environment() -> dict[str, str]:
    """For the user's own programs and jobs."""
    return {os.fsdecode(k): os.fsdecode(v) for k, v in _restored(dict(os.environb)).items()}


def launcher_path() -> str | None:
    """The `profjob` command of this install."""
    path = os.environ.get(_LAUNCHER) or os.path.join(os.path.dirname(sys.executable), "profjob")
    return path if os.access(path, os.X_OK) else None


def profjob_command() -> list[str]:
    path = launcher_path()
    return [path] if path else [sys.executable, "-P", "-m", "slurm_profile"]


def find_libraries(*extras: str) -> None:
    """pip leaves out a library that PYTHONPATH has. Only then is that searched, and last."""
    from importlib.util import find_spec

    folders = os.fsdecode(os.environb.get(_KEPT + b"PYTHONPATH", b"")).split(":")
    if any(folders) and not all(map(find_spec, (*_LIBRARIES, *extras))):
        sys.path += filter(None, folders)


def _restored(ours: dict[bytes, bytes]) -> dict[bytes, bytes]:
    if _ORDER not in ours:
        return ours
    names = list(filter(None, ours[_ORDER].split(b"=")))
    if not names:  # The launcher could not read them: there is no /proc, or its bash is old.
        names = [n for n in ours if not n.startswith((_ORDER, b"PYTHON", _LAUNCHER.encode()))]
        names += [n.removeprefix(_KEPT) for n in ours if n.startswith(_KEPT)]
    values = ((name, ours.get(_KEPT + name, ours.get(name))) for name in names)
    return {name: value for name, value in values if value is not None}
