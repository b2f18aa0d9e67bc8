"""Keep an experiment going: start trials as there is room, until all have ended."""

import time
from collections.abc import Callable

from slurm_profile.model.job import Job
from slurm_profile.query.jobs.finder import Finder
from slurm_profile.query.jobs.merge.job import runs_of
from slurm_profile.slurm import states
from slurm_profile.system.retrying import attempts
from slurm_profile.trials.journal import GOOD, PLANNED, Journal, Trial
from slurm_profile.trials.local import Local
from slurm_profile.trials.on_slurm import OnSlurm
from slurm_profile.trials.orders import refusals_of
from slurm_profile.trials.probe.experiment import with_projection
from slurm_profile.trials.spec import Values

# The values of the next trial. None if there is none, or none until a running one has ended.
Proposer = Callable[[list[Trial]], Values | None]

# The pause between questions to Slurm is a tenth of the time since the last change, within these
# bounds.
_LEAST_PAUSE_S = 1.0
_MOST_PAUSE_S = 30.0
# A shared file system may take this long to show a recording that another host has written.
_ARRIVAL_S = 15
# Allows for the clocks of this host and a node to differ.
_CLOCK_SLACK_S = 300


def in_order(journal: Journal) -> Proposer:
    points = journal.spec.points
    return lambda trials: points[len(trials)] if len(trials) < len(points) else None


def follow(journal: Journal, propose: Proposer, show: Callable[[str | None], None]) -> None:
    """Run an experiment until all its trials have ended.

    `show` is called whenever there may be news, with what is amiss if anything is.
    """
    spec = journal.spec
    runner = Local(journal, lambda: show(None)) if spec.local else OnSlurm(journal)
    changed_s = time.monotonic()
    while True:
        before = [vars(trial).copy() for trial in journal.trials]
        waiting = [trial for trial in journal.trials if not trial.ended]
        answered = not waiting or runner.update(waiting)
        for trial in waiting:
            _note_end(journal, trial)
            if vars(trial) != before[trial.number - 1]:
                journal.save(trial)
        show(None if answered else "Slurm does not answer. Still trying.")
        if answered:
            _start_trials(journal, runner, propose, show)
        if journal.has("cancelled"):
            # This also ends a job that was on its way when another login cancelled.
            cancel(journal)
            for trial in (trial for trial in journal.trials if not trial.ended):
                trial.state = states.CANCELLED
                trial.reason = None
                trial.ended = True
                journal.save(trial)
            return
        if all(trial.ended for trial in journal.trials):
            return
        if before != [vars(trial) for trial in journal.trials]:
            changed_s = time.monotonic()
        time.sleep(min(max((time.monotonic() - changed_s) / 10, _LEAST_PAUSE_S), _MOST_PAUSE_S))


def _start_trials(
    journal: Journal,
    runner: Local | OnSlurm,
    propose: Proposer,
    show: Callable[[str | None], None],
) -> None:
    """Start as many trials as there is room for now."""
    while not journal.has("cancelled"):
        trial = _next(journal, propose)
        if trial is None:
            return
        runner.start(trial)
        _note_end(journal, trial)
        journal.save(trial)
        show(None)
        if trial.state == PLANNED:  # Slurm takes no more for now.
            return


def cancel(journal: Journal) -> int:
    """Cancel an experiment, and return how many of its jobs were still queued or running."""
    journal.mark("cancelled")
    return 0 if journal.spec.local else OnSlurm(journal).cancel()


def runs_by_trial(journal: Journal, trials: list[Trial], finder: Finder) -> dict[int, Job]:
    """The run of each trial that was recorded, by the trial's number.

    If only one of a trial and its run knows how it ended, the other is updated from it.
    """
    done = [trial.job for trial in trials if trial.state in GOOD]
    for _ in attempts(0 if journal.spec.local else _ARRIVAL_S, 0.5):
        jobs = {j.job_id: j for j in reversed(_jobs(journal, trials, finder))}
        if all(job in jobs and not jobs[job].running for job in done):
            break
    runs = {}
    for trial in trials:
        if job := jobs.get(trial.job or ""):
            if trial.state == states.ENDED and not job.running:
                trial.state = job.state
                journal.save(trial)
            run = runs_of(job, time.time(), journal.spec.name)[-1]._replace(label=job.label)
            failed = trial.ended and trial.state not in (*GOOD, states.FAILED)
            if failed:
                run = run._replace(state=trial.state)
            runs[trial.number] = with_projection(journal, trial, run)
    return runs


def _note_end(journal: Journal, trial: Trial) -> None:
    # Slurm sees a probe's job complete, but it has not completed the work.
    if journal.spec.probe_s and trial.state == states.COMPLETED:
        trial.state = states.PROBED
    if trial.ended and not trial.reason:
        trial.reason = next(iter(refusals_of(journal, trial)), None)


def _jobs(journal: Journal, trials: list[Trial], finder: Finder) -> list[Job]:
    found = finder.with_ids([trial.job for trial in trials if trial.job])
    since = journal.start_time - _CLOCK_SLACK_S  # Ids come round again.
    return [job for job in found if job.start_time > since and job.name == journal.spec.name]


def _next(journal: Journal, propose: Proposer) -> Trial | None:
    waiting = [trial for trial in journal.trials if not trial.ended]
    if planned := next((trial for trial in waiting if trial.state == PLANNED), None):
        return planned
    values = propose(journal.trials) if len(waiting) < journal.spec.max_queued else None
    return None if values is None else journal.add(values)
