"""Jobs and tasks that wait in the queue, or were cancelled there. Only Slurm knows of them."""

from typing import NamedTuple

from slurm_profile.slurm import states
from slurm_profile.slurm.calls.client import run
from slurm_profile.slurm.fields import parse_state
from slurm_profile.slurm.script.array_ranges import task_indices
from slurm_profile.slurm.script.dependencies import dependency_in

NEVER = "DependencyNeverSatisfied"


class Unstarted(NamedTuple):
    """A job, or the `tasks` of an array, that has not started.

    `reason` is why a pending one waits.
    """

    job: str
    tasks: list[int]
    state: str
    reason: str
    dependency: str


def ask_unstarted(label: str | None = None, user: str | None = None) -> list[Unstarted]:
    """The unstarted parts of the job or array `label`, or all of `user`'s that squeue has."""
    choice = f"--jobs={label}" if label else f"--user={user}"
    queue = run(["squeue", "-h", "-t", "PD,CA", choice, "-o", "%i|%T|%N|%r|%E"]) or ""
    found = _parsed(queue)
    if ids := [label] if label else list({each.job: 0 for each in found})[:2000]:
        # The controller forgets a dependency once it is met, and a job soon after its end.
        columns = "JobID,State,NodeList,Reason,SubmitLine"
        found += _parsed(run(["sacct", "-nPX", "-j", ",".join(ids), "-o", columns]) or "")
    return found


def _parsed(output: str) -> list[Unstarted]:
    found = []
    for cells in (line.split("|", 4) for line in output.split("\n")):
        if len(cells) == 5 and cells[2] in ("", "None assigned"):
            job, _, tasks = cells[0].partition("_")
            state = parse_state(cells[1])
            text = cells[4]
            dependency = (dependency_in(text) or "") if " " in text else text.replace("(null)", "")
            if job.isdecimal() and state in (states.PENDING, states.CANCELLED):
                found.append(Unstarted(job, task_indices(tasks), state, cells[3], dependency))
    return found
