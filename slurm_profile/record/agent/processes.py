"""How the agent finds a job's processes: they descend from its steps' slurmstepd."""

from slurm_profile.collectors.base import Reading
from slurm_profile.collectors.cgroup import Cgroup, job_cgroup
from slurm_profile.collectors.processes import labels
from slurm_profile.collectors.processes.process import (
    IO_FIELDS,
    read_command,
    read_environment,
    read_io,
    session_of,
)
from slurm_profile.collectors.processes.tree import COUNT_FIELDS, Member
from slurm_profile.model.recording import StepUse
from slurm_profile.record.agent.step_scan import Stepd
from slurm_profile.record.agent.steps import StepWatch, Task, first_task
from slurm_profile.record.timeline import Timeline
from slurm_profile.record.usage import CPU, Counted, Found, Processes, add_up
from slurm_profile.slurm.stepd import STEPD
from slurm_profile.system.secrets import masked_command

MOST_STEPS = 1000
_OWN_STEPS = ("batch", "extern")
# These only start the real work.
_STARTERS = (STEPD, "srun", "slurm_script")


class StepProcesses(Processes):
    """The processes of all of a job's steps on this node, without what has been `counted`."""

    def __init__(
        self,
        job_id: str,
        counted: Counted,
        timeline: Timeline,
        proc: str = "/proc",
        sys: str = "/sys",
    ) -> None:
        self.counted = counted
        self.members = {}
        self.cgroup: Cgroup | None = None
        self.steps: list[StepWatch] = []
        self.step_uses: dict[str, StepUse] = {}
        self._timeline = timeline
        self._looked_s = timeline.started_s
        self.most_tasks = self.ended_unseen = 0
        self._stopped_at_s: float | None = None
        # The environment of the job's first task, and the command line of its busiest process.
        self.environment: dict[str, str] = {}
        self.command: list[str] = []
        self.script_session: int | None = None
        self._job_id = job_id
        self._proc = proc
        self._sys = sys
        self._introduced: set[str] = set()
        self._busiest: tuple[float, int, str] = (-1.0, 0, "")
        # Unlike the other counts, this may fall, which shows that some faults are missing.
        self._minor_faults = 0.0
        self._has_io = proc != "/proc" or read_io("/proc/self") is not None
        self.start_from_now()

    def start_from_now(self) -> None:
        """Forget what has been read so far."""
        self._tree: Reading = dict.fromkeys(COUNT_FIELDS, 0.0)
        self._daemons: Reading = {}
        self.step_uses.clear()

    def add(self, stepd: Stepd) -> None:
        if all(step.stepd is not stepd for step in self.steps):
            self.steps.append(StepWatch(stepd, self._proc))

    def refresh(self, clock_s: float, thorough: bool) -> Found:
        t_s = self._timeline.at(clock_s)
        changed = [member for step in self.steps for member in self._read_step(step, t_s)]
        self.members.clear()
        for step in self.steps:
            self.members |= step.tree.members
        parents = {step.stepd.pid for step in self.steps if step.stepd.step != "extern"}
        # A step's daemon may linger after its tasks, while the next step runs.
        tasks = sum(step.most_tasks for step in self.steps if _is_srun(step) and step.has_tasks)
        self.most_tasks = max(self.most_tasks, tasks, bool(self.steps))
        reading = {k: v for k, v in self._tree.items() if self._has_io or k not in IO_FIELDS}
        reading["minor_faults"] = self._minor_faults
        self._notice_suspension(clock_s)
        for step in [step for step in self.steps if step.gone and not step.tree.members]:
            self.steps.remove(step)
            self.ended_unseen += step.ended_unseen
            self._introduced.discard(step.key)
            self.counted.pop(step.key, None)
            self.counted.pop(f"daemon:{step.key}", None)
        return Found(reading, changed, [m for m in changed if m.stat.parent in parents], [])

    def overhead(self) -> tuple[float, int]:
        """The CPU time of slurmstepd itself, which only cgroup v2 counts as the job's."""
        has_version_2 = self.cgroup is not None and self.cgroup.version == 2
        for step in self.steps:
            if has_version_2 and step.stat:
                own = dict(zip(CPU, (step.stat.user_s, step.stat.system_s), strict=True))
                add_up(self.counted.setdefault(f"daemon:{step.key}", {}), own, self._daemons)
        return sum(self._daemons.values()), 0

    def close(self) -> None:
        for step in self.steps:
            step.close()

    def _read_step(self, step: StepWatch, t_s: float) -> list[Member]:
        faults_before = step.minor_faults
        ran = step.has_tasks
        unwaited = step.tree.unwaited
        changed = step.refresh()
        self._minor_faults += step.minor_faults - faults_before
        self.unwaited += step.tree.unwaited - unwaited
        added = add_up(self.counted.setdefault(step.key, {}), step.reading(), self._tree)
        name = step.stepd.step
        use = self.step_uses.get(name) or StepUse(name, None, 0, t_s, 0.0, 0.0, None)
        if step.key not in self._introduced and (task := first_task(step.stepd, self._proc)):
            self._introduced.add(step.key)
            use = use._replace(command=self._introduce(step, task))
        # A plain sum, so pages that the step's processes share count once for each.
        sizes = [member.memory.held_bytes for member in step.tree.members.values()]
        if len(self.step_uses) < MOST_STEPS or name in self.step_uses:
            self.step_uses[name] = use._replace(
                tasks=max(use.tasks, step.most_tasks) if _is_srun(step) else 1,
                elapsed_s=t_s - use.start_s if ran or step.has_tasks else use.elapsed_s,
                cpu_s=(use.cpu_s or 0) + added["cpu_user_s"] + added["cpu_system_s"],
                mem_bytes=max(use.mem_bytes or 0, sum(sizes)) or None,
            )
        if name != "extern":
            for member in changed:
                self._note_if_busiest(member, step.tree.members.get(member.stat.parent))
        return changed

    def _notice_suspension(self, clock_s: float) -> None:
        trees = [step.tree for step in self.steps if step.stepd.step != "extern"]
        found = {member.stat.state for tree in trees for member in tree.members.values()}
        before_s, used_s = self._stopped_at_s, sum(self._tree[name] for name in CPU)
        self._stopped_at_s = used_s if found - {b"Z"} == {b"T"} else None
        self.stood_still = self._stopped_at_s is not None and before_s == used_s
        if self.stood_still:
            self._timeline.suspend(self._looked_s, clock_s)
        self._looked_s = clock_s

    def _introduce(self, step: StepWatch, task: Task) -> str | None:
        """Learn what a step's first task can tell, and return its command."""
        if step.stepd.step != "extern" and not self.environment:
            self.environment = read_environment(task.pid, self._proc)
        self.cgroup = job_cgroup(task.pid, self._job_id, self._proc, self._sys) or self.cgroup
        if step.stepd.step == "batch":
            self.script_session = session_of(task.pid)
        words = [] if step.stepd.step in _OWN_STEPS else task.command
        if _starts_wrapper(words):
            words = words[words.index("--") + 1 :]
        return masked_command(words) if words else None

    def _note_if_busiest(self, member: Member, parent: Member | None) -> None:
        if member.cpu_s > self._busiest[0] and member.stat.name not in _STARTERS:
            if (member.pid, member.stat.name) != self._busiest[1:]:
                words = read_command(member.pid, self._proc)
                if not words or _is_recorder(member.stat.name, words, parent):
                    return
                self.command = words
            self._busiest = member.cpu_s, member.pid, member.stat.name


def _is_srun(step: StepWatch) -> bool:
    return step.stepd.step not in _OWN_STEPS


def _is_recorder(name: str, words: list[str], parent: Member | None) -> bool:
    """Whether the process is a wrapper or one of its helpers, and so no part of the workload."""
    if labels.is_wrapper(name, words) or _starts_wrapper(words):
        return True
    is_wrappers_child = parent is not None and parent.stat.name == "profjob"
    return labels.is_helper(name, words, is_wrappers_child)


def _starts_wrapper(words: list[str]) -> bool:
    return "--" in words and any(word.endswith("profjob") for word in words[: words.index("--")])
