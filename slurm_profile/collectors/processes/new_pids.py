"""The node's new processes, at a cost that grows with their number and not with the node's."""

import _thread

from slurm_profile.collectors.kernel_files import read_last_pid
from slurm_profile.collectors.processes.process import cpu_clock_s
from slurm_profile.system.files import list_folder

# Trying this many ids takes about as long as listing the processes of a large node.
_MOST_TRIED = 500
# Ids may wrap all the way round between two looks. Only a listing of /proc shows that, so one look
# in this many makes one.
_LISTING_EVERY = 64


class NewPids:
    """Finds the processes that have started since the id `after`. Without it, at first all."""

    def __init__(self, after: int | None, proc: str = "/proc") -> None:
        self._proc = proc
        self._last = after
        self._listed: set[int] | None = None
        self._looks = 0
        # A process gets its id a moment before it can be seen, so these are tried once more.
        self._missing: list[int] = []

    def since_last(self) -> list[int]:
        """The processes that may have started since the last call."""
        before, last = self._last, read_last_pid(self._proc) or 0
        self._last = last
        again = self._missing
        may_try = self._looks % _LISTING_EVERY and self._proc == "/proc"
        self._looks += 1
        if may_try and before and 0 <= last - before <= _MOST_TRIED:
            issued = range(before + 1, last + 1)
            # Threads take ids too, but only processes and the calling thread have such a clock.
            found = {pid for pid in (*again, *issued) if cpu_clock_s(pid) is not None}
            found.discard(_thread.get_native_id())
            self._missing = [pid for pid in issued if pid not in found]
            return sorted(found)
        listed = {int(name) for name in list_folder(self._proc) if name.isdigit()}
        self._missing = [pid for pid in range(last, max(last - 64, 0), -1) if pid not in listed]
        found = listed - (listed if self._listed is None else self._listed)
        self._listed = listed
        return sorted(found | listed.intersection(again) | _issued(listed, before, last))


def _issued(listed: set[int], before: int | None, last: int) -> set[int]:
    if before is None or not last:  # It is the first look, or the kernel does not say.
        return listed
    if before <= last:
        return {pid for pid in listed if before < pid <= last}
    return {pid for pid in listed if not last < pid <= before}  # The ids have wrapped.
