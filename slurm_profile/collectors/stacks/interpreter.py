"""Read the stacks of a running CPython from its memory, without pausing it."""

import struct
from typing import NamedTuple

from slurm_profile.collectors.stacks.layouts import Layout, layout_of
from slurm_profile.collectors.stacks.line_tables import line_at
from slurm_profile.collectors.stacks.symbols import (
    Exports,
    Unreadable,
    interpreter_images,
    read_at,
    word_at,
)
from slurm_profile.model.job_profile import Frame

_WORD = struct.Struct("<Q").unpack_from
_INT = struct.Struct("<i").unpack_from
_MOST_THREADS = 512
_MOST_INTERPRETERS = 16
_MOST_FRAMES = 1200
_MOST_CODES = 4000
_MOST_CHARACTERS = 1024
_MOST_TABLE_BYTES = 1 << 20
# A code object may be freed, and its address reused. So what was read of it is checked again after
# this long, and that of a module's body every time.
_TRUSTED_S = 1.0
_ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}
# So many of a frame's variables and pending values are searched for the iterators of its loops.
_MOST_VARIABLES = 96
_ADDRESSES = (1 << 16, 1 << 48)
_ITERATORS = (b"iter", b"enumerate", b"count")


class Thread(NamedTuple):
    """A Python thread: the address of its state, and its id as `Layout.thread_id` has it."""

    address: int
    identity: int


class _Code:
    """A code object's names, and the frames that have been seen in it."""

    __slots__ = ("checked_s", "file", "frames", "identity", "name", "table")

    def __init__(self, identity: "_Identity", name: str, file: str, table: bytes) -> None:
        self.identity = identity
        self.name = name
        self.file = file
        self.table = table
        self.frames: dict[int, Frame] = {}
        self.checked_s = 0.0

    def frame_at(self, offset: int, minor: int) -> Frame:
        line = line_at(self.table, self.identity.first_line, offset, minor)
        frame = Frame(self.name, self.file, max(line, 0))
        if line:
            self.frames[offset] = frame
        return frame


class _Identity(NamedTuple):
    """What tells a code object from an earlier one at its address."""

    name_at: int
    file_at: int
    table_at: int
    first_line: int


def find_interpreter(pid: int, memory: int) -> "Interpreter | None":
    """The Python in a process, if it has loaded one. Raises UnknownRelease."""
    for base in interpreter_images(pid):
        try:
            exports = Exports(memory, base)
            if code_type := exports.address_of("PyCode_Type"):
                layout = layout_of(memory, exports)
                return Interpreter(memory, layout, exports.address_of("_PyRuntime") or 0, code_type)
        except Unreadable:
            continue
    return None


