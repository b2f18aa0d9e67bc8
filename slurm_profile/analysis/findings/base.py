"""What a finding is, and what all checks ask of a job."""

import functools
import re
from collections.abc import Mapping
from typing import NamedTuple

from slurm_profile.analysis.evidence.commands import commands_of, slow_parts
from slurm_profile.analysis.plan import endings, parts, planner
from slurm_profile.analysis.plan.form import flags_for
from slurm_profile.analysis.plan.needs import Needs
from slurm_profile.model.activity import Activity, ActivityReader, Span
from slurm_profile.model.job import Job
from slurm_profile.model.job_profile import Profile
from slurm_profile.model.job_wall import Wall
from slurm_profile.model.recording import Recording
from slurm_profile.model.totals import CORES_PER_GPU
from slurm_profile.query.jobs.merge.coverage import has_unrecorded_work, unwatched_s
from slurm_profile.settings.thresholds import Thresholds
from slurm_profile.slurm import states
from slurm_profile.system.program_names import THREAD_OPTION
from slurm_profile.text.amounts import TIMES, show_amount
from slurm_profile.text.units import GIB, HOUR_S
from slurm_profile.text.words import as_code, listed, printable, sentence

CRITICAL = "critical"
WARNING = "warning"
INFO = "info"
COSTLY = "costly"
MINOR = "minor"
_TAGS = {CRITICAL: "Problem", COSTLY: "Costly", WARNING: "Warning", INFO: "Tip", MINOR: "Minor"}
# In core-hours: less than one core for six minutes, and about a large node for an hour.
_MINOR = 0.1
_COSTLY = 100
# Slurm samples a job every 30 s by default, so it knows little of a short one.
SHORTEST_ACCOUNTED_S = 120
# Nodes commonly have this much memory for each core. It only ranks findings, and is never shown.
_GIB_PER_CORE = 4
_SIZE_OPTION = "`--(ntasks|cpus-per|nodes|gpus|gres|partition)"
# In a fix, this stands for the options that the planner chooses. No user's text can hold it.
REQUEST = "\0"


class Finding(NamedTuple):
    """One thing that went wrong or to waste.

    `summary` is a clause, as in a mail's subject. A `fix` that holds `REQUEST` counts only if the
    planner grants some of the `needs`. If it does not, the fix is `otherwise`, and without that the
    finding is left out.

    The hours and the `cost` are what was measured to be at stake. If all are 0, that is unknown.
    `explains` has the ids of findings with the same cause, which are left out. If the problem shows
    in only a part of the run, `span_s` is that part's start and end, counted from the job's start.
    """

    summary: str
    evidence: str
    fix: str
    needs: Needs = Needs()
    otherwise: str | None = None
    severity: str = WARNING
    core_hours: float = 0
    gpu_hours: float = 0
    gb_hours: float = 0
    explains: tuple[str, ...] = ()
    span_s: tuple[float, float] | None = None
    # `judgement_of` fills in the fields below. The id is the name of the check, and the options
    # are those that the planner has granted.
    id: str = ""
    options: Mapping[str, str] = {}
    cost: float | None = None
    currency: str = ""
    link: str | None = None

    @property
    def headline(self) -> str:
        return sentence(self.summary)

    @property
    def weight(self) -> float:
        """All that is at stake, in core-hours. It is 0 if that is unknown."""
        return self.core_hours + CORES_PER_GPU * self.gpu_hours or self.gb_hours / _GIB_PER_CORE

    @property
    def loudness(self) -> str:
        """The severity, raised or lowered by what is at stake."""
        stake = self.weight
        if self.severity == CRITICAL or not stake:
            return self.severity
        if stake >= _COSTLY:
            return COSTLY
        return MINOR if stake < _MINOR else self.severity

    @property
    def tag(self) -> str:
        return _TAGS[self.loudness]

    @property
    def stake(self) -> str:
        """A sentence on what is at stake. Empty if the fix has said so already."""
        hours = {"GPU-hours": self.gpu_hours, "core-hours": self.core_hours}
        if not any(hours.values()):
            hours = {"GiB-hours": self.gb_hours}
        shown = listed([show_amount(amount, unit) for unit, amount in hours.items() if amount])
        if self.cost:
            return f"At stake: {show_amount(self.cost, printable(self.currency))} ({shown})."
        is_said = any(time in self.fix for time in TIMES)
        return f"At stake: {shown}." if shown and not is_said else ""

    @property
    def details(self) -> str:
        return f"{self.evidence} {self.stake}".rstrip()

    @property
    def message(self) -> str:
        return f"{self.headline} {self.details}"

    @property
    def remedy(self) -> str:
        return f"{self.fix} See {self.link}" if self.link else self.fix

    @property
    def is_only_to_try(self) -> bool:
        """Whether the fix suggests a size to try, which the next request leaves out."""
        return not self.options and bool(re.search(_SIZE_OPTION, self.fix))

    @property
    def rank(self) -> tuple[float, ...]:
        """The key that sorts findings: whatever ended the job first, then the most costly."""
        return self.severity != CRITICAL, -(self.cost or 0), -self.weight

    def with_stake(self, job: Job, share: float = 1) -> "Finding":
        """A copy of the finding, with `share` of all that the job held at stake."""
        hours = share * job.recorded_s / HOUR_S
        held = job.cores or job.cpus or 1
        needed = max((node.cores_needed or 1 for node in job.node_uses), default=1)
        return self._replace(
            core_hours=(held if job.on_slurm else min(needed, held)) * hours,
            gpu_hours=(job.gpus or 0) * hours,
            gb_hours=(job.mem_requested_bytes or 0) / GIB * hours,
        )


