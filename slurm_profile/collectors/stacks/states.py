"""The wall time of processes whose stacks are not read, from their threads' states.

The kernel counts how long a thread ran or was ready to run. Only the rest is split by samples.
"""

from collections.abc import Iterator

from slurm_profile.collectors.processes.process import read_thread_schedule
from slurm_profile.collectors.processes.tree import Member
from slurm_profile.collectors.stacks.waits import RUNNING, ThreadState, read_letter, read_state
from slurm_profile.model.wall import COMPUTE, FILES, LOCK, NETWORK, OTHER, SLEEP, SUBPROCESS
from slurm_profile.system.files import list_folder

# A main thread often only waits for the others, as in Java. So many of those are then looked at.
_MOST_THREADS = 48
# A process that keeps this many cores busy computes, whatever its threads do at one moment.
_BUSY_CORES = 0.9


class StateWatch:
    """One process. Nobody has sampled its last `unseen_s`."""

    def __init__(self, member: Member, now_s: float, unseen_s: float) -> None:
        self.state: ThreadState | None = None
        self.read_s = now_s - unseen_s
        self._member = member
        is_new = member.stat.age_s() < unseen_s + 0.05
        self._ready_s = 0.0 if is_new else _ready_s(member.pid)
        self._cpu_s = 0.0 if is_new else member.cpu_s
        # Time in which it did not run, and for which no wait has been seen yet.
        self._unplaced_s = 0.0
        self._wait = OTHER

    def sample(self, now_s: float, longest_s: float) -> Iterator[tuple[str, float]]:
        """The seconds of each kind since the last sample, and at most `longest_s` in all."""
        member = self._member
        dt_s = min(now_s - self.read_s, longest_s)
        used_s = member.cpu_s - self._cpu_s
        self.read_s = now_s
        self._cpu_s = member.cpu_s
        ran_s = 0.0
        if used_s or self.state is None or self.state.kind == COMPUTE:
            before_s = self._ready_s
            self._ready_s = _ready_s(member.pid)
            ran_s = min(max(self._ready_s - before_s if self._ready_s else used_s, 0), dt_s)
            self.state = process_state(member, used_s > _BUSY_CORES * dt_s) or self.state
        self._unplaced_s += dt_s - ran_s
        yield COMPUTE, ran_s
        if self.state and self.state.letter != "R":
            self._wait = self.state.kind
            yield self.unplaced
            self._unplaced_s = 0.0

    @property
    def unplaced(self) -> tuple[str, float]:
        return self._wait, self._unplaced_s


def process_state(member: Member, is_busy: bool = False) -> ThreadState | None:
    """The main thread's state. If it waits for the others, the kind is that of their work."""
    pid = member.pid
    state = read_state(pid, pid)
    if state is None or state == RUNNING or member.stat.threads == 1:
        return state
    if is_busy:
        return state._replace(kind=COMPUTE)
    if state.kind not in (LOCK, SLEEP):
        return state
    return state._replace(kind=_of_other_threads(member) or state.kind)


def _of_other_threads(member: Member) -> str | None:
    pid = member.pid
    threads = [int(name) for name in list_folder(f"/proc/{pid}/task")[:_MOST_THREADS]]
    letters = {read_letter(pid, thread) for thread in threads}
    if "R" in letters:
        return COMPUTE
    if "D" in letters:
        return FILES
    if member.stat.name == "java" and len(threads) > 1:
        # Java runs the program's `main` on its second thread.
        second = read_state(pid, threads[1])
        if second and second.kind in (NETWORK, SUBPROCESS):
            return second.kind
    return None


def _ready_s(pid: int) -> float:
    """How long the main thread has run or waited for a CPU. 0 if the kernel does not count."""
    schedule = read_thread_schedule(pid, pid)
    return schedule.run_s + schedule.wait_s
