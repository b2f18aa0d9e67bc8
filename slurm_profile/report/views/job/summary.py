"""A job in plain words."""

from collections.abc import Sequence
from typing import NamedTuple

from slurm_profile.analysis.evidence import commands
from slurm_profile.analysis.evidence.failure import failure_of, passed_over
from slurm_profile.analysis.findings import CRITICAL, Finding, judgement_of, next_request
from slurm_profile.analysis.plan import parts
from slurm_profile.model.arithmetic import sum_of_all
from slurm_profile.model.job import TABLE, Job
from slurm_profile.query.jobs.activity import read_activity
from slurm_profile.query.jobs.merge.coverage import has_unrecorded_work, ran_long_outside
from slurm_profile.report.views.job.ending import ending, show_peak
from slurm_profile.report.views.job.failure import (
    cause_clause,
    failure_sentences,
    passed_over_sentence,
)
from slurm_profile.report.views.job.time_use import split_of
from slurm_profile.report.views.job.wall import unsaid_places, wall_split
from slurm_profile.report.views.parts import Gauge, Verdict, job_title, request_remark
from slurm_profile.report.views.unknowns import unknowns_of
from slurm_profile.settings.loading import Settings
from slurm_profile.settings.thresholds import Thresholds
from slurm_profile.slurm import states
from slurm_profile.text.units import (
    show_bytes,
    show_duration,
    show_number,
    show_percent,
    show_rate,
)
from slurm_profile.text.words import counted, listed, sentence


def verdict_of(job: Job, settings: Settings) -> Verdict:
    judgement = judgement_of(job, settings, read_activity)
    findings, wishes = judgement
    headline = _conclusion(job, findings, settings).headline
    nodes = counted(job.nodes, "node") if job.nodes else None
    about = [f"Job {job.label}", job.name]
    if job.source != TABLE:
        about += filter(None, [ending(job), job.partition and f"partition {job.partition}", nodes])
    said = " ".join(finding.evidence for finding in findings)
    unsaid = [text for text in commands.remarks(job, commands.commands_of(job)) if text not in said]
    request = next_request(job, judgement)
    remarks = [request_remark(request.removed, request.rivals)]
    why = parts.why_only_a_part(job)
    if why not in (None, parts.STOPPED, parts.PEERS_UNKNOWN):
        remarks.append(f"Nothing is cut, since {why}.")
    elif job.peers and len(job.peers) > 1:
        remarks.append(f"That fits all the {'jobs of its stage' if job.stage else 'tasks'}.")
    to_try = {finding.id for finding in findings if finding.is_only_to_try}
    if to_try - {"gpu_oversized"}:
        remarks.append("These lines keep its size: a size above needs a change to the command too.")
    elif to_try:
        remarks.append("These lines keep its GPU.")
    if wishes.changes:
        remarks.append(f"`profjob show {job.label} --script FILE` corrects a job script for you.")
    unknowns = unknowns_of(job)
    paragraphs = [_what_failed(job, findings, settings)]
    paragraphs += [_attempts(job), _gpu_verdict(job, findings, headline) or "", " ".join(unsaid)]
    paragraphs.append(unsaid_places(job, findings))
    verdict = Verdict(
        headline,
        " · ".join(about),
        list(filter(None, paragraphs)),
        job.notes,
        findings,
        [] if job.source == TABLE else unknowns.gauges(gauges(job)),
        [] if job.running else request.options,
        request_remark=" ".join(filter(None, remarks)),
        split=split_of(job),
        wall=wall_split(job),
        unknown=unknowns.listed,
    )
    if job.on_slurm:
        return verdict
    return verdict._replace(
        gauges_title="Used",
        request_title="To run it on a cluster",
        request_remark="From what it used here, with headroom. A cluster's cores may be slower.",
    )


def _what_failed(job: Job, findings: Sequence[Finding], settings: Settings) -> str:
    failure = failure_of(job)
    if failure is None:
        return passed_over_sentence(job)
    return " ".join(failure_sentences(job, failure, findings, settings.failures))


