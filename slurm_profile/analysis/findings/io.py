"""Findings about files."""

from slurm_profile.analysis.findings.base import Case, Finding, as_flags
from slurm_profile.analysis.findings.idle import idle_cores
from slurm_profile.analysis.io_time import io_share
from slurm_profile.text.units import show_bytes, show_number, show_percent

# Fewer calls than this are no burden, to the job or to a file server.
_LEAST_CALLS_PER_S = 100
# A call takes at most this much system time. More is other work, such as starting programs.
_CALL_S = 20e-6
_MOST_PIPED_SHARE = 0.25
# Beside a GPU that is this busy, I/O goes on in the background and holds nothing back.
_BUSY_GPU_SHARE = 0.8
_STAGE = "copy its files to the node's own disk first, with `cp -r DATA $TMPDIR`, and run it there"


def small_io(case: Case) -> Finding | None:
    job, use = case.job, case.job.usage
    if not _may_wait_for_files(case):
        return None
    every = {
        "reads": (use.read_calls or 0, use.read_bytes or 0, use.piped_read_bytes or 0),
        "writes": (use.write_calls or 0, use.written_bytes or 0, use.piped_written_bytes or 0),
    }
    # The kernel counts calls to pipes with those to files, so they must be too few to matter.
    ways = {way: v[:2] for way, v in every.items() if v[2] <= _MOST_PIPED_SHARE * v[1]}
    small = {w: v for w, v in ways.items() if v[1] < case.thresholds.small_io_bytes * v[0]}
    calls, size_bytes = (sum(way[i] for way in small.values()) for i in (0, 1))
    # Beside about as many large calls, the small ones are not what takes the time.
    large_calls = sum(way[0] for way in every.values()) - calls
    if calls < max(_LEAST_CALLS_PER_S * job.recorded_s, 2 * large_calls):
        return None
    in_calls = min(use.cpu_system_s or 0, calls * _CALL_S) / max(job.cpu_s or 0, job.recorded_s)
    if (share := max(in_calls, io_share(job))) < case.thresholds.small_io_share:
        return None
    kinds = " and ".join(way for way, (count, _) in small.items() if count > calls / 10)
    finding = Finding(
        f"the job spent {show_percent(share)} of its time on tiny {kinds}",
        f"It made {show_number(calls / job.recorded_s)} a second, of "
        f"{show_bytes(size_bytes / calls)} on average.",
        f"Set the program to write less often or to buffer more. Failing that, {_STAGE}.",
        explains=("io_bound",),
    ).with_stake(job, share)
    return _with_its_cores(case, finding) if share >= case.thresholds.io_bound_share else finding


def io_bound(case: Case) -> Finding | None:
    job = case.job
    if not _may_wait_for_files(case) or (share := io_share(job)) < max(
        case.thresholds.io_bound_share, 0.01
    ):
        return None
    read_bytes = max(job.usage.read_bytes or 0, job.usage.disk_read_bytes or 0)
    moved_bytes = read_bytes + (job.written_bytes or 0)
    finding = Finding(
        f"the job spent {show_percent(share)} of its time on files",
        f"It read {show_bytes(read_bytes)} and wrote {show_bytes(job.written_bytes)}, "
        f"at {show_bytes(moved_bytes / job.recorded_s)} a second. {case.slow_parts}".rstrip(),
        f"More cores will not help. Have it write less often, or {_STAGE}.",
    ).with_stake(job, share)
    return _with_its_cores(case, finding)


def _with_its_cores(case: Case, finding: Finding) -> Finding:
    """Cores that wait for files sit idle for that one reason."""
    explains = (*finding.explains, "idle_cores", "serial_phase", "imbalance")
    if (idle := idle_cores(case)) and idle.options:
        fix = f"{finding.fix} Until then, request {as_flags(idle.options)}."
        finding = finding._replace(fix=fix, options=idle.options)
    return finding._replace(explains=explains)


def _may_wait_for_files(case: Case) -> bool:
    return case.is_measured and (case.job.gpu_utilization or 0) < _BUSY_GPU_SHARE
