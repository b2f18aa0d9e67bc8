"""How a job ended, in a few words. The wrapper's last lines use this, so it imports little."""

from slurm_profile.model.job import Job
from slurm_profile.model.profile import KINDS
from slurm_profile.slurm import states
from slurm_profile.text.units import show_bytes, show_duration, show_percent, show_rate
from slurm_profile.text.words import counted, listed, printable

# At most this many kinds of CPU time are named, each with at least this share.
_MAIN_KINDS = 3
_MAIN_SHARE = 0.05
# The profile of a shorter job is left out of the last lines.
_PROFILED_S = 5
_ENDINGS = {
    states.COMPLETED: "completed in",
    states.FAILED: "failed after",
    states.CANCELLED: "was cancelled after",
    states.TIMEOUT: "timed out after",
    states.OUT_OF_MEMORY: "ran out of memory after",
    states.RUNNING: "has been running for",
    states.REQUEUED: "was requeued after",
    states.CUT_SHORT: "was cut short after",
    states.PROBED: "was probed for",
    states.ENDED: "ended after",
}


def ending(job: Job) -> str:
    """How a job ended, as words to follow its name: `completed in 2 min`."""
    words = _ENDINGS.get(job.state, f"ended as {printable(job.state)} after")
    code = f" (exit code {job.exit_code})" if job.state == states.FAILED and job.exit_code else ""
    if job.elapsed_s is None:
        return "is running" if job.running else words.rpartition(" ")[0]
    # A recorder that was killed did not see the end that Slurm tells of.
    ended_unseen = job.cut_short and job.state != states.CUT_SHORT
    return f"{words} {show_duration(job.allocated_s if ended_unseen else job.elapsed_s)}{code}"


def show_peak(job: Job) -> str:
    return show_memory(job.mem_peak_bytes, job.mem_is_estimate, bool(job.mem_doubt))


def show_memory(peak_bytes: float | None, is_estimate: bool, may_be_low: bool) -> str:
    qualifier = ""
    if peak_bytes and is_estimate:
        qualifier = "about "
    elif peak_bytes and may_be_low:
        qualifier = "at least "
    return f"{qualifier}{show_bytes(peak_bytes)}"


def main_shares(shares: dict[str, float]) -> list[tuple[str, float]]:
    """The few kinds that had most of the CPU time, by their names."""
    largest = sorted(shares.items(), key=lambda pair: -pair[1])[:_MAIN_KINDS]
    return [(KINDS[kind], share) for kind, share in largest if share >= _MAIN_SHARE]


def closing_verdict(job: Job, advice: list[str], part: str | None) -> str:
    """The wrapper's last lines. `part`, such as `step 0`, is given if the job may go on."""
    what = f"{part} of job {job.label}" if part else f"job {job.label}"
    line = f"{what} ({job.name}) {ending(job)}"
    if not job.unmeasured:
        line += f": CPU {show_percent(job.core_efficiency)}"
        if job.cores:
            line += f" of {counted(job.cores, 'core')}"
        line += f", memory {show_peak(job)}"
        if job.mem_requested_bytes:
            line += f" of {show_bytes(job.mem_requested_bytes)}"
        if job.gpus:
            line += f", GPU {show_percent(job.gpu_utilization)}"
    if job.rate:
        line += f", {show_rate(job.rate, job.unit)}"
    if job.profile and job.profile.shares and job.recorded_s >= _PROFILED_S:
        parts = (
            f"{show_percent(share)} in {name}" for name, share in main_shares(job.profile.shares)
        )
        line += f"; CPU time {listed(list(parts))}"
    lines = [line, *filter(None, [job.unmeasured]), *advice]
    lines.append(f"for the full page, run: profjob report {job.label}")
    return "\n".join(f"profjob: {printable(line)}" for line in lines)
