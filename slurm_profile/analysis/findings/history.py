"""Findings from the workload's earlier runs."""

import statistics

from slurm_profile.analysis.compare.time_difference import difference
from slurm_profile.analysis.findings.base import Case, Finding
from slurm_profile.analysis.plan.workload import repeats_of
from slurm_profile.model.job import Job
from slurm_profile.system.gpu_vendors import VISIBLE_VARIABLES
from slurm_profile.text.units import show_duration, show_percent, show_rate
from slurm_profile.text.words import as_code, counted, listed, printable, singular

# With fewer earlier runs than this, no time is usual yet.
_LEAST_RUNS = 2
# Only this many of the latest runs count, since older ones may no longer be typical.
_MOST_RUNS = 10
# A slow run must also lie this many standard deviations above the earlier runs.
_DEVIATIONS = 3
_NAMES = {
    "cpu_model": "the processor",
    "threads_per_core": "the threads per core",
    "kernel": "the Linux kernel",
    "os": "the system",
    "container": "the container",
    "modules": "the modules",
}


def regression(case: Case) -> Finding | None:
    job = case.job
    if not (case.is_whole_run and job.recordings and job.recorded_s):
        return None
    earlier = [run for run in repeats_of(job) if run.start_time < job.start_time and run.recorded_s]
    earlier = sorted(earlier, key=lambda run: run.start_time)[-_MOST_RUNS:]
    if len(earlier) < _LEAST_RUNS:
        return None
    by_rate = all(run.rate and run.unit == job.unit for run in (job, *earlier))
    paces_s = [1 / (run.rate or 1) if by_rate else run.recorded_s for run in (*earlier, job)]
    pace_s = paces_s.pop()
    usual_s = statistics.median(paces_s)
    # The spread is estimated from the median deviation, so one slow run can't hide the next.
    deviation_s = 1.5 * statistics.median(abs(each - usual_s) for each in paces_s)
    if pace_s <= max(
        case.thresholds.regression_ratio * usual_s, usual_s + _DEVIATIONS * deviation_s
    ):
        return None
    now, usual = (
        printable(show_rate(1 / each, job.unit)) if by_rate else show_duration(each)
        for each in (pace_s, usual_s)
    )
    last = [run for run, each_s in zip(earlier, paces_s, strict=True) if each_s <= usual_s][-1]
    changes = _changes(last, job)
    evidence = f"It {'did' if by_rate else 'took'} {now}, against {usual} before. "
    if found := difference(last, job, paces_s[earlier.index(last)], pace_s):
        per = f" per {printable(singular(job.unit))}" if by_rate else ""
        evidence += f"Against job {printable(last.label)}, it {found.sentence(per)} "
    if changes:
        evidence += f"Since job {printable(last.label)}, {listed(changes)}."
    else:
        evidence += "Nothing that profjob records of the machine has changed."
    known = {node.name for run in earlier for node in run.node_uses}
    new = [node.name for node in job.node_uses if node.name not in known]
    fix = "Check whether its input has changed. To see what else differs: "
    if new and job.on_slurm:
        evidence += f" It had not run on {listed([printable(name) for name in new])} before."
        fix = f"Try again with `--exclude={printable(','.join(new[:8]))}`. To see what differs: "
    elif changes:
        fix = "Go back to what it had then, or tell your admin. To see what differs: "
    return Finding(
        f"the job was {show_percent(pace_s / usual_s - 1)} slower than its "
        f"{counted(len(earlier), 'earlier run')}",
        evidence,
        f"{fix}`profjob compare {printable(last.label)} {printable(job.label)} --by job`",
    ).with_stake(job, 1 - usual_s / pace_s)


def _changes(before: Job, now: Job) -> list[str]:
    old = _surroundings(before)
    new = _surroundings(now)
    changes = []
    for key in old | new:
        was = old.get(key, "")
        became = new.get(key, "")
        if key == _NAMES["modules"]:  # There may be dozens, so name only those that differ.
            old_modules = was.split()
            new_modules = became.split()
            was = " ".join(name for name in old_modules if name not in new_modules)
            became = " ".join(name for name in new_modules if name not in old_modules)
        if was != became:
            changes.append(f"{key} went from {_shown(was)} to {_shown(became)}")
    return changes


def _surroundings(job: Job) -> dict[str, str]:
    first = job.recordings[0]
    found = {_NAMES[key]: text for key, text in first.named("machine").items() if key in _NAMES}
    found |= {k: v for k, v in first.named("environment").items() if k not in VISIBLE_VARIABLES}
    for gpu in job.gpu_uses[:1]:
        limit = f"{gpu.gpu.power_limit_w:.0f} W" if gpu.gpu.power_limit_w else ""
        found |= {"the GPU": gpu.name or "", "the GPU's driver": gpu.gpu.driver or ""}
        found["the GPU's power limit"] = limit
    return found


def _shown(text: str) -> str:
    return as_code(text) if text else "none"
