"""Find out, before a probe is submitted, how its progress will be read."""

import itertools
import os
import re
import shlex
import tomllib
from collections.abc import Mapping
from importlib import resources
from typing import Any

from slurm_profile.errors import ProfjobError
from slurm_profile.settings.progress import Pattern
from slurm_profile.text.units import parse_count
from slurm_profile.text.words import either, printable

RATE = "rate"
MARKS = "marks"
OWN = "--progress"
_MARKING = re.compile(r"profjob\s+mark\b|(?s:slurm_profile.*\b(?:mark|phase)\()")
_MOST_BYTES = 1 << 20
_MOST_FILES = 12
_PLAIN_KEYS = ("unit", "option", "advice", "relative")


def find_signal(
    command: list[str], workdir: str, chosen: str | None, rate: str | None, own: Mapping[str, Any]
) -> tuple[str, Pattern | None]:
    """Find how a command shows its progress: a name, and a pattern if its output has steps.

    `own` has the patterns from the settings.
    """
    patterns = known_patterns(own)
    if chosen == MARKS:
        return MARKS, None
    if chosen:
        return (chosen, patterns[chosen]) if chosen in patterns else (OWN, _typed(chosen, patterns))
    if rate:
        return RATE, None
    words = words_of(command, workdir)
    scripts = "\n".join(scripts_of(command, workdir))
    names = {os.path.basename(word) for word in words}
    for name, pattern in reversed(patterns.items()):
        if pattern.program and any(re.fullmatch(pattern.program, each) for each in names):
            _check_input(name, pattern, words, workdir)
            return name, pattern
    if _MARKING.search(f"{shlex.join(command)}\n{scripts}"):
        return MARKS, None
    for name, pattern in reversed(patterns.items()):
        if pattern.script and re.search(pattern.script, f"{' '.join(command)}\n{scripts}"):
            return name, pattern
    raise ProfjobError(
        "a probe needs to see the command's progress, and none was found. Nothing was submitted\n"
        "If it prints a step counter, say how: --progress 'step (\\d+)', with --work STEPS for "
        "the whole run.\nIf it prints a rate, use --rate. Or have it call `profjob mark step` for "
        f"each step.\n--progress also takes {either([*patterns, MARKS])}."
    )


def known_patterns(own: Mapping[str, Any]) -> dict[str, Pattern]:
    """The built-in patterns of progress, with those from the settings (`own`) laid over them."""
    tables = tomllib.loads((resources.files(__package__) / "progress.toml").read_text())
    patterns = {}
    for name in tables | dict(own):
        table = tables.get(name, {}) | dict(own.get(name, {}))
        where = f"the setting [progress.{printable(name)}]"
        if unknown := [key for key in table if key not in Pattern._fields]:
            raise ProfjobError(f"{where} has the unknown key `{printable(unknown[0])}`")
        if "step" not in table:
            raise ProfjobError(f"{where} needs a `step`")
        for key in table.keys() - set(_PLAIN_KEYS):
            _check_regex(table[key], f"`{key}` in {where}", key in ("step", "total", "input_total"))
        patterns[name] = Pattern(**table)
    return patterns


def with_option(command: list[str], workdir: str, name: str, pattern: Pattern | None) -> list[str]:
    """The command, with any option without which it would print no steps."""
    if not (pattern and pattern.option) or pattern.option in words_of(command, workdir):
        return command
    if any(re.fullmatch(pattern.program or "", os.path.basename(word)) for word in command):
        return [*command, pattern.option]
    raise ProfjobError(
        f"{printable(name)} prints its progress only with `{printable(pattern.option)}`\n"
        "Add that where the script runs it. Nothing was submitted."
    )


def total_in_input(pattern: Pattern, command: list[str], workdir: str) -> int | None:
    """The whole run's steps, if its input file says so plainly."""
    words = words_of(command, workdir)
    text = _input(pattern, words, workdir)
    if not (text and pattern.input_total) or re.search(pattern.input_unsure or "(?!)", text, re.M):
        return None
    values = dict(re.findall(pattern.input_variable or "(?!)", text, re.M))
    for at, word in enumerate(words[:-2]):
        if re.fullmatch(pattern.variable_option or "(?!)", word):
            values[words[at + 1]] = words[at + 2]
    found = re.findall(pattern.input_total, text, re.M)
    counts = [parse_count(values.get(each.strip("${}"), each)) for each in found]
    return None if None in counts else sum(filter(None, counts)) or None


def words_of(command: list[str], workdir: str) -> list[str]:
    """A command's words, and the words in its `sh -c` code and its shell scripts."""
    shell = (text for text in scripts_of(command, workdir) if re.match(r"#!.*sh\b|(?!#!)", text))
    lines = (
        re.sub(r"(?m)(^|\s)#.*", "", text) for text in shell if not re.search(r"(?m)^import ", text)
    )
    return [word for text in (*command, *lines) for word in _words(text, workdir)]


def _words(text: str, workdir: str) -> list[str]:
    if os.path.isfile(os.path.join(workdir, text)):
        return [text]
    return [word.strip("'\";") for word in text.split()]


def scripts_of(command: list[str], workdir: str) -> list[str]:
    words = [word for text in command for word in _words(text, workdir)][:_MOST_FILES]
    named = (w for n, w in enumerate(words) if not n or w.endswith((".sh", ".py", ".R", ".jl")))
    return list(filter(None, (_text(os.path.join(workdir, word)) for word in named)))


def _input(pattern: Pattern, words: list[str], workdir: str) -> str | None:
    pairs = itertools.pairwise(words)
    options = f"<|{pattern.input_option}" if pattern.input_option else "(?!)"
    path = next((path for option, path in pairs if re.fullmatch(options, option)), None)
    return path and _text(os.path.join(workdir, path))


def _check_input(name: str, pattern: Pattern, words: list[str], workdir: str) -> None:
    text = _input(pattern, words, workdir)
    if text and pattern.input_needs and not re.search(pattern.input_needs, text, re.M):
        raise ProfjobError(
            f"with this input, {printable(name)} prints no progress. Nothing was submitted\n"
            f"{pattern.advice}"
        )


def _text(path: str) -> str | None:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return None
    with open(path, "rb") as file:
        data = file.read(_MOST_BYTES)
    return None if b"\0" in data else data.decode("utf-8-sig", "replace")


def _typed(text: str, patterns: Mapping[str, Pattern]) -> Pattern:
    _check_regex(text, "--progress", True, f" Or name one of {either([*patterns, MARKS])}.")
    return Pattern(text)


def _check_regex(text: str, where: str, counts: bool, hint: str = "") -> None:
    try:
        groups = re.compile(text).groups
    except (re.error, RecursionError, OverflowError) as error:
        raise ProfjobError(f"{where} is no regular expression: {printable(str(error))}") from None
    if counts and not groups:
        raise ProfjobError(
            f"{where} needs brackets around the number, as in 'step (\\d+)', not "
            f"`{printable(text)}`.{hint}"
        )
