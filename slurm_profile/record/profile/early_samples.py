"""Give the profile a head start, where that is safe and worth its imports."""

import contextlib
from typing import TYPE_CHECKING

from slurm_profile.collectors.kernel_files import has_seccomp_filter
from slurm_profile.collectors.processes.process import children_of, read_stat

if TYPE_CHECKING:
    from slurm_profile.record.profile.head_start import HeadStart


def can_sample_early(pid: int) -> bool:
    stat = read_stat(pid)
    if stat is None or stat.state == b"Z":
        return False
    # Under a filter, the recorder must first find out whether opening an event would kill it.
    return not has_seccomp_filter()


def sample_early(pid: int) -> "HeadStart | None":
    """Begin to sample the command. If that fails, the profiler tries again, and says why not."""
    with contextlib.suppress(Exception):
        from slurm_profile.record.profile.head_start import HeadStart

        pids = [pid]
        for parent in pids:  # A script may already have started its first commands.
            pids += children_of(parent)
        return HeadStart(pids)
    return None
