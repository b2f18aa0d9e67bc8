"""Name a command by its program, with its subcommand or script. No other argument is kept."""

import itertools
import os

from slurm_profile.system.program_names import (
    COPIERS,
    LAUNCHERS,
    SHELLS,
    STARTERS,
    runs_scripts,
    script_in,
)
from slurm_profile.system.secrets import MASK, masked_command

# Their first argument is a file, a pattern or a value, however much it looks like a subcommand.
_WITHOUT_SUBCOMMANDS = {
    *COPIERS,
    "cat",
    "zcat",
    "echo",
    "printf",
    "grep",
    "sed",
    "awk",
    "gawk",
    "mawk",
    "sort",
    "head",
    "tail",
    "tee",
    "wc",
    "cut",
    "tr",
    "uniq",
    "yes",
    "ls",
    "rm",
    "mkdir",
    "touch",
    "find",
    "gzip",
    "pigz",
    "bgzip",
    "bzip2",
    "xz",
    "zstd",
    "gunzip",
    "md5sum",
    "sha256sum",
    "ssh",
}
_MOST_CHARACTERS = 64
_NAME_CHARACTERS = 15
_OWN_NAMES = ("profjob", "_profjob", "slurm_profile")
# These run a trial's command, and wait for it.
_OWN_STARTERS = ("slurm_profile.trials.runner", "slurm_profile.trials.share")


def label_of(name: str, words: list[str]) -> str:
    """`bwa mem`, or `python train.py`. `name` is the process's, and `words` its command line."""
    program, rest = os.path.basename(words[0].partition(" ")[0]) if words else name, words[1:]
    if runs_scripts(program):
        at = next((n for n, word in enumerate(rest) if not word.startswith("-")), None)
        called = "" if at is None else os.path.basename(rest[at]).removeprefix("_")
        # A script that is run as a program gives the process its own name.
        if at is None or called[:_NAME_CHARACTERS] != name:
            return f"{program} {script_in(program, rest)}".strip()[:_MOST_CHARACTERS]
        program, rest = called, rest[at + 1 :]
    named = rest and program not in _WITHOUT_SUBCOMMANDS and _is_subcommand(rest[0])
    named = named and MASK not in masked_command(rest[:1])
    return (f"{program} {rest[0]}" if named else program or name)[:_MOST_CHARACTERS]


def only_starts_commands(name: str, words: list[str]) -> bool:
    """Whether its children are the commands: a shell, a launcher, a wrapper or a trial's runner."""
    if _own_module(words) in _OWN_STARTERS:
        return True
    return is_shell(name, words) or is_wrapper(name, words) or _program(name, words) in STARTERS


def is_shell(name: str, words: list[str]) -> bool:
    return _program(name, words) in SHELLS


def is_launcher(name: str, words: list[str]) -> bool:
    return _program(name, words) in LAUNCHERS


def is_wrapper(name: str, words: list[str]) -> bool:
    """Whether the process is a profjob wrapper.

    One that is starting or ending has no `words`, or they are newer than its `name`.
    """
    if not words:
        return name in _OWN_NAMES
    if "--" not in words:
        return False
    program = _program(name, words)
    if name in _OWN_NAMES or program in _OWN_NAMES:
        return True
    return program.startswith("python") and script_in(program, words[1:]) in _OWN_NAMES


def is_helper(name: str, words: list[str], is_wrappers_child: bool) -> bool:
    """Whether profjob runs this process for its own ends."""
    if _own_module(words):
        return True
    if not is_wrappers_child:
        return False
    return words == ["cat"] or name == "squeue"


def _own_module(words: list[str]) -> str | None:
    """The module in `python -m slurm_profile.trials.runner`, and in the like."""
    for option, value in itertools.pairwise(words[:5]):
        if option == "-m" and value.startswith("slurm_profile."):
            return value
    return None


def _program(name: str, words: list[str]) -> str:
    program = os.path.basename(words[0].partition(" ")[0]).strip("-:") if words else name
    return "mpirun" if program.startswith(("mpirun.", "mpiexec.")) else program


def _is_subcommand(word: str) -> bool:
    """Whether a word looks like a subcommand. `sample3` is more likely a file, `a1b2c3` a key."""
    plain = word.isascii() and word.replace("-", "").replace("_", "").isalnum() and len(word) <= 24
    return plain and word[0].isalpha() and word[-1].isalpha() and sum(map(str.isdigit, word)) <= 1
