"""Merge the wall time, the memory by line and the stalls of a job's recordings."""

from collections.abc import Iterable, Sequence

from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.job import Job
from slurm_profile.model.job_wall import Stall, Wall, split_off
from slurm_profile.model.recording import Recording
from slurm_profile.model.stacks import StackGroup, folded, frames_from_json
from slurm_profile.model.wall import (
    COMPUTE,
    FROZEN,
    IDLE,
    OF_JOB,
    OF_LOADERS,
    OF_RANK,
    OTHER,
    OTHER_RANKS,
    TIME_LIMIT,
    WALL_KINDS,
    MemoryLine,
    StallStack,
    WallSampling,
    WallUse,
)
from slurm_profile.query.jobs.merge.collectives import with_gpu_collectives
from slurm_profile.slurm import states
from slurm_profile.text.units import MIB

# Shares are unknown with fewer samples than this, or if less than this much of the job was sampled.
_LEAST_SAMPLES = 4
_LEAST_S = 0.5
_COVERED_SHARE = 0.6
# A line is named if it has this much of the peak, and all such lines have the second share.
_LINE_SHARE = 0.03
_LINE_BYTES = 16 * MIB
_LINES_SHARE = 0.25
# Of a job's many recordings, only the stalls of so many are tried as the whole job's.
_MOST_CANDIDATES = 8
# Slurm ends a job within this time after its limit.
_OVER_LIMIT_S = 120


def with_wall(job: Job, choices: Sequence[list[Recording]]) -> Job:
    """`choices` are sets of recordings of the job, of which the one that sampled most counts."""
    recordings = max(choices, key=lambda some: sum(_sampling(r).samples for r in some))
    return job._replace(
        wall=None if job.unmeasured else _wall(job, recordings),
        walled=[r for r in recordings if r.wall_times],
        memory_lines=_memory_lines(recordings),
        stalls=_stalls(job, recordings),
    )


def weight_of(recording: Recording, job: Job) -> float:
    """The share of its step that a recording stands for."""
    if recording.by_agent:
        return 1 / max(len(job.node_uses), 1)
    return min(max(recording.header.tasks, 1) / max(recording.header.step_tasks, 1), 1)


def _of_one_leader(recording: Recording, job: Job) -> float:
    """The factor that turns a sum over a recording's leaders into its part of their mean."""
    return weight_of(recording, job) / max(_sampling(recording).leaders, 1)


def _sampling(recording: Recording) -> WallSampling:
    return recording.wall_sampling[0] if recording.wall_sampling else WallSampling(0)


def _wall(job: Job, recordings: list[Recording]) -> Wall | None:
    uses, ranks, loaders = [], [], []
    for recording in recordings:
        weight = weight_of(recording, job)
        for use in _with_polling(recording):
            use = use if use.kind in WALL_KINDS else use._replace(kind=OTHER)
            if use.scope == OF_JOB:
                uses.append(use._replace(seconds=weight * use.seconds))
            elif use.scope == OF_RANK and use.rank is not None:
                ranks.append(use)
            elif use.scope == OF_LOADERS:
                each = _of_one_leader(recording, job)
                loaders.append(use._replace(seconds=each * use.seconds))
    total_s = sum(use.seconds for use in uses)
    sampling = _merged_sampling(job, recordings)
    if sampling.samples < _LEAST_SAMPLES or total_s < max(
        _LEAST_S, _COVERED_SHARE * job.recorded_s
    ):
        return None
    # Steps that ran side by side each have the same seconds.
    scale = min(job.recorded_s / total_s, 1)
    by_rank = grouped(ranks, lambda use: use.rank or 0)
    loader_uses = (use for recording in recordings for use in recording.loader_uses)
    wall = Wall(
        uses=_summed(uses, scale),
        ranks={rank: _summed(by_rank[rank]) for rank in sorted(by_rank)},
        loaders=_summed(loaders, scale),
        sampling=sampling,
        has_stacks=sum(use.seconds for use in uses if use.state) > total_s / 2,
        slowest_loader=max(loader_uses, key=lambda use: use.wait_s, default=None),
    )
    return with_gpu_collectives(job, wall)


def _with_polling(recording: Recording) -> list[WallUse]:
    """The rows, with the time in which compiled ranks polled in MPI as waiting for each other.

    By their states such ranks compute, and only the native samples tell otherwise.
    """
    ranks = recording.profile_ranks
    if not ranks:
        return recording.wall_times
    same_numbers = grouped(ranks, lambda rank: rank.rank)
    polled_s: dict[int | None, float] = {
        number: sum(max(rank.running_s - rank.useful_s, 0) for rank in same)
        for number, same in same_numbers.items()
    }
    polled_s[None] = sum(polled_s.values()) / len(polled_s)
    rows = []
    for use in recording.wall_times:
        if use.kind == COMPUTE and not (use.state or use.file):
            rows += split_off(use, OTHER_RANKS, polled_s.get(use.rank, 0))
        else:
            rows.append(use)
    return rows


def _summed(uses: Iterable[WallUse], scale: float = 1) -> list[WallUse]:
    found = [
        key._replace(seconds=scale * sum(use.seconds for use in same))
        for key, same in grouped(uses, lambda use: use._replace(seconds=0)).items()
    ]
    return sorted((use for use in found if use.seconds > 0), key=lambda use: -use.seconds)


