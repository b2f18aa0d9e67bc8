"""The recorder's side of a helper process. Nothing here waits for the helper without a limit."""

import contextlib
import json
import os
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

from slurm_profile.collectors.base import InHelper, Target
from slurm_profile.record.background import Background
from slurm_profile.record.children import Children
from slurm_profile.record.helper.messages import LAST, NEXT, PREFIX, Answer
from slurm_profile.store.format import LISTS

# The most that a job's end waits for the last reading. It allows for one call that hangs.
LAST_WAIT_S = 2.0


class Helper(Background):
    """A collector that runs in a process of its own. Its answers come on `descriptor`."""

    def __init__(self, collector: InHelper, job: Target, children: Children) -> None:
        self.subject = collector.subject
        self.is_over = False
        self.deadline_s = 0.0
        self._children = children
        self._buffer = b""
        self._problem: str | None = None
        self._tables: dict[str, list[Any]] = {}
        (theirs_in, self._requests), (self.descriptor, theirs_out) = os.pipe(), os.pipe()
        os.set_blocking(self._requests, False)
        # -P keeps a file in the job's folder from standing in for a library.
        command = [sys.executable, "-P", "-m", f"{__package__}.program", collector.start]
        command += map(str, [job.started_s, *job.roots])
        environment = dict(job.environment)
        self._pid = children.spawn_helper(command, environment, theirs_in, theirs_out, deaf=True)
        os.close(theirs_in)
        os.close(theirs_out)

    def ask(self, last: bool) -> None:
        self.deadline_s = time.monotonic() + LAST_WAIT_S
        with contextlib.suppress(OSError):  # It has ended, or is far behind.
            os.write(self._requests, LAST if last else NEXT)

    def receive(self) -> Iterator[tuple[float, dict[Any, Any]]]:
        """The readings that have come, with their times. Call it when `descriptor` can be read."""
        chunk = os.read(self.descriptor, 1 << 16)
        *lines, self._buffer = (self._buffer + chunk).split(b"\n")
        for line in (line for line in lines if line.startswith(PREFIX)):
            answer = Answer(*json.loads(line.removeprefix(PREFIX)))
            self._tables = answer.tables or self._tables
            self.is_over = answer.last
            self._problem = answer.problem or self._problem
            if answer.clock_s is not None:
                self._problem = answer.problem
                yield answer.clock_s, dict(answer.reading or ())
        if not chunk:
            self.stop("the process that reads them has crashed")

    def problem(self) -> str | None:
        return self._problem

    def tables(self) -> dict[type[Any], Sequence[Any]]:
        known = ((kind, self._tables[name]) for kind, name in LISTS.items() if name in self._tables)
        return {kind: [kind(*row) for row in rows] for kind, rows in known}

    def stop(self, problem: str | None = None) -> None:
        """End the helper. `problem` is reported if its last answer had not come."""
        if not self.is_over:
            self._problem = self._problem or problem
            self.is_over = True
        if self._pid:
            self._children.kill_helper(self._pid)
            self._pid = None

    def close(self) -> None:
        self.stop()
        os.close(self._requests)
        os.close(self.descriptor)
