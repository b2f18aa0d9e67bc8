"""The helper process that samples Python's stacks. It reads from a socket, and prints batches.

The recorder opens each process's memory and hands the descriptor over. The kernel checks who may
read only at that moment, so under Yama it is enough that the recorder is the process's ancestor.
"""

import _socket
import array
import contextlib
import json
import os
import random
import resource
import select
import sys
import time

from slurm_profile.collectors.processes.process import cpu_clock_s
from slurm_profile.collectors.stacks import batch
from slurm_profile.collectors.stacks.batch import Batch, GilUse, Latest, MainTime
from slurm_profile.collectors.stacks.interpreter import find_interpreter
from slurm_profile.collectors.stacks.layouts import UnknownRelease
from slurm_profile.collectors.stacks.memory import heap
from slurm_profile.collectors.stacks.memory.lines import MemoryLines
from slurm_profile.collectors.stacks.python_process import PythonProcess
from slurm_profile.collectors.stacks.short_slice import ask_for_short_slice
from slurm_profile.collectors.stacks.source_text import SourceText
from slurm_profile.collectors.stacks.symbols import Unreadable
from slurm_profile.collectors.stacks.watched import Watched
from slurm_profile.model.job_profile import Frame
from slurm_profile.model.pace import YOUNG_S, stack_cost_share, stack_interval_s
from slurm_profile.model.wall import COMPUTE, START_UP
from slurm_profile.text.units import MIB

# Each round samples so many of the leading processes, and of the others. The rest take turns.
_LEADERS_AT_ONCE = 8
_OTHERS_AT_ONCE = 2
# Once samples are rationed, more of them go to the leaders, whose time is the job's.
_LATER_OTHERS_AT_ONCE = 1
# A round that costs more has also met a new process or new code, which does not recur.
_USUAL_COST_S = 0.003
_MOST_FRAMES = 20_000
_DEEPEST = 96
_MOST_FAILURES = 20
# While memory climbs to a new peak by this much for each sample, samples come at this interval.
_CLIMB_BYTES = 4 * MIB
_CLIMB_SHARE = 0.01
_CLIMB_INTERVAL_S = 0.01
# A batch goes out unasked when the peak has grown so, since a kill for memory may come next.
_NEWS_FACTOR = 1.08
_NEWS_BYTES = 16 * MIB
# A process gets a close look when its peak has grown so since the last, over at least this long.
_LOOK_FACTOR = 1.25
_LOOK_BYTES = 16 * MIB
_LOOK_AFTER_S = 1.0
_LOOK_S = 0.3
_LOOK_PAUSE_S = 0.0001
# Close looks may cost this much, and then this share of the time that passes.
_LOOKS_ALLOWANCE_S = 0.2
_LOOKS_SHARE = 0.0003
# A short job has too few samples to share its CPU time among the lines of a fast loop. So there are
# this many glances between two rounds, until they have cost this much.
_GLANCES_BETWEEN = 2
_GLANCES_ALLOWANCE_S = 0.1


class _Entry:
    """A process that the recorder has named. It is attached at its first turn."""

    def __init__(self, pid: int, memory: int, parent: int, since_s: float) -> None:
        self.pid = pid
        self.memory = memory
        self.parent = parent
        self.since_s = since_s
        self.watched: Watched | None = None
        self.turn_s = 0.0
        self.failures = 0
        # Its peak so far and at its last close look, and since when it has grown beyond that.
        self.peak_bytes = self.looked_bytes = 0
        self.grows_since_s: float | None = None