def _merged_sampling(job: Job, recordings: list[Recording]) -> WallSampling:
    """The GIL's times become those of one process, and `saved_s` counts from the job's start."""
    each = [_sampling(recording) for recording in recordings]
    parts = [weight_of(r, job) / max(_sampling(r).gil_processes, 1) for r in recordings]
    saved_s = [
        recording.header.start_time - job.start_time + sampling.saved_s
        for recording, sampling in zip(recordings, each, strict=True)
        if sampling.saved_s is not None
    ]
    leaders = (s.leaders / weight_of(r, job) for r, s in zip(recordings, each, strict=True))
    return WallSampling(
        samples=sum(s.samples for s in each),
        leaders=round(max(leaders, default=1)),
        loop_s=sum(weight_of(r, job) * _sampling(r).loop_s for r in recordings),
        first_step_s=sum(weight_of(r, job) * _sampling(r).first_step_s for r in recordings),
        worker_s=sum(_of_one_leader(r, job) * _sampling(r).worker_s for r in recordings),
        others_run_s=sum(s.others_run_s for s in each),
        others_start_up_s=sum(s.others_start_up_s for s in each),
        trainer=next((s.trainer for s in each if s.trainer), None),
        gil_wait_s=sum(part * s.gil_wait_s for part, s in zip(parts, each, strict=True)),
        gil_bound_s=sum(part * s.gil_bound_s for part, s in zip(parts, each, strict=True)),
        gil_processes=max((s.gil_processes for s in each), default=0),
        saves=max((s.saves for s in each), default=0),
        saved_s=max(saved_s, default=None),
        uses_collectives=max((s.uses_collectives for s in each), default=0),
    )


def _memory_lines(recordings: list[Recording]) -> list[MemoryLine]:
    """The lines of the recording that held the most, if they explain enough of its peak."""
    fullest = max(recordings, key=lambda r: r.totals.mem_bytes or 0)
    peak_bytes = fullest.totals.mem_bytes or 0
    least_bytes = max(_LINE_SHARE * peak_bytes, _LINE_BYTES)
    lines = [line for line in fullest.memory_lines if line.mem_bytes >= least_bytes]
    total_bytes = sum(line.mem_bytes for line in lines)
    if not peak_bytes or total_bytes < _LINES_SHARE * peak_bytes:
        return []
    scale = min(peak_bytes / total_bytes, 1)
    return [
        line._replace(
            mem_bytes=int(scale * line.mem_bytes), late_bytes=int(scale * line.late_bytes)
        )
        for line in sorted(lines, key=lambda line: -line.mem_bytes)
    ]


def _stalls(job: Job, recordings: list[Recording]) -> list[Stall]:
    """The stalls that all recordings of that time share, and then the moment before a limit."""
    own = [(recording, _own_stalls(job, recording)) for recording in recordings]
    every = [stall for _, stalls in own for stall in stalls]
    still = [stall for stall in every if stall.reason != TIME_LIMIT]
    half = _MOST_CANDIDATES // 2
    candidates = sorted(still, key=lambda stall: stall.length_s)[-half:]
    candidates += sorted(still, key=lambda stall: stall.to_s)[-half:]
    shared = (_shared(job, candidate, own) for candidate in candidates)
    found = list({(stall.from_s, stall.to_s): stall for stall in shared if stall}.values())
    found.sort(key=lambda stall: (stall.to_s, stall.from_s))
    # The limit may have been raised since the recorder learnt of it.
    since_s = (job.span_s or 0) - _OVER_LIMIT_S
    at_limit = [stall for stall in every if stall.reason == TIME_LIMIT and stall.to_s > since_s]
    if at_limit and job.state == states.TIMEOUT:
        t_s = max(stall.to_s for stall in at_limit)
        found.append(Stall(TIME_LIMIT, t_s, t_s, _folded(at_limit)))
    return found


def _shared(job: Job, stall: Stall, own: list[tuple[Recording, list[Stall]]]) -> Stall | None:
    span_s = stall.from_s, stall.to_s
    middle_s = sum(span_s) / 2
    parts = []
    for recording, stalls in own:
        offset_s = recording.header.start_time - job.start_time
        same = [s for s in stalls if s.reason != TIME_LIMIT and s.overlap_s(span_s) > 0]
        is_running = offset_s <= middle_s <= offset_s + recording.status.elapsed_s
        if same:
            parts.append(max(same, key=lambda each: _likeness(each, stall)))
        elif is_running and recording.wall_times and not recording.status.sruns:
            return None
    from_s, to_s = max(part.from_s for part in parts), min(part.to_s for part in parts)
    if to_s <= from_s:
        return None
    reason = FROZEN if all(part.reason == FROZEN for part in parts) else IDLE
    return Stall(reason, from_s, to_s, _folded(parts))


def _likeness(first: Stall, second: Stall) -> float:
    """The share of the longer one's time that both have."""
    return first.overlap_s((second.from_s, second.to_s)) / max(first.length_s, second.length_s)


def _folded(stalls: list[Stall]) -> list[StackGroup]:
    return folded(group for stall in stalls for group in stall.groups)


def _own_stalls(job: Job, recording: Recording) -> list[Stall]:
    offset_s = recording.header.start_time - job.start_time
    stalls = grouped(recording.stall_stacks, lambda row: (row.reason, row.from_s, row.to_s))
    return [
        Stall(reason, offset_s + from_s, offset_s + to_s, [_group(r, recording) for r in rows])
        for (reason, from_s, to_s), rows in stalls.items()
    ]


def _group(row: StallStack, recording: Recording) -> StackGroup:
    return StackGroup(
        ranks=_numbers(row.ranks),
        pids=_numbers(row.pids),
        nodes=(recording.header.node,),
        program=row.program,
        leading=bool(row.leads),
        state=row.state,
        kind=row.kind if row.kind in WALL_KINDS else OTHER,
        call=row.call,
        frames=frames_from_json(row.frames),
    )


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(int(word) for word in text.split() if word.isdecimal() and len(word) < 10)
