"""Merge the profiles of a job's recordings."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from slurm_profile.model.arithmetic import grouped, overlapping
from slurm_profile.model.job_profile import Efficiency, JobRank, Profile
from slurm_profile.model.profile import (
    CPU,
    KERNEL,
    KINDS,
    MPI,
    NATIVE,
    OTHER,
    PYTHON_STACKS,
    Hotspot,
    PythonHotspot,
    TimeUse,
)
from slurm_profile.model.recording import Recording
from slurm_profile.model.usage import Usage

# With fewer samples than these, in all or for each rank, shares would be mostly chance.
LEAST_SAMPLES = 50
_LEAST_RANK_SAMPLES = 100
# Unsampled CPU time below this share is within the error of sampling, and is not reported.
_NEGLIGIBLE_UNSAMPLED_SHARE = 0.15
# If more than this share of the CPU time is unsampled, the shares are unknown.
_MOST_UNSAMPLED_SHARE = 0.7
# A sleeping rank may or may not be in MPI, so a run's busiest rank must be awake for this share.
_AWAKE_SHARE = 0.7
# Ranks' kernel time may or may not be MPI's copying. From this share on, efficiency is unknown.
_KERNEL_SHARE = 0.2
# A run is left out unless its ranks have this share of the samples of all with their variables.
_RANKS_SHARE = 0.9
# Efficiency is unknown unless the runs that it covers have this share of the ranks' samples.
_COVERED_SHARE = 0.8


class _PollingSpan(NamedTuple):
    """When one recording saw only polling, and when it ended, from the job's start."""

    from_s: float
    to_s: float
    ended_s: float


def best_profiled(choices: Sequence[list[Recording]]) -> list[Recording]:
    """Of several sets of recordings of one job, the profiled ones of the set that sampled most."""
    profiled = [[r for r in recordings if r.profile_times] for recordings in choices]
    return max(filter(None, profiled), key=lambda some: sum(map(_sampled_s, some)), default=[])


def merge_profiles(recordings: list[Recording], usage: Usage, start_time: float) -> Profile | None:
    if not (recordings and usage.cpu_s):
        return None
    times = _summed_over_processes(recordings)
    sampling = [each for recording in recordings for each in recording.profile_sampling]
    samples = sum(each.samples for each in sampling)

    unsampled_s = (usage.cpu_user_s or 0) - sum(each.user_s for each in sampling)
    if unsampled_s <= _NEGLIGIBLE_UNSAMPLED_SHARE * usage.cpu_s:
        unsampled_s = 0.0
    by_kind = _by_kind(times)
    by_kind[KERNEL] = max((usage.cpu_system_s or 0) - sum(each.polled_s for each in sampling), 0)
    by_kind[OTHER] += unsampled_s
    cpu_s = sum(by_kind.values())

    shares = {}
    hotspots = []
    runs = []
    if samples >= LEAST_SAMPLES and cpu_s > 0 and unsampled_s <= _MOST_UNSAMPLED_SHARE * cpu_s:
        shares = {kind: time_s / cpu_s for kind, time_s in by_kind.items()}
        hotspots = merged_hotspots(each for r in recordings for each in r.hotspots)
        runs = _runs(recordings)
    else:
        cpu_s = usage.cpu_s
    python_scale = cpu_s / max(usage.cpu_s, _python_s(times))
    return Profile(
        cpu_s=cpu_s,
        samples=samples,
        shares=shares,
        unsampled=unsampled_s / cpu_s,
        hotspots=hotspots,
        python_hotspots=_python_hotspots(recordings, python_scale),
        ranks=max(runs, key=_samples, default=[]),
        efficiency=_efficiency(runs),
        polling=_polling(recordings, start_time),
        times=tuple(times),
    )


def merged_hotspots(hotspots: Iterable[Hotspot]) -> list[Hotspot]:
    """One hotspot for each function of each library, the hottest first."""
    found = [
        max(same, key=lambda each: (each.file is not None, each.cpu_s))._replace(
            cpu_s=sum(each.cpu_s for each in same),
            scalar_s=sum(each.scalar_s for each in same),
            sse_s=sum(each.sse_s for each in same),
        )
        for same in grouped(hotspots, lambda each: (each.function, each.library)).values()
    ]
    return sorted(found, key=lambda each: -each.cpu_s)


def _sampled_s(recording: Recording) -> float:
    native_s = sum(each.user_s for each in recording.profile_sampling)
    return native_s or _python_s(recording.profile_times)


def _python_s(times: list[TimeUse]) -> float:
    return sum(use.seconds for use in times if (use.source, use.clock) == (PYTHON_STACKS, CPU))


def _summed_over_processes(recordings: list[Recording]) -> list[TimeUse]:
    uses = (use for recording in recordings for use in recording.profile_times)
    groups = grouped(uses, lambda u: (u.source, u.clock, u.kind, u.function, u.file, u.line))
    return [
        same[0]._replace(process=None, seconds=math.fsum([use.seconds for use in same]))
        for same in groups.values()
    ]


