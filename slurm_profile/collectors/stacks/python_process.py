"""One Python process: which of its threads is which, and what each is doing."""

import time
from typing import NamedTuple

from slurm_profile.collectors.kernel_files import read_bytes
from slurm_profile.collectors.processes.process import read_stat
from slurm_profile.collectors.stacks.interpreter import Interpreter, Thread
from slurm_profile.collectors.stacks.meanings import Meaning, Surroundings, meaning_of, read_frames
from slurm_profile.collectors.stacks.source_text import SourceText
from slurm_profile.collectors.stacks.symbols import Unreadable, read_at
from slurm_profile.collectors.stacks.waits import ThreadState
from slurm_profile.model.job_profile import Frame
from slurm_profile.model.wall import IMPORT
from slurm_profile.system.files import list_folder
from slurm_profile.system.program_names import MPI_LIBRARIES

# Where the C library's handle of a thread has the kernel's id: glibc on x86-64, glibc on ARM64 and
# POWER, and musl on each.
_ID_OFFSETS = (720, 208, 48, 32)
_COLLECTIVE_THREADS = (b"gloo", b"nccl", b"NCCL")
# A process that computes on a GPU maps one of these. An open device says less: PyTorch opens it to
# count the GPUs, in its first backward pass on the CPU too.
_GPU_CONTEXTS = (b"/dev/nvidia-uvm", b"/dev/kfd")
_MOST_NAMES_READ = 256
# A process loads its libraries as it goes. They are looked for again when it is a quarter older.
_FIRST_LOOK_S = 0.5
_LONGEST_LOOK_S = 120


class Traits(NamedTuple):
    has_gpu: bool = False
    uses_mpi: bool = False
    uses_collectives: bool = False


class PythonProcess:
    """Any method may raise Unreadable."""

    def __init__(self, pid: int, memory: int, interpreter: Interpreter, texts: SourceText) -> None:
        self.pid = pid
        self.memory = memory
        self.interpreter = interpreter
        self._texts = texts
        stat = read_stat(pid)
        self._start_time = time.time() - (stat.age_s() if stat else 0)
        self._is_forked = bool(stat and stat.forked)
        self.traits = Traits()
        self._look_at_s = 0.0
        self._main: Thread | None = None
        self._root: Frame | None = None
        self._id_offset: int | None = None
        # In a PID namespace, a thread knows itself by another id than we do.
        self._is_in_namespace = len(_ids_of(pid, pid)) > 1
        self._outer_ids: dict[int, int] = {}

    def threads(self) -> dict[int, Thread]:
        """Its Python threads, by the ids that they have in `/proc`."""
        found = {}
        threads = self.interpreter.threads()
        for thread in threads:
            if number := self._kernel_id(thread):
                found[number] = thread
        if threads and self.pid not in found:  # After a fork, Python may have the parent's id.
            found = {n: thread for n, thread in found.items() if thread != threads[0]}
            found[self.pid] = threads[0]
        self._main = found.get(self.pid)
        return found

    def main_stack(self, now_s: float) -> tuple[Frame, ...]:
        """A stack that changes in mid-read fails, or is cut short, and is then read again."""
        try:
            frames = self._read_main(now_s)
            if frames and self._root and frames[-1][:2] == self._root[:2]:
                return frames
        except Unreadable:
            pass
        self._main = None
        frames = self._read_main(now_s)
        self._root = frames[-1] if frames else None
        return frames

    def stack(self, thread: Thread, now_s: float) -> tuple[Frame, ...]:
        """A thread's frames, without those that a forked worker has kept from its parent."""
        frames = self.interpreter.stack(thread, now_s)
        if self._is_forked:
            for index, frame in enumerate(frames):
                if frame.function.endswith("_bootstrap") and frame.file.endswith("/process.py"):
                    return frames[: index + 1]
        return frames

    def loop_positions(self) -> int:
        return self.interpreter.loop_positions(self._main) if self._main else 0

    def meaning(
        self,
        frames: tuple[Frame, ...],
        state: ThreadState,
        is_busy: bool = False,
        waits_for_gil: bool = False,
    ) -> Meaning:
        """What the main thread does. The process `is_busy` if its other threads compute."""
        reading = read_frames(frames)
        if reading.activity and reading.activity.cause == IMPORT:
            return meaning_of(reading, Surroundings(state.kind))
        traits = self._current_traits()
        text = ""
        if frames and (state.letter != "R" or traits.has_gpu or traits.uses_mpi):
            text = self.text_of(frames[0])
        around = Surroundings(state.kind, text, is_busy, waits_for_gil, *traits)
        return meaning_of(reading, around)

    def text_of(self, frame: Frame) -> str:
        return self._texts.of(frame, self.pid, self._start_time)

    def _read_main(self, now_s: float) -> tuple[Frame, ...]:
        if self._main is None:
            self.threads()
        return self.stack(self._main, now_s) if self._main else ()

    def _current_traits(self) -> Traits:
        now = time.time()
        if now >= self._look_at_s:
            self._look_at_s = now + min(
                max((now - self._start_time) / 4, _FIRST_LOOK_S), _LONGEST_LOOK_S
            )
            known, pid = self.traits, self.pid
            mappings = b""
            if not (known.has_gpu and known.uses_mpi):
                mappings = read_bytes(f"/proc/{pid}/maps", whole=True)
            self.traits = Traits(
                known.has_gpu or any(name in mappings for name in _GPU_CONTEXTS),
                known.uses_mpi or any(name in mappings for name in MPI_LIBRARIES),
                known.uses_collectives or _has_collective_threads(pid),
            )
        return self.traits

    def _kernel_id(self, thread: Thread) -> int | None:
        if self.interpreter.layout.minor >= 11:
            return self._outer_id(thread.identity)
        for offset in _ID_OFFSETS if self._id_offset is None else (self._id_offset,):
            try:
                data = read_at(self.memory, thread.identity + offset, 4)
            except Unreadable:
                continue
            number = self._outer_id(int.from_bytes(data, "little"))
            if self._id_offset is not None or (number and _ids_of(self.pid, number)):
                self._id_offset = offset
                return number
        return None

    def _outer_id(self, inner: int) -> int | None:
        if not (self._is_in_namespace and inner):
            return inner or None
        if inner not in self._outer_ids:
            names = list_folder(f"/proc/{self.pid}/task")
            lists = (_ids_of(self.pid, int(name)) for name in names)
            self._outer_ids = {inner: 0} | {ids[-1]: ids[0] for ids in lists if ids}
        return self._outer_ids[inner] or None


def _ids_of(pid: int, thread: int) -> list[int]:
    """A thread's id in our namespace, and in each deeper one. Empty if there is no such thread."""
    status = read_bytes(f"/proc/{pid}/task/{thread}/status")
    words = status.partition(b"\nNSpid:")[2].partition(b"\n")[0].split()
    return [int(word) for word in words] or ([thread] if status else [])


def _has_collective_threads(pid: int) -> bool:
    threads = list_folder(f"/proc/{pid}/task")[:_MOST_NAMES_READ]
    names = b" ".join(read_bytes(f"/proc/{pid}/task/{thread}/comm") for thread in threads)
    return any(word in names for word in _COLLECTIVE_THREADS)
