"""The recorder's end of the stack sampler: start it, hand it processes, and read its batches."""

import _socket
import array
import contextlib
import json
import os
import select
import sys
from collections.abc import Iterator

from slurm_profile.collectors.stacks import batch
from slurm_profile.collectors.stacks.batch import Batch
from slurm_profile.model.job_profile import Frame
from slurm_profile.record.profile.source import ProfiledJob
from slurm_profile.text.words import storable

_MODULE = "slurm_profile.collectors.stacks.sampler"
_MOST_BYTES = 32 << 20
_MOST_FRAMES = 200_000


class SamplerClient:
    """It has `ended` once its process has, as after a kill for memory. No method waits."""

    def __init__(self, job: ProfiledJob) -> None:
        self.ended = False
        self.frames: list[Frame] = []
        self._job = job
        self._unread = b""
        self._requests, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        self._requests.setblocking(False)
        self.descriptor, out = os.pipe()
        self._pid = job.calls.spawn([sys.executable, "-P", "-m", _MODULE], theirs.fileno(), out)
        theirs.close()
        os.close(out)
        job.waiter.register(self.descriptor, select.EPOLLIN)

    def watch(self, pid: int, memory: int, forked_from: int, unseen_s: float) -> bool:
        """Hand over `memory`, a descriptor of the process's. False if that must be tried again."""
        extras = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, array.array("i", [memory]))]
        try:
            data = json.dumps([batch.WATCH, pid, forked_from, unseen_s]).encode()
            self._requests.sendmsg([data], extras, _socket.MSG_NOSIGNAL)
        except OSError:
            return False
        return True

    def ask(self, *message: object) -> None:
        with contextlib.suppress(OSError):  # It is behind, or has ended.
            self._requests.send(json.dumps(message).encode(), _socket.MSG_NOSIGNAL)

    def batches(self) -> Iterator[Batch]:
        """Call it when `descriptor` can be read. `frames` is right for each batch as it comes."""
        chunk = os.read(self.descriptor, 1 << 18)
        *lines, self._unread = (self._unread + chunk).split(b"\n")
        if not chunk or len(self._unread) > _MOST_BYTES or len(self.frames) > _MOST_FRAMES:
            self.close()
        for line in lines:
            if line.startswith(b"[") and line[1:2].isdigit():  # A `sitecustomize` may print.
                found = Batch(*json.loads(line))
                if not found.first_frame:
                    self.frames = []
                self.frames += [_frame(*each) for each in found.frames]
                yield found

    def close(self) -> None:
        if not self.ended:
            self.ended = True
            self._job.calls.end(self._pid)
            self._job.waiter.unregister(self.descriptor)
            os.close(self.descriptor)
            self._requests.close()


def _frame(function: str, file: str, line: int) -> Frame:
    return Frame(storable(function[:200]), storable(file[-300:]), min(max(int(line), 0), 1 << 30))
