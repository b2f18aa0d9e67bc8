"""Findings about files."""

from typing import NamedTuple

from slurm_profile.analysis.evidence.io_time import io_share
from slurm_profile.analysis.evidence.mounts import MountUse, main_mount, mounts_of, sharing_note
from slurm_profile.analysis.findings.base import REQUEST, Case, Finding
from slurm_profile.analysis.findings.idle import idle_cores
from slurm_profile.model.job import Job
from slurm_profile.text.units import GIB, MIB, show_bytes, show_number, show_percent, show_period

# Fewer calls than this are no burden, to the job or to a file server.
_LEAST_CALLS_PER_S = 100
# A call takes at most this much system time. More is other work, such as starting programs.
_CALL_S = 20e-6
_MOST_PIPED_SHARE = 0.25
# Beside a GPU that is this busy, I/O goes on in the background and holds nothing back.
_BUSY_GPU_SHARE = 0.8
# Opening, using and closing one file takes fewer metadata operations than this.
_OPERATIONS_PER_FILE = 10
# Below this rate, even a long job's traffic is no burden to the home folders.
_HOME_BYTES_PER_S = MIB
# Two times are alike within this ratio.
_ALIKE = 1.5
# Loading a program reads up to this much.
_PROGRAM_BYTES = 64 * MIB
# A new folder, so that neither the copy nor the way back can overwrite anything.
_NEW_FOLDER = "back=$PWD work=$(mktemp -d -t results.XXXXXX)"
# Slurm ends a job with SIGTERM. Without a trap for it, dash runs no EXIT trap, and bash runs that
# at once, while the program is still writing its last checkpoint.
_WAIT_AT_LIMIT = "trap 'exit 143' TERM"
_COPY_BACK = 'cp -r "$work" "$back"'
_PACK_BACK = 'tar -cf "$back/${work##*/}.tar" -C "$work" .'


class _Calls(NamedTuple):
    """A job's calls to read, or to write."""

    number: float
    file_bytes: float
    piped_bytes: float

    def are_small(self, small_bytes: float) -> bool:
        # The kernel counts calls to pipes with those to files, so they must be too few to matter.
        if self.piped_bytes > _MOST_PIPED_SHARE * self.file_bytes:
            return False
        return self.file_bytes < small_bytes * self.number


def small_files(case: Case) -> Finding | None:
    job, least = case.job, case.thresholds.small_files_per_s * case.job.recorded_s

    def files(each: MountUse) -> float:
        operations, own = each.use.metadata_operations, each.use.small_files or 0
        if operations is None:
            return own
        # Files that the node has in its cache are no burden to the server.
        own = min(own, operations)
        if _has_own_operations(job, each):
            return max(own, operations / _OPERATIONS_PER_FILE)
        return own

    shared = [each for each in mounts_of(job) if each.file_system.is_shared]
    if not (case.is_measured and shared) or files(worst := max(shared, key=files)) < max(least, 1):
        return None
    use, said = worst.use, []
    if count := use.small_files:
        said.append(
            f"It went through at least {show_number(count / job.recorded_s)} files a second."
        )
    if operations := use.metadata_operations:
        each_s = worst.latency_s("metadata")
        said.append(
            f"Its nodes made {show_number(operations / job.recorded_s)} metadata operations a "
            f"second{f', of {show_period(each_s)} each' if each_s else ''}. {sharing_note(job)}"
        )
    waited_s = (use.metadata_wait_s or 0) if _has_own_operations(job, worst) else 0
    share = max(io_share(job), waited_s / job.recorded_s / (job.cores or 1))
    return Finding(
        f"the job made a storm of small files on {worst.words}",
        " ".join([*said, "That slows the job, and everyone else who uses that file system."]),
        _without_small_files(job),
        explains=("small_io", "io_bound", "home_io", "stalled"),
    ).with_stake(job, min(share, 1))


def _without_small_files(job: Job) -> str:
    if _has_several_nodes(job):
        return "Have the program write fewer and larger files, such as one for each rank."
    return f"Keep them on the node's own disk, and move them as one archive. {_staging(_PACK_BACK)}"


def _staging(copy_back: str) -> str:
    return (
        f"Make a folder there with `{_NEW_FOLDER}`, put its input in it, and run it in that "
        "folder. That disk may be wiped when the job ends, so copy the results back: put "
        f"`trap '{copy_back}' EXIT; {_WAIT_AT_LIMIT}` before the program, and leave time for it "
        "within the limit."
    )


def _has_several_nodes(job: Job) -> bool:
    """Whether the job has several nodes, which rules out staging: they can't share a local disk."""
    return (job.nodes or 1) > 1


def _has_own_operations(job: Job, mount: MountUse) -> bool:
    """Whether the operations that the nodes counted on a mount are this job's own.

    They are if it had whole nodes, or if it was blocked for about as long as they took.
    """
    metadata_s, data_s = mount.use.metadata_wait_s or 0, mount.use.data_wait_s or 0
    waited_s, blocked_s = metadata_s + data_s, job.usage.blocked_s or 0
    is_alike = metadata_s > data_s and waited_s / _ALIKE < blocked_s < waited_s * _ALIKE
    # What it fetched or stored elsewhere may be what it waited for.
    is_elsewhere = (job.written_bytes or 0) + (job.usage.disk_read_bytes or 0) > (
        2 * mount.client_bytes + _PROGRAM_BYTES
    )
    return job.has_whole_nodes or (is_alike and not is_elsewhere)


