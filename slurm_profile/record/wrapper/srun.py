"""Follow a command's tasks through srun, by putting profjob in front of their program.

They are slurmstepd's children, on any node, so nothing in front of srun can see them.
"""

import os

from slurm_profile.record.wrapper.options import INSERTED, PROBE, Options
from slurm_profile.slurm import task
from slurm_profile.system.launcher import launcher_path
from slurm_profile.system.program_names import INTERPRETERS, LAUNCHERS

_FOLDER = os.path.join(os.path.dirname(__file__), "path")
_WORDS = b"PROFJOB_SRUN"
# profjob may be installed where the nodes can't see it.
_IF_INSTALLED = (
    '[ -x "$0" ] && exec "$0" "$@"; until [ "$1" = -- ]; do shift; done; shift; '
    'type -P "$1" >/dev/null || set -- "./$@"; exec "$@"'
)
_MOST_FILES, _MOST_BYTES = 4, 1 << 18


def with_profjob(command: list[str], words: list[str]) -> list[str] | None:
    """The srun `command`, with profjob and its options before the program. None if it can't be."""
    from slurm_profile.slurm.srun_options import program_places

    places, launcher = program_places(command[1:]), launcher_path()
    if not (places and launcher) or ":" in words or _has_unsuited_variable():
        return None
    changed = list(command)
    for place in reversed(places):
        changed[place + 1 : place + 1] = ["/bin/bash", "-pc", _IF_INSTALLED, launcher, *words, "--"]
    if not {"SLURM_JOB_ID", "SLURM_JOB_NAME"} & os.environ.keys():  # Any later option outranks it.
        changed.insert(1, f"--job-name={os.path.basename(command[places[0] + 1])}")
    return changed


def as_slurm_finds(command: list[str]) -> list[str]:
    """Unlike a shell, srun also looks for the program in the present folder."""
    found = "/" in command[0] or _on_path(command[0]) or not os.path.isfile(command[0])
    return command if found else [f"./{command[0]}", *command[1:]]


def catching_srun(
    command: list[str], environment: dict[bytes, bytes], options: Options
) -> dict[bytes, bytes]:
    """The workload's environment. Only if it may run srun does that get ours first on PATH."""
    launcher = launcher_path()
    if not (launcher and b"PATH" in environment and _may_run_srun(command) and _on_path("srun")):
        return environment
    inside = task.in_allocation()
    words = [launcher, f"{INSERTED}={os.getpid() if inside else 0}"]
    words += ["--quiet"] * (inside or options.quiet)
    words += [PROBE] * options.is_probe
    words += [f"--interval={options.interval_s}"] * bool(options.interval_s)
    words += [] if options.profile is None else ["--profile" if options.profile else "--no-profile"]
    words += ["--counters"] * options.counters
    if not inside:  # Each srun is then a job of its own.
        words += [f"--name={options.name}"] * bool(options.name)
        words += [f"--set={key}={value}" for key, value in options.parameters.items()]
    path = os.fsencode(_FOLDER) + b":" + environment[b"PATH"]
    return environment | {b"PATH": path, _WORDS: os.fsencode("\x1f".join(words))}


def _may_run_srun(command: list[str]) -> bool:
    name = os.path.basename(command[0])
    if name == "srun":
        return False
    if _names_launcher(os.fsencode(" ".join(command))):
        return True
    nodes, tasks = (os.environ.get(f"SLURM_{n}", "1") for n in ("JOB_NUM_NODES", "NTASKS"))
    if not (task.in_allocation() or _on_path("srun")):
        return False
    files = [_on_path(command[0]) or command[0]]
    files += command[1:_MOST_FILES] if name.rstrip("0123456789.") in INTERPRETERS else []
    scripts = [text for text in map(_start_of, files) if text and b"\0" not in text]
    # A script that has more than one task or node to fill may start them in any way.
    has_room = task.in_allocation() and not task.in_srun()
    return any(map(_names_launcher, scripts)) or (
        has_room and (nodes != "1" or (tasks != "1" and bool(scripts)))
    )


def _names_launcher(text: bytes) -> bool:
    return any(name.encode() in text for name in LAUNCHERS)


def _start_of(path: str) -> bytes:
    try:
        if not os.path.isfile(path):
            return b""
        with open(path, "rb") as file:
            first = file.read(128)
            return first if b"\0" in first else first + file.read(_MOST_BYTES)
    except OSError:
        return b""


def _on_path(name: str) -> str | None:
    paths = (os.path.join(folder, name) for folder in os.get_exec_path())
    return next((path for path in paths if os.path.isfile(path)), None)


def _has_unsuited_variable() -> bool:
    """These stand for options with which the program must be left alone."""
    return any(f"{p}_{n}" in os.environ for p in ("SLURM", "SRUN") for n in ("BCAST", "CONTAINER"))
