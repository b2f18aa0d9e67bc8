"""The source that notes which tasks work alone. It measures no time, and only adds a table."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from slurm_profile.model.profile import LoneTask, TimeUse
from slurm_profile.record.profile.source import ProfiledJob, Source
from slurm_profile.system.program_names import MPI_DAEMONS, MPI_LAUNCHERS

if TYPE_CHECKING:
    from slurm_profile.record.profile.task_watch import TaskWatch

# A shorter run gets no finding, and tasks that share work have seldom begun to by then.
_FIRST_LOOK_S = 1.0
_MPI_STARTERS = (*MPI_LAUNCHERS, *MPI_DAEMONS)


def start(job: ProfiledJob) -> Source:
    return TaskSource(job)


class TaskSource(Source):
    def __init__(self, job: ProfiledJob) -> None:
        self._job = job
        # It is made once there may be several tasks, so that other jobs are spared its imports.
        self._watch: TaskWatch | None = None

    def update(self, age_s: float) -> None:
        if self._watch is None and age_s >= _FIRST_LOOK_S and self._may_have_tasks():
            from slurm_profile.record.profile.task_watch import TaskWatch

            self._watch = TaskWatch(self._job)
        # If a look fails, a later sign would be missed, so no task may be said to work alone.
        watch, self._watch = self._watch, None
        if watch:
            watch.update(age_s)
        self._watch = watch

    def finish(self, age_s: float) -> None:
        self.stop()

    def stop(self) -> None:
        if self._watch:
            self._watch.stop()

    def times(self) -> list[TimeUse]:
        return []

    def tables(self) -> dict[type[Any], Sequence[Any]]:
        return {LoneTask: self._watch.rows() if self._watch else []}

    def _may_have_tasks(self) -> bool:
        job = self._job
        if job.user:  # The agent records all of a job's steps, and any may have several tasks.
            return True
        if os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1":
            return True
        return any(member.stat.name.startswith(_MPI_STARTERS) for member in job.members.values())
