"""The one tally of a job's processes, from which its tables by name and by process follow."""

import time

from slurm_profile.collectors.kernel_files import TICK_S
from slurm_profile.collectors.processes.labels import is_helper
from slurm_profile.collectors.processes.own_settings import (
    READ_AT_ONCE,
    doubtful_threads,
    own_settings,
)
from slurm_profile.collectors.processes.process import Reaped, read_command, read_environment
from slurm_profile.collectors.processes.tree import Member
from slurm_profile.model.recording import THREADS, CommandUse, ProcessUse
from slurm_profile.system.program_names import INTERPRETERS, script_in

STORED_NAMES = 20
# Enough for a task on every core of a large node.
STORED_PROCESSES = 256
# Some programs give every process a name of its own.
_MOST_NAMES = 1000
# A process's command line is read once it has used this much CPU time.
_BUSY_S = 0.1


class _Process:
    """One process. It has no `member` if it was seen only as it ended."""

    __slots__ = (
        "active_s",
        "cpu_s",
        "doubtful_threads",
        "member",
        "name",
        "owner",
        "subcommand",
        "uses",
        "was_in_exec",
    )

    def __init__(self, member: Member | None) -> None:
        self.member = member
        self.cpu_s = self.active_s = 0.0
        self.subcommand: str | None = None
        # The number after an option such as `-t`, which may or may not be its threads.
        self.doubtful_threads = 0
        # Its name in /proc, and the name under which its use counts.
        self.name = self.owner = ""
        # Then it may have had its new name, but had no command line yet.
        self.was_in_exec = False
        # Its use under each name that it has had.
        self.uses: dict[str, CommandUse] = {}

    def add(self, cpu_s: float, threads: int, mem_bytes: int) -> None:
        """Book its use under its present name. `cpu_s` is its total so far."""
        use = self.uses.get(self.owner) or CommandUse(self.owner, 0.0, 1, 0, None)
        self.uses[self.owner] = CommandUse(
            self.owner,
            use.cpu_s + max(cpu_s - self.cpu_s, 0),
            use.processes,
            max(use.threads, threads),
            max(use.mem_bytes or 0, mem_bytes) or None,
        )
        self.cpu_s = cpu_s


