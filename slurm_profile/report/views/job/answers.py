"""The first screen of a job's page."""

import re

from slurm_profile.analysis.evidence.commands import Commands, remarks
from slurm_profile.analysis.evidence.failure import TIMED_OUT, Failure, failure_of, passed_over
from slurm_profile.analysis.findings import COSTLY, CRITICAL, MINOR, WARNING
from slurm_profile.analysis.findings.base import Finding
from slurm_profile.model.command_run import COMPUTE, COPY, IDLE, output_files
from slurm_profile.model.job import TABLE, Job
from slurm_profile.report.views.job.cause import words_for
from slurm_profile.report.views.job.commands import KINDS
from slurm_profile.report.views.job.ending import ending
from slurm_profile.report.views.job.failure import tail_command
from slurm_profile.report.views.job.wall import longest_wait
from slurm_profile.report.views.parts import BAD, GOOD, MIXED, OPEN, Answers, Share, Split, Verdict
from slurm_profile.settings.failures import OwnFailures
from slurm_profile.slurm import states
from slurm_profile.text.units import show_duration, show_percent
from slurm_profile.text.words import as_code, listed

_MENDED_IN_THE_SCRIPT = ("small_files", "home_io", "stacked_threads", "remote_memory", "gpu_far")
_WHERE_TO_LOOK = " The end of its output should say why."
_NOTABLE_SHARE = 0.03
_HOT_SHARE = 0.1
_ENDED_BADLY = states.WENT_WRONG | {"NODE_FAIL", "BOOT_FAIL", "DEADLINE"}
# Of the code in a fix, only these are whole, harmless, and meant to be pasted as they stand.
_SETTING = re.compile(r"`(export (?:OMP_|\w+_NUM_THREADS=)[^`]+)`")
_EXCLUSION = re.compile(r"`(--exclude=[\w.,\[\]-]+)`")


def answers_of(job: Job, verdict: Verdict, commands: Commands, own: OwnFailures) -> Answers:
    said = remarks(job, commands)
    on_commands = [text for text in verdict.paragraphs if any(each in text for each in said)]
    well = [text for text in verdict.paragraphs if text not in on_commands]
    # A script's commands tell copying from computing, which its threads' states can't.
    wall = verdict.wall
    if not (job.wall and job.wall.has_stacks):
        wall = _wall_time(job, commands) or wall
    is_mostly_waiting = job.wall is not None and (job.cpu_s or 0) < job.recorded_s / 2
    splits = list(filter(None, [wall, None if is_mostly_waiting else verdict.split]))
    splits = splits or list(filter(None, [_busy_time(job)]))
    time = [*on_commands, *(longest_wait(job) or _hottest(job))]
    if job.cpu_s is not None and not splits:
        time.append(f"It used {show_duration(job.cpu_s)} of CPU time.")
    if (job.queue_wait_s or 0) >= 1:
        time.append(f"Before it began, it waited {show_duration(job.queue_wait_s)} in the queue.")
    if not (time or splits):
        time = ["That was not measured."]
    tone, outcome = _outcome(job, verdict)
    return Answers(tone, outcome, well, splits, time, *_change(job, verdict, own))


def _outcome(job: Job, verdict: Verdict) -> tuple[str, str]:
    text = f"It {ending(job)}."
    heard = {finding.loudness for finding in verdict.findings}
    if job.state in _ENDED_BADLY:
        if ending(job) in verdict.headline:
            return BAD, "No. It did not finish its work."
        return BAD, f"No. {text}"
    if job.state != states.COMPLETED:
        return OPEN, text
    if heard & {CRITICAL, COSTLY, WARNING} or passed_over(job):
        return MIXED, f"Partly. {text}"
    if MINOR in heard:
        return GOOD, f"Yes. {text} Little was at stake in a run this small."
    return GOOD, f"Yes. {text}"


def _change(job: Job, verdict: Verdict, own: OwnFailures) -> tuple[str, list[str], str]:
    """What to change first: in words, as lines to paste, and with a remark on those lines."""
    first = next(iter(verdict.findings), None)
    lines = verdict.request_lines
    remark = verdict.request_remark if lines else ""
    if job.state == states.FAILED and not (first and _explains_failure(job, first)):
        return _mend_failure(job, own)
    failed = passed_over(job)
    if failed and not first:
        tail = tail_command(Failure(None, False, None, output_files(failed, job.request)))
        return f"Check whether that failure matters.{_WHERE_TO_LOOK}", tail, ""
    if first:
        settings = _SETTING.findall(first.fix)
        if not job.on_slurm or (not first.options and first.id in _MENDED_IN_THE_SCRIPT):
            return first.fix, settings, ""
        exclusions = [f"#SBATCH {option}" for option in _EXCLUSION.findall(first.fix)]
        return first.fix, [*lines, *exclusions, *settings], remark
    if job.running or job.source == TABLE:
        return "Nothing so far." if job.running else "A table says too little to tell.", [], ""
    text = "Nothing was found."
    if lines:
        text += " This request would fit it:" if job.on_slurm else " To run it on a cluster:"
    return text, lines, remark


def _explains_failure(job: Job, finding: Finding) -> bool:
    is_hang = finding.id == "stalled" and finding.needs.was_idle
    return finding.severity == CRITICAL or (is_hang and job.exit_code == TIMED_OUT)


def _mend_failure(job: Job, own: OwnFailures) -> tuple[str, list[str], str]:
    failure = failure_of(job)
    tail = tail_command(failure) if failure else []
    if job.failure_cause:
        return words_for(job.failure_cause, own).fix, tail, ""
    hint = _WHERE_TO_LOOK if tail or not job.on_slurm else ""
    return f"Mend the failure first.{hint}", tail, ""


def _wall_time(job: Job, commands: Commands) -> Split | None:
    if len(commands.runs) + len(commands.gaps) < 2 or not job.span_s:
        return None
    working_s = commands.alone_s([run for run in commands.runs if run.kind == COMPUTE], ())
    shares = {COMPUTE: working_s / job.span_s, COPY: commands.split_s()[COPY] / job.span_s}
    shares[IDLE] = max(1 - sum(shares.values()), 0)
    if shares[COMPUTE] > 1 - _NOTABLE_SHARE:
        return None
    parts = [Share(KINDS[k][0], share, KINDS[k][1]) for k, share in shares.items() if share > 0.005]
    words = listed([f"{show_percent(part.share)} {part.label}" for part in parts])
    return Split(f"Of its {show_duration(job.span_s)}, it spent {words}.", parts)


def _busy_time(job: Job) -> Split | None:
    what, share = ("GPUs", job.gpu_utilization) if job.gpus else ("cores", job.core_efficiency)
    if share is None or not (job.on_slurm or job.gpus):
        return None
    share = min(share, 1)
    waiting = (
        0 if job.gpus else min(share * (job.usage.cpu_wait_s or 0) / (job.cpu_s or 1), 1 - share)
    )
    parts = [Share("busy", share, 0), Share("waiting for a CPU", waiting, 4)]
    parts = [p for p in (*parts, Share("idle", 1 - share - waiting, 1)) if p.share > 0.005]
    return Split(f"The {what} that it held were busy {show_percent(share)} of the time.", parts)


def _hottest(job: Job) -> list[str]:
    if not (job.profile and job.profile.shares):
        return []
    named = [each for each in job.profile.hotspots[:1] if each.function != each.library]
    return [
        f"{as_code(each.function, 40)} had {show_percent(share)} of its CPU time."
        for each in job.profile.python_hotspots[:1] or named
        if (share := each.cpu_s / job.profile.cpu_s) >= _HOT_SHARE
    ]
