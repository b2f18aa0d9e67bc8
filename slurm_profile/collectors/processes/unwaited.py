"""The CPU time of children that nobody waits for, which the kernel adds to no process's total.

A clock of the kernel's perf events is inherited by every child, and keeps their time.
"""

import contextlib
import os
import struct

from slurm_profile.collectors.processes.tree import Member
from slurm_profile.system.files import list_folder

_MOST_CLOCKS = 256
_YOUNG_S = 60
_FEW_THREADS = 8
# The clock also runs while a virtual machine's host has the CPU. So CPU time counts as missing only
# if the clock is ahead by this share, and by these seconds.
_SURE_SHARE = 0.25
_SURE_S = 0.2


class FamilyClock:
    """The CPU time of `members` and all that they start, from now on. Raises OSError."""

    def __init__(self, members: list[Member]) -> None:
        from slurm_profile.collectors.perf_events import ANY_CPU, INHERIT, TASK_CLOCK, open_event

        threads = [int(name) for m in members for name in list_folder(f"/proc/{m.pid}/task")]
        if len(threads) > _MOST_CLOCKS:
            raise OSError("there is no clock for these processes")
        self._clocks: list[int] = []
        try:
            for thread in threads:
                with contextlib.suppress(ProcessLookupError):
                    self._clocks.append(open_event(TASK_CLOCK, thread, ANY_CPU, INHERIT))
        except OSError:
            self.close()
            raise

    def read_s(self) -> float:
        used_ns = 0
        for clock in self._clocks:
            with contextlib.suppress(OSError, struct.error):
                used_ns += struct.unpack("Q", os.read(clock, 8))[0]
        return used_ns / 1e9

    def close(self) -> None:
        while self._clocks:
            os.close(self._clocks.pop())


class Unwaited:
    """Finds how much CPU time the job's totals lack.

    A clock slows each of the workload's context switches a little. So a job gets one only once a
    process is seen to ignore its children, or, if we are `watchful`, while the job is young.
    """

    def __init__(self, watchful: bool) -> None:
        self._watchful = watchful
        self._clock: FamilyClock | None = None
        self._known_at_start_s = self._earlier_s = self._missed_s = 0.0
        self._parents: set[tuple[int, int]] = set()
        self._first_s: float | None = None
        self._counted_s = self._read_s = 0.0
        self._ended = 0
        # How much may be lacking, where no clock could be had.
        self.unseen_s = 0.0

    def read_clock(self) -> None:
        """Read the clock. Call it before reading the processes, so that it is never ahead."""
        self._counted_s = self._clock.read_s() if self._clock else 0

    def missed_s(
        self,
        clock_s: float,
        known_s: float,
        members: dict[int, Member],
        changed: list[Member],
        ended: int,
    ) -> float:
        """The CPU time that is missing from `known_s`, the total of the job's processes.

        `ended` is how many processes have been seen to end without being waited for.
        """
        first = self._first_s is None
        self._first_s = clock_s if self._first_s is None else self._first_s
        new = {
            (m.pid, m.stat.start_ticks)
            for m in changed
            if m.stat.ignores_children
            and not ((parent := members.get(m.stat.parent)) and parent.stat.ignores_children)
        } - self._parents
        expected = bool(self._parents or new or ended)
        if self._clock:
            lacking_s = self._counted_s - (known_s - self._known_at_start_s)
            sure = lacking_s > max(_SURE_SHARE * self._counted_s, _SURE_S)
            # It can fall again: a hidden child's time arrives when its parent waits for it.
            if expected or sure or self._missed_s > self._earlier_s:
                self._missed_s = self._earlier_s + max(lacking_s, 0)
        elif ended > self._ended:
            self.unseen_s += (ended - self._ended) * (clock_s - self._read_s)
        # A parent that has appeared since may not descend from those that have a clock.
        wanted = new or (ended and not self._ended and not self._clock)
        few = sum(member.stat.threads for member in members.values()) <= _FEW_THREADS
        if members and (wanted or (first and self._watchful and few)):
            self._restart(known_s, list(members.values()))
        elif not (expected or self._missed_s) and clock_s > self._first_s + _YOUNG_S:
            self.close()
        self._parents = new if len(self._parents) > _MOST_CLOCKS else self._parents | new
        self._ended = ended
        self._read_s = clock_s
        return self._missed_s

    def close(self) -> None:
        if self._clock:
            self._clock.close()
            self._clock = None

    def _restart(self, known_s: float, members: list[Member]) -> None:
        old = self._clock
        self._clock = None
        with contextlib.suppress(OSError, ImportError):
            self._clock = FamilyClock(members)
        self._known_at_start_s = known_s
        self._earlier_s = self._missed_s
        if old:
            old.close()
