"""The stretches of a job in which nothing happened, or in which all ranks only waited."""

from collections.abc import Sequence

from slurm_profile.analysis.evidence.waits import last_stall, stall_during
from slurm_profile.analysis.findings.base import Case
from slurm_profile.analysis.plan.endings import (
    IDLE_BYTES_PER_S,
    idle_cores_of_node,
    waits_for_other_jobs,
)
from slurm_profile.model.activity import Span
from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.job_wall import Stall, seconds_of
from slurm_profile.model.recording import Recording
from slurm_profile.model.wall import DATA_LOADER, FROZEN, GPU, IDLE, OTHER_RANKS, TIME_LIMIT
from slurm_profile.query.jobs.merge.combine import time_at
from slurm_profile.text.units import HOUR_S

# No single span of a pause is busier than this, or than twice what the job's polling takes.
_STILL_CORES = 0.05
# A process that only sleeps stays under this. One that handles a little data now and then is above.
_ASLEEP_CORES = 0.002
# A pause this long is a stall, however small a share of the run it is.
_ALWAYS_STALLED_S = 2 * HOUR_S
# Few kernels run for longer than this.
_LONGEST_KERNEL_S = 30
# Data that moved in this first share of a stretch of polling belongs to the work before it.
_OPENING_SHARE = 0.1


def deadlock(case: Case) -> tuple[float, float] | None:
    """The start and end of a last stretch in which all ranks only polled, if there is one.

    A wait that came to an end, or during which data moved, was only slow and is no deadlock.
    """
    job = case.job
    frozen = frozen_ranks(case)
    pause = job.profile.polling if job.profile else None
    if frozen:
        pause = frozen.from_s, frozen.to_s
    if not (pause and case.is_measured and lasts_to_the_end(case, pause)) or case.is_whole_run:
        return None
    if pause[1] - pause[0] < _least_pause_s(case):
        return None
    if not frozen and len(job.gpu_uses) < (job.gpus or 0):
        return None
    pause = _after_last_transfer(case, pause)
    moved = 0.0
    for activity in map(case.activity, job.recordings):
        # A collective's kernel keeps its GPU busy while it waits.
        if not frozen and _has_any_within(activity.gpu_work, pause):
            return None
        for span in activity.spans:
            if span.start_s >= pause[0] and span.end_s <= pause[1]:
                moved += _bytes_per_s(case, span) * (span.end_s - span.start_s)
    return pause if moved <= IDLE_BYTES_PER_S * (pause[1] - pause[0]) * len(job.node_uses) else None


def _after_last_transfer(case: Case, pause: tuple[float, float]) -> tuple[float, float]:
    """A stretch of polling, less the reads and writes at its very start.

    MPI's start-up or a last output can take so little CPU time that no sample shows it as work.
    """
    opening_end_s = pause[0] + _OPENING_SHARE * (pause[1] - pause[0])
    start_s = pause[0]
    for activity in map(case.activity, case.job.recordings):
        for span in activity.spans:
            if span.end_s <= opening_end_s and _bytes_per_s(case, span) > IDLE_BYTES_PER_S:
                start_s = max(start_s, span.end_s)
    return start_s, pause[1]


def _bytes_per_s(case: Case, span: Span) -> float:
    if len(case.job.node_uses) > 1:
        return span.io_bytes_per_s + span.network_bytes_per_s
    return span.io_bytes_per_s


def frozen_ranks(case: Case) -> Stall | None:
    """The last stall, if in it no rank's stack moved, and they waited for each other.

    A rank that waits for its GPU may be waiting for a collective, or for one long kernel. Only the
    kernel would use the GPU's memory.
    """
    job = case.job
    stall = next((each for each in reversed(job.stalls) if each.reason != TIME_LIMIT), None)
    if stall is None or stall.reason != FROZEN or sum(len(g.pids) for g in stall.leaders) < 2:
        return None
    kinds = {group.kind for group in stall.leaders}
    if GPU not in kinds:
        return stall if OTHER_RANKS in kinds else None
    # A collective can't end while one of its ranks is stuck in something else.
    lacks_rank = job.wall and job.wall.sampling.uses_collectives and kinds - {GPU, OTHER_RANKS}
    may_be_kernel = stall.length_s < _LONGEST_KERNEL_S and not lacks_rank
    if may_be_kernel or len(job.gpu_uses) < (job.gpus or 1):
        return None
    span_s = stall.from_s, stall.to_s
    uses_memory = (
        _has_any_within(case.activity(r).gpu_memory_work, span_s) for r in job.recordings
    )
    return None if any(uses_memory) else stall


def overdue_batch(case: Case) -> tuple[float, float] | None:
    """The start and end of a long last wait for one batch, however busy the loader was."""
    job = case.job
    if job.wall is None or not job.span_s or case.is_whole_run or not case.is_measured:
        return None
    if job.wall.overdue_s <= _least_pause_s(case):
        return None
    return max(job.span_s - job.wall.overdue_s, 0), job.span_s


def _has_any_within(spans: Sequence[tuple[float, float]], pause: tuple[float, float]) -> bool:
    return any(start_s > pause[0] and end_s < pause[1] for start_s, end_s in spans)


