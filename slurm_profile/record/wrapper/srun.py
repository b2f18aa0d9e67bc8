"""Follow srun's tasks, by putting profjob in front of their program.

They are slurmstepd's children, on any node, so nothing in front of srun can see them. Where the
tasks or Slurm could tell the difference, the command is left as it is.
"""

import contextlib
import os

from slurm_profile.errors import ProfjobError
from slurm_profile.record.wrapper.command import as_slurm_finds
from slurm_profile.record.wrapper.options import OWN, SRUN_WAIT, Options
from slurm_profile.slurm.config.wait_time import wait_limit_s
from slurm_profile.slurm.script.srun_options import Part, read_parts
from slurm_profile.system.launcher import hiding_arguments, launcher_path

# A bash script that runs the `profjob` command, its $0. If the nodes can't see that, it runs the
# task unrecorded, with the variables restored that `hiding_arguments` hid or that bash changed.
_IF_INSTALLED = (
    '[ -r "$0" ] && . "$0"; '
    'until [ "$1" = -- ]; do [[ $1 = --confined=* ]] && exit 126; shift; done; shift; '
    'type -P "$1" >/dev/null || set -- "./$@"; '
    "exec /usr/bin/env -u _PJL -u _PJP -u _PJC -u _PJS -u LD_LIBRARY_PATH -u LD_PRELOAD -u LC_ALL "
    '${_PJL:+"LD_LIBRARY_PATH=$_PJL"} ${_PJP:+"LD_PRELOAD=$_PJP"} ${_PJC:+"LC_ALL=$_PJC"} '
    '${_PJS:+"SHELLOPTS=$_PJS"} "$@"'
)
# These variables stand for options of srun under which the program must be left as it is.
_UNSUITED_VARIABLES = (
    "SLURM_BCAST",
    "SRUN_BCAST",
    "SLURM_CONTAINER",
    "SRUN_CONTAINER",
    "SRUN_CONTAINER_ID",
    "SLURM_SRUN_MULTI",
)
_MOST_INTERPRETERS = 4  # As in the kernel.


def with_profjob(command: list[str], words: list[str], options: Options) -> list[str] | None:
    """The srun `command` with profjob and its `words` before each program, or None if unsafe."""
    arguments = command[1:]
    parts = read_parts(arguments)
    launcher = launcher_path()
    if not (launcher and parts and parts[-1].program is not None) or ":" in words:
        return None
    if any(name in os.environ for name in _UNSUITED_VARIABLES):
        return None
    names_clash = _names_clash(arguments, parts)
    if not options.confined:
        # If a program can't be started, the message and the exit status must be Slurm's own.
        can_start = all(_can_start(arguments, part, parts[0]) for part in parts)
        if names_clash or not can_start:
            return None

    words = _without_secrets(words, command, options)
    wait_s = wait_limit_s(arguments[: parts[0].program], os.environ)
    if wait_s is not None:
        words.append(f"{SRUN_WAIT}={wait_s}")
    if _exported(parts[0]) is not None:
        words += _own_variables(command[0])

    return [command[0], *_inserted(arguments, parts, launcher, words, names_clash)]


def _inserted(
    arguments: list[str], parts: list[Part], launcher: str, words: list[str], names_clash: bool
) -> list[str]:
    """srun's arguments with profjob before each program, and each step's name kept."""
    changed = list(arguments)
    program = ""
    for index in reversed(range(len(parts))):
        part = parts[index]
        # Slurm names a step after its first word, which is now ours.
        is_named = names_clash or any("job-name" in p.options for p in parts[: index + 1])
        if part.program is not None:
            program = arguments[part.program]
            changed[part.program : part.program] = _starter(launcher, words, is_named)
        if not is_named:
            changed.insert(part.start, f"--job-name={os.path.basename(program)}")
    return changed


