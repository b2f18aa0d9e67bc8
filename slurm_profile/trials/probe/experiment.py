"""Turn an experiment into one of probes, and its runs into projections."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from slurm_profile.analysis.predict import projection
from slurm_profile.errors import ProfjobError
from slurm_profile.model.job import Job, Projection
from slurm_profile.settings.loading import Settings
from slurm_profile.settings.progress import Pattern
from slurm_profile.slurm import states
from slurm_profile.text.units import whole_minutes
from slurm_profile.trials import launch
from slurm_profile.trials.journal import Journal, Trial, journals
from slurm_profile.trials.probe import signal
from slurm_profile.trials.probe.watch import GRACE_S, Probe, Seen
from slurm_profile.trials.spec import EXCLUSIVE, Spec

# A probe's job needs this much more time to copy its folder, start and stop.
_SPARE_S = GRACE_S + 120
LEAST_S = 1


def as_probes(spec: Spec, seconds: float, progress: str | None, settings: Settings) -> Spec:
    """Turn an experiment into probes. Raises ProfjobError if their progress could not be seen."""
    if seconds < LEAST_S:
        raise ProfjobError("--probe needs a second at least\nFor example: --probe 2m")
    if spec.axes.get("sharing", [EXCLUSIVE]) != [EXCLUSIVE]:
        raise ProfjobError("--probe can't follow several copies at once\nLeave out --sharing.")
    command = launch.workload(spec, launch.filled(spec, spec.first_values, 1))
    name, pattern = signal.find_signal(
        command, spec.workdir, progress, _rate(spec), settings.progress
    )
    return dataclasses.replace(
        spec,
        command=signal.with_option(spec.command, spec.workdir, name, pattern),
        probe_s=seconds,
        signal=name,
        pattern=pattern._asdict() if pattern else None,
        time_s=dict.fromkeys(spec.axes.get("partition", [""]), whole_minutes(seconds + _SPARE_S)),
    )


def probe_of(spec: Spec, command: list[str]) -> Probe | None:
    """What the runner of this command is to watch for, if it is a probe."""
    if not spec.probe_s:
        return None
    pattern = Pattern(**spec.pattern) if spec.pattern else None
    total = signal.total_in_input(pattern, command, spec.workdir) if pattern else None
    return Probe(spec.probe_s, pattern, _rate(spec), total)


def with_projection(journal: Journal, trial: Trial, run: Job) -> Job:
    """A probe's run with its projection. Any other run, or one without progress, is unchanged."""
    seen = _seen(journal, trial) if run.state == states.PROBED else None
    found = seen and _projection(journal.spec, seen, run)
    return projection.projected(run, found) if found else run


def with_projections(runs: list[Job], store: str) -> list[Job]:
    """Each probe among these with its projection, if its sweep is still in the store."""
    names = {run.name for run in runs if run.state == states.PROBED}
    trials: Mapping[Any, tuple[Journal, Trial]] = {
        (journal.spec.name, trial.job): (journal, trial)
        for journal in reversed(journals(store) if names else [])
        if journal.spec.probe_s and journal.spec.name in names
        for trial in journal.load().trials
    }
    return [
        with_projection(*trials[key], run) if (key := (run.name, run.job_id)) in trials else run
        for run in runs
    ]


def _seen(journal: Journal, trial: Trial) -> Seen | None:
    try:
        with open(journal.path(trial, "seen"), "rb") as file:
            stored = json.load(file)
        return Seen(*(stored[field] for field in Seen._fields))
    except (OSError, ValueError, TypeError, KeyError):
        return None


def _projection(spec: Spec, seen: Seen, run: Job) -> Projection | None:
    late_s = run.start_time - seen.start_time  # srun took so long to start it.
    if not 0 < late_s < (spec.probe_s or 0):
        late_s = 0
    found = None
    if spec.pattern:
        points = [(t_s - late_s, done) for t_s, done in seen.points]
        total = projection.stated_work(run) or seen.total
        if points and total and total < points[0][1]:  # It goes on from a checkpoint.
            points = [(t_s, done - points[0][1]) for t_s, done in points]
        units = (w.partition("=")[2] for w in spec.wrapper if w.startswith("--unit="))
        found = projection.from_steps(points, total, next(units, spec.pattern["unit"]))
    elif spec.signal == signal.RATE:
        found = projection.from_rate(run, seen.first_rate_s and max(seen.first_rate_s - late_s, 0))
    elif run.steps:
        found = projection.from_marks(run, min((spec.probe_s or 0) - late_s, run.recorded_s))
    if seen.has_finished:
        whole = found or Projection(1 / run.recorded_s, "runs", 0, 1, None, 0)
        return whole._replace(whole_s=run.recorded_s, doubt=0.06)
    return found


def _rate(spec: Spec) -> str | None:
    return next((w.partition("=")[2] for w in spec.wrapper if w.startswith("--rate=")), None)
