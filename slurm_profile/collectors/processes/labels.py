"""Name a command by its program, with its subcommand or script. No other argument is kept."""

import os

from slurm_profile.system.program_names import COPIERS, SHELLS, STARTERS, runs_scripts, script_in
from slurm_profile.system.secrets import MASK, masked_command

# Their first argument is a file, a pattern or a value, however much it looks like a subcommand.
_WITHOUT_SUBCOMMANDS = {
    *COPIERS,
    *("cat", "zcat", "echo", "printf", "grep", "sed", "awk", "gawk", "mawk", "sort", "head"),
    *("tail", "tee", "wc", "cut", "tr", "uniq", "yes", "ls", "rm", "mkdir", "touch", "find"),
    *("gzip", "pigz", "bgzip", "bzip2", "xz", "zstd", "gunzip", "md5sum", "sha256sum", "ssh"),
}
_MOST_CHARACTERS, _NAME_CHARACTERS = 64, 15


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
    """Whether it is a shell, a launcher or profjob's wrapper, whose children are the commands."""
    return is_shell(name, words) or is_wrapper(name, words) or _program(name, words) in STARTERS


def is_shell(name: str, words: list[str]) -> bool:
    return _program(name, words) in SHELLS


def is_wrapper(name: str, words: list[str]) -> bool:
    return name in ("profjob", "_profjob") and "--" in words


def is_wrappers_helper(name: str, words: list[str]) -> bool:
    """For a child of a wrapper."""
    ours = any(word.startswith("slurm_profile.") for word in words[:5])
    return ours or words == ["cat"] or name in ("squeue", "py-spy")


def _program(name: str, words: list[str]) -> str:
    program = os.path.basename(words[0].partition(" ")[0]).strip("-:") if words else name
    return "mpirun" if program.startswith(("mpirun.", "mpiexec.")) else program


def _is_subcommand(word: str) -> bool:
    """`sample3` and `a1b2c3` are more likely a file and a key."""
    plain = word.isascii() and word.replace("-", "").replace("_", "").isalnum() and len(word) <= 24
    return plain and word[0].isalpha() and word[-1].isalpha() and sum(map(str.isdigit, word)) <= 1
