"""Findings about cores that look busy, and only wait: in MPI, or for other threads."""

import math

from slurm_profile.analysis.findings.base import Case, Finding
from slurm_profile.analysis.plan.needs import Needs
from slurm_profile.model.job_profile import Efficiency, Profile
from slurm_profile.model.profile import KERNEL, MATH, MEMORY, MPI, THREAD_WAIT
from slurm_profile.text.units import HOUR_S, show_duration, show_percent
from slurm_profile.text.words import counted

# Ranks are worth a finding if their run has this share of the job's CPU time in MPI.
_LEAST_MPI_SHARE = 0.15
# Outside MPI, ranks also copy and pack their messages, and wait for data that another core wrote.
# So fewer of them may be left with only this share of the other work.
_LEAST_KEPT_SHARE = 0.6
# Uneven work goes unnamed only where exchanges cost this many times as much. On a busy node, the
# busiest rank also waits for others to get a CPU, and that looks like an exchange.
_EXCHANGE_FACTOR = 5
_BALANCING = {
    "lmp": "In LAMMPS, put `fix lb all balance 1000 1.1 shift xyz 20 1.05` before `run`.",
    "gmx": "In GROMACS, add `-dlb yes`, and let `gmx tune_pme` choose `-npme`.",
}


def uneven_ranks(case: Case) -> Finding | None:
    """The part of `imbalance` for ranks that poll while they wait."""
    if (found := _mpi_run(case)) is None:
        return None
    profile, efficiency = found
    if (share := 1 - efficiency.load_balance) < max(case.thresholds.imbalance_share, 0.01):
        return None
    saved_s = efficiency.most_s - efficiency.mean_s
    # Ranks that mostly exchange have little work, and would gain little from spreading it evenly.
    if _exchanges_much(case, profile) and efficiency.exchange_s > _EXCHANGE_FACTOR * saved_s:
        return None
    ranks = sorted((each.rank for each in profile.ranks), key=lambda rank: rank.useful_s)
    fewer = max(round(len(ranks) * (1 - share)), 1)
    name = case.job.commands[0].name if case.job.commands else ""
    fix = _BALANCING.get(name[:3], "Turn on the program's load balancing, or split its work anew.")
    fix += f" Evenly spread, it would end up to {show_duration(saved_s)} sooner"
    if fewer < len(ranks):
        fix += f", or take about as long with {counted(fewer, 'rank')}"
    return Finding(
        f"the work was spread unevenly over {len(ranks):,} ranks",
        f"Rank {ranks[-1].rank} worked for {show_duration(ranks[-1].useful_s)}, and rank "
        f"{ranks[0].rank} for {show_duration(ranks[0].useful_s)}. Their cores looked busy, but "
        f"{show_percent(profile.share(MPI))} of their time was in MPI, mostly in waiting.",
        f"{fix}.",
        core_hours=saved_s * _cores_of(case, len(ranks)) / HOUR_S,
        explains=("communication_bound", "thread_wait", "serial_phase"),
    )


def communication_bound(case: Case) -> Finding | None:
    if (found := _mpi_run(case)) is None:
        return None
    profile, efficiency = found
    count, thresholds = len(profile.ranks), case.thresholds
    if not _exchanges_much(case, profile):
        return None
    least = _least_mpi_share(profile)
    work_s, exchange_s = efficiency.mean_s * count, efficiency.exchange_s
    # With fewer ranks each has more to do, and exchanges for no longer than now.
    target = max(thresholds.efficient_share, 1 - thresholds.communication_share, 0.01)
    fewer = min(max(math.floor(work_s / (exchange_s or 1) * (1 - target) / target), 1), count - 1)
    outside_s = max(case.job.recorded_s - efficiency.elapsed_s, 0)
    copying_s = (profile.share(MEMORY) + profile.share(KERNEL)) * profile.cpu_s
    low_s = outside_s + _LEAST_KEPT_SHARE * max(work_s - copying_s, work_s / 2) / fewer
    high_s = outside_s + exchange_s + efficiency.most_s * count / fewer
    by_slurm = case.job.on_slurm and case.job.request.tasks == count
    how = case.flags("ntasks", fewer) if by_slurm else f"`mpirun -np {fewer}`"
    return Finding(
        f"its {count:,} ranks spent {show_percent(profile.share(MPI))} of their time in MPI",
        f"Even the busiest spent {show_percent(least)} there, so each has too little to do "
        "between two exchanges.",
        f"{counted(fewer, 'rank')} would do: try {how}. That should take "
        f"{show_duration(low_s)} to {show_duration(high_s)}, against "
        f"{show_duration(case.job.recorded_s)} now.",
        core_hours=exchange_s * _cores_of(case, count) / HOUR_S,
        explains=("thread_wait", "serial_phase"),
    )


def thread_wait(case: Case) -> Finding | None:
    job, profile = case.job, case.profile
    if not profile:
        return None
    share = profile.share(THREAD_WAIT)
    if share < max(case.thresholds.thread_wait_share, 0.01):
        return None
    tasks = max(len(profile.ranks), sum(node.tasks for node in job.node_uses), 1)
    threads = round(job.cores_needed / tasks)
    if threads < 2:
        return None
    fewer = min(math.ceil(threads * (1 - share) - 0.5) or 1, threads - 1)
    names = ["OMP_NUM_THREADS"]
    for name, library in (("OPENBLAS_NUM_THREADS", "blas"), ("MKL_NUM_THREADS", "mkl")):
        hot = (h for h in profile.hotspots if h.kind in (MATH, THREAD_WAIT))
        if any(library in each.library for each in hot):
            names.append(name)
    fix = case.fewer_threads(threads, fewer, " ".join(names))
    if job.on_slurm:
        per_core = job.threads_per_core // job.request.spare_threads if fewer * tasks > 1 else 1
        fix += f" Then {case.flags('cpus-per-task', fewer * per_core)} will do."
    longest_s = job.recorded_s * max(threads * (1 - share) / fewer, 1)
    if longest_s > 1.1 * job.recorded_s:
        fix += f" It may take up to {show_duration(longest_s)}, against "
        fix += f"{show_duration(job.recorded_s)} now, and should cost less."
    where = " in each task" if tasks > 1 else ""
    return Finding(
        f"its threads spent {show_percent(share)} of their time waiting for each other",
        f"{case.program} ran {threads:,} threads{where}, and had too "
        "little work for them. They spin while they wait, so their cores looked busy.",
        fix,
        Needs(threads=fewer),
        core_hours=share * profile.cpu_s / HOUR_S,
        explains=("serial_phase",),
    )


def _mpi_run(case: Case) -> tuple[Profile, Efficiency] | None:
    profile = case.profile
    if profile and profile.efficiency and profile.share(MPI) >= _LEAST_MPI_SHARE:
        return profile, profile.efficiency
    return None


def _least_mpi_share(profile: Profile) -> float:
    """The busiest rank's share of time in MPI, which can't be waiting for a busier rank."""
    return min(1 - each.rank.useful_s / (each.rank.running_s or 1) for each in profile.ranks)


def _exchanges_much(case: Case, profile: Profile) -> bool:
    return _least_mpi_share(profile) >= max(case.thresholds.communication_share, 0.01)


def _cores_of(case: Case, ranks: int) -> int:
    return (case.job.cores or ranks) if case.job.on_slurm else ranks
