"""Name the state in which a workload ended, from what can be seen on its node."""

import os
import signal
from typing import NamedTuple

from slurm_profile.slurm import states
from slurm_profile.slurm.environment import Request
from slurm_profile.system.files import Streams

# Allows for the clocks of the node and the controller to differ.
_CLOCK_SLACK_S = 5


class Ending(NamedTuple):
    """How a workload ended.

    `statuses` are wait statuses: our command's first, then those seen of the other tasks.
    If it `is_hurried`, Slurm is about to kill the step. If we have `left_others`, they run on.
    `streams` are those that the wrapper was started with.
    """

    statuses: list[int]
    terminated_by_slurm: bool
    clock_s: float
    is_hurried: bool = False
    left_others: bool = False
    streams: Streams = Streams()


def name_ending(
    ending: Ending, request: Request, end_time: float, oom_kills: float | None, node_oom_kills: int
) -> tuple[str, int, int | None]:
    """The state, the exit code as a shell gives it, and the fatal signal."""
    status = next(filter(None, ending.statuses), 0)
    number = os.WTERMSIG(status) if os.WIFSIGNALED(status) else None
    exit_code = states.shell_exit_code(os.WEXITSTATUS(status), number)
    # Without a cgroup, a kill for memory on the node counts only if the workload died by SIGKILL.
    killed = exit_code == states.KILLED_EXIT_CODE and node_oom_kills
    if ending.terminated_by_slurm:
        timed_out = (
            request.start_time is not None
            and request.time_limit_s is not None
            and end_time >= request.start_time + request.time_limit_s - _CLOCK_SLACK_S
        )
        state = states.TIMEOUT if timed_out else states.CANCELLED
    elif exit_code and (killed if oom_kills is None else oom_kills):
        state = states.OUT_OF_MEMORY
    elif number in (signal.SIGINT, signal.SIGTERM):
        state = states.CANCELLED
    else:
        state = states.FAILED if exit_code else states.COMPLETED
    return state, exit_code, number
