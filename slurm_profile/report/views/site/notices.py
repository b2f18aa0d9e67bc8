"""What a user is told of a running job that is idle."""

from collections.abc import Sequence
from typing import NamedTuple

from slurm_profile.report.views.parts import Verdict, job_title
from slurm_profile.text.units import show_duration, show_percent
from slurm_profile.text.words import counted, listed


class IdleJob(NamedTuple):
    """A running job that is idle.

    `share` is how much it used over the last `span_s`: of its busiest GPU if `of_gpus`, and else of
    its cores.
    """

    label: str
    name: str
    partition: str
    nodes: Sequence[str]
    cores: int
    gpus: int
    of_gpus: bool
    stepless: bool
    share: float
    span_s: float
    elapsed_s: float
    cancel_after_s: float | None = None

    @property
    def held(self) -> str:
        return counted(self.gpus, "GPU") if self.of_gpus else counted(self.cores, "core")


def idle_warning(job: IdleJob, site_text: str) -> tuple[str, Verdict]:
    """The subject and the words of the mail that warns of an idle job."""
    span = show_duration(job.span_s)
    end = f"`scancel {job.label}`"
    look = f"`profjob show {job.label}` tells what it has been doing."
    if job.stepless:
        what = f"has run nothing for {show_duration(round(job.elapsed_s))}"
        advice = [
            f"It holds {job.held}, and no command has been started in it. That is usually an "
            "`salloc` that was forgotten.",
            f"If you no longer need it, free it for others with {end}.",
        ]
    elif job.of_gpus:
        what = f"has left its {job.held} idle for {span}"
        advice = [
            f"Over that time its busiest GPU worked {show_percent(job.share)} of the time. The "
            "program may have finished, hung, or be running on the CPUs alone.",
            f"{look} If it needs no GPU, end it with {end}, and submit it without one.",
        ]
    else:
        how = "mostly idle" if job.share > 0.005 else "idle"
        what = f"has left its {job.held} {how} for {span}"
        advice = [
            f"Over that time it used {show_percent(job.share)} of them. The program may have hung, "
            "be waiting for input or files, or be unable to use so many cores.",
            f"{look} If it is stuck or forgotten, end it with {end}.",
        ]
    advice[-1] += " What it has not saved is then lost."
    notes = []
    if job.cancel_after_s:
        notes.append(
            f"It will be cancelled if its GPUs stay idle for another "
            f"{show_duration(job.cancel_after_s)}."
        )
    return _told(job, what, advice, site_text, notes)


def cancellation(job: IdleJob, site_text: str) -> tuple[str, Verdict]:
    advice = [
        f"Its {job.held} stayed idle after the warning that you were sent.",
        f"`profjob show {job.label}` tells what it did until then.",
    ]
    return _told(job, "was cancelled, because its GPUs stayed idle", advice, site_text, [])


def _paragraphs(site_text: str) -> list[str]:
    return [" ".join(part.split()) for part in site_text.split("\n\n") if part.strip()]


def _told(
    job: IdleJob, what: str, advice: list[str], site_text: str, notes: list[str]
) -> tuple[str, Verdict]:
    title = job_title(job.label, job.name)
    running = f"began {show_duration(round(job.elapsed_s))} ago"
    about = f"{title} · {job.partition} · {listed(list(job.nodes), 3)} · {running}"
    paragraphs = [*advice, *_paragraphs(site_text)]
    return f"{title} {what}", Verdict(f"Your job {job.label} {what}.", about, paragraphs, notes)
