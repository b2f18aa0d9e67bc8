"""Merge the profiles of a job's recordings."""

from collections.abc import Iterable, Sequence

from slurm_profile.model.arithmetic import grouped, overlapping
from slurm_profile.model.job_profile import Efficiency, Profile
from slurm_profile.model.profile import KERNEL, KINDS, OTHER, Hotspot, PythonHotspot, Rank
from slurm_profile.model.recording import Recording
from slurm_profile.model.usage import Usage

# With fewer samples than this, in all or for each rank, shares would be mostly chance.
LEAST_SAMPLES, _LEAST_RANK_SAMPLES = 50, 100
# Up to the first share of CPU time may go unsampled unsaid. Past the second, all is unknown.
_UNSAMPLED_SHARES = 0.15, 0.7
# If even the busiest rank slept for more than the rest of the run, it may or may not be in MPI.
_AWAKE_SHARE = 0.7
# Ranks' kernel time may or may not be MPI's copying. From this share on, that decides the figures.
_KERNEL_SHARE = 0.2


def merge_profiles(recordings: list[Recording], usage: Usage, start_time: float) -> Profile | None:
    if not (recordings and usage.cpu_s):
        return None
    totals = [each for recording in recordings for each in recording.sampling]
    samples, user_s, polled_s, python_s = (sum(each[n] for each in totals) for n in range(4))
    times = dict.fromkeys(KINDS, 0.0)
    for use in (use for recording in recordings for use in recording.kinds):
        times[use.kind if use.kind in KINDS else OTHER] += use.cpu_s
    times[KERNEL] = max((usage.cpu_system_s or 0) - polled_s, 0)
    unsampled_s = max((usage.cpu_user_s or 0) - user_s, 0)
    unsampled_s *= unsampled_s > _UNSAMPLED_SHARES[0] * usage.cpu_s
    times[OTHER] += unsampled_s
    cpu_s = sum(times.values())
    known = samples >= LEAST_SAMPLES and unsampled_s <= _UNSAMPLED_SHARES[1] * cpu_s > 0
    cpu_s = cpu_s if known else usage.cpu_s
    runs = _runs(recordings) if known else []
    scale = cpu_s / max(usage.cpu_s, python_s)
    return Profile(
        cpu_s=cpu_s,
        samples=int(samples),
        shares={kind: time_s / cpu_s for kind, time_s in times.items()} if known else {},
        unsampled=unsampled_s / cpu_s,
        hotspots=merged_hotspots(h for r in recordings for h in r.hotspots) if known else [],
        python_hotspots=_python_hotspots(recordings, scale),
        ranks=max(runs, key=lambda run: sum(rank.samples for _, rank in run), default=[]),
        efficiency=_efficiency([[rank for _, rank in run] for run in runs]),
        polling=_polling(recordings, start_time),
    )


def merged_hotspots(hotspots: Iterable[Hotspot]) -> list[Hotspot]:
    found = [
        max(same, key=lambda each: (each.file is not None, each.cpu_s))._replace(
            cpu_s=sum(each.cpu_s for each in same),
            scalar_s=sum(each.scalar_s for each in same),
            sse_s=sum(each.sse_s for each in same),
        )
        for same in grouped(hotspots, lambda each: each[:2]).values()
    ]
    return sorted(found, key=lambda each: -each.cpu_s)


def _python_hotspots(recordings: list[Recording], scale: float) -> list[PythonHotspot]:
    hotspots = (each for recording in recordings for each in recording.python_hotspots)
    found = [
        max(same, key=lambda each: each.cpu_s)._replace(
            cpu_s=scale * sum(each.cpu_s for each in same),
            inside_s=scale * sum(each.inside_s for each in same),
        )
        for same in grouped(hotspots, lambda each: each[:2]).values()
    ]
    return sorted(found, key=lambda each: -each.cpu_s)


def _runs(recordings: list[Recording]) -> list[list[tuple[str, Rank]]]:
    """The ranks of each MPI run, in order, with their nodes."""
    ranks = [
        (r.header.node, rank._replace(start_s=r.header.start_time + rank.start_s))
        for r in recordings
        for rank in r.ranks
    ]
    runs = []
    for world in grouped(ranks, lambda pair: (pair[1].world, pair[1].size)).values():
        for run in overlapping(world, lambda p: (p[1].start_s, p[1].start_s + p[1].elapsed_s)):
            # What a rank starts has its variables too, and does far less.
            by_rank = grouped(run, lambda pair: pair[1].rank)
            kept = [max(by_rank[n], key=lambda pair: pair[1].samples) for n in sorted(by_rank)]
            if sum(r.samples for _, r in kept) > 0.9 * sum(r.samples for _, r in run):
                runs.append(kept)
    return runs


def _efficiency(runs: Sequence[list[Rank]]) -> Efficiency | None:
    """Of the runs whose every rank was sampled, if those are most of the ranks' time."""
    parts, samples = [], 0
    for run in runs:
        if _kernel_may_hide_mpi(run):
            continue
        elapsed_s = max(rank.elapsed_s for rank in run)
        running_s = max(rank.running_s for rank in run)
        if len(run) == run[0].size and running_s >= _AWAKE_SHARE * elapsed_s > 0:
            useful = [rank.useful_s for rank in run]
            parts.append((sum(useful) / len(run), max(useful), max(elapsed_s, running_s), len(run)))
            samples += sum(rank.samples for rank in run)
    if not parts or samples < 0.8 * sum(rank.samples for run in runs for rank in run):
        return None
    enough = samples >= _LEAST_RANK_SAMPLES * max(part[3] for part in parts)
    return Efficiency(*(sum(part[n] for part in parts) for n in range(3))) if enough else None


def _kernel_may_hide_mpi(run: list[Rank]) -> bool:
    kernel_s = sum(rank.kernel_s for rank in run)
    mpi_s = sum(rank.mpi_s for rank in run)
    cpu_s = sum(sum(rank.by_kind.values()) for rank in run)
    return kernel_s > max(_KERNEL_SHARE * cpu_s, mpi_s)


def _polling(recordings: list[Recording], start_time: float) -> tuple[float, float] | None:
    """The time in which every recorder that had ranks saw nothing but polling."""
    spans = [
        (
            offset_s + each.polling_from_s,
            offset_s + each.polling_to_s,
            offset_s + r.status.elapsed_s,
        )
        for r in recordings
        for each in r.sampling
        for offset_s in [r.header.start_time - start_time]
        if r.ranks
    ]
    # Steps that ended before the last stretch began have no say in it.
    latest_s = max((span[0] for span in spans), default=0)
    end_s = min((to_s for _, to_s, ended_s in spans if ended_s > latest_s), default=0)
    return (latest_s, end_s) if end_s > latest_s else None