def _by_kind(times: list[TimeUse]) -> dict[str, float]:
    """The CPU time of each kind of code, which only the native samples tell."""
    by_kind = dict.fromkeys(KINDS, 0.0)
    for use in times:
        if use.source == NATIVE and use.clock == CPU:
            kind = use.kind if use.kind in KINDS else OTHER
            by_kind[kind] += max(use.seconds, 0.0)
    return by_kind


def _python_hotspots(recordings: list[Recording], scale: float) -> list[PythonHotspot]:
    hotspots = (each for recording in recordings for each in recording.python_hotspots)
    found = [
        max(same, key=lambda each: each.cpu_s)._replace(
            cpu_s=scale * sum(each.cpu_s for each in same),
            inside_s=scale * sum(each.inside_s for each in same),
        )
        for same in grouped(hotspots, lambda each: (each.function, each.file)).values()
    ]
    return sorted(found, key=lambda each: -each.cpu_s)


def _ranks_of(recording: Recording) -> list[JobRank]:
    """A recording's ranks, each with its start as a Unix time."""
    header = recording.header
    times = grouped(recording.profile_times, lambda use: use.process)
    return [
        JobRank(
            header.node,
            rank._replace(start_s=header.start_time + rank.start_s),
            _by_kind(times.get(rank.process, [])),
        )
        for rank in recording.profile_ranks
    ]


def _runs(recordings: list[Recording]) -> list[list[JobRank]]:
    """The ranks of each MPI run, in the order of their numbers."""
    ranks = [each for recording in recordings for each in _ranks_of(recording)]
    runs = []
    for world in grouped(ranks, lambda each: (each.rank.world, each.rank.size)).values():
        for run in overlapping(world, _lifetime):
            # A rank's children inherit its variables, so the busiest with each number is the rank.
            by_number = grouped(run, lambda each: each.rank.rank)
            kept = [
                max(by_number[number], key=lambda each: each.rank.samples)
                for number in sorted(by_number)
            ]
            if _samples(kept) > _RANKS_SHARE * _samples(run):
                runs.append(kept)
    return runs


def _lifetime(each: JobRank) -> tuple[float, float]:
    return each.rank.start_s, each.rank.start_s + each.rank.elapsed_s


def _samples(run: list[JobRank]) -> int:
    return sum(each.rank.samples for each in run)


def _efficiency(runs: list[list[JobRank]]) -> Efficiency | None:
    """The efficiency of the runs that can be judged, if those are most of the ranks' time."""
    judged = [run for run in runs if _can_be_judged(run)]
    samples = sum(map(_samples, judged))
    if not judged or samples < _COVERED_SHARE * sum(map(_samples, runs)):
        return None
    if samples < _LEAST_RANK_SAMPLES * max(map(len, judged)):
        return None
    mean_s = most_s = elapsed_s = 0.0
    for run in judged:
        useful_s = [each.rank.useful_s for each in run]
        mean_s += sum(useful_s) / len(run)
        most_s += max(useful_s)
        elapsed_s += max(max(each.rank.elapsed_s, each.rank.running_s) for each in run)
    return Efficiency(mean_s, most_s, elapsed_s)


def _can_be_judged(run: list[JobRank]) -> bool:
    """Whether every rank of a run was sampled, and its time in MPI is known."""
    if len(run) != run[0].rank.size or _kernel_may_hide_mpi(run):
        return False
    elapsed_s = max(each.rank.elapsed_s for each in run)
    running_s = max(each.rank.running_s for each in run)
    return elapsed_s > 0 and running_s >= _AWAKE_SHARE * elapsed_s


def _kernel_may_hide_mpi(run: list[JobRank]) -> bool:
    kernel_s = sum(each.by_kind[KERNEL] for each in run)
    mpi_s = sum(each.by_kind[MPI] for each in run)
    cpu_s = sum(sum(each.by_kind.values()) for each in run)
    return kernel_s > max(_KERNEL_SHARE * cpu_s, mpi_s)


def _polling(recordings: list[Recording], start_time: float) -> tuple[float, float] | None:
    """The stretch of time in which every recorder that had ranks saw nothing but polling."""
    spans = []
    for recording in recordings:
        if not recording.profile_ranks:
            continue
        offset_s = recording.header.start_time - start_time
        ended_s = offset_s + recording.status.elapsed_s
        spans += [
            _PollingSpan(offset_s + each.polling_from_s, offset_s + each.polling_to_s, ended_s)
            for each in recording.profile_sampling
        ]
    # Steps that ended before the last stretch began do not count.
    latest_s = max((span.from_s for span in spans), default=0)
    end_s = min((span.to_s for span in spans if span.ended_s > latest_s), default=0)
    return (latest_s, end_s) if end_s > latest_s else None
