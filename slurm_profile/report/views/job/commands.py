"""A job's commands, as a table and as bars along its time."""

from collections.abc import Callable

from slurm_profile.analysis.evidence.commands import Commands
from slurm_profile.model.command_run import COMPUTE, COPY, IDLE, SHORT, CommandRun, Unattributed
from slurm_profile.report.views.parts import Bar, Columns, Table, table_of
from slurm_profile.report.views.unknowns import with_reason
from slurm_profile.text.units import MIB, UNKNOWN, show_bytes, show_duration, show_number

GAP, UNATTRIBUTED = "(no command)", "(unattributed)"
# The word for each kind of command, and the number of its colour.
KINDS = {COMPUTE: ("computing", 0), COPY: ("copying", 4), IDLE: ("idle", 1)}
# Unattributed use is shown if it is this share of the commands' own, and these amounts.
_NOTABLE_SHARE = 0.01
_NOTABLE_CPU_S = 0.05
_NOTABLE_BYTES = MIB
# Times are known to a tick, which is too much of a command that is briefer than this.
_TIMED_S = 0.2
_NOT_TOLD_APART = "The commands' use could not be told apart."


def command_table(commands: Commands, most: int | None = None) -> Table | None:
    """Up to `most` commands, in order of time. A job of one command has no table."""
    rows = _with_gaps(commands)
    if len(rows) < 2:
        return None
    shown, remark = _chosen(rows, most), ""
    if left_out := len(rows) - len(shown):
        remark = f"And {left_out:,} more, which the full page lists."
    if (rest := commands.unattributed) and _is_notable(rest, commands.runs):
        row = CommandRun(UNATTRIBUTED, "", 0, 0, 0, rest.cpu_s)
        shown.append(row._replace(read_bytes=rest.read_bytes, written_bytes=rest.written_bytes))
    slowest = commands.slowest_stages()

    def title(run: CommandRun) -> str:
        text = _title(run)
        if run.kind == COPY:
            text += " (copy)"
        if (run.pipeline, run.command) in slowest:
            text += " (slowest stage)"
        return text

    columns: Columns[CommandRun] = {
        "Command": title,
        "Start": _blank_in([UNATTRIBUTED], lambda run: show_duration(round(run.start_s, 1))),
        "Time": _blank_in([UNATTRIBUTED], lambda run: show_duration(round(run.elapsed_s, 2))),
        "Busy cores": _busy_cores,
        "Peak memory": _blank_in([GAP, UNATTRIBUTED], lambda run: show_bytes(run.mem_bytes)),
        "Read": _blank_in([GAP], lambda run: _size(run.read_bytes, bool(run.io_is_lower_bound))),
        "Written": _blank_in(
            [GAP], lambda run: _size(run.written_bytes, run.written_is_lower_bound)
        ),
    }
    return table_of("Commands", shown, columns, remark)


def command_bars(commands: Commands) -> list[Bar]:
    rows, bars = _with_gaps(commands), []
    if len(rows) < 2:
        return []
    for run in rows:
        word, colour = KINDS[IDLE if run.command == GAP else run.kind]
        text = f"{_title(run)}: {show_duration(run.elapsed_s)}, {word}"
        bars.append(Bar(run.start_s, run.end_s, colour, text, run.command))
    return bars


def _chosen(rows: list[CommandRun], most: int | None) -> list[CommandRun]:
    """The largest reader, the largest writer and the longest of the others, in their order."""
    reader = max(rows, key=lambda run: (run.read_bytes or 0, run.elapsed_s))
    writer = max(rows, key=lambda run: (run.written_bytes or 0, run.elapsed_s))
    ranked = sorted(rows, key=lambda run: (run not in (reader, writer), -run.elapsed_s))
    return [run for run in rows if run in ranked[:most]]


def _is_notable(rest: Unattributed, runs: list[CommandRun]) -> bool:
    floors = {
        "cpu_s": _NOTABLE_CPU_S,
        "read_bytes": _NOTABLE_BYTES,
        "written_bytes": _NOTABLE_BYTES,
    }
    for name, floor in floors.items():
        listed = sum(getattr(run, name) or 0 for run in runs)
        if (getattr(rest, name) or 0) >= max(_NOTABLE_SHARE * listed, floor):
            return True
    return False


def _blank_in(
    commands: list[str], show: Callable[[CommandRun], str]
) -> Callable[[CommandRun], str]:
    """A column that is empty in the rows with these names."""
    return lambda run: "" if run.command in commands else show(run)


def _busy_cores(run: CommandRun) -> str:
    if run.command == UNATTRIBUTED:  # It has no time of its own to divide by.
        return f"{show_duration(round(run.cpu_s, 2))} of CPU"
    if run.elapsed_s < _TIMED_S:
        return show_number(None)
    cores = round(run.cores, 2)
    return _at_least(cores, show_number) if run.cpu_is_lower_bound else show_number(cores)


def _size(size_bytes: float | None, is_lower_bound: bool) -> str:
    if size_bytes is not None and is_lower_bound:
        return _at_least(size_bytes, show_bytes)
    return show_bytes(size_bytes)


def _at_least(bound: float, show: Callable[[float], str]) -> str:
    """A lower bound's cell. A bound of 0 says nothing, so the figure is then unknown."""
    return f"at least {show(bound)}" if bound else with_reason(UNKNOWN, _NOT_TOLD_APART)


def _title(run: CommandRun) -> str:
    if run.command == SHORT or run.runs == 1:
        return run.command
    if run.runs == 0:
        return f"{run.command} (many short runs)"
    return f"{run.command} (×{run.runs:,})"


def _with_gaps(commands: Commands) -> list[CommandRun]:
    rows = list(commands.runs)
    for start_s, end_s in commands.gaps:
        place = sum(run.start_s < start_s for run in rows)
        rows.insert(place, CommandRun(GAP, "", start_s, end_s, end_s - start_s, 0.0))
    return rows
