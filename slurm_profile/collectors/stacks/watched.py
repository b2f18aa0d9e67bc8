"""Sample one Python process again and again: its main thread, its CPU time and its memory."""

import contextlib
import time
from collections import defaultdict
from typing import NamedTuple

from slurm_profile.collectors.processes.process import Schedule, cpu_clock_s, read_thread_schedule
from slurm_profile.collectors.stacks.attributes import Attributes
from slurm_profile.collectors.stacks.cpu_shares import CpuShares, Stack
from slurm_profile.collectors.stacks.loader_watch import ATTRIBUTES, LoaderWatch
from slurm_profile.collectors.stacks.meanings import Meaning, Reading, read_frames, waits_for_work
from slurm_profile.collectors.stacks.memory import heap
from slurm_profile.collectors.stacks.memory.close_looks import Sample
from slurm_profile.collectors.stacks.python_process import PythonProcess
from slurm_profile.collectors.stacks.sleeps import Sleeps
from slurm_profile.collectors.stacks.symbols import Unreadable
from slurm_profile.collectors.stacks.waits import ThreadState, read_letter, read_state
from slurm_profile.model.stacks import place_in
from slurm_profile.model.wall import (
    CHECKPOINT,
    COMPUTE,
    DATA_LOADER,
    IMPORT,
    LOCK,
    START_UP,
    SUBPROCESS,
)

# Other threads are read only while they use this many cores, and then only this many of them.
_NOTABLE_CORES = 0.03
_MOST_THREADS = 64
_BUSY_CORES = 0.4
_MOST_LOADERS = 32
# A thread that waits for the GIL wakes every 5 ms to ask for it. One that waits for work does not.
_GIL_WAKES_PER_S = 60
# A stack that stays the same is checked for a loop's progress after this long, and whenever that
# time has doubled.
_FIRST_CHECK_S = 0.7
_LONGEST_CHECK_S = 20
# The iterators that a search has found are trusted for this long. Their addresses may be reused.
_KNOWN_ITERATORS_S = 60
# A longer gap between two samples means that the job was suspended.
_LONGEST_GAP_S = 10
# A stack that has changed this recently may change between any two samples.
_RESTLESS_S = 0.2
# Glances would favour the lines after a pause. So this many samples in a row must have seen none.
_LEAST_STEADY_SAMPLES = 16


class _Threads(NamedTuple):
    """The stacks of the threads that run, and how many others want the GIL."""

    running: list[Stack]
    gil_waiters: int

    def at_work(self) -> list[Stack]:
        """The stacks that the CPU time counts for.

        A thread that has only woken to ask for the GIL runs too, at the line where it waits. If
        there is no other, the GIL is changing hands, and the next sample tells more of the work.
        """
        working = [frames for frames in self.running if not read_frames(frames).is_at_wait]
        if working or self.gil_waiters:
            return working
        return self.running


class Seen(NamedTuple):
    """The main thread, in one sample."""

    frames: Stack
    state: ThreadState
    meaning: Meaning


