"""How long srun lets a step's other tasks run once its first has ended: its `--wait`.

A node's first task outlives the others to record them. Under such a limit it must not, or srun
would start to count too late. And if it ends last, it must be gone before srun kills the step.
"""

import math
import os
import threading

from slurm_profile.record.children import Children
from slurm_profile.record.wrapper.options import Options
from slurm_profile.slurm import task

# The share of the limit that may go on closing the recording.
_CLOSING_SHARE = 0.4
_SHORTEST_FOR_MAIL_S = 60


class WaitLimit:
    """srun's `--wait`. The recorder's thread finds it out, and the main thread acts on it."""

    def __init__(self) -> None:
        # Infinite if there is no limit, and None while that is not known.
        self._limit_s: float | None = None if _has_fellow_tasks() else math.inf
        self._was_read = threading.Event()

    def read(self, options: Options) -> None:
        """Learn the limit from what this node shows."""
        try:
            if self._limit_s is None:
                from slurm_profile.record.wrapper.wait_sources import read_wait_limit

                self._limit_s = read_wait_limit(options)
        finally:
            self._was_read.set()

    def stop_reading(self) -> None:
        self._was_read.set()

    def is_absent(self, children: Children, patience_s: float) -> bool:
        """Whether it is certain that there is no limit. Asks Slurm if this node does not show."""
        self._was_read.wait(patience_s)
        if self._limit_s is None:
            from slurm_profile.record.wrapper.wait_sources import ask_wait_limit

            self._limit_s = ask_wait_limit(children)
        return self._limit_s == math.inf

    def closing_s(self, wanted_s: float) -> float:
        """How much of `wanted_s` the wrapper may take after its command has ended."""
        if self._limit_s is None:
            return wanted_s
        return min(wanted_s, _CLOSING_SHARE * self._limit_s)

    @property
    def leaves_time_for_mail(self) -> bool:
        return self._limit_s is None or self._limit_s >= _SHORTEST_FOR_MAIL_S


def _has_fellow_tasks() -> bool:
    """Whether this wrapper is one of several tasks of a step."""
    return task.is_task() and os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1" and task.in_srun()
