"""Findings about how a parallel program spreads its work, over its workers and over time."""

import math

from slurm_profile.analysis.findings.base import Case, Finding
from slurm_profile.analysis.findings.python_time import straggler
from slurm_profile.analysis.findings.waiting import uneven_ranks
from slurm_profile.analysis.plan import sizing
from slurm_profile.analysis.plan.sizing import SERIAL_CORES
from slurm_profile.model.arithmetic import overlapping
from slurm_profile.model.job import Job
from slurm_profile.model.job_wall import seconds_of
from slurm_profile.model.recording import ProcessUse
from slurm_profile.model.wall import START_UP
from slurm_profile.query.jobs.merge.combine import time_at
from slurm_profile.text.units import HOUR_S, show_duration, show_percent
from slurm_profile.text.words import counted, printable

# The least demand that takes more than one core.
_PARALLEL_CORES = 1.5
# A program is parallel if it is so for this much of the run.
_PARALLEL_SHARE = 0.1
# Workers count as started together within `_TOGETHER_SHARE` of the run. A process with less than
# `_WORKER_SHARE` of the busiest one's CPU time is only a helper.
_TOGETHER_SHARE = 0.1
_WORKER_SHARE = 0.03


def imbalance(case: Case) -> Finding | None:
    job = case.job
    if waiting := straggler(case):
        return waiting
    if not case.is_measured or case.crashed or case.works_on_gpu:
        return None
    if polling := uneven_ranks(case):
        return polling
    workers = _workers(job)
    threads = job.threads_per_core
    by_node = {
        f"on {n.name}": (n.usage.cpu_s or 0) * threads / (n.cpus or threads) for n in job.node_uses
    }
    by_process = {str(index): process.cpu_s for index, process in enumerate(workers)}
    for kind, times_s in (("nodes", by_node), ("processes", by_process)):
        if len(times_s) < 2 or (most_s := max(times_s.values())) < 0.3 * job.recorded_s:
            continue
        lost_s = sum(most_s - time_s for time_s in times_s.values())
        if (share := lost_s / len(times_s) / most_s) < max(case.thresholds.imbalance_share, 0.01):
            continue
        busiest, idlest = (pick(times_s, key=times_s.__getitem__) for pick in (max, min))
        most, least = show_duration(most_s), show_duration(times_s[idlest])
        evidence = printable(f"A core {busiest} worked for {most}, and one {idlest} for {least}.")
        cores = (job.cores or len(times_s)) / len(times_s)
        fewer = math.ceil(len(times_s) * (1 - share))
        smaller = case.flags("nodes", fewer)
        if kind == "processes":
            evidence = f"The busiest `{printable(workers[0].name)}` worked for {most}, "
            evidence += f"and the least busy for {least}."
            cores = 1
            by_slurm = sum(node.tasks for node in job.node_uses) > 1
            smaller = case.flags("ntasks", fewer) if by_slurm else counted(fewer, "worker")
        instead = f", or take as long with {smaller}" if fewer < len(times_s) else ""
        shape = sizing.needed_shape(job)
        fewer_cpus = shape and job.cpus and shape.cpus <= job.cpus / 2
        return Finding(
            f"the work was spread unevenly over {len(times_s):,} {kind}",
            f"{evidence} On average they waited {show_percent(share)} of the time.",
            "Turn on the program's load balancing, or split the work into smaller pieces. "
            f"Evenly spread, it would end {show_duration(share * most_s)} sooner{instead}.",
            core_hours=lost_s * cores / HOUR_S,
            explains=("serial_phase",) if fewer_cpus else ("serial_phase", "idle_cores"),
        )
    return None


