"""The cgroup of a job or of a step, in version 1 or 2."""

import os
from collections.abc import Callable

from slurm_profile.collectors.base import Reading
from slurm_profile.collectors.kernel_files import TICK_S, read_number, read_pairs, read_text
from slurm_profile.slurm.stepd import read_title
from slurm_profile.system.files import list_folder


class Cgroup:
    """A cgroup, by its `cpu` and `memory` folders. Version 1 may have either alone."""

    def __init__(self, version: int, cpu: str | None, memory: str | None) -> None:
        self.version = version
        self._cpu = cpu
        self._memory = memory

    def read(self) -> Reading:
        """Its metrics, with `cache_bytes`, and `high_water_bytes`, which includes that cache."""
        values = self._read_v2() if self.version == 2 else self._read_v1()
        return {name: value for name, value in values.items() if value is not None}

    def _read_v2(self) -> dict[str, float | None]:
        cpu, memory = read_pairs(f"{self._cpu}/cpu.stat"), read_pairs(f"{self._memory}/memory.stat")
        values: dict[str, float | None] = {}
        if "user_usec" in cpu and "system_usec" in cpu:
            values["cpu_user_s"] = cpu["user_usec"] / 1e6
            values["cpu_system_s"] = cpu["system_usec"] / 1e6
        if "anon" in memory:
            shared = memory.get("shmem", 0)
            values["mem_bytes"] = memory["anon"] + shared
            values["cache_bytes"] = memory.get("file", shared) - shared
            values["major_faults"] = memory.get("pgmajfault")
            values["swap_bytes"] = read_number(f"{self._memory}/memory.swap.current")
            values["high_water_bytes"] = read_number(f"{self._memory}/memory.peak")
            values["oom_kills"] = read_pairs(f"{self._memory}/memory.events").get("oom_kill")
        return values

    def _read_v1(self) -> dict[str, float | None]:
        values: dict[str, float | None] = {}
        if self._cpu and (used_ns := read_number(f"{self._cpu}/cpuacct.usage")) is not None:
            # The total is exact; its split into user and system time is by sampled ticks.
            ticks = read_pairs(f"{self._cpu}/cpuacct.stat")
            system_s = min(ticks.get("system", 0) * TICK_S, used_ns / 1e9)
            values["cpu_user_s"], values["cpu_system_s"] = used_ns / 1e9 - system_s, system_s
        if self._memory and "total_rss" in (memory := read_pairs(f"{self._memory}/memory.stat")):
            shared = memory.get("total_shmem", 0)
            values["mem_bytes"] = memory["total_rss"] + shared
            values["cache_bytes"] = memory.get("total_cache", shared) - shared
            values["major_faults"] = memory.get("total_pgmajfault")
            values["swap_bytes"] = memory.get("total_swap")
            values["high_water_bytes"] = read_number(f"{self._memory}/memory.max_usage_in_bytes")
            values["oom_kills"] = _kills_v1(self._memory)
        return values

    def identity(self) -> int | None:
        """A number that changes if the cgroup is made anew, which resets its counters."""
        try:
            return os.stat(self._cpu or self._memory or "").st_ino
        except OSError:
            return None


def _kills_v1(folder: str) -> int | None:
    """The kills for memory in a cgroup and below it. Version 1 counts each only in the victim's."""
    own = read_pairs(f"{folder}/memory.oom_control").get("oom_kill")
    inner = [name for name in list_folder(folder) if name.startswith(("step_", "task_"))]
    return own if own is None else own + sum(_kills_v1(f"{folder}/{n}") or 0 for n in inner)


def step_cgroup(job_id: str, step: str, proc: str = "/proc", sys: str = "/sys") -> Cgroup | None:
    """This process's step cgroup. None if it is in any other, which others may share."""
    return _cgroup(f"{proc}/self", sys, lambda parts: _step_depth(parts, job_id, step))


def job_cgroup(pid: int, job_id: str, proc: str = "/proc", sys: str = "/sys") -> Cgroup | None:
    """The cgroup of the whole job, from one of its tasks."""
    return _cgroup(f"{proc}/{pid}", sys, lambda parts: _job_depth(parts, job_id))


def job_of(pid: int, proc: str = "/proc", sys: str = "/sys") -> str | None:
    """The id of the job whose cgroup holds a process. None if it is in no job's."""
    for line in read_text(f"{proc}/{pid}/cgroup").splitlines():
        parts = line.split(":", 2)[-1].split("/")
        if "user.slice" in parts:  # There a user may give cgroups any name.
            continue
        for index in range(2, len(parts)):
            scope, job, step = parts[index - 2 : index + 1]
            if not step.startswith("step_"):
                continue
            if job.startswith("job_"):
                return job.removeprefix("job_")
            if scope.endswith("slurmstepd.scope"):
                return _job_of_step(f"{sys}/fs/cgroup{'/'.join(parts[: index + 1])}", proc)
    return None


def _job_of_step(folder: str, proc: str) -> str | None:
    """The job's id from the title of a step's slurmstepd, for when the folder's name lacks it."""
    pids = read_text(f"{folder}/slurm/cgroup.procs").split()
    titles = (read_title(int(pid), proc) for pid in pids if pid.isdecimal())
    return next((title[0] for title in titles if title), None)


def _cgroup(process: str, sys: str, depth_of: Callable[[list[str]], int | None]) -> Cgroup | None:
    folders = {}
    for line in read_text(f"{process}/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if depth := depth_of(parts := path.split("/")):
            for controller in controllers.split(","):
                folders[controller] = f"{sys}/fs/cgroup/{controller}{'/'.join(parts[:depth])}"
    if "cpuacct" in folders or "memory" in folders:
        return Cgroup(1, folders.get("cpuacct"), folders.get("memory"))
    return Cgroup(2, folders[""], folders[""]) if "" in folders else None


def _job_depth(parts: list[str], job_id: str) -> int | None:
    """How many of a path's parts lead to the job's folder."""
    for index in range(2, len(parts)):
        scope, job, step = parts[index - 2 : index + 1]
        # Since Slurm 26.05 a job's folder has an opaque name by default.
        opaque = scope.endswith("slurmstepd.scope") and not job.startswith("job_")
        if (job == f"job_{job_id}" or opaque) and step.startswith("step_"):
            return index
    return None


def _step_depth(parts: list[str], job_id: str, step: str) -> int | None:
    index = _job_depth(parts, job_id)
    if index is None or parts[index].partition("+")[0] != f"step_{step}":
        return None
    # Under version 2, `user` holds the tasks without slurmstepd.
    return index + (2 if parts[index + 1 : index + 2] == ["user"] else 1)