class Watched:
    """A process, and what has been sampled of it since the last batch."""

    def __init__(self, process: PythonProcess, since_s: float, malloc_at: int | None) -> None:
        self.process = process
        self.malloc_at = malloc_at
        self.seen: Seen | None = None
        self.main_s = defaultdict[tuple[Meaning, str], float](float)
        self._sleeps = Sleeps()
        self.cpu = CpuShares(self._sleeps)
        self.gil_wait_s = self.gil_bound_s = 0.0
        # Its time from its first wait for data to its latest, without start-up.
        self.loop_s = 0.0
        self._since_loader_s: float | None = None
        # Of that, its first step.
        self.first_step_s = 0.0
        self._has_stepped = False
        # Each of its PyTorch loaders, by the line that loops over it.
        self.loaders: dict[str | None, LoaderWatch] = {}
        self._attributes = Attributes(process.interpreter, process.memory)
        self.saves = 0
        self.is_loader_worker = False
        self.trainer: str | None = None
        self.sampled_s = self.moved_s = since_s
        self._clock_s = self._earlier_s = 0.0
        self._schedules: dict[int, Schedule] = {}
        self._has_run_code = self._has_busy_threads = self._has_working_threads = False
        self._positions: int | None = None
        self._check_at_s = self._search_at_s = 0.0
        # The main thread's stacks in those glances since the last sample in which it ran.
        self._glimpses: list[Stack] = []
        self._changed_s = 0.0
        # In how many samples in a row the main thread has run, and no other.
        self._steady_samples = 0

    @property
    def still_awaits_workers(self) -> bool:
        is_waiting = self.seen is not None and self.seen.meaning.kind in (DATA_LOADER, SUBPROCESS)
        return is_waiting and self.sampled_s > self.moved_s

    @property
    def is_worth_a_glance(self) -> bool:
        """Whether its main thread alone uses CPU time, on lines that change faster than samples."""
        if self.seen is None or self.seen.meaning.kind == START_UP:
            return False
        is_steady = self._steady_samples >= _LEAST_STEADY_SAMPLES
        return is_steady and self.sampled_s - self._changed_s < _RESTLESS_S

    def glance(self, now_s: float) -> None:
        """Read only the main thread's stack, to share in the CPU time of the next sample."""
        with contextlib.suppress(Unreadable):
            frames = self.process.main_stack(now_s)
            if frames and read_letter(self.process.pid, self.process.pid) == "R":
                self._glimpses.append(frames)

    def sample(self, now_s: float, may_hang: bool) -> Sample | None:
        """Take a sample. Returns its memory, if that may have changed. Raises Unreadable.

        Only a process that `may_hang` the job has its loops searched for progress, which is costly.
        """
        pid = self.process.pid
        clock_s = cpu_clock_s(pid)
        if clock_s is None:
            raise Unreadable
        dt_s = min(now_s - self.sampled_s, _LONGEST_GAP_S)
        used_s = clock_s - self._clock_s
        before, schedule = self._schedules.get(pid, Schedule()), read_thread_schedule(pid, pid)
        seen = self.seen
        has_slept = seen and schedule.runs and schedule == before and seen.state.letter != "R"
        memory = None
        # What a wait means depends on the other threads too, so it is read again once they rest.
        if used_s or not has_slept or self._has_busy_threads:
            others_cores = (used_s - (schedule.run_s - before.run_s)) / dt_s
            wakes_per_s = (schedule.runs - before.runs) / dt_s
            self._has_busy_threads = others_cores > _BUSY_CORES
            self._has_working_threads = others_cores > _NOTABLE_CORES
            seen, threads = self._look(now_s, dt_s, wakes_per_s)
            if seen.frames:
                self._sleeps.add(seen.frames[0], seen.state)
            self._place_cpu_time(used_s, dt_s, self._working_stacks(seen, threads))
            # A library's own thread works for the line that the main thread waits at.
            own = (frames for frames in threads.at_work() if read_frames(frames).has_own_code)
            memory = self._read_memory(now_s, next(own, seen.frames))
        assert seen
        if may_hang:
            self._follow_progress(now_s, seen, has_run=not has_slept)
        else:
            self._moved(now_s)
        if seen.state.letter != "T":  # The time in which a job is suspended is not its own.
            self.main_s[seen.meaning, seen.state.kind] += dt_s
            self._add_to_loaders(seen, dt_s)
        was_saving = self.seen is not None and self.seen.meaning.cause == CHECKPOINT
        if seen.meaning.cause == CHECKPOINT and not was_saving:
            self.saves += 1
        self._follow_loop(seen.meaning.kind, dt_s)
        if self.seen and seen.frames != self.seen.frames:
            self._changed_s = now_s
        self.seen = seen
        self.sampled_s = now_s
        self._clock_s = clock_s
        self._schedules[pid] = schedule
        return memory

    def _read_memory(self, now_s: float, frames: Stack) -> Sample | None:
        used_bytes = heap.resident_bytes(self.process.pid)
        if used_bytes is None:
            return None
        try:
            if self.malloc_at:
                used_bytes -= heap.free_bytes(self.process.memory, self.malloc_at)
        except Unreadable:
            return None
        if used_bytes <= 0:  # A block that was given out in mid-read can seem to have any size.
            return None
        is_at_sleep = False
        if frames and not self._has_working_threads:  # They may gain for the line that waits.
            is_at_sleep = self._sleeps.only_sleeps(frames[0])
        return Sample(now_s, place_in(frames), used_bytes, is_at_sleep)

    def look_closely(self, length_s: float, pause_s: float) -> list[Sample]:
        """Sample the main thread's line and the memory, as often as the pause allows."""
        samples = []
        until_s = time.monotonic() + length_s
        while (now_s := time.monotonic()) < until_s:
            try:
                frames = self.process.main_stack(now_s)
            except Unreadable:
                frames = ()
            if frames and (sample := self._read_memory(now_s, frames)):
                samples.append(sample)
            time.sleep(pause_s)
        return samples

    def _look(self, now_s: float, dt_s: float, wakes_per_s: float) -> tuple[Seen, _Threads]:
        """The main thread, and all threads with it."""
        process = self.process
        frames = process.main_stack(now_s)
        reading = read_frames(frames)
        self._follow_loader(now_s, reading)
        state = read_state(process.pid, process.pid)
        if state is None:
            raise Unreadable
        others = _Threads([], 0)
        if self._has_working_threads:
            others = self._look_at_others(now_s, dt_s)
        running = [frames, *others.running] if state.letter == "R" and frames else others.running
        waits_for_gil = bool(others.running) and self._wants_gil(state, wakes_per_s)
        meaning = process.meaning(frames, state, self._has_busy_threads, waits_for_gil)
        if not (frames or self._has_run_code):
            meaning = Meaning(START_UP, IMPORT, None, None)
        self._has_run_code |= bool(frames)
        self.is_loader_worker |= reading.is_loader_worker
        self.trainer = self.trainer or reading.trainer
        waiters = others.gil_waiters + (1 if waits_for_gil and not reading.wait else 0)
        if waiters and running:
            self.gil_wait_s += waiters * dt_s
            self.gil_bound_s += dt_s
        return Seen(frames, state, meaning), _Threads(running, waiters)

    def _follow_loader(self, now_s: float, reading: Reading) -> None:
        """Call it right after the main thread's stack was read."""
        if reading.iterator_depth is None:
            return
        with contextlib.suppress(Unreadable):
            iterator = self.process.interpreter.variable(reading.iterator_depth, 0)
            attributes = self._attributes.numbers(iterator, ATTRIBUTES)
            if reading.loop not in self.loaders and len(self.loaders) < _MOST_LOADERS:
                self.loaders[reading.loop] = LoaderWatch(self.process.pid)
            loader = self.loaders.get(reading.loop)
            if loader and loader.note_batch(attributes):
                self._moved(now_s)

    def _add_to_loaders(self, seen: Seen, dt_s: float) -> None:
        if seen.meaning.kind != DATA_LOADER:
            for each in self.loaders.values():
                each.add_work(seen.frames, dt_s)
        elif loader := self.loaders.get(seen.meaning.loop):
            loader.add_wait(dt_s)

    def _look_at_others(self, now_s: float, dt_s: float) -> _Threads:
        process, pid = self.process, self.process.pid
        running, waiters = [], 0
        schedules = {pid: self._schedules.get(pid, Schedule())}
        for number, thread in list(process.threads().items())[:_MOST_THREADS]:
            if number == pid:
                continue
            schedule = schedules[number] = read_thread_schedule(pid, number)
            before = self._schedules.get(number, schedule)
            if schedule == before and number in self._schedules and schedule.runs:
                continue
            state = read_state(pid, number)
            wakes_per_s = (schedule.runs - before.runs) / dt_s
            if not state or not (state.kind == COMPUTE or self._wants_gil(state, wakes_per_s)):
                continue
            try:
                frames = process.stack(thread, now_s)
            except Unreadable:
                continue
            if frames and state.kind == COMPUTE:
                running.append(frames)
            elif frames and not waits_for_work(frames):
                waiters += 1
        self._schedules = schedules
        return _Threads(running, waiters)

    def _wants_gil(self, state: ThreadState, wakes_per_s: float) -> bool:
        has_gil = self.process.interpreter.layout.has_gil
        return has_gil and state.kind == LOCK and wakes_per_s >= _GIL_WAKES_PER_S

    def _working_stacks(self, seen: Seen, threads: _Threads) -> list[Stack]:
        """The stacks that stand for the CPU time since the last sample."""
        glimpses, self._glimpses = self._glimpses, []
        running = threads.at_work()
        if threads.running == [seen.frames] and not self._has_busy_threads:
            self._steady_samples += 1
            return glimpses + running
        self._steady_samples = 0
        if not running and self._has_busy_threads and seen.meaning.kind != LOCK and seen.frames:
            return [seen.frames]  # Threads that Python does not know work for the main one.
        return running

    def _place_cpu_time(self, used_s: float, dt_s: float, running: list[Stack]) -> None:
        if self.seen is None:
            self._earlier_s = used_s
            return
        # The time before its first sample is taken to be like that after it.
        earlier_s = min(self._earlier_s, used_s)
        self._earlier_s -= earlier_s
        self.cpu.add(used_s + earlier_s, dt_s, running)

    def _follow_loop(self, kind: str, dt_s: float) -> None:
        if kind == DATA_LOADER:
            if self._since_loader_s and not self._has_stepped:
                self.first_step_s = self._since_loader_s
                self._has_stepped = True
            self.loop_s += (self._since_loader_s or 0) + dt_s
            self._since_loader_s = 0.0
        elif kind != START_UP and self._since_loader_s is not None:
            self._since_loader_s += dt_s

    def _follow_progress(self, now_s: float, seen: Seen, has_run: bool) -> None:
        if self.seen is None or seen.frames != self.seen.frames:
            self._moved(now_s)
        elif now_s >= self._check_at_s and (has_run or self._positions is None):
            if now_s < self._search_at_s and self.process.interpreter.has_loop_advanced():
                self._moved(now_s)
            else:
                self._search_loops(now_s)

    def _search_loops(self, now_s: float) -> None:
        positions = self.process.loop_positions()
        if self._positions not in (None, positions):
            self._moved(now_s)
        self._positions = positions
        pause_s = min(max(now_s - self.moved_s, _FIRST_CHECK_S), _LONGEST_CHECK_S)
        self._check_at_s = now_s + pause_s
        self._search_at_s = now_s + _KNOWN_ITERATORS_S

    def _moved(self, now_s: float) -> None:
        self.moved_s = now_s
        self._positions = None
        self._check_at_s = now_s + _FIRST_CHECK_S
