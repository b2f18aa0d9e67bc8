"""Ask the controller, for what a job's environment lacks: its limits, its times and its end."""

import os
import time

from slurm_profile.record.children import Children
from slurm_profile.record.waiting import readable
from slurm_profile.slurm.calls import queries
from slurm_profile.slurm.environment import SlurmJob


class SqueueCall:
    """A call to squeue that runs beside the sampling, so that it holds nothing up."""

    def __init__(self, job_id: str, children: Children) -> None:
        self._job_id = job_id
        self._children = children
        self._output = b""
        receive, send = os.pipe()
        command = queries.squeue_command([job_id], named=True)
        self._pid = children.spawn_helper(command, queries.command_environment(), stdout=send)
        os.close(send)
        self._pipe: int | None = receive

    @property
    def is_over(self) -> bool:
        return self._pipe is None

    def answer(self, timeout_s: float = 0) -> SlurmJob | None:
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
        return next((job for job in jobs if job.job_id == self._job_id), None)

    def abandon(self) -> None:
        if self._pipe is not None:
            os.close(self._pipe)
            self._pipe = None
            if self._pid:
                self._children.kill_helper(self._pid)