class Sampler:
    def __init__(self) -> None:
        self._entries: dict[int, _Entry] = {}
        self._ended: list[_Entry] = []
        self._leaders: set[int] = set()
        self._texts = SourceText()
        self._memory = MemoryLines(time.monotonic())
        self._numbers: dict[Frame, int] = {}
        self._lost: list[tuple[int, str | None]] = []
        self._samples = self._told_bytes = 0
        self._age_s = self._cores = self._round_s = 0.0
        self._spent_s = time.process_time()
        self._looks_credit_s = _LOOKS_ALLOWANCE_S
        self._is_climbing = False
        self._glances_credit_s = _GLANCES_ALLOWANCE_S
        self._glances_left = 0
        self._glanced_at: list[_Entry] = []
        self._turn_s = 0.0

    def watch(self, pid: int, memory: int, parent: int, unseen_s: float) -> None:
        if pid in self._entries:
            self._drop(self._entries[pid], None)
        self._entries[pid] = _Entry(pid, memory, parent, time.monotonic() - unseen_s)

    def plan(self, age_s: float, cores: float, leaders: list[int]) -> None:
        earned_s = _LOOKS_SHARE * max(age_s - self._age_s, 0)
        self._looks_credit_s = min(self._looks_credit_s + earned_s, _LOOKS_ALLOWANCE_S)
        self._age_s = age_s
        self._cores = cores
        self._leaders = set(leaders)

    def take_turn(self) -> float:
        """Take a glance or a round of samples, whichever is next. Returns the pause after it."""
        if self._glances_left:
            self._glances_left -= 1
            self._glance()
            return self._turn_s
        self.sample()
        if self._glanced_at and self._glances_credit_s > 0:
            self._glances_left = _GLANCES_BETWEEN
        self._turn_s = self.pause_s() / (1 + self._glances_left)
        return self._turn_s

    def sample(self) -> None:
        self._is_climbing = False
        self._glanced_at = []
        waiting = sorted(self._entries.values(), key=lambda entry: entry.turn_s)
        leaders = [entry for entry in waiting if entry.pid in self._leaders]
        others = [entry for entry in waiting if entry.pid not in self._leaders]
        for entry in leaders[:_LEADERS_AT_ONCE]:
            self._sample(entry, may_hang=True)
        is_awaited = any(each.watched and each.watched.still_awaits_workers for each in leaders)
        count = _OTHERS_AT_ONCE if self._age_s < YOUNG_S else _LATER_OTHERS_AT_ONCE
        for entry in others[:count]:
            self._sample(entry, may_hang=is_awaited)

    def pause_s(self) -> float:
        """The time until the next round. It varies, so as to keep step with no loop."""
        spent_s = time.process_time()
        cost_s = spent_s - self._spent_s
        self._spent_s = spent_s
        if self._is_climbing:
            return _CLIMB_INTERVAL_S
        self._round_s += (min(cost_s, _USUAL_COST_S + 2 * self._round_s) - self._round_s) / 32
        affordable_s = self._round_s / stack_cost_share(self._age_s, self._cores)
        return max(stack_interval_s(self._age_s), affordable_s) * random.uniform(0.5, 1.5)

    @property
    def has_work(self) -> bool:
        return bool(self._entries)

    @property
    def has_news(self) -> bool:
        return self._memory.peak_bytes > _NEWS_FACTOR * self._told_bytes + _NEWS_BYTES

    def take_batch(self, is_last: bool = False) -> Batch:
        for entry in list(self._entries.values()):
            if cpu_clock_s(entry.pid) is None:
                self._drop(entry, None)
        if len(self._numbers) > _MOST_FRAMES:
            self._numbers = {}
        first = len(self._numbers)
        self._told_bytes = self._memory.peak_bytes
        taken = Batch(
            first_frame=first,
            frames=[],
            samples=self._samples,
            saves=[],
            main=[],
            loops=[],
            loaders=[],
            cpu=[],
            gil=[],
            latest=[],
            memory=self._memory.lines(),
            peak_bytes=self._told_bytes,
            lost=self._lost,
        )
        for entry in (*self._ended, *self._entries.values()):
            if entry.watched:
                has_ended = self._entries.get(entry.pid) is not entry
                self._take(entry.pid, entry.watched, taken, is_last or has_ended)
        taken.frames.extend(list(self._numbers)[first:])
        self._ended = []
        self._lost = []
        self._samples = 0
        return taken

    def _take(self, pid: int, watched: Watched, into: Batch, is_last: bool) -> None:
        for (meaning, state), seconds in watched.main_s.items():
            place = self._number(meaning.place) if meaning.place else None
            kind, cause, _, call, loop = meaning
            into.main.append(MainTime(pid, kind, cause, state, place, call, loop, seconds))
        for frames, cpu_s in watched.cpu.take(is_last).items():
            into.cpu.append((self._numbered(frames), cpu_s))
        if watched.gil_bound_s:
            into.gil.append(GilUse(pid, watched.gil_wait_s, watched.gil_bound_s))
        if watched.loop_s:
            into.loops.append((pid, watched.loop_s, watched.first_step_s))
        into.loaders.extend(each.use for each in watched.loaders.values())
        into.saves.append(watched.saves)
        watched.saves = 0
        watched.main_s.clear()
        watched.gil_wait_s = watched.gil_bound_s = watched.loop_s = watched.first_step_s = 0.0
        if seen := watched.seen:
            latest = Latest(
                pid=pid,
                letter=seen.state.letter,
                kind=seen.meaning.kind,
                cause=seen.meaning.cause,
                call=seen.meaning.call,
                frames=self._numbered(seen.frames),
                still_s=watched.sampled_s - watched.moved_s,
                is_loader_worker=watched.is_loader_worker,
                trainer=watched.trainer,
                uses_collectives=watched.process.traits.uses_collectives,
            )
            into.latest.append(latest)

    def _numbered(self, frames: tuple[Frame, ...]) -> list[int]:
        if len(frames) > _DEEPEST:
            frames = frames[: _DEEPEST * 3 // 4] + frames[-_DEEPEST // 4 :]
        return [self._number(frame) for frame in frames]

    def _number(self, frame: Frame) -> int:
        return self._numbers.setdefault(frame, len(self._numbers))

    def _sample(self, entry: _Entry, may_hang: bool) -> None:
        now_s = entry.turn_s = time.monotonic()
        try:
            watched = entry.watched = entry.watched or self._attach(entry)
            sample = watched.sample(now_s, may_hang)
        except UnknownRelease as error:
            self._drop(entry, str(error))
            return
        except Unreadable:
            entry.failures += 1
            if entry.failures > _MOST_FAILURES or _has_left(entry):
                self._drop(entry, None)
            return
        entry.failures = 0
        self._samples += 1
        if watched.is_worth_a_glance:
            self._glanced_at.append(entry)
        if sample:
            self._memory.add(entry.pid, sample)
            self._follow_peak(entry, watched, now_s)

    def _glance(self) -> None:
        before_s = time.process_time()
        for entry in self._glanced_at:
            if entry.watched and self._entries.get(entry.pid) is entry:
                entry.watched.glance(time.monotonic())
        cost_s = time.process_time() - before_s
        self._glances_credit_s -= cost_s
        self._spent_s += cost_s

    def _attach(self, entry: _Entry) -> Watched:
        pid, memory = entry.pid, entry.memory
        parent = self._entries[entry.parent].watched if entry.parent in self._entries else None
        if parent:
            interpreter, malloc_at = parent.process.interpreter.forked(memory), parent.malloc_at
        elif found := find_interpreter(pid, memory):
            interpreter, malloc_at = found, heap.find_malloc(pid, memory)
        else:
            raise Unreadable
        return Watched(
            PythonProcess(pid, memory, interpreter, self._texts), entry.since_s, malloc_at
        )

    def _follow_peak(self, entry: _Entry, watched: Watched, now_s: float) -> None:
        held_bytes = self._memory.held_bytes(entry.pid)
        rise_bytes = held_bytes - entry.peak_bytes
        if rise_bytes <= 0 or not watched.seen:
            return
        entry.peak_bytes = held_bytes
        self._is_climbing |= rise_bytes > max(_CLIMB_BYTES, _CLIMB_SHARE * held_bytes)
        if watched.seen.meaning.kind == START_UP:
            entry.looked_bytes = held_bytes
            entry.grows_since_s = None
            return
        entry.grows_since_s = entry.grows_since_s or now_s
        has_grown = held_bytes > max(
            _LOOK_FACTOR * entry.looked_bytes, entry.looked_bytes + _LOOK_BYTES
        )
        is_due = has_grown and now_s > entry.grows_since_s + _LOOK_AFTER_S
        if is_due and self._looks_credit_s > 0 and watched.seen.state.kind == COMPUTE:
            before_s = time.process_time()
            samples = watched.look_closely(_LOOK_S, _LOOK_PAUSE_S)
            for sample in samples:
                self._memory.add(entry.pid, sample)
            places = {sample.place for sample in samples if sample.place}
            texts = {place: watched.process.text_of(place) for place in places}
            bytes_per_s = (held_bytes - entry.looked_bytes) / (now_s - entry.grows_since_s)
            self._memory.add_close_look(samples, texts, bytes_per_s)
            cost_s = time.process_time() - before_s
            self._looks_credit_s -= cost_s
            self._spent_s += cost_s
            entry.looked_bytes = held_bytes
            entry.grows_since_s = None

    def _drop(self, entry: _Entry, why: str | None) -> None:
        del self._entries[entry.pid]
        os.close(entry.memory)
        self._memory.forget(entry.pid)
        self._ended.append(entry)
        self._lost.append((entry.pid, why))


def _has_left(entry: _Entry) -> bool:
    """Whether the process has ended or runs another program. Its memory then reads as empty."""
    try:
        return not os.pread(entry.memory, 1, 0)
    except OSError:
        return False


def _serve(requests: _socket.socket) -> None:
    sampler = Sampler()
    due_s = 0.0
    while True:
        timeout_s = max(due_s - time.monotonic(), 0) if sampler.has_work else None
        if not select.select([requests], [], [], timeout_s)[0]:
            pause_s = sampler.take_turn()
            due_s = time.monotonic() + pause_s
            if sampler.has_news:
                _send(sampler.take_batch())
            continue
        data, extras, _, _ = requests.recvmsg(1 << 16, _socket.CMSG_SPACE(4))
        if not data:
            return
        word, *values = json.loads(data)
        if word == batch.WATCH and extras:
            sampler.watch(values[0], array.array("i", extras[0][2])[0], *values[1:])
        elif word == batch.REPORT:
            sampler.plan(*values)
            _send(sampler.take_batch())
        elif word == batch.FINISH:
            _send(sampler.take_batch(is_last=True))
            return


def _send(taken: Batch) -> None:
    sys.stdout.write(json.dumps(taken, separators=(",", ":")) + "\n")
    sys.stdout.flush()


if __name__ == "__main__":
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ask_for_short_slice()
    _serve(_socket.socket(fileno=0))
    os._exit(0)
