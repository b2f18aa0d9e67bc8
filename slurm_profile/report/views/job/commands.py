"""A job's commands, as a table and as bars along its time."""

from slurm_profile.analysis.evidence.commands import Commands
from slurm_profile.model.command_run import COMPUTE, COPY, IDLE, SHORT, CommandRun
from slurm_profile.report.views.parts import Bar, Columns, Table, table_of
from slurm_profile.text.units import show_bytes, show_duration, show_number

GAP = "(no command)"
KINDS = {COMPUTE: ("computing", 0), COPY: ("copying", 4), IDLE: ("idle", 1)}


def command_table(commands: Commands, most: int | None = None) -> Table | None:
    """At `most` so many of the longest. A job of one command needs none."""
    rows = _with_gaps(commands)
    if len(rows) < 2:
        return None
    longest = sorted(rows, key=lambda run: -run.elapsed_s)[:most]
    slowest = commands.slowest_stages()

    def title(run: CommandRun) -> str:
        marks = ["copy"] * (run.kind == COPY)
        marks += ["slowest stage"] * ((run.pipeline, run.command) in slowest)
        return _title(run) + "".join(f" ({mark})" for mark in marks)

    columns: Columns[CommandRun] = {
        "Command": title,
        "Start": lambda run: show_duration(round(run.start_s, 1)),
        "Time": lambda run: show_duration(round(run.elapsed_s, 2)),
        "Busy cores": lambda run: show_number(round(run.cores, 2) if _is_timed(run) else None),
        "Peak memory": lambda run: "" if run.command == GAP else show_bytes(run.mem_bytes),
        "Read": lambda run: "" if run.command == GAP else show_bytes(run.read_bytes),
        "Written": lambda run: "" if run.command == GAP else show_bytes(run.written_bytes),
    }
    remark = f"The longest {len(longest)} of {len(rows)}." * (len(longest) < len(rows))
    return table_of("Commands", [run for run in rows if run in longest], columns, remark)


def command_bars(commands: Commands) -> list[Bar]:
    rows, bars = _with_gaps(commands), []
    for run in rows if rows[1:] else ():
        label, place = KINDS[IDLE if run.command == GAP else run.kind]
        text = f"{_title(run)}: {show_duration(run.elapsed_s)}, {label}"
        bars.append(Bar(run.start_s, run.end_s, place, text, run.command))
    return bars


def _is_timed(run: CommandRun) -> bool:
    """Times are known to a tick, which is too much of a very brief command."""
    return run.elapsed_s >= 0.2


def _title(run: CommandRun) -> str:
    if run.runs == 0 and run.command != SHORT:
        return f"{run.command} (many short runs)"
    return run.command + f" (×{run.runs:,})" * (run.runs > 1 and run.command != SHORT)


def _with_gaps(commands: Commands) -> list[CommandRun]:
    rows = list(commands.runs)
    for start_s, end_s in commands.gaps:
        place = sum(run.start_s < start_s for run in rows)
        rows.insert(place, CommandRun(GAP, "", start_s, end_s, end_s - start_s, 0.0))
    return rows
