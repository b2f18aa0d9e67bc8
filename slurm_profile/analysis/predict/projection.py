"""How long a whole run would take, from the first part of it.

docs/reference/measurement.md has the method.
"""

import itertools
import math
import statistics
from collections.abc import Sequence

from slurm_profile.model.job import Job, Projection, Throughput
from slurm_profile.model.recording import FROM_OPTION, FROM_OUTPUT

# Programs tune themselves and fill their caches at first, so this share of the time is left out.
_WARM_UP_SHARE = 0.25
# The rest is cut into this many pieces, whose rates show how steady the program is.
_PIECES = 4
# Whole runs differ by this much among themselves, and a probe sees nothing of the later steps.
_LEAST_DOUBT = 0.08


def from_steps(
    points: Sequence[tuple[float, float]], total: float | None, unit: str
) -> Projection | None:
    """Project a run from `points`: times since its start, with the steps done by then."""
    if len(points) < 3 or points[-1][0] <= points[0][0]:
        return None
    warm_s = points[0][0] + _WARM_UP_SHARE * (points[-1][0] - points[0][0])
    first = min(sum(t_s < warm_s for t_s, _ in points), len(points) - 2)
    steady = points[first:]
    last_s, done = points[-1]
    rate = _rate(steady[0], steady[-1])
    if not rate:
        return None
    edges = sorted({round(n * (len(steady) - 1) / _PIECES) for n in range(_PIECES + 1)})
    pieces = (_rate(steady[a], steady[b]) for a, b in itertools.pairwise(edges))
    logs = [math.log(each) for each in pieces if each]
    scatter = statistics.stdev(logs) if len(logs) > 1 else 2 * _LEAST_DOUBT
    # A total that the probe has already passed can't be the whole run's.
    whole_s = last_s + (total - done) / rate if total and total >= done else None
    start_s = max(last_s - (done - points[0][1]) / rate, 0)
    return Projection(
        rate, unit, start_s, total if whole_s else None, whole_s, math.hypot(_LEAST_DOUBT, scatter)
    )


def from_rate(run: Job, first_s: float | None) -> Projection | None:
    """Project a run from the rate that it printed, first at `first_s`.

    Its work began at some time before that, which is taken to be halfway.
    """
    if not (run.rate and run.throughput and run.throughput.source == FROM_OUTPUT):
        return None
    start_s = (first_s or 0) / 2
    total = stated_work(run)
    whole_s = total and start_s + total / run.rate
    doubt = math.hypot(1.5 * _LEAST_DOUBT, start_s / whole_s if whole_s else 0)
    return Projection(run.rate, run.unit or "units", start_s, total, whole_s, doubt)


def from_marks(run: Job, until_s: float) -> Projection | None:
    """Project a run from its marks, counting each start of the most frequent phase as a step.

    Numbers in names are ignored, so `epoch 1` and `epoch 2` are the same phase.
    """
    counts: dict[str, int] = {}
    step = max(run.steps, key=lambda each: sum(phase.times for phase in each.phases))
    for phase in step.phases:
        if phase.name:
            counts[_kind(phase.name)] = counts.get(_kind(phase.name), 0) + phase.times
    name = max(counts, key=counts.__getitem__, default="")
    start_s = next((m.t_s for m in step.marks if m.phase and _kind(m.phase) == name), until_s)
    if (count := counts.get(name, 0)) < 3 or start_s >= until_s:
        return None
    rate = (count - 0.5) / (until_s - start_s)
    total = stated_work(run)
    whole_s = start_s + total / rate if total and total >= count - 1 else None
    return Projection(rate, "steps", start_s, total, whole_s, math.hypot(_LEAST_DOUBT, 0.5 / count))


def stated_work(run: Job) -> float | None:
    stated = (w for step in run.steps for r in step.recordings for w in r.work)
    return next((work.amount for work in stated if work.source == FROM_OPTION), None)


def projected(run: Job, projection: Projection) -> Job:
    """The probe's job, with the whole run's projected time, or if unknown only with its rate."""
    rate = projection.rate
    unit = projection.unit
    throughput = None if projection.whole_s else Throughput(FROM_OUTPUT, unit, rate)
    return run._replace(projection=projection, elapsed_s=projection.whole_s, throughput=throughput)


def _rate(first: tuple[float, float], last: tuple[float, float]) -> float:
    return (last[1] - first[1]) / (last[0] - first[0]) if last[0] > first[0] else 0.0


def _kind(phase: str) -> str:
    return "".join(letter for letter in phase if not letter.isdigit())