def _attempts(job: Job) -> str:
    """A sentence on all attempts at a job that had several."""
    attempts = job.every_attempt
    if len(attempts) < 2:
        return (
            f"This is attempt {job.attempt}, and nothing is known of the others."
            if job.attempt
            else ""
        )
    each = [f"{a.attempt} ({a.state}, {show_duration(a.elapsed_s)})" for a in attempts]
    total = show_duration(sum_of_all(attempt.elapsed_s for attempt in attempts))
    return f"Its {len(attempts):,} attempts took {total} in all: attempt {listed(each, 8)}."


def subject(job: Job, findings: Sequence[Finding], settings: Settings) -> str:
    """The subject of the mail about a job."""
    start = f"{job_title(job.label, job.name)} {job.state}"
    if clause := _conclusion(job, findings, settings).clause:
        return f"{start}: {clause.replace('`', '')}"
    if job.elapsed_s is None:
        return start
    code = f", exit code {job.exit_code}" if job.state == states.FAILED and job.exit_code else ""
    return f"{start} {'for' if job.running else 'after'} {show_duration(job.elapsed_s)}{code}"


class _Conclusion(NamedTuple):
    """A job's headline, and the clause that a mail's subject adds to the job's state, if any."""

    headline: str
    clause: str | None


def _only_ending(job: Job) -> _Conclusion:
    return _Conclusion(f"The job {ending(job)}.", None)


def _alone(clause: str) -> _Conclusion:
    return _Conclusion(sentence(clause), clause)


def _completed(joint: str, clause: str) -> _Conclusion:
    rest = sentence(clause) if joint == "." else f"{clause}."
    return _Conclusion(f"The job completed{joint} {rest}", clause)


def _conclusion(job: Job, findings: Sequence[Finding], settings: Settings) -> _Conclusion:
    is_told = job.state in (states.COMPLETED, states.TIMEOUT, states.OUT_OF_MEMORY)
    if findings and (is_told or findings[0].severity == CRITICAL):
        return _alone(findings[0].summary)
    if job.state != states.COMPLETED:
        return _only_ending(job)._replace(clause=cause_clause(job, settings.failures))
    if passed_over(job):
        return _completed(", but", "one of its commands failed")
    if job.source == TABLE:
        rate = f", at {show_rate(job.rate, job.unit)}" if job.rate else ""
        return _alone(f"this imported run {ending(job)}{rate}")
    if job.unmeasured:
        return _alone("part of this job was not measured")
    return _conclusion_from_totals(job) or _conclusion_from_recording(job, settings.thresholds)


def _conclusion_from_totals(job: Job) -> _Conclusion | None:
    """Conclude on a job that completed, as far as accounting alone could. Else None."""
    if not job.recordings and job.cpu_efficiency is None:
        return _completed(
            ".",
            "what it used is unknown"
            if job.mem_peak_bytes is None
            else "how busy it kept its CPUs is unknown",
        )
    if job.gpus and job.gpu_utilization is not None:
        return _alone(_gpu_busy(job))
    if job.gpus and job.gpu_peak_utilization is not None:
        peak = show_percent(job.gpu_peak_utilization)
        return _completed(", and", f"kept its {_gpus(job)} busy at most {peak} of the time")
    if job.cores_in_doubt and job.cpu_efficiency is not None and job.cpus:
        busy = counted(round(job.cpu_efficiency * job.cpus), "CPU")
        return _completed(", and", f"kept {busy} busy")
    if not job.recordings:
        what = "cores" if job.threads_per_core > 1 else "CPUs"
        return _completed(", and", f"kept {show_percent(job.core_efficiency)} of its {what} busy")
    return None


def _conclusion_from_recording(job: Job, thresholds: Thresholds) -> _Conclusion:
    """Conclude on a recorded job that completed, and has no finding and no figure for GPUs."""
    if job.gpus or job.cpu_s is None:
        return _completed(".", f"how busy it kept its {'GPUs' if job.gpus else 'CPUs'} is unknown")
    if not job.on_slurm:
        if job.mem_peak_bytes is None or not job.elapsed_s:
            return _only_ending(job)
        cores = counted(round(job.cpu_s / job.elapsed_s, 1), "core")
        return _alone(f"the job kept {cores} busy and needed {show_peak(job)} of memory")
    return _conclusion_on_request(job, thresholds)