class ProcessTally:
    def __init__(self) -> None:
        # How many times `srun` was run. The tasks that it starts are not in our tree.
        self.sruns = 0
        # The largest of each setting that a process has given itself, such as Java's heap.
        self.own_settings: dict[str, int] = {}
        # The latest process with each id, and the earlier ones that are still worth listing.
        self._latest: dict[int, _Process] = {}
        self._ended: list[_Process] = []
        # The use of the processes that are no longer kept, by name.
        self._dropped: dict[str, CommandUse] = {}
        self._resumed: dict[int, ProcessUse] = {}

    def update(
        self, members: dict[int, Member], changed: list[Member], reaped: list[Reaped]
    ) -> None:
        now_s = time.clock_gettime(time.CLOCK_BOOTTIME)
        for member in changed:
            process = self._latest.get(member.pid)
            if process is None or process.member is not member:
                process = self._begin(member.pid, member, member.cpu_s)
            if process.name != member.stat.name or process.was_in_exec:
                self._rename(process, member.pid, member.stat.name, members.get(member.stat.parent))
            process.was_in_exec = member.stat.is_in_exec
            process.active_s = now_s - member.stat.start_ticks * TICK_S
            if process.subcommand is None and member.cpu_s >= _BUSY_S:
                command = self._read_command(process, member.pid)
                process.subcommand = _subcommand(member.stat.name, command)
            if 0 < process.doubtful_threads <= member.stat.threads:
                self._note_settings({THREADS: process.doubtful_threads})
            process.add(member.cpu_s, member.stat.threads, member.memory.held_bytes)
        for child in reaped:
            self._add_reaped(child)
        if len(self._latest) + len(self._ended) > 2 * (len(members) + STORED_PROCESSES):
            self._drop_least_used(members)

    def leave_out(self, earlier: list[ProcessUse]) -> None:
        """Count these processes only from where an earlier recording of the job left them."""
        self._resumed = {each.pid: each for each in earlier}

    def busiest_names(self) -> list[CommandUse]:
        uses = dict(self._dropped)
        _add_by_name([*self._ended, *self._latest.values()], uses)
        return _busiest(uses, STORED_NAMES)

    def busiest_processes(self) -> list[ProcessUse]:
        processes = [*self._ended, *self._latest.values()]
        seen = [(p, p.member) for p in processes if p.member and p.member.cpu_s]
        busiest = sorted(seen, key=lambda pair: -pair[1].cpu_s)[:STORED_PROCESSES]
        first_ticks = min((member.stat.start_ticks for _, member in busiest), default=0)
        return [
            ProcessUse(
                pid=member.pid,
                parent=member.stat.parent,
                name=member.stat.name,
                start_s=round((member.stat.start_ticks - first_ticks) * TICK_S, 2),
                cpu_s=member.cpu_s,
                elapsed_s=round(process.active_s, 2),
                command=process.subcommand or None,
            )
            for process, member in busiest
        ]

    def _begin(self, pid: int, member: Member | None, cpu_s: float) -> _Process:
        if pid in self._latest:
            self._ended.append(self._latest[pid])
        process = self._latest[pid] = _Process(member)
        earlier = self._resumed.pop(pid, None)
        if earlier and earlier.cpu_s <= cpu_s:
            process.cpu_s = earlier.cpu_s
            process.uses[earlier.name] = CommandUse(earlier.name, 0.0, 0, 0, None)
        return process

    def _add_reaped(self, child: Reaped) -> None:
        process = self._latest.get(child.pid)
        if process is None or child.cpu_s < process.cpu_s:  # The id has gone to a new process.
            process = self._begin(child.pid, None, child.cpu_s)
        if process.name != child.name:
            self._rename(process, child.pid, child.name, None)
        process.add(child.cpu_s, 1, 0)

    def _rename(self, process: _Process, pid: int, name: str, parent: Member | None) -> None:
        """Note the program that a process now runs. profjob's own helpers count as `profjob`."""
        parent_name = parent.stat.name if parent else None
        process.name = process.owner = name
        may_be_helper = name.startswith("python")
        is_read = may_be_helper or name in READ_AT_ONCE
        command = self._read_command(process, pid) if is_read else []
        if may_be_helper and is_helper(name, command, parent_name == "profjob"):
            process.owner = "profjob"
        # Our srun on PATH becomes the real one, and that forks a second to clean up after it.
        if name == "srun" and "srun" not in process.uses and parent_name != "srun":
            self.sruns += 1

    def _read_command(self, process: _Process, pid: int) -> list[str]:
        """Read a process's command line, and note what that sets for it."""
        command = read_command(pid)
        if command:
            self._note_settings(own_settings(command, lambda: read_environment(pid)))
            process.doubtful_threads = doubtful_threads(command)
        return command

    def _note_settings(self, settings: dict[str, int]) -> None:
        for key, amount in settings.items():
            self.own_settings[key] = max(self.own_settings.get(key, 0), amount)

    def _drop_least_used(self, members: dict[int, Member]) -> None:
        for pid in self._latest.keys() - members.keys():
            self._ended.append(self._latest.pop(pid))
        self._ended.sort(key=lambda process: -process.member.cpu_s if process.member else 0)
        _add_by_name(self._ended[STORED_PROCESSES:], self._dropped)
        del self._ended[STORED_PROCESSES:]
        if len(self._dropped) > _MOST_NAMES:
            self._dropped = {use.name: use for use in _busiest(self._dropped, _MOST_NAMES // 2)}


def _combined(first: CommandUse, second: CommandUse) -> CommandUse:
    return CommandUse(
        first.name,
        first.cpu_s + second.cpu_s,
        first.processes + second.processes,
        max(first.threads, second.threads),
        max(first.mem_bytes or 0, second.mem_bytes or 0) or None,
    )


def _add_by_name(processes: list[_Process], uses: dict[str, CommandUse]) -> None:
    for process in processes:
        for name, use in process.uses.items():
            uses[name] = _combined(uses[name], use) if name in uses else use


def _busiest(uses: dict[str, CommandUse], count: int) -> list[CommandUse]:
    return sorted(uses.values(), key=lambda use: -use.cpu_s)[:count]


def _subcommand(name: str, command: list[str]) -> str | None:
    """`mem` of `bwa mem ref.fa`, and `fit.py` of `python -u fit.py`. No value is kept.

    None if there is no command line to read, as during an exec.
    """
    if not command:
        return None
    words = command[1:3]
    if name.rstrip("0123456789.") in INTERPRETERS:
        script = script_in(name, words)
        return script[:64] if script.endswith((".py", ".R", ".pl", ".jl", ".sh")) else ""
    first = words[0] if words else ""
    if first.startswith("-"):  # The rest of it may be a value, as in `-psecret`.
        return first if first[1:].isalpha() and len(first) == 2 else ""
    return first if first.isalpha() and len(first) <= 16 else ""
