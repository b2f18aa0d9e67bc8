"""The limits that cgroups set on this process, whoever made them."""

import math
from typing import NamedTuple

from slurm_profile.collectors.kernel_files import read_number, read_text


class Limits(NamedTuple):
    cpus: int | None
    mem_bytes: int | None


def cgroup_limits(proc: str = "/proc", sys: str = "/sys") -> Limits:
    """The tightest limits among this process's cgroups and their ancestors."""
    cpus, sizes = [], []
    for line in read_text(f"{proc}/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        parts = path.rstrip("/").split("/")
        for depth in range(len(parts)):
            folder = f"{sys}/fs/cgroup/{controllers}{'/'.join(parts[: depth + 1])}"
            sizes += [read_number(f"{folder}/memory.{name}") for name in ("max", "limit_in_bytes")]
            quota = read_text(f"{folder}/cpu.max").split() or [
                read_text(f"{folder}/cpu.cfs_{name}_us") for name in ("quota", "period")
            ]
            if len(quota) == 2 and all(word.isdecimal() for word in quota):
                cpus.append(math.ceil(int(quota[0]) / int(quota[1])))
    return Limits(min(cpus, default=None), min(filter(None, sizes), default=None))
