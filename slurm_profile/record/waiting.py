"""Wait for one of several things to happen."""

import os
import select
import time

from slurm_profile.record.wrapper.channel import above_streams


class Wakeup:
    """An event that `poll` can wait for beside descriptors."""

    def __init__(self) -> None:
        self.descriptor = above_streams(os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK))

    def set(self) -> None:
        os.eventfd_write(self.descriptor, 1)

    def clear(self) -> None:
        os.eventfd_read(self.descriptor)


def readable(descriptors: list[int], until_s: float) -> set[int]:
    """Wait until any of the descriptors can be read, and return those. Empty at `until_s`."""
    poll = select.poll()
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    return {ready for ready, _ in poll.poll(max(until_s - time.monotonic(), 0) * 1000)}
