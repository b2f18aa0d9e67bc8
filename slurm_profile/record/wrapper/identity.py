"""Which job the wrapper is in, and whether another wrapper around it records it already."""

import os
import zlib

from slurm_profile.collectors.kernel_files import read_bytes
from slurm_profile.collectors.processes.process import read_command, read_environment, read_stat
from slurm_profile.model.recording import (
    LOCAL_CLUSTER,
    SCOPE_COMMAND,
    SCOPE_STEP,
    Header,
)
from slurm_profile.record.identity import header_of, workload_name
from slurm_profile.record.wrapper.options import Options
from slurm_profile.slurm import task
from slurm_profile.slurm.environment import Allocation, Request, read_allocation
from slurm_profile.system.privilege import user_name
from slurm_profile.system.secrets import Masked, masked_name
from slurm_profile.text.units import parse_count


def describe(
    command: list[str], masked: Masked, options: Options, start_time: float
) -> tuple[Header, Request]:
    within_pid = _outer_wrapper()
    job = read_allocation(os.environ) if task.in_allocation() else _local(within_pid or os.getpid())
    name = masked_name(options.name) if options.name else workload_name(job.job_name, command)
    user = os.environ.get("SLURM_JOB_USER") or user_name(os.getuid())
    header = header_of(job, masked.command, name, user, start_time)._replace(
        scope=SCOPE_STEP if task.shares_recorder() else SCOPE_COMMAND,
        within_pid=within_pid,
        outer_pid=options.inserted_by or None,
        used_threads=parse_count(os.environ.get("SLURM_THREADS_PER_CORE")),
        probe=int(options.is_probe),
        named=int(bool(options.name)),
        tasks=1 + task.other_local_tasks(),
        workdir=os.path.realpath("/proc/self/cwd"),
    )
    session = os.getsid(0) if job.step == "batch" else None
    return header, job.request._replace(script_session=session or None)


def local_job_id(wrapper: int) -> str:
    """The id of a job outside Slurm. It follows from the outermost wrapper, so inner ones agree."""
    stat = read_stat(wrapper)
    seed = f"{os.uname().nodename} {wrapper} {stat and stat.start_ticks}".encode()
    return f"local-{zlib.crc32(read_bytes('/proc/sys/kernel/random/boot_id') + seed):08x}"


def _local(wrapper: int) -> Allocation:
    job, cpus = local_job_id(wrapper), len(os.sched_getaffinity(0))
    request = Request(nodes=1, cpus=cpus, gpus=0, node_cpus=cpus, node_gpus=0)
    return Allocation(LOCAL_CLUSTER, job, job, 0, None, "main", 1, 1, None, cpus, request)


def _outer_wrapper() -> int | None:
    """The outermost ancestor that records us already, into the same store."""
    store = read_environment(os.getpid()).get("PROFJOB_HOME")
    found, pid = None, os.getppid()
    while pid > 1 and (stat := read_stat(pid)) and not stat.name.startswith("slurm"):
        if _is_wrapper(read_command(pid)) and read_environment(pid).get("PROFJOB_HOME") == store:
            found = pid
        pid = stat.parent
    return found


def _is_wrapper(words: list[str]) -> bool:
    """Whether this is Python running profjob with options, and not with a verb."""
    if "--" not in words or not os.path.basename(words[0]).startswith(("python", "pypy")):
        return False
    index = next(i for i, word in enumerate(words) if word == "--" or (i and word[:1] != "-"))
    named = os.path.basename(words[index]) in ("profjob", "_profjob", "slurm_profile")
    return named and words[index + 1].startswith("-")
