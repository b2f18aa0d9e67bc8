"""Read the #SBATCH options of a job script, and change some of them in place."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from slurm_profile.slurm.script.srun_options import read_parts
from slurm_profile.text.units import parse_count, parse_slurm_memory

_SHORT = {
    "N": "nodes",
    "n": "ntasks",
    "c": "cpus-per-task",
    "G": "gpus",
    "t": "time",
    "w": "nodelist",
}
_ALIASES = {"tasks": "ntasks", "tasks-per-node": "ntasks-per-node"}
_KNOWN = (
    *_SHORT.values(),
    "ntasks-per-node",
    "ntasks-per-gpu",
    "cpus-per-gpu",
    "mincpus",
    "exclusive",
    "tres-per-task",
    "gres",
    "gpus-per-node",
    "gpus-per-task",
    "gpus-per-socket",
    "mem",
    "mem-per-cpu",
    "mem-per-gpu",
    "time-min",
)
_WORD = re.compile(r"""(?:\\.|"[^"]*"|'[^']*'|[^\s#])+|#.*""")
_CPUS_IN_TRES = re.compile(r"(?<![\w/])(cpu[=:])(\d+)")
_SRUN = re.compile(r"(?:^|(?<=[\s;&|(/]))srun(?=[ \t])((?:\\\n|[^\n;&|])*)", re.MULTILINE)


class BadScript(ValueError):
    """A job script that can't be corrected. The message says why."""


class _Option(NamedTuple):
    """Where an option and its value stand in the script."""

    name: str
    value: str
    start: int
    value_start: int
    end: int


class JobScript:
    def __init__(self, text: str) -> None:
        """Find the options in a script's text. Raises BadScript."""
        if not text.startswith("#!"):
            raise BadScript("its first line does not begin with #!, so sbatch would refuse it")
        self._text = text
        self._options: list[_Option] = []
        self._end_of_options = text.find("\n") + 1 or len(text)
        # sbatch reads up to the first command.
        for line in re.finditer(r".*\n?", text):
            if line[0].strip() and not line[0].lstrip().startswith("#"):
                break
            if line[0].startswith("#SBATCH"):
                if line[0].split()[1:2] in (["hetjob"], ["packjob"]):
                    raise BadScript("it is a heterogeneous job, whose parts are judged one by one")
                self._options += _options_in(text, line.start() + len("#SBATCH"), line.end())
                self._end_of_options = line.end()

    @property
    def options(self) -> dict[str, str]:
        """The options that size the job. If one is given twice, the last counts."""
        return {option.name: option.value for option in self._options}

    def changed(self, changes: Mapping[str, str | None]) -> str:
        """The script with these options set, or removed where the value is None."""
        text = self._text
        wanted = dict(changes)
        edits = []
        for option in self._options:
            if value := wanted.get(option.name):
                edits.append((option.value_start, option.end, value))
            elif option.name in wanted:
                edits.append(_removal(text, option))
        added = [name for name, value in wanted.items() if value and name not in self.options]
        count = wanted.get("cpus-per-task")
        for option in self._options:
            if count and option.name == "tres-per-task" and _CPUS_IN_TRES.search(option.value):
                value = _CPUS_IN_TRES.sub(rf"\g<1>{count}", option.value)
                edits.append((option.value_start, option.end, value))
                added = [name for name in added if name != "cpus-per-task"]
        if added:
            lines = "".join(f"#SBATCH --{name}={wanted[name]}\n" for name in added)
            at = self._end_of_options
            edits.append((at, at, lines if text[:at].endswith("\n") else f"\n{lines}"))
        edits += self._lower_sruns(wanted)
        for start, end, new in sorted(edits, reverse=True):
            text = text[:start] + new + text[end:]
        return re.sub(r"(?m)^#SBATCH[ \t]*\0[\0 \t]*(#.*)?(\n|\Z)", "", text).replace("\0", "")

    def _lower_sruns(self, wanted: Mapping[str, str | None]) -> Iterator[tuple[int, int, str]]:
        """Edits that lower an srun's own options, since a step fails if it asks for more than the
        job.
        """
        text = self._text
        for srun in _SRUN.finditer(text, self._end_of_options):
            if "#" in text[text.rfind("\n", 0, srun.start()) + 1 : srun.start()]:
                continue
            words = [w for w in _WORD.finditer(text, *srun.span(1)) if w[0] != "\\"]
            parts = read_parts([word[0] for word in words])
            places = [part.program for part in parts if part.program is not None]
            if not places:
                continue
            for option in _options_in(text, srun.start(1), words[places[0]].start()):
                new = wanted.get(option.name)
                sizes = [_size(option.name, value or "") for value in (option.value, new)]
                if new and 0 < sizes[1] < sizes[0]:
                    yield option.value_start, option.end, new


def _options_in(text: str, start: int, end: int) -> Iterator[_Option]:
    words = [word for word in _WORD.finditer(text, start, end) if word[0][0] != "#"]
    for word, following in zip(words, [*words[1:], None], strict=False):
        flag, equals, _ = word[0].partition("=")
        is_long = flag.startswith("--")
        name = None
        if is_long:
            name = _whole_name(flag[2:])
        elif flag.startswith("-"):
            name = _SHORT.get(flag[1:2])
        value_start = word.start() + (len(flag) + 1 if is_long else 2)
        stop = word.end()
        is_value_apart = not equals if is_long else len(word[0]) == 2
        if name == "exclusive" and not equals:
            value_start = stop
        elif following and is_value_apart:
            value_start, stop = following.span()
        value = text[value_start:stop].strip("\"'")
        # `--exclusive` with a value such as `user` holds no more CPUs than the job asks for.
        if name and (value in ("", "topo") if name == "exclusive" else value):
            yield _Option(name, value, word.start(), value_start, stop)


def _whole_name(name: str) -> str | None:
    """The whole name of a long option. sbatch takes any start of a name that fits only one."""
    if name in _ALIASES:
        return _ALIASES[name]
    if name in _KNOWN:
        return name
    longer = [whole for whole in _KNOWN if whole.startswith(name)]
    return longer[0] if len(longer) == 1 else None


def _removal(text: str, option: _Option) -> tuple[int, int, str]:
    """The edit that removes an option. It leaves a NUL, by which an emptied line is found later."""
    return len(text[: option.start].rstrip(" \t")), option.end, "\0"


def _size(name: str, value: str) -> int:
    if name.startswith("mem"):
        return parse_slurm_memory(value) or 0
    return parse_count(value.rpartition(":")[2]) or 0 if name != "time" else 0
