"""Sample a command's native code before the recorder is ready, whose imports take about 50 ms."""

import select

from slurm_profile.collectors.profile.events import Events
from slurm_profile.collectors.profile.locked_memory import lowest_limit_bytes, why_no_room
from slurm_profile.collectors.profile.processes import SampledProcesses
from slurm_profile.model.pace import profile_rate


class HeadStart:
    """Events whose samples wait in the kernel's rings until the profiler takes them over."""

    def __init__(self, pids: list[int]) -> None:
        self.waiter = select.epoll()
        self.sampled = SampledProcesses()
        self._events: Events | None = None
        if why_no_room(lowest_limit_bytes(pids)):
            return
        self._events = Events(1 / profile_rate(0, 1, 1), True, self.waiter)
        for pid in pids:
            self._events.cover(pid)
            self.sampled.meet(pid)

    def take_events(self) -> Events | None:
        events, self._events = self._events, None
        return events

    def close(self) -> None:
        """Close the events, unless they have been taken. Nothing else limits their cost."""
        if events := self.take_events():
            events.close()