def serial_phase(case: Case) -> Finding | None:
    job = case.job
    if not case.is_measured or case.crashed or case.works_on_gpu or (job.cores or 0) < 2:
        return None
    busiest = max(job.node_uses, key=lambda node: node.usage.cpu_s or 0).name
    on_node = [r for r in job.recordings if r.header.node == busiest]
    # Recordings that ran side by side each show only their own part.
    if sum(r.status.elapsed_s for r in on_node if r.totals.cpu_s) > 1.5 * job.recorded_s:
        return None
    demand = [level for recording in on_node for level in recording.demand]
    serial_s, parallel_s = time_at(demand, *SERIAL_CORES), time_at(demand, _PARALLEL_CORES)
    # Python's imports can't be made a job of their own. `slow_start` is about them.
    start_up_s = seconds_of(job.wall.uses, START_UP) if job.wall else 0
    if serial_s - start_up_s <= case.thresholds.serial_phase_share * job.recorded_s:
        return None
    if parallel_s < _PARALLEL_SHARE * job.recorded_s:
        return None
    wide = sum(d.cores * d.seconds for d in demand if d.cores >= _PARALLEL_CORES) / parallel_s
    cores = min(round(wide) * len(job.node_uses), job.cores or 2)
    spans = [span for recording in on_node for span in case.activity(recording).spans]
    alone = [s for s in spans if SERIAL_CORES[0] <= s.cores <= SERIAL_CORES[1]]
    batches = overlapping(alone, lambda span: (span.start_s, span.end_s + 0.02 * job.recorded_s))
    stretches = [(batch[0].start_s, batch[-1].end_s) for batch in batches]
    early_s = sum(s.end_s - s.start_s for s in alone if s.end_s <= 1.1 * serial_s)
    late_s = sum(s.end_s - s.start_s for s in alone if s.start_s >= job.recorded_s - 1.1 * serial_s)
    if max(early_s, late_s) <= 0.8 * serial_s:
        when = "between parallel parts"
    elif early_s > late_s:
        when = "at its start"
    else:
        when = "at its end"
    fix = "If that part is a program of its own, run it as a separate job with `--cpus-per-task=1`."
    if cores > 2:
        half = cores // 2
        longer = parallel_s * (cores / half - 1) / job.recorded_s
        fix += f" If not, {counted(half, 'core')} would take about {show_percent(longer)} longer, "
        fix += f"for {show_percent(1 - (1 + longer) * half / cores)} less cost."
    return Finding(
        f"the job ran on one core for {show_percent(serial_s / job.recorded_s)} of its time",
        f"That was {show_duration(serial_s)}, mostly {when}. "
        f"In its parallel part it kept {cores:,} cores busy. {case.slow_parts}".rstrip(),
        fix,
        core_hours=(cores - 1) * serial_s / HOUR_S,
        span_s=max(stretches, key=lambda span: span[1] - span[0], default=None),
    )


def _workers(job: Job) -> list[ProcessUse]:
    """The processes of the busiest program that began together, without those that started them."""
    seen = [(r, process) for r in job.recordings for process in r.processes]
    if not seen:
        return []
    first, busiest = max(seen, key=lambda pair: pair[1].cpu_s)
    began = first.header.start_time + busiest.start_s
    alike = []
    for recording, process in seen:
        later_s = recording.header.start_time + process.start_s - began
        is_same = (process.name, process.command) == (busiest.name, busiest.command)
        is_together = abs(later_s) < _TOGETHER_SHARE * job.recorded_s
        if is_same and is_together and _ran_beside(process, later_s):
            alike.append((recording.header.node, process))
    parents = {(node, process.parent) for node, process in alike}
    workers = [p for node, p in alike if (node, p.pid) not in parents]
    workers = [process for process in workers if process.cpu_s > _WORKER_SHARE * busiest.cpu_s]
    # Where later workers take over from earlier ones, the first few are no measure of the spread.
    of_program_s = sum(p.cpu_s for _, p in seen if p.name == busiest.name)
    successors_s = of_program_s - sum(p.cpu_s for _, p in alike)
    too_many = len(workers) > (job.cpus or 0)  # Then the cores stay busy as the first ones end.
    return [] if too_many or successors_s > sum(p.cpu_s for p in workers) / 4 else workers


def _ran_beside(process: ProcessUse, later_s: float) -> bool:
    """Whether at least half of a process's life came after the busiest process began.

    It began `later_s` after that one.
    """
    return process.elapsed_s is None or process.elapsed_s / 2 + later_s >= 0