def home_io(case: Case) -> Finding | None:
    job = case.job
    shared = [each for each in mounts_of(job) if each.file_system.is_shared]
    worst = max(shared, key=lambda each: each.use.home_bytes or 0, default=None)
    size_bytes = (worst and worst.use.home_bytes) or 0
    least_bytes = max(case.thresholds.home_io_gib * GIB, _HOME_BYTES_PER_S * job.recorded_s)
    if not (worst and case.is_measured and job.on_slurm) or size_bytes < least_bytes:
        return None
    fix = "Run it in your site's scratch folder, and copy the results back before that is purged."
    if not _has_several_nodes(job):
        fix += f" Or use the node's own disk. {_staging(_COPY_BACK)}"
    return Finding(
        f"the job moved {show_bytes(size_bytes)} in your home folder",
        f"That is on {worst.words}, at {show_bytes(size_bytes / job.recorded_s)} a second. "
        "A home folder is seldom made for that, and every login waits for it.",
        fix,
    ).with_stake(job, io_share(job))


def small_io(case: Case) -> Finding | None:
    job, use = case.job, case.job.usage
    if not _may_wait_for_files(case):
        return None
    every = {
        "reads": _Calls(use.read_calls or 0, use.read_bytes or 0, use.piped_read_bytes or 0),
        "writes": _Calls(
            use.write_calls or 0, use.written_bytes or 0, use.piped_written_bytes or 0
        ),
    }
    small = {
        way: each for way, each in every.items() if each.are_small(case.thresholds.small_io_bytes)
    }
    calls = sum(each.number for each in small.values())
    size_bytes = sum(each.file_bytes for each in small.values())
    # Beside about as many large calls, the small ones are not what takes the time.
    large_calls = sum(each.number for each in every.values()) - calls
    if calls < max(_LEAST_CALLS_PER_S * job.recorded_s, 2 * large_calls):
        return None
    in_calls = min(use.cpu_system_s or 0, calls * _CALL_S) / max(job.cpu_s or 0, job.recorded_s)
    if (share := max(in_calls, io_share(job))) < case.thresholds.small_io_share:
        return None
    mount = main_mount(job)
    fix = "Set the program to write less often or to buffer more."
    if _can_stage(job, mount):
        fix += f" Failing that, use the node's own disk. {_staging(_COPY_BACK)}"
    kinds = " and ".join(way for way, each in small.items() if each.number > calls / 10)
    finding = Finding(
        f"the job spent {show_percent(share)} of its time on tiny {kinds}",
        f"It made {show_number(calls / job.recorded_s)} a second, of "
        f"{show_bytes(size_bytes / calls)} on average.",
        fix,
        explains=("io_bound",),
    ).with_stake(job, share)
    return _with_its_cores(case, finding) if share >= case.thresholds.io_bound_share else finding


def io_bound(case: Case) -> Finding | None:
    job = case.job
    if not _may_wait_for_files(case):
        return None
    share = io_share(job)
    if share < max(case.thresholds.io_bound_share, 0.01):
        return None
    read_bytes = max(job.usage.read_bytes or 0, job.usage.disk_read_bytes or 0)
    moved_bytes = read_bytes + (job.written_bytes or 0)
    mount = main_mount(job)
    more = (f"Most of that was on {mount.words}. " if mount else "") + case.slow_parts
    finding = Finding(
        f"the job spent {show_percent(share)} of its time on files",
        f"It read {show_bytes(read_bytes)} and wrote {show_bytes(job.written_bytes)}, "
        f"at {show_bytes(moved_bytes / job.recorded_s)} a second. {more}".rstrip(),
        f"More cores will not help. Have it write less often, or {_elsewhere(job, mount)}",
    ).with_stake(job, share)
    return _with_its_cores(case, finding)


def _elsewhere(job: Job, mount: MountUse | None) -> str:
    if _can_stage(job, mount):
        return f"use the node's own disk. {_staging(_COPY_BACK)}"
    return "give it a faster disk."


def _can_stage(job: Job, mount: MountUse | None) -> bool:
    """Whether the node's own disk would help: the job has one node, and its files are elsewhere."""
    used = [mount.file_system] if mount else list(job.file_systems.values())
    is_elsewhere = not used or any(each.is_shared for each in used)
    return is_elsewhere and not _has_several_nodes(job)


def _with_its_cores(case: Case, finding: Finding) -> Finding:
    """Let a finding about files also explain the idle cores, and take over their request."""
    explains = (*finding.explains, "idle_cores", "serial_phase", "imbalance")
    if (idle := idle_cores(case)) and idle.needs.lowered:
        fix = f"{finding.fix} Until then, request {REQUEST}."
        finding = finding._replace(fix=fix, needs=idle.needs, otherwise=finding.fix)
    return finding._replace(explains=explains)


def _may_wait_for_files(case: Case) -> bool:
    return case.is_measured and (case.job.gpu_utilization or 0) < _BUSY_GPU_SHARE
