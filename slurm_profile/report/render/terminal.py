"""Jobs and comparisons for the terminal. Users' text is always `Text`, never markup."""

import math
import time
from collections.abc import Mapping, Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from slurm_profile.analysis.compare.comparison import Comparison
from slurm_profile.analysis.evidence.commands import commands_of
from slurm_profile.analysis.findings import COSTLY, CRITICAL, MINOR, WARNING
from slurm_profile.model.job import TABLE, Job
from slurm_profile.report.render.records import squeeze
from slurm_profile.report.views.comparison import scaling as scaling_view
from slurm_profile.report.views.comparison import summary as comparison_view
from slurm_profile.report.views.comparison.tables import tables
from slurm_profile.report.views.job import facts as job_facts
from slurm_profile.report.views.job import gpu_facts, machine_use, time_use, wall
from slurm_profile.report.views.job import summary as job_view
from slurm_profile.report.views.job.commands import command_table
from slurm_profile.report.views.job.ending import ending
from slurm_profile.report.views.job.phases import phases_of
from slurm_profile.report.views.parts import Facts, Split, Verdict
from slurm_profile.report.views.parts import Table as ViewTable
from slurm_profile.report.views.unknowns import Unknowns, unknowns_of
from slurm_profile.settings.loading import Settings
from slurm_profile.slurm import states
from slurm_profile.text.units import show_bytes, show_duration, show_number, show_percent
from slurm_profile.text.words import counted, listed, printable

_BAR_CELLS = 20
_MOST_FUNCTIONS = 3
_MOST_COMMANDS = 12
_PATTERNS = list(zip("█▒▓▄▀░", ("cyan", "red", "green", "magenta", "yellow", "dim"), strict=True))
_ANY_WIDTH = 1 << 16
_SPARKS = "▁▂▃▄▅▆▇█"
_STYLES = {CRITICAL: "bold red", COSTLY: "bold red", WARNING: "bold yellow", MINOR: ""}


def job_screen(
    job: Job, settings: Settings, log_lines: Mapping[str, list[str]] | None = None
) -> RenderableType:
    """`log_lines` say why the job failed, by file. Only its owner may be shown them."""
    title = f"Job {job.label} ({job.name})"
    unknowns = unknowns_of(job)
    if job.source == TABLE:
        (facts,) = job_facts.reported_facts(job, settings)[1]
        grid = _grid(unknowns.facts(facts))
        return Group(_text(title, "bold"), *map(_text, job.notes), "", grid, *_unknown(unknowns))
    verdict = job_view.verdict_of(job, settings)
    where = f" on {job.partition}" if job.partition else ""
    if job.partition and job.nodes:
        where += f", {counted(job.nodes, 'node')}"
    parts: list[RenderableType] = [_text(f"{title} {ending(job)}{where}", "bold")]
    if job.command:
        parts.append(_text(job.command, "dim"))
    parts += ["", _gauges(job, settings, unknowns), ""]
    parts += _job_details(job, settings, verdict, unknowns)
    # The title says how a job failed, and a finding has its own headline.
    is_headline_said = job.state != states.COMPLETED or verdict.findings
    parts += _verdict(verdict)[1:] if is_headline_said else _verdict(verdict)
    for path, lines in (log_lines or {}).items():
        parts += ["", _text(f"From {path}:"), *(_text(f"  {line}", "red") for line in lines)]
    return Group(
        *parts, *_unknown(unknowns), "", _text(f"Full page: profjob report {job.label}", "dim")
    )


def _job_details(
    job: Job, settings: Settings, verdict: Verdict, unknowns: Unknowns
) -> list[RenderableType]:
    """The facts and tables between a job's gauges and its verdict."""
    parts: list[RenderableType] = []
    facts = machine_use.mount_facts(job) + machine_use.energy_facts(job, settings.carbon)
    facts += machine_use.counter_facts(job)
    if more := unknowns.facts(facts):
        parts += [_grid(more), ""]
    if script := command_table(commands_of(job), _MOST_COMMANDS):
        parts.append(_known(script, unknowns))
        if script.remark:
            parts.append(_text(script.remark, "dim"))
        parts.append("")
    parts += _time_details(job, verdict)
    if job.throughput:
        parts += [_grid(unknowns.facts(job_facts.work_facts(job, settings))), ""]
    if job.gpu_uses:
        rows = [gpu_facts.gpu_row(gpu) for gpu in job.gpu_uses[:16]]
        gpus = ViewTable("", list(gpu_facts.HEADINGS), rows)
        parts += [_known(gpus, unknowns, gpu_facts.WHYS), ""]
    for marked in phases_of(job):
        parts += [_known(marked.table, unknowns), ""]
    return parts


