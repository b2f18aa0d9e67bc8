"""Give the profile a head start, where that is safe and worth its imports."""

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from slurm_profile.collectors.kernel_files import has_seccomp_filter, read_bytes
from slurm_profile.collectors.processes.process import read_stat

if TYPE_CHECKING:
    from slurm_profile.record.profile.head_start import HeadStart


def sample_early(pid: int, scripts: Sequence[bytes]) -> "HeadStart | None":
    """Begin to sample the command. If that fails, the profiler tries again, and says why not."""
    stat = read_stat(pid)
    if stat is None or stat.state == b"Z":
        return None
    # Under a filter, the recorder must first find out whether opening an event would kill it.
    if has_seccomp_filter():
        return None
    with contextlib.suppress(Exception):
        from slurm_profile.record.profile.head_start import HeadStart

        return HeadStart(_with_descendants(pid), scripts)
    return None


def _with_descendants(pid: int) -> list[int]:
    """A script may already have started its first commands."""
    pids = [pid]
    for parent in pids:
        pids += map(int, read_bytes(f"/proc/{parent}/task/{parent}/children").split())
    return pids
