"""Take what was not measured out of lists and tables, and say it once."""

from collections.abc import Callable, Iterable

from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.job import ACCOUNTING, TABLE, Job
from slurm_profile.model.metrics import JOB, Metric
from slurm_profile.model.usage import GPUS, UNLABELLED
from slurm_profile.report.views.job.gpu_facts import UNSAID
from slurm_profile.report.views.parts import Facts, Gauge, Table, Unknown
from slurm_profile.slurm.states import PROBED
from slurm_profile.text.units import UNKNOWN, Shown
from slurm_profile.text.words import listed

_MOST_NAMED = 30
_NOT_RECORDED = (
    "profjob has no recording of this job, and Slurm's accounting keeps only a few totals. "
    "To record the next run, put `profjob --` before its command."
)
_NOT_IMPORTED = "The imported table does not say. `profjob import --help` lists the columns."
FROM_SLURM = "Slurm did not say. Its `squeue` must work on the nodes, or `sacct` where you are."
NO_METER = (
    "Only whole nodes and cards have meters, so the job must have those to itself: of an MI250, "
    "both GPUs. `profjob site check` says which meters a node has."
)
_BRIEF = "It ended before a sample could see that. A longer run has it."
_ONLY_PROBED = "A probe runs only the start, and no whole run could be projected from it."
# The reasons for figures whose cells carry none, by how the figure's name begins.
_REASONS = {
    "State": FROM_SLURM,
    "Carbon": NO_METER,
    **dict.fromkeys(("Cache misses per", "Real clock"), "This processor does not count it."),
    **dict.fromkeys(("Peak memory", "Busy cores", "Largest process", "Memory"), _BRIEF),
}


class _Missing(Shown):
    """An unknown figure's cell, which carries the reason that a recorded job would lack it."""

    reason: str


def with_reason(cell: str, reason: str) -> str:
    """A figure's cell as it is, or if it is unknown, with the reason for `Unknowns` to give."""
    if cell != UNKNOWN:
        return cell
    missing = _Missing(UNKNOWN)
    missing.reason = reason
    return missing


def _reason_in(cells: Iterable[str]) -> str | None:
    return next((cell.reason for cell in cells if isinstance(cell, _Missing)), None)


class Unknowns:
    """Collects the figures that are unknown.

    `why` gives the reason for a figure, from its name and any reason that its cell carries.
    """

    def __init__(self, why: Callable[[str, str | None], str]) -> None:
        self._why = why
        self._found: dict[str, str] = {}

    def add(self, what: str, why: str | None = None, cells: Iterable[str] = ()) -> None:
        self._found.setdefault(what, why or self._why(what, _reason_in(cells)))

    def facts(self, facts: Facts, why: str | None = None) -> Facts:
        for name, value in facts:
            if value == UNKNOWN:
                self.add(name, why, [value])
        return [fact for fact in facts if fact[1] != UNKNOWN]

    def gauges(self, gauges: Iterable[Gauge]) -> list[Gauge]:
        every = list(gauges)
        self.facts([(gauge.label, gauge.used) for gauge in every])
        return [gauge for gauge in every if gauge.used != UNKNOWN]

    def table(
        self, table: Table, why: str | None = None, whys: dict[str, str] | None = None
    ) -> Table:
        """Drop and note the columns of which nothing is known. `whys` has reasons by heading."""
        kept = [0]
        for place, heading in enumerate(table.headings[1:], 1):
            cells = [row[place] for row in table.rows]
            if set(cells) - {"", "-", "–"} == {UNKNOWN}:
                self.add(heading, (whys or {}).get(heading, why), cells)
            else:
                kept.append(place)
        headings, *rows = ([row[place] for place in kept] for row in (table.headings, *table.rows))
        return table._replace(headings=headings, rows=rows)

    @property
    def listed(self) -> list[Unknown]:
        by_reason = grouped(self._found, self._found.__getitem__)
        return [Unknown(_joined(names), why) for why, names in by_reason.items()]


def unknowns_of(job: Job) -> Unknowns:
    # "Peak memory" is also the name of a GPU's figure, for which its table gives the reason.
    of_gpus = [m for m in GPUS.metrics.values() if m.title not in _REASONS]
    metrics = {m.title: m for m in (*of_gpus, *UNLABELLED.metrics.values())}

    def why(name: str, carried: str | None) -> str:
        if name == "Carbon" and job.source == ACCOUNTING:
            return "Slurm measured no energy for it."
        if job.state == PROBED and name.startswith(("Median time", "Cost (")):
            return _ONLY_PROBED
        if not job.recordings:
            return _NOT_IMPORTED if job.source == TABLE else _NOT_RECORDED
        same = (m for title, m in metrics.items() if name in (title, title.partition(",")[0]))
        if name.startswith("GPU"):
            return job.unmeasured or "The GPU's driver could not be read, or it could not be split."
        if metric := next(same, None):
            return _why_no(metric, job)
        by_name = next((text for start, text in _REASONS.items() if name.startswith(start)), None)
        return carried or by_name or _why_no(UNLABELLED.metrics["cpu_user_s"], job)

    return Unknowns(why)


def _why_no(metric: Metric, job: Job) -> str:
    if job.unmeasured and metric.scope == JOB:
        return "A part of the job was not recorded."
    if metric.label:
        return UNSAID
    if metric.scope == JOB and not (job.usage.processes or metric.needs):
        return _BRIEF
    return (
        metric.needs or "The node's kernel did not report it. `profjob site check` there says more."
    )


def _joined(names: list[str]) -> str:
    """List names in a sentence, with semicolons if a name has a comma of its own."""
    if any("," in name for name in names):
        return "; ".join(names)
    return listed(names, _MOST_NAMED)