def _time_details(job: Job, verdict: Verdict) -> list[RenderableType]:
    parts: list[RenderableType] = []
    for split in filter(None, [verdict.wall, verdict.split]):
        parts += [_text(split.sentence), _split(split), ""]
    line_tables = [wall.wait_table(job, _MOST_FUNCTIONS)]
    if wall.has_notable_line(job):
        line_tables.append(wall.memory_table(job, _MOST_FUNCTIONS))
    for lines in line_tables:
        if lines.rows:
            parts += [_filled([lines.title, *lines.headings[1:]], lines.rows), ""]
    if job.profile:
        for table in time_use.function_tables(job.profile, _MOST_FUNCTIONS)[:1]:
            parts += [_filled([table.title, *table.headings[1:]], table.rows), ""]
    return parts


def live_screen(job: Job, settings: Settings) -> RenderableType:
    """The job so far, under its curves."""
    from slurm_profile.query.jobs.series import series_of

    if not job.recordings:
        return job_screen(job, settings)
    series = series_of(job)
    cores = series.total("cpu_cores").tolist()
    memory = series.total("mem_bytes").tolist()
    age_s = max(time.time() - max(r.heard_time for r in job.recordings), 0)
    curves = Table.grid(padding=(0, 2))
    curves.add_row("CPU", _spark(cores, job.cores), f"now {show_number(_last(cores))} cores")
    curves.add_row("Memory", _spark(memory, None), f"now {show_bytes(_last(memory))}")
    footer = _text(f"As of {age_s:.0f} s ago. Ctrl-C stops watching, not the job.", "dim")
    return Group(job_screen(job, settings), "", curves, footer)


def progress_line(job: Job) -> str:
    """One line of a running job, for a log or a pipe."""
    use = f"CPU {show_percent(job.core_efficiency)}, peak memory {show_bytes(job.mem_peak_bytes)}"
    if job.gpus:
        use += f", GPU {show_percent(job.gpu_utilization)}"
    return printable(f"{job.label} {job.state} {show_duration(job.elapsed_s)}: {use}")


def comparison_screen(
    comparison: Comparison, said: Sequence[str] = (), more: Sequence[ViewTable] = ()
) -> RenderableType:
    """A comparison for the terminal. `said` is a headline and evidence that replace its own."""
    runs = [run for group in comparison.groups for run in (*group.runs, *group.left_out)]
    unknowns = unknowns_of(max(runs, key=lambda run: len(run.recordings)))
    found = [unknowns.table(table) for table in tables(comparison)]
    shown: list[RenderableType] = [
        part for t in found for part in ("", _filled(t.headings, t.rows))
    ]
    # A few groups read best as columns, and fit a narrow terminal that way.
    if len(comparison.groups) <= 4:
        columns = [list(zip(each.headings, *each.rows, strict=True)) for each in found]
        shown = ["", _filled(columns[0][0], [row for each in columns for row in each[1:]])]
    left_out = [f"{run.label} ({run.state})" for g in comparison.groups for run in g.left_out]
    shown += _titled([*more, *scaling_view.tables(comparison)])
    if left_out:
        shown.append(_text(f"Left out of the medians: {listed(left_out, 10)}"))
    verdict = comparison_view.verdict_of(comparison, said)
    return Group(*_verdict(verdict), *shown, *_unknown(unknowns))


def verdict_screen(
    verdict: Verdict, found: Sequence[ViewTable] = (), width: int = _ANY_WIDTH
) -> RenderableType:
    return Group(*_verdict(verdict), *_titled(found, width))


