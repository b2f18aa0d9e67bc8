"""Ask the controller, once per step, for what the environment lacks: the limits and the times."""

import os
import time

from slurm_profile.record.children import Children
from slurm_profile.record.waiting import readable
from slurm_profile.slurm import queries
from slurm_profile.slurm.environment import Request


class Inquiry:
    """Runs beside the sampling, so a controller that hangs holds nothing up."""

    def __init__(self, job_id: str, children: Children) -> None:
        self._job_id, self._children = job_id, children
        self._output = b""
        receive, send = os.pipe()
        command = queries.squeue_command([job_id])
        self._pid = children.spawn_helper(command, queries.command_environment(), stdout=send)
        os.close(send)
        self._pipe: int | None = receive

    def answer(self, timeout_s: float = 0) -> Request | None:
        """The answer, if it has come since the last call."""
        deadline = time.monotonic() + timeout_s
        while self._pipe is not None:
            if not readable([self._pipe], deadline):
                return None
            chunk = os.read(self._pipe, 1 << 16)
            self._output += chunk
            if not chunk:
                os.close(self._pipe)
                self._pipe = None
        jobs = queries.parse_jobs(self._output.decode("utf-8", "replace"))
        self._output = b""
        return next((job.request for job in jobs if job.job_id == self._job_id), None)

    def abandon(self) -> None:
        if self._pid and self._pipe is not None:
            self._children.kill_helper(self._pid)