def _conclusion_on_request(job: Job, thresholds: Thresholds) -> _Conclusion:
    """Say that its request had no waste, or why that could not be judged."""
    if has_unrecorded_work(job) or ran_long_outside(job):
        return _completed(".", "too little of it was recorded to judge its request")
    if job.recorded_s < thresholds.shortest_s:
        return _completed(",", "too quickly to judge its request")
    is_one_of_several = parts.why_only_a_part(job) in (parts.REQUEUED, parts.RESUMED)
    if is_one_of_several or not parts.ran_to_its_end(job):
        return _completed(".", "this run may have done only a part of the work")
    return _completed(", and", "no waste was found in its request")


def _gpu_verdict(job: Job, findings: list[Finding], said: str) -> str | None:
    """A paragraph on whether the GPU was worth it, without repeating the headline `said`."""
    if job.gpu_utilization is None or any(f.id.startswith("gpu_") for f in findings):
        return None
    if any(f.severity == CRITICAL or "gpu_starved" in f.explains for f in findings):
        return None
    busy = sentence(_gpu_busy(job))
    sentences = [] if busy == said else [busy]
    alone = [gpu for gpu in job.gpu_uses if gpu.alone]
    if (filled := sum_of_all(gpu.use.sm_activity for gpu in alone)) is not None:
        sentences.append(f"On average it filled {show_percent(filled / len(alone))} of a GPU.")
    watts = sum_of_all(gpu.use.power_w for gpu in alone if gpu.energy_j)
    if watts and (limit := sum_of_all(gpu.gpu.power_limit_w for gpu in alone if gpu.energy_j)):
        sentences.append(f"It drew {show_number(watts)} W, of {show_number(limit)} W.")
    compare = "To see if a GPU pays, run it on CPUs too and use `profjob compare`."
    return " ".join([*sentences, compare])


def _gpu_busy(job: Job) -> str:
    return f"the job kept its {_gpus(job)} busy {show_percent(job.gpu_utilization)} of the time"


def _gpus(job: Job) -> str:
    return "GPU" if job.gpus == 1 else f"{job.gpus:,} GPUs"


def gauges(job: Job) -> list[Gauge]:
    cpus = job.cpus
    efficiency = job.cpu_efficiency
    busy = None if efficiency is None or not cpus else round(efficiency * cpus, 2)
    held = None
    if job.cores:
        held = counted(job.cores, "core")
    elif cpus:
        held = counted(cpus, "CPU")
    if busy and job.cores and job.threads_per_core > 1:
        busy = min(busy, job.cores)
    peak = job.mem_peak_bytes
    memory = job.mem_requested_bytes
    limit_s = job.time_limit_s
    held_s = job.held_s
    of_gpus = _gpu_gauges(job) if job.gpus else []
    return [
        *of_gpus,
        Gauge("CPU", show_number(busy), held, job.core_efficiency),
        Gauge(
            "Memory",
            show_peak(job),
            show_bytes(memory) if memory else None,
            peak / memory if peak is not None and memory else None,
        ),
        Gauge(
            "Time",
            show_duration(held_s),
            show_duration(limit_s) if limit_s else None,
            held_s / limit_s if limit_s and held_s is not None else None,
        ),
    ]


def _gpu_gauges(job: Job) -> list[Gauge]:
    busy = job.gpu_utilization
    peak = job.gpu_mem_peak_bytes
    size = sum_of_all(gpu.gpu.mem_bytes for gpu in job.gpu_uses)
    if len(job.gpu_uses) != job.gpus:
        size = None
    used = show_number(busy and round(busy * (job.gpus or 0), 2))
    return [
        Gauge("GPU", used, counted(job.gpus or 0, "GPU"), busy),
        Gauge(
            "GPU memory",
            show_bytes(peak),
            show_bytes(size) if size else None,
            peak / size if peak is not None and size else None,
        ),
    ]
