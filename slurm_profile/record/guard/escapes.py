"""Programs that have a daemon do their work, which a trial's confinement would not reach."""

import contextlib
import glob
import os
import re
from collections.abc import Mapping

from slurm_profile.record.guard import links
from slurm_profile.record.guard.bounds import Bounds
from slurm_profile.record.wrapper.options import CONFINED
from slurm_profile.slurm.script.srun_options import Part, read_parts
from slurm_profile.system.program_names import CONTAINER_RUNTIMES, SLURM_SUBMITTERS
from slurm_profile.text.words import printable

ALLOW_ALL = "add --unconfined, which lets trials write to all your files"
_CLIENTS = (*SLURM_SUBMITTERS, "ssh", "rsh", "systemd-run", "docker")
_APPTAINERS_STARTER = "starter"
# Slurm itself opens, runs or writes the files that these options and variables name.
_OUTPUT_OPTIONS = ("output", "error")
_OUTPUT_VARIABLES = ("SLURM_STDOUTMODE", "SLURM_STDERRMODE", "SRUN_OUTPUT", "SRUN_ERROR")
_SCRIPT_OPTIONS = ("prolog", "epilog", "task-prolog", "task-epilog")
_SCRIPT_VARIABLES = (
    "SLURM_PROLOG",
    "SLURM_EPILOG",
    "SLURM_TASK_PROLOG",
    "SLURM_TASK_EPILOG",
    "SLURM_BCAST",
)


def escape_of_process(thread: int, bounds: Bounds) -> str | None:
    """The message that refuses this process a socket, or None if it may have one.

    Raises OSError.
    """
    process = f"/proc/{thread}"
    program = _program(thread)
    if program in _CLIENTS:
        return (
            f"`{program}` was stopped, since what it starts could write outside the trial's "
            f"folder. Take it out of the command, or {ALLOW_ALL}"
        )
    if program != "srun":
        return None
    words = _strings(f"{process}/cmdline")
    variables = (text.partition("=") for text in _strings(f"{process}/environ"))
    environment = {name: value for name, _, value in variables}
    if _would_wait_for_ever(words, environment):
        return (
            "`srun` was stopped, since the command ran once for each task, and those hold all the "
            "CPUs. To run it once, start it from a script that has an #SBATCH line"
        )
    return escape_of_srun(words, environment, os.readlink(f"{process}/cwd"), bounds)


def _would_wait_for_ever(words: list[str], environment: Mapping[str, str]) -> bool:
    """Whether this srun is called by one of several tasks, and does not share their CPUs."""
    if "--overlap" in words or "SLURM_OVERLAP" in environment:
        return False
    return environment.get("SLURM_STEP_NUM_TASKS", "1") != "1"


def escape_of_srun(
    words: list[str], environment: Mapping[str, str], folder: str, bounds: Bounds
) -> str | None:
    """The message that refuses an srun started in `folder`, or None if it stays within bounds."""
    ours = next((at for at, word in enumerate(words) if word.startswith(f"{CONFINED}=")), None)
    if ours is None:
        return (
            "`srun` was stopped, since its tasks could write outside the trial's folder. Call it "
            f"as plain `srun`, with the PATH that the trial was given, or {ALLOW_ALL}"
        )
    # A site's own options are dropped, since they would hide where the program begins.
    known = [word for word in words[1:] if not word.startswith("--") or read_parts([word, "1"])]
    broadcasts = any(word.startswith("--bcast") for word in words[:ours])
    for part in read_parts(known):
        if broadcasts or _given(part, _SCRIPT_OPTIONS, environment, _SCRIPT_VARIABLES):
            return (
                "`srun` was stopped, since its prolog, epilog or --bcast could write outside "
                f"the trial's folder. Leave that out, or {ALLOW_ALL}"
            )
        tasks_folder = os.path.join(folder, part.options.get("chdir", ""))
        for output in _given(part, _OUTPUT_OPTIONS, environment, _OUTPUT_VARIABLES):
            if path := _outside(os.path.join(tasks_folder, output), bounds):
                is_pattern = "%" in path
                return bounds.refusal(path, None if is_pattern else "touch")
    return None


def _given(
    part: Part, options: tuple[str, ...], environment: Mapping[str, str], variables: tuple[str, ...]
) -> list[str]:
    values = [*map(part.options.get, options), *map(environment.get, variables)]
    return [value for value in values if value]


def is_container_runtime(thread: int) -> bool:
    """Whether the process is a container runtime, which must mount file systems to work."""
    return _program(thread) in (*CONTAINER_RUNTIMES, _APPTAINERS_STARTER)


def mount_refusal(thread: int) -> str:
    return (
        f"`{printable(_program(thread))}` was kept from mounting file systems, which no confined "
        f"trial can do. To run a container, {ALLOW_ALL}"
    )


def _program(thread: int) -> str:
    return os.path.basename(os.readlink(f"/proc/{thread}/exe"))


def _outside(pattern: str, bounds: Bounds) -> str | None:
    """A file that Slurm's output pattern could mean and that the trial may not write, if any."""
    existing = glob.glob(re.sub(r"%\d*[A-Za-z]", "*", glob.escape(pattern)))
    for path in (*existing, pattern):
        with contextlib.suppress(OSError):
            links.make_own(path, True, True, bounds)
        if not bounds.allows(real := os.path.realpath(path)):
            return real
    return None


def _strings(path: str) -> list[str]:
    with open(path, "rb") as file:
        return os.fsdecode(file.read()).split("\0")