class Interpreter:
    """One process's Python. It runs on while it is read, so any method may raise Unreadable."""

    def __init__(self, memory: int, layout: Layout, runtime: int, code_type: int) -> None:
        self.layout = layout
        self._memory = memory
        self._runtime = runtime
        self._code_type = code_type
        self._codes: dict[int, _Code] = {}
        # Where the frames of the stack that was read last lie.
        self._frames_at: list[int] = []
        # The state of each iterator that `loop_positions` has found, by its address.
        self._iterators: dict[int, bytes] = {}
        self._frame_bytes = max(layout.caller, layout.code, layout.instruction) + 8
        self._code_bytes = max(layout.file, layout.name, layout.line_table) + 8

    def forked(self, memory: int) -> "Interpreter":
        """The interpreter of a child that this one's process has forked."""
        child = Interpreter(memory, self.layout, self._runtime, self._code_type)
        child._codes = dict(self._codes)
        return child

    def threads(self) -> list[Thread]:
        """All threads that have entered Python, the oldest first."""
        memory, layout = self._memory, self.layout
        found: list[Thread] = []
        interpreter = word_at(memory, self._runtime + layout.interpreters)
        for _ in range(_MOST_INTERPRETERS):
            if not interpreter:
                break
            address = word_at(memory, interpreter + layout.threads)
            while address and len(found) < _MOST_THREADS:
                state = read_at(memory, address, layout.thread_id + 8)
                found.append(Thread(address, _WORD(state, layout.thread_id)[0]))
                address = _WORD(state, layout.next_thread)[0]
            interpreter = word_at(memory, interpreter + layout.next_interpreter)
        return found[::-1]

    def stack(self, thread: Thread, now_s: float) -> tuple[Frame, ...]:
        """A thread's frames, the innermost first."""
        memory, layout, codes = self._memory, self.layout, self._codes
        frames = []
        self._frames_at = []
        address = self._innermost(thread)
        for _ in range(_MOST_FRAMES):
            if not address:
                break
            data = read_at(memory, address, self._frame_bytes)
            frame_at = address
            address = _WORD(data, layout.caller)[0]
            code_at = _WORD(data, layout.code)[0] & ~3  # The low bits are flags.
            code = codes.get(code_at)
            if code is None or now_s > code.checked_s + _TRUSTED_S:
                code = self._read_code(code_at, now_s)
            if code is None:
                continue
            if layout.bytecode:
                offset = _WORD(data, layout.instruction)[0] - code_at - layout.bytecode
            else:
                offset = _INT(data, layout.instruction)[0] * (2 if layout.minor == 10 else 1)
            frames.append(code.frames.get(offset) or code.frame_at(offset, layout.minor))
            self._frames_at.append(frame_at)
        return tuple(frames)

    def variable(self, depth: int, number: int) -> int:
        """The address of a variable's value, in a frame of the stack that was read last."""
        variables_at = self._frames_at[depth] + self.layout.variables
        return word_at(self._memory, variables_at + 8 * number) & ~3

    def loop_positions(self, thread: Thread) -> int:
        """A digest of how far each of the thread's `for` loops has come.

        It tells a loop that is nearly always on one line from a thread that never leaves that line.
        """
        memory, layout = self._memory, self.layout
        values: set[int] = set()
        address = self._innermost(thread)
        for _ in range(_MOST_FRAMES):
            if not address:
                break
            values |= self._values(address)
            address = word_at(memory, address + layout.caller)
        kinds: dict[int, bool] = {}
        positions = {value: self._position(value, kinds) for value in values}
        self._iterators = {at: each for at, each in positions.items() if isinstance(each, bytes)}
        return hash(frozenset(positions.values()))

    def has_loop_advanced(self) -> bool:
        """Whether an iterator that `loop_positions` found last has moved since it was last read.

        This takes a few reads, where the search for iterators takes hundreds.
        """
        kinds: dict[int, bool] = {}
        has_advanced = False
        for address, before in self._iterators.items():
            position = self._position(address, kinds)
            if isinstance(position, bytes) and position != before:
                self._iterators[address] = position
                has_advanced = True
        return has_advanced

    def _values(self, frame: int) -> set[int]:
        layout = self.layout
        count = _MOST_VARIABLES
        if not layout.bytecode:  # The frame is an object, and has its size.
            count = min(word_at(self._memory, frame + layout.header_bytes), count)
        start = frame + layout.variables
        size = min(8 * count, 4096 + -start % 4096)
        try:
            data = read_at(self._memory, start, size)
        except Unreadable:
            data = read_at(self._memory, start, min(size, -start % 4096))
        return {word for (word,) in struct.iter_unpack("<Q", data) if word}

    def _position(self, value: int, kinds: dict[int, bool]) -> bytes | int | None:
        """The state of `value` if it is an iterator. `kinds` remembers which types are those."""
        memory, header_bytes = self._memory, self.layout.header_bytes
        if self.layout.minor >= 15 and value & 3 == 3:  # A loop's index, in place of a reference.
            return value
        if value & 4 or not _ADDRESSES[0] < value < _ADDRESSES[1]:
            return None
        try:
            data = read_at(memory, value & ~3, header_bytes + 16)
            kind = _WORD(data, header_bytes - 8)[0]
            if kind not in kinds:
                name = read_at(memory, word_at(memory, kind + header_bytes + 8), 32)
                kinds[kind] = any(word in name.partition(b"\0")[0] for word in _ITERATORS)
        except Unreadable:
            return None
        return data[header_bytes:] if kinds[kind] else None

    def _innermost(self, thread: Thread) -> int:
        address = word_at(self._memory, thread.address + self.layout.frame)
        if address and self.layout.frame_in_record is not None:
            return word_at(self._memory, address + self.layout.frame_in_record)
        return address

    def _read_code(self, address: int, now_s: float) -> _Code | None:
        """None for the frames that mark where C code entered the interpreter."""
        layout = self.layout
        if not address:
            return None
        data = read_at(self._memory, address, self._code_bytes)
        if _WORD(data, layout.header_bytes - 8)[0] != self._code_type:
            if layout.minor >= 13:
                return None
            raise Unreadable
        name_at, file_at, table_at = (
            _WORD(data, at)[0] for at in (layout.name, layout.file, layout.line_table)
        )
        first_line = _INT(data, layout.first_line)[0]
        identity = _Identity(name_at, file_at, table_at, first_line)
        code = self._codes.get(address)
        if code is None or code.identity != identity:
            if len(self._codes) >= _MOST_CODES:
                self._codes.clear()
            code = _Code(identity, self.text(name_at), self.text(file_at), self._bytes(table_at))
            self._codes[address] = code
        if code.name.startswith("<interpreter trampoline") or code.file == "__init__":
            return None
        if code.name != "<module>":
            code.checked_s = now_s
        return code

    def _bytes(self, address: int) -> bytes:
        start = address + self.layout.header_bytes
        size = word_at(self._memory, start)
        return read_at(self._memory, start + 16, min(size, _MOST_TABLE_BYTES))

    def text(self, address: int) -> str:
        layout = self.layout
        data = read_at(self._memory, address + layout.header_bytes, 20)
        length = min(_WORD(data)[0], _MOST_CHARACTERS)
        # The flags follow the hash. Without the GIL, 3.14 gives their first field a whole byte.
        flags = _INT(data, 16)[0] >> (8 if layout.minor >= 14 and not layout.has_gil else 2)
        width, is_ascii = flags & 7, flags & 16
        if width not in _ENCODINGS:
            raise Unreadable
        start = address + (layout.ascii_text if is_ascii else layout.wide_text)
        return read_at(self._memory, start, length * width).decode(_ENCODINGS[width], "replace")
