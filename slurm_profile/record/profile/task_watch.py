"""Watch the tasks on one node for any sign that they divide their work among them.

One sign in one task settles its whole launch, which is then no longer looked at.
"""

import functools
import os
import sys
import zlib
from collections import Counter

from slurm_profile.collectors.budget import Budget
from slurm_profile.collectors.processes.tree import PLACES, Member, add_counts
from slurm_profile.collectors.tasks import signs
from slurm_profile.collectors.tasks.answer import HELPER, LIMIT_S, SAME_FOR_ALL
from slurm_profile.collectors.tasks.signs import Place
from slurm_profile.model.profile import LoneTask
from slurm_profile.record.profile.calls import Call
from slurm_profile.record.profile.source import ProfiledJob
from slurm_profile.record.profile.spare_memory import spare_bytes
from slurm_profile.text.units import MIB

# Looks get this much CPU time at the start, and then this share of what the tasks use.
_ALLOWANCE_S = 0.05
_COST_SHARE = 0.0001
# A young job is sampled more often than its tasks need to be looked at.
_LEAST_INTERVAL_S = 0.25
# A process's command counts once it has used this much CPU time. Its code is read a little later,
# by when most parallel programs have given themselves away for less.
_BUSY_S = 0.2
_WORTH_READING_S = 1.0
# Tasks are compared by the commands that took at least this share of their CPU time. Together,
# those must have taken the second share, or too little is known of what the task did.
_MAIN_SHARE = 0.1
_KNOWN_SHARE = 0.7
# These bound the cost of a job with many steps, programs or files. The rest is not judged.
_MOST_CALLS = 8
_MOST_LAUNCHES = 32
_MOST_NAMES = 200
_HELPER_BYTES = 24 * MIB
# So few bits tell tasks apart, and say nothing of a secret in a command or a variable.
_CHECKSUM_MASK = 0xFFFF


class Task:
    """What has been seen of one task."""

    def __init__(self) -> None:
        self.elapsed_s = self.cpu_s = self.read_bytes = self.written_bytes = 0.0
        # The CPU time of each command, by its checksum.
        self.commands: dict[int, float] = {}
        # The files that were open at the last look, and those that were so at two in a row.
        self.open_files: set[str] = set()
        self.held_files: set[str] = set()
        self.shared_memory: set[bytes] = set()
        # Memory maps and locks cost more to read, so they are read whenever its age has doubled.
        self.close_look_at_s = 0.0

    def main_commands(self) -> list[int]:
        least_s = _MAIN_SHARE * self.cpu_s
        return sorted(command for command, cpu_s in self.commands.items() if cpu_s >= least_s)

    def checksum(self) -> int:
        text = repr((self.main_commands(), sorted(self.held_files)))
        return zlib.crc32(os.fsencode(text)) & _CHECKSUM_MASK