def _loads_slowly(case: Case, pause: tuple[float, float]) -> bool:
    """Whether a pause is a training loop that goes on, at the pace of its data."""
    stall = stall_during(case.job, pause)
    if case.wall is None or (stall and stall.reason == FROZEN):
        return False
    return seconds_of(case.wall.uses, DATA_LOADER) > (pause[1] - pause[0]) / 2


def _least_pause_s(case: Case) -> float:
    least_s = min(case.thresholds.stalled_share * case.job.recorded_s, _ALWAYS_STALLED_S)
    return max(least_s, case.thresholds.stalled_s)


def longest_pause(case: Case) -> tuple[float, float] | None:
    """The start and end of the longest time in which the whole job was idle, if it is long."""
    job = case.job
    least_s = _least_pause_s(case)
    if not case.is_measured or len(job.gpu_uses) < (job.gpus or 0):
        return None
    if waits_for_other_jobs(job):
        return None
    idle_cores = idle_cores_of_node(job)
    still_cores = max(_STILL_CORES, 2 * idle_cores)
    # This test on totals spares most jobs the reading of their samples.
    for on_node in grouped(job.recordings, lambda r: r.header.node).values():
        demand = (level for recording in on_node for level in recording.demand)
        if time_at(demand, 0, 2 * still_cores) < least_s:
            return None
    idle: list[tuple[float, float]] = []
    busy: list[tuple[float, float]] = []
    for recording in job.recordings:
        busy += case.activity(recording).gpu_work
        for span in case.activity(recording).spans:
            works = span.cores > still_cores or span.io_bytes_per_s > IDLE_BYTES_PER_S
            (busy if works else idle).append((span.start_s, span.end_s))
    longest = max(_uncovered(idle, busy), key=lambda span: span[1] - span[0], default=(0.0, 0.0))
    longest = _hang_in(case, longest) or longest
    if longest[1] - longest[0] < max(least_s, 1e-3) or _loads_slowly(case, longest):
        return None
    return longest if _mean_cores(case, longest) < idle_cores * len(job.node_uses) else None


def _hang_in(case: Case, pause: tuple[float, float]) -> tuple[float, float] | None:
    """The hang in which a job ended, if until then it had gone on with next to no CPU time."""
    stall = last_stall(case.job)
    if case.is_whole_run or stall is None or stall.reason != FROZEN:
        return None
    is_within_idle = any(
        each.reason == IDLE and each.from_s < stall.from_s < each.to_s for each in case.job.stalls
    )
    is_long = pause[1] - stall.from_s >= _least_pause_s(case)
    if is_within_idle and is_long and lasts_to_the_end(case, (stall.from_s, stall.to_s)):
        return max(stall.from_s, pause[0]), pause[1]
    return None


def trickles(case: Case, pause: tuple[float, float]) -> bool:
    """Whether the job read or wrote a little in most of a pause, as a slow loop does."""
    for recording in case.job.recordings:
        moving = (span for span in _spans_in(case, recording, pause) if span.io_bytes_per_s)
        if sum(span.end_s - span.start_s for span in moving) > (pause[1] - pause[0]) / 2:
            return True
    return False


def is_slow_work(case: Case, pause: tuple[float, float]) -> bool:
    """Whether a job that completed did its work in a pause, at the pace of what it waited for."""
    if not case.is_whole_run:
        return False
    stall = stall_during(case.job, pause)
    if case.wall and stall and stall.reason == IDLE and lasts_to_the_end(case, pause):
        return True  # Its stacks moved on, to the program's end.
    is_awake = _mean_cores(case, pause) > _ASLEEP_CORES
    return trickles(case, pause) or (is_awake and lasts_to_the_end(case, pause))


def _mean_cores(case: Case, pause: tuple[float, float]) -> float:
    """The cores that worked during a pause."""
    spans = (span for each in case.job.recordings for span in _spans_in(case, each, pause))
    return sum(span.cores * (span.end_s - span.start_s) for span in spans) / (pause[1] - pause[0])


def _spans_in(case: Case, recording: Recording, pause: tuple[float, float]) -> list[Span]:
    """A recording's spans in a pause, without the first and the last, which may have other work."""
    spans = case.activity(recording).spans
    return [s for s in spans if s.start_s >= pause[0] - 1e-3 and s.end_s <= pause[1] + 1e-3][1:-1]


def _uncovered(
    idle: list[tuple[float, float]], busy: list[tuple[float, float]]
) -> list[tuple[float, float]]:
    """The stretches in which some span is idle and none is busy."""
    changes: dict[float, list[int]] = {}
    for kind, spans in enumerate((idle, busy)):
        for span in spans:
            for t_s, change in zip(span, (1, -1), strict=True):
                changes.setdefault(round(t_s, 3), [0, 0])[kind] += change
    found = []
    since_s = None
    idling = working = 0
    for t_s, (more_idle, more_busy) in sorted(changes.items()):
        idling += more_idle
        working += more_busy
        if idling and not working:
            if since_s is None:
                since_s = t_s
        elif since_s is not None:
            found.append((since_s, t_s))
            since_s = None
    return found


def lasts_to_the_end(case: Case, pause: tuple[float, float]) -> bool:
    return pause[1] > 0.9 * (case.job.span_s or 0)
