"""Tally the workload's processes, to find the busiest commands and the busiest processes."""

import time

from slurm_profile.collectors.kernel_files import TICK_S
from slurm_profile.collectors.processes.labels import is_helper
from slurm_profile.collectors.processes.process import read_command
from slurm_profile.collectors.processes.tree import Member
from slurm_profile.model.recording import CommandUse, ProcessUse
from slurm_profile.system.program_names import INTERPRETERS, script_in

STORED = 20
# Enough for a task on every core of a large node.
STORED_PROCESSES = 256
# Some programs give every process a name of its own.
_MAX_NAMES = 1000
# From this much CPU time on, a process is worth reading the command of.
_BUSY_S = 0.1


class CommandTally:
    def __init__(self) -> None:
        # How many times `srun` was run. The tasks that it starts are not in our tree.
        self.sruns = 0
        self._srun_pids: set[int] = set()
        self._uses: dict[str, CommandUse] = {}
        self._counted: dict[int, tuple[str, float]] = {}
        self._processes: dict[tuple[int, int], Member] = {}
        self._is_helper: dict[tuple[Member, str], bool] = {}

    def update(
        self, members: dict[int, Member], changed: list[Member], ended: list[tuple[int, str, float]]
    ) -> None:
        now_s = time.clock_gettime(time.CLOCK_BOOTTIME)
        for member in changed:
            member.active_s = now_s - member.stat.start_ticks * TICK_S
            if member.cpu_s >= _BUSY_S and member.command is None:
                member.command = _subcommand(member)
            parent = members.get(member.stat.parent)
            # srun forks a second srun to clean up after it.
            nested = parent is not None and parent.stat.name == member.stat.name
            memory = member.memory.anon_bytes + member.memory.shared_bytes
            name = self._name_of(member, parent)
            self._add(member.pid, name, member.cpu_s, member.stat.threads, memory, nested)
            self._processes[member.pid, member.stat.start_ticks] = member
        if len(self._processes) > 2 * max(len(members), STORED_PROCESSES):
            self._processes = dict(self._most_used())
        for pid, name, cpu_s in ended:
            self._add(pid, name, cpu_s, 1, 0, nested=False)
        if len(self._counted) > 2 * len(members) + _MAX_NAMES:
            self._counted = {pid: seen for pid, seen in self._counted.items() if pid in members}
            self._srun_pids &= members.keys()
            self._is_helper.clear()
        if len(self._uses) > _MAX_NAMES:
            self._uses = {use.name: use for use in self.busiest(_MAX_NAMES // 2)}

    def leave_out(self, earlier: list[ProcessUse]) -> None:
        """Count these processes only from where an earlier recording of the job left them."""
        self._counted |= {each.pid: (each.name, each.cpu_s) for each in earlier}

    def busiest(self, count: int = STORED) -> list[CommandUse]:
        return sorted(self._uses.values(), key=lambda use: -use.cpu_s)[:count]

    def busiest_processes(self) -> list[ProcessUse]:
        found = [member for _, member in self._most_used() if member.cpu_s]
        first = min((member.stat.start_ticks for member in found), default=0)
        return [
            ProcessUse(
                m.pid, m.stat.parent, m.stat.name, start_s, m.cpu_s, time_s, m.command or None
            )
            for m in found
            for start_s in [round((m.stat.start_ticks - first) * TICK_S, 2)]
            for time_s in [round(m.active_s, 2)]
        ]

    def _name_of(self, member: Member, parent: Member | None) -> str:
        """profjob's helpers count as `profjob`, and not as the user's Python or py-spy."""
        name = member.stat.name
        if not name.startswith(("python", "py-spy")):
            return name
        if (member, name) not in self._is_helper:
            is_wrappers_child = parent is not None and parent.stat.name == "profjob"
            words = read_command(member.pid)
            self._is_helper[member, name] = is_helper(name, words, is_wrappers_child)
        return "profjob" if self._is_helper[member, name] else name

    def _most_used(self) -> list[tuple[tuple[int, int], Member]]:
        return sorted(self._processes.items(), key=lambda item: -item[1].cpu_s)[:STORED_PROCESSES]

    def _add(
        self, pid: int, name: str, cpu_s: float, threads: int, mem_bytes: int, nested: bool
    ) -> None:
        old_name, counted_s = self._counted.get(pid, ("", 0.0))
        if cpu_s < counted_s:  # The id has gone to a new process.
            old_name, counted_s = "", 0.0
        if not old_name:
            self._srun_pids.discard(pid)
        self._counted[pid] = (name, cpu_s)
        is_new = name != old_name
        # Ours on PATH becomes profjob, and then the real one.
        if name == "srun" and pid not in self._srun_pids:
            self._srun_pids.add(pid)
            self.sruns += not nested
        use = self._uses.get(name) or CommandUse(name, 0.0, 0, 0, None)
        self._uses[name] = CommandUse(
            name,
            use.cpu_s + cpu_s - counted_s,
            use.processes + is_new,
            max(use.threads, threads),
            max(use.mem_bytes or 0, mem_bytes) or None,
        )


def _subcommand(member: Member) -> str:
    """`mem` of `bwa mem ref.fa`, and `fit.py` of `python -u fit.py`. No value is kept."""
    words = read_command(member.pid)[1:3]
    if member.stat.name.rstrip("0123456789.") in INTERPRETERS:
        script = script_in(member.stat.name, words)
        return script[:64] if script.endswith((".py", ".R", ".pl", ".jl", ".sh")) else ""
    first = words[0] if words else ""
    if first.startswith("-"):  # The rest of it may be a value, as in `-psecret`.
        return first if first[1:].isalpha() and len(first) == 2 else ""
    return first if first.isalpha() and len(first) <= 16 else ""
