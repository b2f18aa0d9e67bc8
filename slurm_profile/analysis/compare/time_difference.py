"""Which kinds of code, and which functions, make one run slower than another."""

from typing import NamedTuple

from slurm_profile.analysis.evidence.places import function_place, python_place
from slurm_profile.model.job import Job
from slurm_profile.model.profile import KINDS, PYTHON
from slurm_profile.text.units import show_period
from slurm_profile.text.words import listed

OFF_CPU = "off_cpu"
NAMES = KINDS | {OFF_CPU: "sleep or waiting"}
# A part explains a difference if it is this much of it, and more than sampling's own error.
_EXPLAINING_SHARE = 0.2
_NOISE_SHARE = 0.03
_LEAST_DIFFERENCE = 0.05
_MOST_PARTS = 3


class Difference(NamedTuple):
    """How much longer the slower run took: in all, and by the parts that explain it."""

    total_s: float
    kinds: dict[str, float]
    functions: dict[str, float]

    def sentence(self, per: str = "") -> str:
        kinds = listed(
            [f"{show_period(s)} more in {NAMES[kind]}" for kind, s in self.kinds.items()]
        )
        places = listed([f"{place} by {show_period(s)}" for place, s in self.functions.items()])
        if not places:
            return f"spent {kinds}{per}."
        return f"spent {kinds}{per}. What grew most: {places}."


def time_by_kind(run: Job, pace_s: float) -> dict[str, float]:
    """Split `pace_s` by kind of code, and into time off the CPU. Empty without a profile."""
    if not (run.profile and run.profile.shares) or run.projection:
        return {}
    busy_s = pace_s * _busy_share(run)
    return {kind: s * busy_s for kind, s in run.profile.shares.items()} | {OFF_CPU: pace_s - busy_s}


def difference(fast: Job, slow: Job, fast_s: float, slow_s: float) -> Difference | None:
    """What explains the slower run. The two times are per run, or per unit of work."""
    before, after = time_by_kind(fast, fast_s), time_by_kind(slow, slow_s)
    if not (before and after) or slow_s - fast_s < _LEAST_DIFFERENCE * slow_s:
        return None
    least_s = max(_EXPLAINING_SHARE * (slow_s - fast_s), _NOISE_SHARE * slow_s)

    def grown(old: dict[str, float], new: dict[str, float]) -> dict[str, float]:
        more = sorted(((s - old.get(name, 0), name) for name, s in new.items()), reverse=True)
        return {name: s for s, name in more[:_MOST_PARTS] if s >= least_s}

    in_python = all(run.profile and run.profile.python_hotspots for run in (fast, slow))
    old, _ = _functions(fast, fast_s, in_python)
    new, places = _functions(slow, slow_s, in_python)
    # A function that is new, and larger than the whole difference, has only been renamed.
    renamed = {name for name, s in new.items() if name not in old and s > 1.2 * (slow_s - fast_s)}
    functions = {places[name]: s for name, s in grown(old, new).items() if name not in renamed}
    kinds = grown(before, after)
    return Difference(slow_s - fast_s, kinds, functions) if kinds else None


def _functions(run: Job, pace_s: float, in_python: bool) -> tuple[dict[str, float], dict[str, str]]:
    """Each function's time and place. They go by name, since lines and libraries may change."""
    assert run.profile
    scale = pace_s * _busy_share(run) / run.profile.cpu_s
    rows = [
        (h.function, h.cpu_s, function_place(h))
        for h in run.profile.hotspots
        if not (in_python and h.kind == PYTHON)
    ]
    if in_python:
        for each in run.profile.python_hotspots:
            name = f"{each.function} {each.file.rpartition('/')[2]}"
            rows.append((name, each.cpu_s, python_place(each)))
    times: dict[str, float] = {}
    for name, cpu_s, _ in rows:
        times[name] = times.get(name, 0) + cpu_s * scale
    return times, {name: place for name, _, place in reversed(rows)}


def _busy_share(run: Job) -> float:
    cores = run.cores_needed
    offered_s = cores * run.recorded_s
    return min((run.cpu_s or 0) / offered_s, 1) if offered_s else 1
