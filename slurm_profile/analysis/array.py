"""The tasks of an array, taken together."""

import statistics
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from slurm_profile.analysis.findings import CRITICAL, Finding, judge_together
from slurm_profile.analysis.plan import parts
from slurm_profile.analysis.plan.planner import Wishes
from slurm_profile.analysis.plan.request import NextRequest, in_its_form
from slurm_profile.model.activity import ActivityReader
from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.job import Job
from slurm_profile.settings.loading import Settings
from slurm_profile.slurm import states
from slurm_profile.text.units import parse_count

# A straggler takes at least this many times as long as the median.
_STRAGGLER_RATIO = 2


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
    """The tasks that did not complete, or did so only because their script ignored a kill."""
    ended = (task for task in tasks if not task.running)
    return [task for task in ended if task.state != states.COMPLETED or task.usage.oom_kills]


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


def have_all_ended(tasks: list[Job], unstarted: Mapping[int, str], unknown: int = 0) -> bool:
    """Whether an array's request may be cut. Of `unknown` more tasks nothing is known."""
    task_states = [*(task.state for task in tasks), *unstarted.values()]
    labels = [*(task.label for task in tasks), *(f"_{index}" for index in unstarted)]
    if parts.is_part_of_array(labels, tasks):
        return False
    return parts.have_all_ended([*task_states, *[states.CANCELLED] * unknown])


def review(
    tasks: list[Job], settings: Settings, read: ActivityReader, may_cut: bool
) -> ArrayReview:
    """Judge every task, and find one request that is enough for all of them.

    If `may_cut` is false, the request can only grow.
    """
    judged, wishes = judge_together(tasks, may_cut, settings, read)
    pairs = [(finding, task) for task, findings in judged for finding in findings]
    kinds = []
    for same in grouped(pairs, lambda pair: pair[0].id).values():
        if same[0][0].severity == CRITICAL or 2 * len(same) > len(judged):
            kinds.append((*max(same, key=lambda pair: pair[0].weight), len(same)))
    kinds.sort(key=lambda kind: (kind[0].severity != CRITICAL, -kind[0].weight * kind[2]))
    first = judged[0][0] if judged else tasks[0]
    return ArrayReview(kinds, in_its_form(first, wishes), wishes)


def count_states(tasks: list[Job], unstarted: Mapping[int, str]) -> dict[str, int]:
    counts = Counter([*(task.state for task in tasks), *unstarted.values()]).most_common()
    return dict(sorted(counts, key=lambda pair: pair[0] != states.COMPLETED))
