"""The program that `profjob stacks` runs on each of a job's nodes. It prints their stacks as JSON.

It reads the processes itself. Under Yama it may not, and asks their recorders.
"""

import contextlib
import json
import os
import signal
import sys
import time
import zlib
from collections.abc import Iterable, Iterator

from slurm_profile.collectors.processes.process import cpu_clock_s, read_environment, read_stat
from slurm_profile.collectors.processes.tree import Member
from slurm_profile.collectors.stacks.interpreter import find_interpreter
from slurm_profile.collectors.stacks.layouts import UnknownRelease
from slurm_profile.collectors.stacks.leaders import Leaders
from slurm_profile.collectors.stacks.permission import open_memory, why_unreadable
from slurm_profile.collectors.stacks.python_process import PythonProcess
from slurm_profile.collectors.stacks.snapshot import Found, groups_of
from slurm_profile.collectors.stacks.source_text import SourceText
from slurm_profile.collectors.stacks.symbols import Unreadable
from slurm_profile.collectors.stacks.waits import read_state
from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.job_profile import Frame
from slurm_profile.model.stacks import own_index
from slurm_profile.model.wall import LOCK, SPAWN
from slurm_profile.record.wrapper import channel
from slurm_profile.system.files import list_folder

# srun keeps the lines of different tasks apart only up to 1,024 bytes.
_LINE_CHARACTERS = 900
_LIMIT_S = 10
_ANSWER_S = 2
_ATTEMPTS = 3


class _Reader:
    def __init__(self) -> None:
        self.found: dict[int, Found] = {}
        self.threads: list[tuple[int, Found]] = []
        self.spawners: set[int] = set()
        self.refused: set[int] = set()
        self.problems: set[str] = set()
        self._texts = SourceText()

    def read(self, pid: int) -> None:
        try:
            memory = open_memory(pid)
        except PermissionError:
            self.refused.add(pid)
            return
        except OSError:
            return
        try:
            if interpreter := find_interpreter(pid, memory):
                self._read_python(PythonProcess(pid, memory, interpreter, self._texts))
        except UnknownRelease as error:
            self.problems.add(str(error))
        finally:
            os.close(memory)

    def _read_python(self, process: PythonProcess) -> None:
        for _ in range(_ATTEMPTS):
            try:
                frames = process.main_stack(time.monotonic())
            except Unreadable:
                continue
            if state := read_state(process.pid, process.pid):
                meaning = process.meaning(frames, state)
                self.found[process.pid] = Found(state.letter, meaning.kind, meaning.call, frames)
                if meaning.cause == SPAWN:
                    self.spawners.add(process.pid)
                if meaning.kind == LOCK:
                    with contextlib.suppress(Unreadable):
                        self._read_threads(process)
            return

    def _read_threads(self, process: PythonProcess) -> None:
        """Read the threads that a main thread may be waiting for: those in the user's own code."""
        for number, thread in process.threads().items():
            state = read_state(process.pid, number)
            frames = process.stack(thread, time.monotonic())
            if state and number != process.pid and own_index(frames) is not None:
                meaning = process.meaning(frames, state)
                found = Found(state.letter, meaning.kind, meaning.call, frames)
                self.threads.append((process.pid, found))

    def ask_recorder(self, pid: int) -> None:
        """Take the stacks that a wrapper has of the processes that we may not read."""
        with contextlib.suppress(OSError, ValueError, zlib.error):
            if (connection := channel.connect(channel.stacks_address(pid))) is None:
                return
            with contextlib.closing(connection):
                connection.settimeout(_ANSWER_S)
                answer = b"".join(iter(lambda: connection.recv(1 << 16), b""))
            for number, letter, kind, cause, call, frames in json.loads(zlib.decompress(answer)):
                self.found[number] = Found(letter, kind, call, tuple(Frame(*f) for f in frames))
                if cause == SPAWN:
                    self.spawners.add(number)


def node_stacks(members: dict[int, Member], node: str) -> dict[str, object]:
    finder, reader = Leaders(), _Reader()
    finder.find(members, ())
    for pid, member in members.items():
        if not finder.is_ours(member):
            reader.read(pid)
    if reader.refused:
        for pid in (pid for pid, member in members.items() if finder.is_ours(member)):
            reader.ask_recorder(pid)
    unread = (members[pid] for pid in reader.refused - reader.found.keys())
    if any(finder.label(member).startswith("python") for member in unread):
        reader.problems.add(why_unreadable())
    leaders = {each.member.pid: each for each in finder.find(members, reader.spawners)}
    groups = groups_of(members, finder, leaders, reader.found, node)
    for pid, found in reader.threads:
        own = groups_of({pid: members[pid]}, finder, {}, {pid: found}, node)
        groups += [group._replace(is_thread=True) for group in own]
    return {"groups": groups, "problems": sorted(reader.problems)}


def _every_process() -> Iterator[Member]:
    for pid in (int(name) for name in list_folder("/proc") if name.isdecimal()):
        if pid != os.getpid() and (stat := read_stat(pid)):
            member = Member(pid, stat)
            member.cpu_s = cpu_clock_s(pid) or 0
            yield member


def _with_descendants(roots: Iterable[Member], every: list[Member]) -> dict[int, Member]:
    children = grouped(every, lambda member: member.stat.parent)
    family = list(roots)
    for member in family:
        family += children.pop(member.pid, [])
    return {member.pid: member for member in family}


def _is_of_our_job(member: Member) -> bool:
    """A process that has cleared its variables is found as a descendant of one that has not."""
    environment = read_environment(member.pid)
    names = ("SLURM_JOB_ID", "SLURMD_NODENAME")
    return all(environment.get(name) == os.environ[name] for name in names)


def main(wrappers: list[int]) -> None:
    """With `wrappers`, it is the job under those processes. Else it is the one that we run in."""
    signal.alarm(_LIMIT_S)
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "wb") as file:
        file.write(b"1000")  # If the job's memory runs out, the kernel should kill this first.
    every = list(_every_process())
    if wrappers:
        roots, node = [member for member in every if member.pid in wrappers], os.uname().nodename
    else:
        roots, node = list(filter(_is_of_our_job, every)), os.environ["SLURMD_NODENAME"]
    text = json.dumps(node_stacks(_with_descendants(roots, every), node), separators=(",", ":"))
    for start in range(0, len(text), _LINE_CHARACTERS):
        print(f"|{text[start : start + _LINE_CHARACTERS]}|")


if __name__ == "__main__":
    main([int(word) for word in sys.argv[1:]])
