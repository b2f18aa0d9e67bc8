"""What the script of a running job sets that Slurm does not report.

Only numbers and the names of options are kept, since a script may hold secrets.
"""

import os
import re
from collections.abc import Iterator, Mapping

from slurm_profile.slurm.config.node_types import slurmd_spool
from slurm_profile.slurm.environment import Request
from slurm_profile.slurm.script.array_ranges import task_ranges
from slurm_profile.slurm.script.job_script import BadScript, JobScript
from slurm_profile.system.program_names import is_housekeeping
from slurm_profile.text.units import parse_count, parse_slurm_memory, slurm_memory

# A longer script is not read, since that would cost the job time.
_MOST_BYTES = 32_768
_HERE_DOCUMENT = r"""(?ms)(<<-?[ \t]*['"\\]?(\w+)['"]?[^\n]*)(\n.*?^\t*\2$)"""
_QUOTED = r"""\\.|"(?:\\.|[^"\\])*"|'[^']*'|`[^`]*`"""
# Arithmetic, a command's output or an array, and a test.
_BRACKETED = r"\$?\(\(.{0,200}?\)\)|[$=]\([^)]*\)|\[\[.{0,200}?\]\]"
_WORD = rf"(?:(?!\\\n)(?:{_QUOTED}|{_BRACKETED}|[<>]&|&>|[^\s;&|()]))+"
_TOKEN = rf"(?s)\\\n|#[^\n]*|{_WORD}|\(\s*\)|[;&|()\n]"
_SEPARATORS = (";", "&", "|", "(", "\n")
# A command follows these.
_KEYWORDS = ("if", "then", "else", "elif", "while", "until", "do", "{", "!", "time")


def read_running_script(job_id: str, node: str) -> str:
    """The copy that slurmd keeps on the job's first node. Elsewhere it is empty."""
    number = parse_count(job_id) or 0
    path = os.path.join(slurmd_spool(node), f"job{number:05}", "slurm_script")
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except OSError:
        return ""
    return data.decode("utf-8", "replace") if len(data) <= _MOST_BYTES else ""


def settings_in(text: str, env: Mapping[str, str]) -> Request:
    """The parts of a request that only its script tells."""
    try:
        script = JobScript(text)
    except BadScript:
        return Request()
    written_tasks = sum(map(len, task_ranges(script.options.get("array", ""))))
    tasks = parse_count(env.get("SLURM_ARRAY_TASK_COUNT")) or written_tasks
    return Request(
        warning_s=script.warning_s,
        srun_form=_srun_form(script) or None,
        is_array_part=1 if tasks < written_tasks else None,
    )


def _srun_form(script: JobScript) -> str:
    """The options that the script's sruns set for their steps. `mem` has its largest value."""
    options = script.srun_options
    # A value from Slurm's own variables follows the request.
    words = sorted({name for name, value in options if "SLURM_" not in value})
    sizes = [parse_slurm_memory(value) or 0 for name, value in options if name == "mem"]
    if sizes and all(sizes):
        words[words.index("mem")] = f"mem={slurm_memory(max(sizes))}"
    return " ".join(words)


def unwrapped_line(text: str) -> int | None:
    """The first line on which a shell script runs a program of any size without profjob."""
    if not re.match(r"#!.*[/ ](ba|da|z|k)?sh\b", text) or "profjob" in text.partition("\n")[0]:
        return None
    text = re.sub(_HERE_DOCUMENT, lambda found: found[1] + "\n" * found[3].count("\n"), text)
    # The commands of a function are looked at where it is defined.
    functions = set(re.findall(r"(?m)^[ \t]*(?:function[ \t]+)?([\w-]+)[ \t]*(?:\(\)|\{)", text))
    has_begun = False
    for line, words in _commands(text):
        if any("profjob" in word.rpartition("/")[2].lower() for word in words):
            if words[0] == "exec":
                return None
            has_begun = True
            continue
        # A file that is sourced before the work only sets that up.
        is_sourced_late = has_begun and words[0] in ("source", ".")
        if is_sourced_late or not (words[0] in functions or is_housekeeping(words)):
            return line
    return None


def _code_in(word: str, words_before: list[str]) -> list[str]:
    """The commands within a word: a trap's, and those whose output it stands for."""
    if words_before == ["trap"] and word[0] in "'\"":
        return [word[1:-1]]
    if word.startswith("'"):
        return []
    return [plain or old for plain, old in re.findall(r"\$\(([^()]+)\)|`([^`]+)`", word)]


def _commands(text: str) -> Iterator[tuple[int, list[str]]]:
    """Each simple command's line and words, without keywords, assignments and redirections."""
    words: list[str] = []
    start = 0
    cases = 0
    is_file = False
    for token in re.finditer(_TOKEN, text + "\n"):
        word = token[0]
        if word.startswith(("#", "\\\n")) or (word == "|" and cases):
            continue
        for code in _code_in(word, words):
            line = text.count("\n", 0, token.start()) + 1
            yield from ((line, inner) for _, inner in _commands(code))
        if word in _SEPARATORS or (word == ")" and not cases):
            if words:
                yield text.count("\n", 0, start) + 1, words
                cases += {"case": 1, "esac": -1}.get(words[0], 0)
            words = []
        elif re.fullmatch(r"\(\s*\)|\)", word):  # The words were a function's name, or a pattern.
            words = []
        elif is_file or re.match(r"\d*[<>]|&>", word):
            is_file = word[-1] in "<>"
        elif words:
            words.append(word)
        elif word not in _KEYWORDS and not re.match(r"\w+(\[.*\])?\+?=|\(\(|\[\[", word):
            words = [word]
            start = token.start()
