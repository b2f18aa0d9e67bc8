"""Give the workload each signal exactly once.

A signal sent to us alone must be passed on. One sent to our whole process group (Ctrl-C) or step
(`scancel`) has reached the workload already. The kernel does not say which it was, so a sentinel
stands beside us: a `cat` that blocks every signal, and so shows what was sent to all.
"""

import os
import signal
import time

from slurm_profile.collectors.kernel_files import field_after, read_bytes
from slurm_profile.record.children import Children

# All but those that can't be caught, and the one that reports on our children.
RELAYED = frozenset(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD})

# How long a sender that signals every process may take to reach the sentinel after us. Slurm
# signals one process at a time.
GRACE_S = 0.01
SLURM_GRACE_S = 0.1


def from_slurm(info: signal.struct_siginfo) -> bool:
    if info.si_pid <= 0 or "SLURM_JOB_ID" not in os.environ:
        return False
    name = read_bytes(f"/proc/{info.si_pid}/comm")
    # Under hidepid, another user's process has no name.
    return name.startswith(b"slurmstepd") or (not name and info.si_uid != os.getuid())


class Relay:
    """Passes signals on to the workload.

    Slurm signals one process alone only if it `is_batch_script`; else it signals all.
    """

    def __init__(self, workload: int, is_batch_script: bool, children: Children) -> None:
        self._workload = workload
        self._is_batch_script = is_batch_script
        self._children = children
        self._sentinel = self._new_sentinel()
        self._carried: set[int] = set()
        # If we are Slurm's task, SLURM_TASK_PID has our id, and the workload takes that for its
        # own.
        self._is_task = os.environ.get("SLURM_TASK_PID") == str(os.getpid())

    def pass_on(self, first: signal.struct_siginfo) -> list[signal.struct_siginfo]:
        """Deal with `first` and any signals right behind it, and return them all."""
        batch = [first]
        deadline = time.monotonic() + (SLURM_GRACE_S if from_slurm(first) else GRACE_S)
        while (left_s := deadline - time.monotonic()) > 0:
            if info := signal.sigtimedwait(RELAYED, left_s):
                batch.append(info)
        sent_to_all = self._sent_to_all()
        for info in batch:
            if info.si_pid != os.getpid():  # Our own writes raise SIGPIPE.
                self._deliver(info, info.si_signo in sent_to_all)
        return batch

    def dismiss(self) -> None:
        if self._sentinel:
            os.close(self._sentinel[1])
            self._sentinel = None

    def _deliver(self, info: signal.struct_siginfo, sent_to_all: bool) -> None:
        if from_slurm(info) and (sent_to_all or not self._is_batch_script):
            return
        try:
            group = os.getpgid(self._workload)
            if sent_to_all or (self._sentinel is None and info.si_pid == 0):
                # The workload would have led our group, had it not been wrapped.
                if group != os.getpgrp():
                    os.killpg(group, info.si_signo)
            elif info.si_pid != self._workload or self._is_task:
                os.kill(self._workload, info.si_signo)
            elif self._sentinel:  # The workload has signalled its parent, and that would be ours.
                os.kill(os.getppid(), info.si_signo)
        except OSError:  # It has ended, or has become another user.
            return

    def _sent_to_all(self) -> set[int]:
        """The signals that the sentinel has got. They can't be cleared, so it is then replaced."""
        seen = self._carried
        self._carried = set()
        old = self._sentinel
        if old and _pending(old[0]):
            self._sentinel = self._new_sentinel()
            pending = _pending(old[0])
            self._carried = pending & signal.sigpending()
            seen |= pending
            os.close(old[1])
        return seen

    def _new_sentinel(self) -> tuple[int, int] | None:
        """Start a sentinel. Returns its id, and the pipe whose closing ends it."""
        receive, send = os.pipe()
        pid = self._children.spawn_helper(["cat"], {}, stdin=receive, sentinel=True)
        os.close(receive)
        if pid is None:
            os.close(send)
            return None
        return pid, send


def _pending(pid: int) -> set[int]:
    mask = int(field_after(read_bytes(f"/proc/{pid}/status"), b"\nShdPnd:") or b"0", 16)
    return {number for number in RELAYED if mask >> (number - 1) & 1}
