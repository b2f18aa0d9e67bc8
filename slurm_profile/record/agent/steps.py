"""Follow one step's processes from outside, to the very end of its tasks."""

import os
from typing import NamedTuple

from slurm_profile.collectors.base import Reading
from slurm_profile.collectors.processes.process import (
    IO_FIELDS,
    Stat,
    open_handle,
    read_children_io,
    read_command,
    read_stat,
)
from slurm_profile.collectors.processes.tree import COUNT_FIELDS, PLACES, Member, ProcessTree
from slurm_profile.record.agent.step_scan import Stepd
from slurm_profile.record.usage import CPU
from slurm_profile.slurm.stepd import STEPD
from slurm_profile.system.program_names import STACKS_MODULE

# A step is read again if a task ended during the reading, up to this many times.
_MOST_ROUNDS = 4


class Task(NamedTuple):
    pid: int
    age_s: float
    command: list[str]


class _StepTree(ProcessTree):
    """A step's processes, as the scan of the node has found them."""

    def __init__(self, stepd: Stepd, proc: str) -> None:
        super().__init__([stepd.pid], proc=proc)
        self._stepd = stepd

    def _discover(self) -> list[Member]:
        found = []
        self._reused.clear()
        for pid in [pid for pid in self._stepd.pids if pid not in self.members]:
            stat = read_stat(pid, self.proc)
            if stat and not stat.is_dead and stat.start_ticks == self._stepd.pids[pid]:
                found.append(self.members.setdefault(pid, Member(pid, stat)))
            else:
                del self._stepd.pids[pid]
        return found


class StepWatch:
    """One step's use, as the agent follows it.

    The agent is nobody's parent, so it can't wait for a task and be told its use. slurmstepd is
    told, and outlives its tasks by some milliseconds. So each task has a descriptor in `endings`
    that wakes the agent, which then reads slurmstepd's total for its children.
    """

    def __init__(self, stepd: Stepd, proc: str = "/proc") -> None:
        self.stepd = stepd
        self.key = f"{stepd.step}:{stepd.pid}:{stepd.start_ticks}"
        self.tree = _StepTree(stepd, proc)
        self.endings: dict[int, int] = {}
        self.most_tasks = 0
        self.has_tasks = False
        # The step's own daemon, and whether it went before the end of its tasks was seen.
        self.stat: Stat | None = None
        self.gone = self.ended_unseen = False
        self._proc = proc
        self._reaped: Reading = {}
        self._is_ours = False
        self._clock_s: float | None = None

    def refresh(self) -> list[Member]:
        """Bring the processes up to date, and return those that have changed."""
        changed: dict[int, Member] = {}
        for round_ in range(_MOST_ROUNDS):
            # slurmstepd is read first, so a task that it reaps meanwhile never counts twice.
            before = self._tasks()
            self._read_stepd(again=round_ > 0, had_tasks=any(t.stat.state != b"Z" for t in before))
            changed |= {member.pid: member for member in self.tree.refresh()}
            if self.gone or all(task.pid in self.tree.members for task in before):
                break
        self._await_tasks()
        return list(changed.values())

    def reading(self) -> Reading:
        """The step's use so far."""
        ended = dict(zip(COUNT_FIELDS, self.tree.handed_to[self.stepd.pid], strict=True))
        if sum(self._reaped.get(name, 0) for name in CPU) >= sum(ended[name] for name in CPU):
            ended |= {name: self._reaped.get(name, 0) for name in CPU}
        ended |= {name: max(ended[name], self._reaped.get(name, 0)) for name in IO_FIELDS}
        live = zip(COUNT_FIELDS, self.tree.counts(), strict=True)
        reading = {name: value + ended[name] for name, value in live}
        if self.tree.cpu_wait_s is not None:
            reading["cpu_wait_s"] = self.tree.cpu_wait_s
            reading["context_switches"] = self.tree.context_switches or 0
        return reading

    @property
    def minor_faults(self) -> float:
        """Those of its live processes, and of those that slurmstepd has waited for."""
        reaped = self.stat.children_faults if self.stat else 0
        return reaped + self.tree.counts()[PLACES["minor_faults"]]

    def close(self) -> None:
        for descriptor in self.endings.values():
            os.close(descriptor)
        self.endings.clear()

    def _tasks(self) -> list[Member]:
        return [m for m in self.tree.members.values() if m.stat.parent == self.stepd.pid]

    def _read_stepd(self, again: bool, had_tasks: bool) -> None:
        before_s, self._clock_s = self._clock_s, self.tree.clock(self.stepd.pid)
        if before_s and before_s == self._clock_s and not again:  # It has not run.
            return
        stat = None if self.gone else read_stat(self.stepd.pid, self._proc)
        if stat is None or stat.start_ticks != self.stepd.start_ticks:
            self.ended_unseen = self.ended_unseen or (had_tasks and not self.gone)
            self.gone = True
            return
        cpu = {"cpu_user_s": stat.children_user_s, "cpu_system_s": stat.children_system_s}
        if again or not cpu.items() <= self._reaped.items():
            self._reaped |= cpu
            if again or any(cpu.values()):
                io = read_children_io(f"{self._proc}/{self.stepd.pid}")
                self._reaped |= dict(zip(IO_FIELDS, io or (), strict=False))
        self.stat = stat

    def _only_reads_stacks(self, task: Member) -> bool:
        """Whether the step is that of `profjob stacks`, which adds no task to the job."""
        if not task.stat.name.startswith("python"):
            return False
        command = read_command(task.pid, self._proc)
        if command:
            self._is_ours = STACKS_MODULE in command[:4]
        return self._is_ours or (not command and task.stat.state != b"Z")

    def _await_tasks(self) -> None:
        tasks = self._tasks()
        started = [task for task in tasks if task.stat.name != STEPD]
        if len(started) > self.most_tasks and not self._only_reads_stacks(started[0]):
            self.most_tasks = len(started)
        running = {task.pid for task in tasks if task.stat.state != b"Z"}
        self.has_tasks = bool(running)
        for pid in self.endings.keys() - running:
            os.close(self.endings.pop(pid))
        if self._proc != "/proc":
            return
        for pid in running - self.endings.keys():
            # Without a handle, a task's use counts up to its last sample.
            if (handle := open_handle(pid)) is not None:
                self.endings[pid] = handle


def first_task(stepd: Stepd, proc: str = "/proc") -> Task | None:
    """A task of the step that has become the user's program."""
    for pid in stepd.pids:
        stat = read_stat(pid, proc)
        if stat is None or stat.parent != stepd.pid or stat.name == STEPD:
            continue
        # In the middle of an exec, it has the program's name but no command line yet.
        if command := read_command(pid, proc):
            return Task(pid, stat.age_s(), command)
    return None
