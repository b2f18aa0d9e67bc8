"""The words for a job's state: Slurm's own, and a few for what Slurm can't tell."""

COMPLETED = "COMPLETED"
FAILED = "FAILED"
CANCELLED = "CANCELLED"
TIMEOUT = "TIMEOUT"
OUT_OF_MEMORY = "OUT_OF_MEMORY"
REQUEUED = "REQUEUED"
RUNNING = "RUNNING"
PENDING = "PENDING"
# Slurm closes a job's record in this state when its size changes, and opens another.
RESIZING = "RESIZING"
# Nobody saw the job end.
CUT_SHORT = "CUT_SHORT"
# The job was seen to end, but not how.
ENDED = "ENDED"

# A short run that profjob stopped on purpose. It has neither failed nor finished.
PROBED = "PROBED"
PROBE_PREFIX = "profjob-probe-"  # How a probe's job name begins in Slurm.
KILLED_EXIT_CODE = 137  # By SIGKILL.

# The states for which the end of a job's output may say why.
WENT_WRONG = frozenset({FAILED, TIMEOUT, OUT_OF_MEMORY})
ACTIVE = frozenset({RUNNING, "SUSPENDED", "STOPPED"})
FINAL = frozenset(
    {COMPLETED, FAILED, CANCELLED, TIMEOUT, OUT_OF_MEMORY, REQUEUED}
    | {"NODE_FAIL", "PREEMPTED", "BOOT_FAIL", "DEADLINE"}
)


def shell_exit_code(status: int, signal: int | None) -> int:
    """An exit code as a shell gives it: death by signal N is 128 + N."""
    return 128 + signal if signal else status


def known_exit_code(state: str | None, code: int | None) -> int | None:
    """The exit code, or None if it means nothing.

    Slurm also says 0 for a job that still runs, or was killed before any status came back.
    """
    return code if code or state in (None, COMPLETED) else None


def hides_failure(slurms: str, recorded: str) -> bool:
    """Whether a recording knows better how a job failed, as when its script went on."""
    return slurms in (COMPLETED, FAILED) and recorded in (FAILED, OUT_OF_MEMORY)
