"""The recorder's side of the GPU helper. Nothing here waits for it without a limit."""

import contextlib
import math
import os
import sys
import time
from collections.abc import Callable

from slurm_profile.model.recording import GPU_AMOUNTS, GpuUse
from slurm_profile.record.children import Children
from slurm_profile.record.helper.messages import LAST, NEXT, Report, parse_report
from slurm_profile.record.timeline import Timeline
from slurm_profile.record.totals import Totals
from slurm_profile.record.waiting import readable

# The most that a job's end waits for the last reading. It allows for one call that hangs.
LAST_WAIT_S = 2.0


class GpuWatch:
    """`on_samples` gets each reading, which has a sample for each GPU.

    The workload descends from `roots`. Without any, it is the whole job that `environment` names.
    """

    def __init__(
        self,
        children: Children,
        timeline: Timeline,
        roots: list[int],
        on_samples: Callable[[list[GpuUse]], None],
        environment: dict[str, str],
    ) -> None:
        self.report = Report()
        self._children, self._timeline, self._on_samples = children, timeline, on_samples
        self._totals: dict[int, Totals] = {}
        self._buffer = b""
        self._ended_s: float | None = None
        self._asked_last_s = 0.0
        (theirs_in, self._requests), (self.reports, theirs_out) = os.pipe(), os.pipe()
        os.set_blocking(self._requests, False)
        # -P keeps a file in the job's folder from standing in for a library.
        command = [sys.executable, "-P", "-m", f"{__package__}.program", str(timeline.started_s)]
        self._pid = children.spawn_helper(
            [*command, *map(str, roots)], environment, theirs_in, theirs_out, deaf=True
        )
        os.close(theirs_in)
        os.close(theirs_out)

    def ask(self) -> None:
        self._send(NEXT)

    def ask_last(self, elapsed_s: float) -> None:
        self._ended_s, self._asked_last_s = elapsed_s, time.monotonic()
        self._send(LAST)

    def receive(self) -> None:
        """Call it when `reports` can be read."""
        chunk = os.read(self.reports, 1 << 16)
        *lines, self._buffer = (self._buffer + chunk).split(b"\n")
        for line in lines:
            if line.startswith(b"[["):  # The driver prints complaints of its own.
                self._take(parse_report(line))
        if not chunk:
            self._give_up("the process that reads them has crashed")

    def finish(self, patient: bool) -> None:
        deadline = self._asked_last_s + LAST_WAIT_S * patient
        while not self.report.last and readable([self.reports], deadline):
            self.receive()
        self._give_up("the driver does not answer" if patient else None)
        if self._pid:
            self._children.kill_helper(self._pid)

    def has_answered(self) -> bool:
        """After `ask_last`, for a caller that can't wait: whether nothing more is to come."""
        if time.monotonic() > self._asked_last_s + LAST_WAIT_S:
            self._give_up("the driver does not answer")
        return self.report.last

    def close(self) -> None:
        self.finish(patient=False)
        os.close(self._requests)
        os.close(self.reports)

    def totals(self) -> list[GpuUse]:
        found = [self._totals[gpu.gpu] for gpu in self.report.gpus if gpu.gpu in self._totals]
        return [totals.until(self._ended_s or totals.until_s) for totals in found]

    def _take(self, report: Report) -> None:
        # A helper that fails says only why.
        self.report = report._replace(
            gpus=report.gpus or self.report.gpus, commands=report.commands or self.report.commands
        )
        uses = [self._within_job(use) for use in report.uses]
        for use in uses:
            self._totals.setdefault(use.gpu, Totals(use)).add(use)
        if uses:
            self._on_samples(uses)

    def _within_job(self, use: GpuUse) -> GpuUse:
        """Without the time in which the job was suspended, or had already ended."""
        timeline, ended_s = self._timeline, math.inf if self._ended_s is None else self._ended_s
        if use.t_s <= ended_s and not timeline.suspended_s:
            return use
        clock_s = timeline.started_s + use.t_s
        t_s = min(timeline.at(clock_s), ended_s)
        dt_s = max(t_s - timeline.at(clock_s - use.dt_s), 0)
        amounts = {
            name: value * dt_s / use.dt_s for name in GPU_AMOUNTS if (value := getattr(use, name))
        }
        return use._replace(t_s=t_s, dt_s=dt_s, **amounts)

    def _give_up(self, problem: str | None) -> None:
        if not self.report.last:
            self.report = self.report._replace(problem=self.report.problem or problem, last=True)

    def _send(self, request: bytes) -> None:
        with contextlib.suppress(OSError):  # It has ended, or is far behind.
            os.write(self._requests, request)