class TaskWatch:
    def __init__(self, job: ProfiledJob) -> None:
        self._job = job
        self._budget = Budget(_ALLOWANCE_S)
        self._paid_cpu_s = self._due_s = 0.0
        self._tasks: dict[Place, Task] = {}
        self._launches: set[str] = set()
        self._settled: set[str] = set()
        # The place of each task's first process, and each busy process's command and CPU time.
        self._places: dict[Member, Place | None] = {}
        self._commands: dict[Member, tuple[str, int, float]] = {}
        # For each command whose code was read: whether it is the same for all tasks.
        self._is_same: dict[int, bool] = {}
        self._call: Call | None = None

    def update(self, age_s: float) -> None:
        cpu_s = self._job.used().cpu_s or 0
        self._budget.add(_COST_SHARE * max(cpu_s - self._paid_cpu_s, 0))
        self._paid_cpu_s = cpu_s
        if age_s < self._due_s or self._budget.left_s <= 0:
            return
        self._due_s = age_s + _LEAST_INTERVAL_S
        with self._budget:
            for place, members in self._members_by_task().items():
                if place.launch not in self._settled and not self._works_alone(place, members):
                    self._settled.add(place.launch)
            self._settle_those_that_share_memory()
            self._forget()

    def stop(self) -> None:
        if self._call:
            self._job.calls.kill(self._call)

    def rows(self) -> list[LoneTask]:
        rows = []
        for place, task in self._tasks.items():
            commands = task.main_commands()
            known_s = sum(task.commands[command] for command in commands)
            is_known = bool(commands) and known_s >= _KNOWN_SHARE * task.cpu_s
            if is_known and all(self._is_same.get(command) for command in commands):
                amounts = task.elapsed_s, task.cpu_s, task.read_bytes, task.written_bytes
                rows.append(LoneTask(*place, task.checksum(), *amounts))
        return rows

    def _members_by_task(self) -> dict[Place, list[Member]]:
        members = self._job.members
        places: dict[int, Place | None] = {}
        found: dict[Place, list[Member]] = {}
        for pid, member in members.items():  # Parents come before their children.
            parent = members.get(member.stat.parent)
            if parent and not signs.is_launcher(parent.stat.name):
                places[pid] = places.get(parent.pid)
            else:
                places[pid] = self._place_of(member, parent.stat.name if parent else "")
            if place := places[pid]:
                found.setdefault(place, []).append(member)
        return found

    def _place_of(self, first: Member, parent_name: str) -> Place | None:
        # Until its `exec`, a task has the environment of its launcher.
        if first not in self._places and not (first.stat.forked or first.stat.is_in_exec):
            self._places[first] = signs.place_of(first.pid, first.stat.parent, parent_name)
        place = self._places.get(first)
        if place and len(self._launches) < _MOST_LAUNCHES:
            self._launches.add(place.launch)
        return place if place and place.launch in self._launches else None

    def _works_alone(self, place: Place, members: list[Member]) -> bool:
        """Look at a task. False at any sign that it shares its work, or if that can't be told."""
        task = self._tasks.setdefault(place, Task())
        counts = add_counts(member.counts for member in members)
        cpu_s = counts[PLACES["cpu_user_s"]] + counts[PLACES["cpu_system_s"]]
        task.cpu_s = max(task.cpu_s, cpu_s)
        task.read_bytes = max(task.read_bytes, counts[PLACES["read_bytes"]])
        task.written_bytes = max(task.written_bytes, counts[PLACES["written_bytes"]])
        # A task that has ended may wait long to be reaped.
        members = [member for member in members if member.stat.state != b"Z"]
        if members:
            task.elapsed_s = max(task.elapsed_s, members[0].stat.age_s())
        if not self._has_no_links(task, members):
            return False
        for member in members:
            if member.cpu_s >= _BUSY_S:
                self._note_command(task, member)
        return len(task.commands) + len(task.held_files) <= _MOST_NAMES

    def _has_no_links(self, task: Task, members: list[Member]) -> bool:
        is_close_look = task.elapsed_s >= task.close_look_at_s
        if is_close_look:
            task.close_look_at_s = 2 * task.elapsed_s
            task.shared_memory = set()
        names: set[str] = set()
        for member in members:
            files = signs.open_files(member.pid)
            if files is None:
                return False
            names.update(files.values())
            if not is_close_look:
                continue
            memory = signs.shared_memory(member.pid)
            if memory is None or any(signs.holds_write_lock(member.pid, each) for each in files):
                return False
            task.shared_memory |= memory
        task.held_files |= names & task.open_files
        task.open_files = names
        return True

    def _note_command(self, task: Task, member: Member) -> None:
        """Add a process's new CPU time to its command's, and have that command's code read."""
        name, command, noted_s = self._commands.get(member, ("", 0, 0.0))
        if name != member.stat.name:
            checksum = signs.command_checksum(member.pid)
            if checksum is None:
                return
            command = checksum
        self._commands[member] = member.stat.name, command, member.cpu_s
        task.commands[command] = task.commands.get(command, 0) + member.cpu_s - noted_s
        if task.commands[command] >= _WORTH_READING_S and command not in self._is_same:
            self._read_code(command, member.pid)

    def _read_code(self, command: int, pid: int) -> None:
        if self._call or len(self._is_same) >= _MOST_CALLS:
            return
        pids = signs.lineage(pid)
        if not pids or spare_bytes(self._job) < _HELPER_BYTES:
            return
        self._is_same[command] = False
        helper = [sys.executable, "-P", "-m", HELPER, str(os.getpid()), *map(str, pids)]
        learn = functools.partial(self._learn, command)
        self._call = self._job.calls.start(helper, b"", LIMIT_S, learn)

    def _learn(self, command: int, output: bytes) -> None:
        self._call = None
        self._is_same[command] = SAME_FOR_ALL.encode() in output.splitlines()

    def _settle_those_that_share_memory(self) -> None:
        users = Counter(
            (place.launch, mapping)
            for place, task in self._tasks.items()
            for mapping in task.shared_memory
        )
        self._settled.update(launch for (launch, _), count in users.items() if count > 1)

    def _forget(self) -> None:
        """Drop the tasks of settled launches, and the processes that have ended."""
        live = set(self._job.members.values())
        self._tasks = {p: task for p, task in self._tasks.items() if p.launch not in self._settled}
        self._places = {member: p for member, p in self._places.items() if member in live}
        self._commands = {member: c for member, c in self._commands.items() if member in live}