def _without_secrets(words: list[str], command: list[str], options: Options) -> list[str]:
    """Mask the secrets in our words, since Slurm's accounting keeps srun's command line.

    A value that is in the command anyway stays, so that the tasks' recorders can mask it there.
    """
    if not (options.parameters or options.name):
        return list(words)
    from slurm_profile.system.secrets import Masked, masked_name

    masks = {options.name: masked_name(options.name)} if options.name else {}
    for key, masked in Masked([], options.parameters).labels.items():
        value = options.parameters[key]
        if not any(value in word for word in command):
            masks[f"{key}={value}"] = f"{key}={masked}"
    for flag in ("--set", "--name"):
        masks |= {f"{flag}={word}": f"{flag}={masked}" for word, masked in masks.items()}
    return [masks.get(word, word) for word in words]


def _starter(launcher: str, words: list[str], is_named: bool) -> list[str]:
    """What goes before a task's program."""
    starter = ["/usr/bin/env", *hiding_arguments(launcher)]
    if not is_named and "SLURM_JOB_NAME" in os.environ:
        # The option that names the step also sets this, which is the name of the job.
        starter.append(f"SLURM_JOB_NAME={os.environ['SLURM_JOB_NAME']}")
    return [*starter, "/bin/bash", "-pc", _IF_INSTALLED, launcher, *words, "--"]


def _names_clash(arguments: list[str], parts: list[Part]) -> bool:
    """Whether srun would make a job whose name differs from its step's.

    `--job-name` sets both, so then neither can be kept.
    """
    if "job-name" in parts[0].options or "jobid" in parts[0].options:
        return False
    if "SLURM_JOB_ID" in os.environ or "SLURM_JOBID" in os.environ:
        return False
    programs = [arguments[part.program] for part in parts if part.program is not None]
    return "SLURM_JOB_NAME" in os.environ or len(set(map(os.path.basename, programs))) > 1


def _exported(part: Part) -> list[str] | None:
    """The list of `--export`: what the tasks get beside Slurm's variables. None if they get all."""
    usual = os.environ.get("SRUN_EXPORT_ENV") or os.environ.get("SLURM_EXPORT_ENV") or "ALL"
    items = part.options.get("export", usual).split(",")
    if "ALL" in map(str.upper, items):
        return None
    return items


def _own_variables(srun: str) -> list[str]:
    """Options that tell a task's recorder what the task's environment will lack."""
    from slurm_profile.settings.loading import load_settings

    words = [f"{OWN}=PATH={os.path.dirname(srun) or os.environ.get('PATH', '')}"]
    for name in ("HOME", "PROFJOB_CONFIG"):
        if name in os.environ:
            words.append(f"{OWN}={name}={os.environ[name]}")
    with contextlib.suppress(ProfjobError):
        # The settings may name it by a variable, such as $SCRATCH.
        words.append(f"{OWN}=PROFJOB_HOME={load_settings(tolerant=True).store}")
    return words


def _can_start(arguments: list[str], part: Part, first: Part) -> bool:
    """Whether Slurm would find the program and run it, as far as can be seen from this node."""
    if part.program is None:
        return True
    search_path = os.environ.get("PATH", "")
    exported = _exported(part if "export" in part.options else first)
    if exported is not None and "PATH" not in exported:
        given = [item for item in exported if item.startswith("PATH=")]
        search_path = given[-1].removeprefix("PATH=") if given else ""
    folder = part.options.get("chdir") or first.options.get("chdir")
    folder = os.path.abspath(folder or os.environ.get("SLURM_REMOTE_CWD") or ".")
    path = as_slurm_finds(arguments[part.program], search_path, folder)
    for _ in range(_MOST_INTERPRETERS):
        path = os.path.join(folder, path)
        if not (os.path.isfile(path) and os.access(path, os.X_OK)):
            return False
        try:
            with open(path, "rb") as file:
                first_line = file.readline(256)
        except OSError:
            return True  # A compiled program need not be readable.
        if not first_line.startswith(b"#!"):
            return first_line.startswith(b"\x7fELF")
        line = first_line[2:].removesuffix(b"\n").replace(b"\t", b" ")
        path = os.fsdecode(line.lstrip(b" ").partition(b" ")[0])
    return False