def _verdict(verdict: Verdict) -> list[RenderableType]:
    shown: list[RenderableType] = [_text(verdict.headline, "bold"), *map(_text, verdict.paragraphs)]
    shown += [_text(note, "yellow") for note in verdict.notes]
    for finding in verdict.main_findings:
        tag = f"{finding.tag}: " if finding.loudness in (COSTLY, MINOR) else ""
        headline = _text(tag + finding.headline, _STYLES.get(finding.loudness, "bold"))
        shown.append(Text.assemble(headline, " ", printable(f"{finding.details} {finding.remedy}")))
    shown += [_text(f"{f.tag}: {f.headline} {f.remedy}", "dim") for f in verdict.minor_findings]
    if verdict.request:
        shown += ["", f"{verdict.request_title}:"]
        shown += [_text(f"  {line}", "cyan") for line in verdict.request_lines]
        if verdict.request_remark:
            shown.append(_text(verdict.request_remark))
    return shown


def _titled(found: Sequence[ViewTable], width: int = _ANY_WIDTH) -> list[RenderableType]:
    parts: list[RenderableType] = []
    for table in found:
        parts += ["", _text(table.title, "bold")]
        if table.rows:
            filled = _filled(table.headings, table.rows)
            squeeze(filled, table.headings, table.rows, width)
            parts.append(filled)
        if table.remark:
            parts.append(_text(table.remark, "dim"))
    return parts


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style=style)


def _table(headings: list[str], first_number: int) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(headings):
        table.add_column(
            _text(heading), justify="right" if index >= first_number else "left", overflow="fold"
        )
    return table


def _filled(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    table = _table(list(headings), 1)
    for row in rows:
        table.add_row(*map(_text, row))
    return table


def _grid(pairs: Facts) -> Table:
    grid = Table.grid(padding=(0, 2))
    for pair in pairs:
        grid.add_row(*map(_text, pair))
    return grid


def _known(table: ViewTable, unknowns: Unknowns, whys: dict[str, str] | None = None) -> Table:
    known = unknowns.table(table, whys=whys)
    return _filled(known.headings, known.rows)


def _unknown(unknowns: Unknowns) -> list[RenderableType]:
    lines = [_text(f"Not measured: {what}. {why}", "dim") for what, why in unknowns.listed]
    return ["", *lines] if lines else []


def _gauges(job: Job, settings: Settings, unknowns: Unknowns) -> Table:
    grid = Table.grid(padding=(0, 2))
    for gauge in unknowns.gauges(job_view.gauges(job)):
        if gauge.share is None:
            grid.add_row(gauge.label, gauge.amount)
            continue
        full = round(min(gauge.share, 1) * _BAR_CELLS)
        bar = Text.assemble(("█" * full, "cyan"), ("░" * (_BAR_CELLS - full), "dim"))
        grid.add_row(gauge.label, gauge.amount, bar, show_percent(gauge.share))
    facts = [
        ("Read", job_facts.show_io(job, job.read_bytes)),
        ("Written", job_facts.show_io(job, job.written_bytes)),
    ]
    for name, value in unknowns.facts([*facts, ("Cost", job_facts.show_cost(job, settings))]):
        grid.add_row(name, _text(value))
    return grid


def _split(split: Split) -> Text:
    """A bar of shares with its key. Each part has its own pattern, for terminals without colour."""
    bar = Text()
    keys = Text()
    reached = 0.0
    for part in split.parts:
        sign, style = _PATTERNS[part.place]
        reached += part.share
        bar.append(sign * (round(2 * _BAR_CELLS * reached) - len(bar)), style)
        keys.append(f"{sign} ", style).append(f"{part.label} {show_percent(part.share)}  ")
    return Text("\n").join([bar, keys[:-2]])


def _last(values: list[float]) -> float | None:
    return next((value for value in reversed(values) if not math.isnan(value)), None)


def _spark(values: list[float], top: float | None, cells: int = 48) -> str:
    """A sparkline of the values, with a gap where they are unknown."""
    step = max(len(values) / cells, 1)
    chunks = [values[int(i * step) : int((i + 1) * step)] for i in range(min(len(values), cells))]
    peaks = [max((v for v in chunk if not math.isnan(v)), default=None) for chunk in chunks]
    top = max([top or 0, *filter(None, peaks)]) or 1
    return "".join(
        " " if p is None else _SPARKS[round(p / top * (len(_SPARKS) - 1))] for p in peaks
    )