class Case:
    """A job under judgement. Its samples are read only if a check asks for them."""

    def __init__(self, job: Job, thresholds: Thresholds, read: ActivityReader) -> None:
        self.job = job
        self.thresholds = thresholds
        self._read = read
        self._activities: dict[str, Activity] = {}
        self.found: list[Finding] = []

    @property
    def changes(self) -> dict[str, str]:
        """What the planner would change, given the findings so far."""
        return planner.wishes_of(self.job, [each.needs for each in self.found]).changes

    def flags(self, name: str, count: int) -> str:
        """Write an option that is only worth trying, in the form of the job's own request."""
        return (
            flags_for(self.job, {name: str(count)}) if self.job.on_slurm else f"`--{name}={count}`"
        )

    def fewer_threads(self, threads: int, fewer: int, variables: str = "OMP_NUM_THREADS") -> str:
        """Advice on how to run fewer threads.

        A thread option in the command comes first: GROMACS stops if the variable disagrees with it.
        """
        if change := self.changed_thread_option(threads, fewer):
            return change
        setting = " ".join(f"{name}={fewer}" for name in variables.split())
        return (
            "Lower the program's own setting for threads or workers. "
            f"If it has none, put `export {setting}` before it."
        )

    def changed_thread_option(self, threads: int, fewer: int) -> str | None:
        """Advice to lower the option by which the command asks for so many threads, if it does."""
        own = re.search(rf"(?<!\S){THREAD_OPTION}[ =]?{threads}\b", self.job.command)
        return f"In its command, change {as_code(own[0])} to {fewer}." if own else None

    def activity(self, recording: Recording) -> Activity:
        if recording.path not in self._activities:
            self._activities[recording.path] = self._read(self.job, recording)
        return self._activities[recording.path]

    def memory(self, recording: Recording) -> list[Span]:
        """A recording's memory over time.

        It is read alone, since nearly every job needs it and few need the rest of their activity.
        """
        known = self._activities.get(recording.path)
        return (known or self._read(self.job, recording, only_memory=True)).spans

    @functools.cached_property
    def is_measured(self) -> bool:
        """Whether the recordings show how the program behaved."""
        job = self.job
        known = job.cpu_s is not None and job.recorded_s > 0 and bool(job.recordings)
        return known and not unwatched_s(job.recordings)

    @functools.cached_property
    def can_judge_request(self) -> bool:
        """Whether what was recorded can speak for the job's request."""
        job = self.job
        return job.on_slurm and job.recorded_s > 0 and not has_unrecorded_work(job)

    @functools.cached_property
    def is_whole_run(self) -> bool:
        return parts.ran_to_its_end(self.job)

    @property
    def crashed(self) -> bool:
        if endings.ran_out_of_memory(self.job):
            return True
        return self.job.state == states.FAILED and not endings.was_ended_by_warning(self.job)

    @property
    def works_on_gpu(self) -> bool:
        """Whether the job computes on a GPU, in which case its cores are meant to wait."""
        share = self.job.gpu_utilization
        return bool(self.job.gpus) and (share is None or share >= self.thresholds.gpu_unused_share)

    @property
    def profile(self) -> Profile | None:
        """The job's profile, if its CPU time is what it waited for, and not a busy GPU."""
        profile = self.job.profile
        share = self.job.gpu_utilization
        gpu_waits = share is not None and share < self.thresholds.gpu_starved_share
        usable = self.is_measured and (gpu_waits or not self.works_on_gpu)
        return profile if usable and profile and profile.shares and not self.crashed else None

    @property
    def wall(self) -> Wall | None:
        """The job's wall time, if Python's stacks tell it, and the job has not crashed."""
        wall = self.job.wall
        return wall if wall and wall.has_stacks and self.is_measured and not self.crashed else None

    @property
    def program(self) -> str:
        """The job's busiest command, as the subject of a sentence."""
        return as_code(self.job.main_command) if self.job.main_command else "The program"

    @functools.cached_property
    def slow_parts(self) -> str:
        """Sentences that name the commands which were serial, copied or slept."""
        return " ".join(slow_parts(self.job, commands_of(self.job)))

    def hours(self, count: float) -> float:
        """The hours of `count` cores or GPUs that are held for the whole run."""
        return count * self.job.recorded_s / HOUR_S
