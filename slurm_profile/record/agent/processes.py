"""A job's use on this node: from its cgroup where it has one, and from its steps' processes."""

import contextlib
import os

from slurm_profile.collectors.cgroup import Cgroup, job_cgroup
from slurm_profile.collectors.kernel_files import Reading
from slurm_profile.collectors.processes.commands import CommandTally
from slurm_profile.collectors.processes.levels import Levels
from slurm_profile.collectors.processes.process import IO_FIELDS, read_io
from slurm_profile.collectors.processes.tree import COUNT_FIELDS, Member
from slurm_profile.model.recording import StepUse
from slurm_profile.record.agent.step_scan import Stepd
from slurm_profile.record.agent.steps import StepWatch, first_task, read_command, read_environment
from slurm_profile.record.secrets import masked_command
from slurm_profile.slurm.stepd import STEPD

MOST_STEPS = 1000
_CPU = ("cpu_user_s", "cpu_system_s")
_CGROUP_AMOUNTS = (*_CPU, "oom_kills")
_OWN_STEPS = ("batch", "extern")
# These only start the real work.
_STARTERS = (STEPD, "srun", "slurm_script")

# How far each step's and each cgroup's counters have been added up.
Counted = dict[str, Reading]


class JobUsage:
    """`counted` is what an earlier recording of the job has, which this one then leaves out."""

    def __init__(
        self, job_id: str, counted: Counted, proc: str = "/proc", sys: str = "/sys"
    ) -> None:
        self.counted = counted
        self.steps: list[StepWatch] = []
        self.step_uses: dict[str, StepUse] = {}
        self.commands, self.levels = CommandTally(), Levels()
        self.sources = {"cpu": "process tree", "memory": "process tree", "io": "process tree"}
        self.cores: set[int] = set()
        self.most_tasks = self.ended_unseen = 0
        # Whether all of its processes have been stopped from the reading before the last.
        self.stood_still = False
        self._stopped_at_s: float | None = None
        # The job's first task's, and the command line of its busiest process.
        self.environment: dict[str, str] = {}
        self.command: list[str] = []
        self._job_id, self._proc, self._sys = job_id, proc, sys
        self._cgroup: Cgroup | None = None
        self._introduced: set[str] = set()
        self._busiest: tuple[float, int, str] = (-1.0, 0, "")
        self._has_io = proc != "/proc" or read_io("/proc/self") is not None
        self.start_from_now()

    def start_from_now(self) -> None:
        """Forget what has been read so far."""
        self._tree: Reading = dict.fromkeys(COUNT_FIELDS, 0.0)
        self._in_cgroup: Reading = {}
        self._daemons: Reading = {}
        self.step_uses.clear()

    def add(self, stepd: Stepd) -> None:
        if all(step.stepd is not stepd for step in self.steps):
            self.steps.append(StepWatch(stepd, self._proc))

    def read(self, t_s: float) -> Reading:
        changed = [member for step in self.steps for member in self._read_step(step, t_s)]
        members = {pid: m for step in self.steps for pid, m in step.tree.members.items()}
        # A step's daemon may linger after its tasks, while the next step runs.
        tasks = sum(step.most_tasks for step in self.steps if _is_srun(step) and step.has_tasks)
        self.most_tasks = max(self.most_tasks, tasks, bool(self.steps))
        self.commands.update(members, changed, [])
        reading = {k: v for k, v in self._tree.items() if self._has_io or k not in IO_FIELDS}
        if self._cgroup:
            self._read_cgroup(self._cgroup, reading)
        self.levels.complete(reading, members, changed)
        self._notice_suspension()
        for step in [step for step in self.steps if step.gone and not step.tree.members]:
            self.steps.remove(step)
            self.ended_unseen += step.ended_unseen
            self._introduced.discard(step.key)
            self.counted.pop(step.key, None)
            self.counted.pop(f"daemon:{step.key}", None)
        return reading

    def close(self) -> None:
        for step in self.steps:
            step.close()

    def _read_step(self, step: StepWatch, t_s: float) -> list[Member]:
        ran, changed = step.has_tasks, step.refresh()
        added = self._count(step.key, step.reading(), self._tree)
        name = step.stepd.step
        use = self.step_uses.get(name) or StepUse(name, None, 0, t_s, 0.0, 0.0, None)
        if step.key not in self._introduced and (pid := first_task(step.stepd, self._proc)):
            self._introduced.add(step.key)
            use = use._replace(command=self._introduce(step, pid))
        # A plain sum, so pages that the step's processes share count once for each.
        sizes = [m.memory.anon_bytes + m.memory.shared_bytes for m in step.tree.members.values()]
        if len(self.step_uses) < MOST_STEPS or name in self.step_uses:
            self.step_uses[name] = use._replace(
                tasks=max(use.tasks, step.most_tasks) if _is_srun(step) else 1,
                elapsed_s=t_s - use.start_s if ran or step.has_tasks else use.elapsed_s,
                cpu_s=(use.cpu_s or 0) + added["cpu_user_s"] + added["cpu_system_s"],
                mem_bytes=max(use.mem_bytes or 0, sum(sizes)) or None,
            )
        for member in changed if name != "extern" else ():
            self._notice(member, step)
        return changed

    def _notice_suspension(self) -> None:
        trees = [step.tree for step in self.steps if step.stepd.step != "extern"]
        found = {member.stat.state for tree in trees for member in tree.members.values()}
        before_s, used_s = self._stopped_at_s, sum(self._tree[name] for name in _CPU)
        self._stopped_at_s = used_s if found - {b"Z"} == {b"T"} else None
        self.stood_still = self._stopped_at_s is not None and before_s == used_s

    def _introduce(self, step: StepWatch, pid: int) -> str | None:
        """Learn what a step's first task can tell, and return its command."""
        self._cgroup = job_cgroup(pid, self._job_id, self._proc, self._sys) or self._cgroup
        if step.stepd.step != "extern" and not self.environment:
            self.environment = read_environment(pid, self._proc)
        words = [] if step.stepd.step in _OWN_STEPS else read_command(pid, self._proc)
        return masked_command(words) if words else None

    def _notice(self, member: Member, step: StepWatch) -> None:
        if member.stat.parent == step.stepd.pid:
            with contextlib.suppress(OSError):
                self.cores |= os.sched_getaffinity(member.pid)
        if member.cpu_s > self._busiest[0] and member.stat.name not in _STARTERS:
            if (member.pid, member.stat.name) != self._busiest[1:]:
                words = read_command(member.pid, self._proc)
                if _is_recorder(words):
                    return
                self.command = words or self.command
            self._busiest = member.cpu_s, member.pid, member.stat.name

    def _read_cgroup(self, cgroup: Cgroup, reading: Reading) -> None:
        """It has the steps that were too short to see, and the processes that left their tree.

        Slurm removes it whenever the job has no step on the node, and may then make it anew.
        """
        key, found = f"cgroup:{cgroup.identity()}", cgroup.read()
        self._count(key, {n: found[n] for n in _CGROUP_AMOUNTS if n in found}, self._in_cgroup)
        for step in self.steps:
            # Only version 2 counts slurmstepd's own work as the job's.
            if step.stat and cgroup.version == 2:
                own = dict(zip(_CPU, (step.stat.user_s, step.stat.system_s), strict=True))
                self._count(f"daemon:{step.key}", own, self._daemons)
        source = f"cgroup v{cgroup.version}"
        if "cpu_user_s" in self._in_cgroup:
            self.sources["cpu"] = source
            cpu = {name: self._in_cgroup[name] - self._daemons.get(name, 0) for name in _CPU}
            if sum(cpu.values()) > sum(reading[name] for name in _CPU):
                reading |= {name: max(value, 0) for name, value in cpu.items()}
        if "oom_kills" in self._in_cgroup:
            reading["oom_kills"] = self._in_cgroup["oom_kills"]
        if "mem_bytes" in found:
            self.sources["memory"] = source
            self.levels.take_cgroup(found, reading, 0)
            levels = ("mem_bytes", "swap_bytes", "high_water_bytes")
            reading |= {name: found[name] for name in levels if name in found}
        for old in [k for k in self.counted if k.startswith("cgroup:") and k != key and found]:
            del self.counted[old]

    def _count(self, key: str, now: Reading, total: Reading) -> Reading:
        """Add to `total` how far these counters have gone on, and return that."""
        before = self.counted.setdefault(key, {})
        added = dict.fromkeys(now, 0.0)
        for name, value in now.items():
            if (more := value - before.get(name, 0)) > 0:
                before[name], added[name] = value, more
            total[name] = total.get(name, 0) + added[name]
        return added


def _is_srun(step: StepWatch) -> bool:
    return step.stepd.step not in _OWN_STEPS


def _is_recorder(words: list[str]) -> bool:
    """A wrapper, or one of its helpers, says nothing of what the job is."""
    wraps = "--" in words and "profjob" in map(os.path.basename, words[:2])
    return wraps or any(word.startswith("slurm_profile.") for word in words[:4])
