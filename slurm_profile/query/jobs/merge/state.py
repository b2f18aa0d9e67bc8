"""A job's state, from its recordings and from Slurm."""

import math

from slurm_profile.model.job import Step
from slurm_profile.model.pace import publish_interval_s
from slurm_profile.model.recording import Recording
from slurm_profile.slurm import states
from slurm_profile.slurm.environment import Request, SlurmJob

# A recording that is this much overdue at the store has lost its recorder.
OVERDUE_S = 60
# The agent hears of a job's end from the epilog, which Slurm starts once the job's tasks are gone.
ARRIVAL_S = 45

# A cause comes before the failures that it brings about on other nodes.
_PRECEDENCE = (
    states.RUNNING,
    states.OUT_OF_MEMORY,
    states.PROBED,
    states.TIMEOUT,
    states.FAILED,
    states.CANCELLED,
    *sorted(states.FINAL - {states.COMPLETED}),
    states.CUT_SHORT,
    states.COMPLETED,
    states.ENDED,
)


def recording_state(recording: Recording, slurm: SlurmJob | None, now: float) -> str:
    if recording.status.state != states.RUNNING:
        return recording.status.state
    if slurm and slurm.state in states.FINAL:
        awaited = recording.by_agent and now < (slurm.end_time or 0) + ARRIVAL_S
        return states.RUNNING if awaited else states.CUT_SHORT
    if slurm and slurm.state in states.ACTIVE:
        return states.RUNNING
    age_s = math.inf if recording.by_agent else recording.end_time - recording.header.start_time
    due = recording.heard_time + publish_interval_s(age_s)
    return states.RUNNING if now < due + OVERDUE_S else states.CUT_SHORT


def step_state(
    recordings: list[Recording], slurm: SlurmJob | None, now: float
) -> tuple[str, int | None]:
    """The state and exit code of a step, from its recording on each node."""
    found = [(recording_state(r, slurm, now), r.status.exit_code) for r in recordings]
    state = next((s for s in _PRECEDENCE if any(s == each for each, _ in found)), found[0][0])
    return state, max((c for s, c in found if s == state and c is not None), default=None)


def state_from_agent(whole: Step, slurm: SlurmJob | None) -> SlurmJob | None:
    """Slurm's record, or if Slurm has forgotten the job, what the agent had heard from it."""
    known = states.FINAL | states.ACTIVE
    if (slurm and slurm.state in known) or whole.state not in known:
        return slurm
    return SlurmJob("", "", whole.state, whole.exit_code, None, None, Request())


def job_state(steps: list[Step], slurm: SlurmJob | None) -> tuple[str, int | None]:
    """The job's state and exit code: Slurm's, unless a recording knows of a hidden failure."""
    last = max(steps, key=lambda step: (step.state == states.RUNNING, step.end_time))
    stopped = (states.PROBED, states.CUT_SHORT, states.CANCELLED, states.COMPLETED)
    if last.recordings[0].header.probe and last.state in stopped:
        return states.PROBED, None
    if slurm is None or slurm.state not in states.FINAL | states.ACTIVE:
        return last.state, last.exit_code
    if slurm.state in states.ACTIVE:
        return slurm.state, None
    hidden_by_script = slurm.state == states.COMPLETED and last.exit_code
    if hidden_by_script or (slurm.state, last.state) == (states.FAILED, states.OUT_OF_MEMORY):
        return last.state, last.exit_code
    if slurm.state in (states.COMPLETED, states.FAILED) or last.exit_code is None:
        code = slurm.known_exit_code
        return slurm.state, last.exit_code if code is None else code
    return slurm.state, last.exit_code
