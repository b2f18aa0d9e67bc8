"""The agent's questions to the controller about one job: at its start, and at its end."""

import math
import time

from slurm_profile.record.children import Children
from slurm_profile.record.squeue_call import SqueueCall
from slurm_profile.slurm.environment import SlurmJob

PATIENCE_S = 10
# The most calls that run at once, however many jobs end together.
MOST_AT_ONCE = 8


class JobSqueueCalls:
    """One job's calls to squeue. `open_now` has those of all of the node's jobs."""

    def __init__(self, job_id: str, children: Children, open_now: set[SqueueCall]) -> None:
        self.unanswered = 0
        self._job_id = job_id
        self._children = children
        self._open_now = open_now
        self._squeue: SqueueCall | None = None
        self._due_s = math.inf

    @property
    def pending(self) -> bool:
        return self._due_s < math.inf

    def ask_in(self, delay_s: float) -> None:
        self.drop()
        self._due_s = time.monotonic() + delay_s

    def answer(self) -> SlurmJob | None:
        """The answer, if it has come since the last call. It never waits."""
        now_s = time.monotonic()
        if self._squeue is None:
            if now_s >= self._due_s and len(self._open_now) < MOST_AT_ONCE:
                self._squeue = SqueueCall(self._job_id, self._children)
                self._open_now.add(self._squeue)
                self._due_s = now_s
            return None
        slurm_job = self._squeue.answer()
        if self._squeue.is_over or now_s > self._due_s + PATIENCE_S:
            self.unanswered = 0 if slurm_job else self.unanswered + 1
            self.drop()
        return slurm_job

    def drop(self) -> None:
        if self._squeue:
            self._squeue.abandon()
            self._open_now.discard(self._squeue)
        self._squeue = None
        self._due_s = math.inf
