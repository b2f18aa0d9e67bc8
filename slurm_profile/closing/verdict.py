"""The wrapper's closing verdict on its step."""

import contextlib
import os
import time

from slurm_profile.model.job import Job
from slurm_profile.model.recording import LOCAL_CLUSTER, SCOPE_STEP, Header, Recording
from slurm_profile.query.jobs.merge.job import merge, step_as_job
from slurm_profile.report.views.job.ending import closing_verdict
from slurm_profile.settings.loading import Settings
from slurm_profile.slurm import states, task
from slurm_profile.store import layout
from slurm_profile.store.reader import UnreadableRecording, read_recording
from slurm_profile.system.retrying import attempts

# Other nodes end at about the same moment. Waiting longer for their recordings, or reading more of
# them, would delay the job.
WAIT_S = 0.9
MOST_RECORDINGS = 64


def step_verdict(own: Recording, settings: Settings) -> str:
    header = own.header
    now = time.time()
    recordings = _whole_step(own)
    if recordings is None:
        alone = own._replace(header=header._replace(step_nodes=1, step_tasks=header.tasks))
        job = step_as_job([alone], now)
        job = job._replace(name=f"{job.name}, its part on {header.node}")
        if own.status.sruns:
            job = job._replace(unmeasured="The use of its tasks is on the full page.")
    else:
        job = merge(recordings, None, now) if own.status.sruns else step_as_job(recordings, now)
    # A part of the job can't speak for its whole request, and more steps may need the time.
    whole = recordings is not None and job.cpus == own.request.cpus
    quick = job.went_well_within(settings.thresholds.shortest_s)
    advice = [] if quick else _advice(job, whole, _may_have_other_parts(header), settings)
    return closing_verdict(job, advice, _part(header))


def _part(header: Header) -> str | None:
    """What has ended, unless that is sure to be the whole job."""
    if header.cluster == LOCAL_CLUSTER:
        return None
    if header.scope != SCOPE_STEP and (header.step_tasks == 1 or not header.step.isdecimal()):
        return "a command"
    return f"step {header.step}" if header.step.isdecimal() else None


def _may_have_other_parts(header: Header) -> bool:
    """Whether the request may be for other steps or commands too, which can need more."""
    return header.cluster != LOCAL_CLUSTER and (header.step != "0" or task.in_batch_job())


def _advice(job: Job, whole: bool, has_other_parts: bool, settings: Settings) -> list[str]:
    """The verdict's lines of advice. The imports are local, so that a quick job is spared them."""
    from slurm_profile.analysis.evidence.commands import commands_of, slow_parts
    from slurm_profile.analysis.findings import CRITICAL, findings_of
    from slurm_profile.query.jobs.activity import read_activity

    parts = " ".join(slow_parts(job, commands_of(job))) if whole else ""
    findings = findings_of(job, settings, read_activity)
    shown = [f for f in findings if f.severity == CRITICAL or (whole and f.id != "unused_time")]
    advice = []
    for finding in shown[:2]:
        remedy = finding.remedy
        if has_other_parts and finding.options and finding.needs.lowered:
            remedy = f"Once the job has ended, `profjob show {job.label}` gives its next request."
        advice.append(f"{finding.headline} {remedy}")
    if job.failure_cause:
        from slurm_profile.report.views.job.failure import cause_sentences

        advice.insert(0, cause_sentences(job, findings, settings.failures))
    return list(filter(None, [parts, *advice]))


def _whole_step(own: Recording) -> list[Recording] | None:
    """The step's recordings and those of steps that it launched. None if some are not in yet."""
    header = own.header
    if (header.step_tasks <= header.tasks and not own.status.sruns) or "+" in header.job:
        return [own]
    if header.step_nodes > MOST_RECORDINGS:
        return None
    prefix = f"{header.attempt}." if own.status.sruns else layout.step_prefix(header)
    found = {own.path: own}
    for _ in attempts(WAIT_S if own.status.state == states.COMPLETED else 0, 0.05):
        paths = layout.recordings_in(os.path.dirname(own.path))
        paths = [path for path in paths if os.path.basename(path).startswith(prefix)]
        if len(paths) > MOST_RECORDINGS:
            return None
        awaits_tasks = False
        for path in set(paths) - found.keys():
            with contextlib.suppress(UnreadableRecording):
                other = read_recording(path)
                if other.status.state == states.RUNNING:
                    # mpirun ends without waiting for the srun that it has started.
                    awaits_tasks = awaits_tasks or other.header.outer_pid == header.pid
                elif other.end_time >= header.start_time:
                    found[path] = other
        if not awaits_tasks and sum(r.header.tasks for r in found.values()) >= header.step_tasks:
            return list(found.values())
    return None
