"""Read the #SBATCH options of a job script, and change some of them in place."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from slurm_profile.slurm.script.srun_options import read_parts
from slurm_profile.text.durations import parse_slurm_time
from slurm_profile.text.units import parse_count, parse_slurm_memory, slurm_memory

_SHORT = {
    "N": "nodes",
    "n": "ntasks",
    "c": "cpus-per-task",
    "G": "gpus",
    "t": "time",
    "w": "nodelist",
    "a": "array",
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
    "signal",
)
_DEFAULT_WARNING_S = 60
_WORD = re.compile(r"""(?:\\.|"[^"]*"|'[^']*'|[^\s#])+|#.*""")
_CPUS_IN_TRES = re.compile(r"(?<![\w/])(cpu[=:])(\d+)")
_SRUN = re.compile(r"(?:^|(?<=[\s;&|(/]))srun(?=[ \t])((?:\\\n|[^\n;&|])*)", re.MULTILINE)
_FOREIGN_LINE = re.compile(r"^#(PBS|BSUB)[ \t].*", re.MULTILINE)
# The options of PBS and LSF that can be corrected, and the lines that set tasks, CPUs or nodes.
_FOREIGN_OPTIONS = {
    ("PBS", "time"): re.compile(r"(?<=[\s,l])(?:walltime|p?cput)=([\d:-]+)"),
    ("PBS", "mem"): re.compile(r"(?:(?<=[\s,:])|(?<=-l))mem=(\d\w*)"),
    ("BSUB", "time"): re.compile(r"(?<=\s)-W\s*([\d:]+)"),
}
_FOREIGN_SIZE = re.compile(
    r"^#(PBS[ \t].*(nodes|select|ncpus|mppwidth|procs?)=|BSUB[ \t](.*\s)?-[nM])", re.MULTILINE
)


class BadScript(ValueError):
    """A job script that can't be corrected. The message says why."""


class _Option(NamedTuple):
    """Where an option and its value stand in the script."""

    name: str
    value: str
    start: int
    value_start: int
    end: int
    scheduler: str = "SBATCH"


