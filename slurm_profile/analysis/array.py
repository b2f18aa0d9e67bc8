"""The tasks of an array, taken together."""

import statistics
from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

from slurm_profile.analysis.findings import CRITICAL, Finding, findings_of
from slurm_profile.analysis.plan.request import NextRequest, Wishes, in_its_form, wishes_of
from slurm_profile.model.activity import ActivityReader
from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.job import Job
from slurm_profile.settings.loading import Settings
from slurm_profile.slurm import states
from slurm_profile.text.durations import parse_slurm_time
from slurm_profile.text.units import parse_count, parse_slurm_memory

# A straggler takes at least this many times as long as the median.
_STRAGGLER_RATIO = 2
_CUT_OFF_SHARE = 0.1
_SIZES: dict[str, Callable[[str], float | None]] = {
    "mem": parse_slurm_memory,
    "time": parse_slurm_time,
}


class Spread(NamedTuple):
    """The least, median and greatest value of one figure, over the `tasks` that have it."""

    tasks: int
    least: float
    median: float
    most: float


class ArrayReview(NamedTuple):
    """The verdict on an array.

    `findings` has one entry for each kind of finding: its costliest instance, the task of that
    instance, and the number of tasks with that kind.
    """

    findings: list[tuple[Finding, Job, int]]
    request: NextRequest
    wishes: Wishes


def stragglers(tasks: list[Job]) -> list[Job]:
    """The tasks that took far longer than the usual completed one, the slowest first."""
    times_s = [
        task.elapsed_s for task in tasks if task.elapsed_s and task.state == states.COMPLETED
    ]
    if len(times_s) < 2 or len(tasks) < 3:
        return []
    usual_s = statistics.median_low(times_s)
    deviation_s = statistics.median(abs(time_s - usual_s) for time_s in times_s)
    least_s = usual_s + max((_STRAGGLER_RATIO - 1) * usual_s, 5 * deviation_s, 1)
    slow = (task for task in tasks if (task.elapsed_s or 0) >= least_s)
    return sorted(slow, key=lambda task: -(task.elapsed_s or 0))


def failed(tasks: list[Job]) -> list[Job]:
    return [task for task in tasks if task.state != states.COMPLETED and not task.running]


def to_run_again(tasks: list[Job], unstarted: Mapping[int, str]) -> str:
    """The tasks that failed or were cancelled before they started, for `--array`: `2,5-7`."""
    indices = {parse_count(task.label.partition("_")[2]) or 0 for task in failed(tasks)}
    indices |= {index for index, state in unstarted.items() if state != states.PENDING}
    ranges = []
    # Consecutive indices have the same difference from their position in the list.
    for run in grouped(enumerate(sorted(indices)), lambda pair: pair[1] - pair[0]).values():
        first = run[0][1]
        last = run[-1][1]
        ranges.append(str(first) if first == last else f"{first}-{last}")
    return ",".join(ranges)


def state_of(tasks: list[Job], unstarted: Mapping[int, str]) -> tuple[str, int | None]:
    """The state and exit code of an array, which has completed only if every task has."""
    if any(task.running for task in tasks) or states.PENDING in unstarted.values():
        return states.RUNNING, None
    if not (bad := failed(tasks)):
        return (states.CANCELLED, None) if unstarted else (states.COMPLETED, 0)
    state = Counter(task.state for task in bad).most_common(1)[0][0]
    return state, next(task.exit_code for task in bad if task.state == state)


def span_s(tasks: list[Job]) -> float | None:
    """The time from the first task's start to the last task's end."""
    spans = [
        (t.started, t.started + t.elapsed_s) for t in tasks if t.started and t.elapsed_s is not None
    ]
    return max(end for _, end in spans) - min(spans)[0] if spans else None


def spread(values: list[float | None]) -> Spread | None:
    known = [value for value in values if value is not None]
    return Spread(len(known), min(known), statistics.median(known), max(known)) if known else None


def is_known_whole(task_states: list[str], missing: int) -> bool:
    """Whether enough tasks have run to their end to say that none needs more than they did."""
    cut_off = task_states.count(states.CANCELLED) + missing
    is_over = states.ACTIVE.isdisjoint(task_states)
    return is_over and cut_off <= _CUT_OFF_SHARE * (len(task_states) + missing)


def review(
    tasks: list[Job], settings: Settings, read: ActivityReader, may_cut: bool
) -> ArrayReview:
    """Judge every task, and find one request that is enough for all of them.

    If `may_cut` is false, the request can only grow.
    """
    judged = [(task, findings_of(task, settings, read)) for task in tasks]
    if not may_cut:
        judged = [
            (task, [f for f in findings if f.severity == CRITICAL or not f.options])
            for task, findings in judged
        ]
    # A task that failed without running out of anything says nothing of what the work needs.
    representative = [
        (task, findings)
        for task, findings in judged
        if task.state == states.COMPLETED or any(f.severity == CRITICAL for f in findings)
    ]
    wishes = _enough_for_all([wishes_of(*pair) for pair in representative or judged])
    pairs = [(finding, task) for task, findings in representative for finding in findings]
    kinds = []
    for same in grouped(pairs, lambda pair: pair[0].id).values():
        # All tasks share one request, so a cut is advice only if the neediest task allows it.
        fitting = [pair for pair in same if pair[0].options.items() <= wishes.changes.items()]
        if fitting and (fitting[0][0].severity == CRITICAL or 2 * len(same) > len(representative)):
            kinds.append((*max(fitting, key=lambda pair: pair[0].core_hours), len(same)))
    kinds.sort(key=lambda k: (k[0].severity != CRITICAL, -k[0].gpu_hours, -k[0].core_hours * k[2]))
    return ArrayReview(kinds, in_its_form((representative or judged)[0][0], wishes), wishes)


def count_states(tasks: list[Job], unstarted: Mapping[int, str]) -> dict[str, int]:
    counts = Counter([*(task.state for task in tasks), *unstarted.values()]).most_common()
    return dict(sorted(counts, key=lambda pair: pair[0] != states.COMPLETED))


def _enough_for_all(each: list[Wishes]) -> Wishes:
    """For each option that all tasks have, the largest value that any task needs."""
    enough = Wishes({}, {})
    options = (pair for wishes in each for pair in (wishes.kept | wishes.changes).items())
    for name, same in grouped(options, lambda option: option[0]).items():
        if len(same) == len(each):
            most = max((value for _, value in same), key=lambda value: _size(name, value))
            unchanged = any(name not in w.changes and w.kept[name] == most for w in each)
            (enough.kept if unchanged else enough.changes)[name] = most
    return enough


def _size(name: str, value: str) -> float:
    return _SIZES.get(name, parse_count)(value) or 0
