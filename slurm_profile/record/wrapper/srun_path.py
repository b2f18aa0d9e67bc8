"""Put our own `srun` first on the PATH of a command that may run srun. It is in `path/`."""

import os

from slurm_profile.record.wrapper import channel
from slurm_profile.record.wrapper.command_text import command_text, on_path
from slurm_profile.record.wrapper.options import CAUGHT_BY, CONFINED, INSERTED, OWN, PROBE, Options
from slurm_profile.slurm import task
from slurm_profile.system.launcher import SLURM_COMMANDS_FOLDER, launcher_path
from slurm_profile.system.program_names import LAUNCHERS

_WORDS = b"PROFJOB_SRUN"
# Matches a script that asks where one of Slurm's commands is, and not only whether it exists.
_LOOKUP = (
    rb"""\b(?:which|whereis|command +-[vV]|type(?: +-\w+)*)(?: +|\( *)["']?"""
    rb"""s(?:run|batch|alloc|info|queue|acct|control)\b(?!["']? *[&1]?>|["']\) *(?::|is\b))"""
)


def catching_srun(
    command: list[str], environment: dict[bytes, bytes], options: Options
) -> dict[bytes, bytes]:
    """The workload's environment, with our `srun` first on its PATH if it may run srun."""
    launcher = launcher_path()
    if not (launcher and b"PATH" in environment and on_path("srun")):
        return environment
    if not options.confined and (options.is_inserted_task or not _is_worth_catching(command)):
        return environment
    words = [launcher, f"{CAUGHT_BY}={_identity(os.getpid())[0]}", *_task_options(options)]
    return environment | {
        b"PATH": os.fsencode(SLURM_COMMANDS_FOLDER) + b":" + environment[b"PATH"],
        _WORDS: os.fsencode("".join(f"{word}\x1f" for word in words)),
    }


def descends_from(wrapper: str) -> bool:
    """Whether this process descends from that wrapper.

    A job that was submitted by a full path to sbatch inherits our PATH too, but is not ours.
    """
    pid = os.getpid()
    try:
        while pid:
            identity, pid = _identity(pid)
            if identity == wrapper:
                return True
    except OSError:
        return False
    return False


def _identity(pid: int) -> tuple[str, int]:
    """A name for the process that no other has had, and the id of its parent."""
    address, parent = channel.process_address(pid)
    return address.lstrip("\0"), parent


def _task_options(options: Options) -> list[str]:
    """The options of the wrappers that go before srun's tasks."""
    inside = task.in_allocation()
    words = [f"{INSERTED}={os.getpid() if inside else 0}"]
    if inside or options.quiet:
        words.append("--quiet")
    if options.is_probe:
        words.append(PROBE)
    if options.confined:
        words.append(f"{CONFINED}={options.confined}")
    if options.interval_s:
        words.append(f"--interval={options.interval_s}")
    if options.profile is not None:
        words.append("--profile" if options.profile else "--no-profile")
    if options.counters:
        words.append("--counters")
    # The tasks' recordings go where ours goes, even if the script clears its environment.
    for name in ("HOME", "PROFJOB_HOME", "PROFJOB_CONFIG"):
        if name in os.environ:
            words.append(f"{OWN}={name}={os.environ[name]}")
    if not inside:  # Each srun is then a job of its own.
        words += _naming_options(options)
    return words


def _naming_options(options: Options) -> list[str]:
    words = [f"--name={options.name}"] if options.name else []
    return words + [f"--set={key}={value}" for key, value in options.parameters.items()]


def _is_worth_catching(command: list[str]) -> bool:
    """Whether the command may run srun, and would not notice that it is ours."""
    if os.path.basename(command[0]) in ("srun", "sbatch"):
        return False
    line, *scripts = command_text(command)
    if any(map(_looks_for_slurm, [line, *scripts])):
        return False
    if any(name.encode() in text for text in [line, *scripts] for name in LAUNCHERS):
        return True
    if not task.in_allocation() or task.in_srun():
        return False
    # A script that has more than one task or node to fill may start them in any way.
    has_nodes = os.environ.get("SLURM_JOB_NUM_NODES", "1") != "1"
    has_tasks = os.environ.get("SLURM_NTASKS", "1") != "1"
    return has_nodes or (has_tasks and bool(scripts))


def _looks_for_slurm(text: bytes) -> bool:
    """Whether a script asks where Slurm's commands are, and so would be told of our folder."""
    if not any(word in text for word in (b"which", b"whereis", b"command -", b"type ")):
        return False
    import re

    return bool(re.search(_LOOKUP, text))