class JobScript:
    def __init__(self, text: str) -> None:
        """Find the options in a script's text. Raises BadScript."""
        if not text.startswith("#!"):
            raise BadScript("its first line does not begin with #!, so sbatch would refuse it")
        self._text = text
        self._options: list[_Option] = []
        self._end_of_options = text.find("\n") + 1 or len(text)
        # The numbers of the lines whose directives sbatch passes over.
        self.ignored_lines: list[int] = []
        is_past_options = False
        for number, line in enumerate(re.finditer(r".*\n?", text), 1):
            if line[0].strip() and not line[0].lstrip().startswith("#"):
                is_past_options = True
            elif line[0].startswith("#SBATCH") and is_past_options:
                if "<<" not in text[: line.start()]:  # It may belong to a script that this writes.
                    self.ignored_lines.append(number)
            elif line[0].startswith("#SBATCH"):
                if line[0].split()[1:2] in (["hetjob"], ["packjob"]):
                    raise BadScript("it is a heterogeneous job, whose parts are judged one by one")
                self._options += _options_in(text, line.start() + len("#SBATCH"), line.end())
                self._end_of_options = line.end()
        # sbatch also reads the directives of other schedulers, anywhere, and they outrank its own.
        self.foreign_size_lines: list[int] = []
        if "--ignore-pbs" not in text[: self._end_of_options]:
            self._options += _foreign_options(text)
            sizes = _FOREIGN_SIZE.finditer(text)
            self.foreign_size_lines = [text.count("\n", 0, size.start()) + 1 for size in sizes]

    @property
    def options(self) -> dict[str, str]:
        """The options that size the job. If one is given twice, the last counts."""
        return {option.name: option.value for option in self._options}

    @property
    def warning_s(self) -> int | None:
        """How long before the limit Slurm sends its `--signal`, such as `B:USR1@600`."""
        if "signal" not in self.options:
            return None
        _, has_time, seconds = self.options["signal"].partition("@")
        return parse_count(seconds) if has_time else _DEFAULT_WARNING_S

    @property
    def srun_options(self) -> list[tuple[str, str]]:
        """The names and values of the options by which its sruns size their steps."""
        return [(option.name, option.value) for option in self._own_srun_options()]

    def changed(self, changes: Mapping[str, str | None], step_mem_factor: int = 1) -> str:
        """The script with these options set, or removed where the value is None.

        The memory that an srun gives its own step is multiplied by `step_mem_factor`.
        """
        text = self._text
        wanted = dict(changes)
        edits = []
        for option in self._options:
            if value := wanted.get(option.name):
                edits.append((option.value_start, option.end, _as_written(value, option)))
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
        edits += self._srun_edits(wanted, step_mem_factor)
        for start, end, new in sorted(edits, reverse=True):
            text = text[:start] + new + text[end:]
        return re.sub(r"(?m)^#SBATCH[ \t]*\0[\0 \t]*(#.*)?(\n|\Z)", "", text).replace("\0", "")

    def _srun_edits(
        self, wanted: Mapping[str, str | None], mem_factor: int
    ) -> Iterator[tuple[int, int, str]]:
        """Edits of the sruns' own options.

        A step that had all of the job keeps that. A step fails if it asks for more than the job.
        """
        for option in self._own_srun_options():
            name = option.name
            size = _size(name, option.value)
            old = self.options.get(name, "")
            new = wanted.get(name)
            if not size:
                # Slurm's own variables follow the request, and the script's do not.
                if new and "$" in option.value and "SLURM_" not in option.value:
                    yield option.value_start, option.end, new
                continue
            if new and (size == _size(name, old) or 0 < _size(name, new) < size):
                yield option.value_start, option.end, new
            elif name.startswith("mem") and mem_factor > 1:
                most = _size(name, new or old) or math.inf
                yield option.value_start, option.end, slurm_memory(min(mem_factor * size, most))

    def _own_srun_options(self) -> Iterator[_Option]:
        text = self._text
        for srun in _SRUN.finditer(text, self._end_of_options):
            if "#" not in text[text.rfind("\n", 0, srun.start()) + 1 : srun.start()]:
                yield from _srun_options(text, srun)


def with_srun_cpus(text: str) -> str:
    """The script with `-c` on each srun that has none."""

    def with_cpus(srun: re.Match[str]) -> str:
        if "#" in text[text.rfind("\n", 0, srun.start()) + 1 : srun.start()]:
            return srun[0]
        if any(option.name == "cpus-per-task" for option in _srun_options(text, srun)):
            return srun[0]
        return f"srun -c $SLURM_CPUS_PER_TASK{srun[1]}"

    return _SRUN.sub(with_cpus, text)


def _srun_options(text: str, srun: re.Match[str]) -> Iterator[_Option]:
    """An srun's own options, without those of its program."""
    words = [word for word in _WORD.finditer(text, *srun.span(1)) if word[0] != "\\"]
    parts = read_parts([word[0] for word in words])
    if places := [part.program for part in parts if part.program is not None]:
        yield from _options_in(text, srun.start(1), words[places[0]].start())


def _foreign_options(text: str) -> Iterator[_Option]:
    for line in _FOREIGN_LINE.finditer(text):
        for (scheduler, name), pattern in _FOREIGN_OPTIONS.items():
            if scheduler == line[1]:
                for found in pattern.finditer(text, *line.span()):
                    yield _Option(name, found[1], found.start(), *found.span(1), scheduler)


def _as_written(value: str, option: _Option) -> str:
    """A value of sbatch's, in the form of the scheduler whose option it replaces."""
    if option.scheduler == "SBATCH":
        return value
    if option.name == "mem":
        return f"{value.lower()}b"
    minutes = math.ceil((parse_slurm_time(value) or 0) / 60)
    return (
        str(minutes) if option.scheduler == "BSUB" else f"{minutes // 60:02}:{minutes % 60:02}:00"
    )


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
