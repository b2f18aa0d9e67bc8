"""Where each release of CPython keeps its threads, frames and code, on 64-bit machines.

The numbers are `offsetof` of the fields in each release's headers. CPython keeps them the same
throughout a release. `tests/profile/test_releases.py` checks them on real interpreters.
"""

from typing import NamedTuple

from slurm_profile.collectors.stacks.symbols import Exports, read_at, word_at


class UnknownRelease(Exception):
    """A Python whose memory can't be read. Its text says so to the user."""


class Layout(NamedTuple):
    """Offsets in bytes. `minor` is the 11 of Python 3.11."""

    minor: int
    # In the runtime, and in an interpreter.
    interpreters: int
    next_interpreter: int
    threads: int
    # In a thread's state. Before 3.11 `thread_id` is the C library's handle, and not the kernel's
    # id. In 3.11 and 3.12, `frame` leads to a record that has the frame at `frame_in_record`.
    next_thread: int
    thread_id: int
    frame: int
    frame_in_record: int | None
    # In a frame.
    caller: int
    code: int
    instruction: int
    variables: int
    # In a code object. Before 3.11 the bytecode is an object of its own, and `bytecode` is 0.
    file: int
    name: int
    line_table: int
    first_line: int
    bytecode: int
    # The bytes that every object begins with. Its type is the last word of them.
    header_bytes: int = 16
    # Where the characters of a string begin: if all are ASCII, and if not.
    ascii_text: int = 48
    wide_text: int = 72
    # In a dictionary and in a class. These count from the end of the header.
    dict_keys: int = 16
    dict_values: int = 24
    class_dict_offset: int = 272

    @property
    def class_shared_keys(self) -> int:
        """Where a class has the names that its instances share, from 3.11 on, after its header."""
        return next(offset for since, offset in _SHARED_KEYS if self.minor >= since)

    @property
    def has_gil(self) -> bool:
        return self.header_bytes == 16


_SHARED_KEYS = ((15, 872), (12, 864), (11, 856))
_PYTHON_3_8 = Layout(
    minor=8,
    interpreters=32,
    next_interpreter=0,
    threads=8,
    next_thread=8,
    thread_id=176,
    frame=24,
    frame_in_record=None,
    caller=24,
    code=32,
    instruction=104,
    variables=360,
    file=104,
    name=112,
    line_table=120,
    first_line=40,
    bytecode=0,
)
_PYTHON_3_11 = _PYTHON_3_8._replace(
    minor=11,
    interpreters=40,
    threads=16,
    thread_id=160,
    frame=56,
    frame_in_record=8,
    caller=48,
    instruction=56,
    variables=72,
    file=112,
    name=128,
    line_table=136,
    first_line=72,
    bytecode=184,
)
_FIXED = {
    7: _PYTHON_3_8._replace(
        minor=7, interpreters=24, file=96, name=104, line_table=112, first_line=36
    ),
    8: _PYTHON_3_8,
    9: _PYTHON_3_8._replace(minor=9),
    10: _PYTHON_3_8._replace(minor=10, instruction=96, variables=352),
    11: _PYTHON_3_11,
    12: _PYTHON_3_11._replace(
        minor=12,
        threads=72,
        thread_id=144,
        frame_in_record=0,
        caller=8,
        code=0,
        first_line=68,
        bytecode=192,
        ascii_text=40,
        wide_text=56,
    ),
}
# From 3.13 on, the runtime begins with a table of its own offsets. These are the places in that
# table, for 3.13, 3.14 and 3.15.
_FIRST_LISTED = 13
_LISTED = {
    "interpreters": (40, 40, 40),
    "next_interpreter": (64, 64, 64),
    "threads": (72, 72, 72),
    "next_thread": (168, 192, 192),
    "frame": (184, 208, 208),
    "thread_id": (200, 224, 248),
    "caller": (232, 256, 320),
    "code": (240, 264, 328),
    "instruction": (248, 272, 336),
    "variables": (256, 280, 344),
    "file": (280, 320, 384),
    "name": (296, 336, 400),
    "line_table": (304, 344, 408),
    "first_line": (312, 352, 416),
    "bytecode": (344, 384, 448),
    "type": (360, 408, 472),
    "ascii_text": (560, 640, 736),
}
_NEWEST = _FIRST_LISTED + len(_LISTED["type"]) - 1
# The table may still change until a release's first candidate.
_CANDIDATE = 0xC
# Releases before 3.11 export no version. Each is known by a function that it was the first to have.
_FIRST_WITH = (
    (10, "Py_NewRef"),
    (9, "PyThreadState_GetFrame"),
    (8, "PyConfig_Clear"),
    (7, "_PyRuntime"),
)


def layout_of(memory: int, exports: Exports) -> Layout:
    """The layout of the Python that has these exports. Raises UnknownRelease or Unreadable."""
    address = exports.address_of("Py_Version")
    if address is None:
        for minor, name in _FIRST_WITH:
            if exports.address_of(name):
                return _FIXED[minor]
        raise _unknown("this Python is older")
    level, _, minor, major = read_at(memory, address, 4)
    if level >> 4 < _CANDIDATE:
        raise _unknown(f"this is a preview of Python {major}.{minor}")
    if major != 3 or minor > _NEWEST:
        raise _unknown(f"this is Python {major}.{minor}")
    if minor in _FIXED:
        return _FIXED[minor]
    table_at = exports.address_of("_PyRuntime") or 0
    offsets = {
        name: word_at(memory, table_at + places[minor - _FIRST_LISTED])
        for name, places in _LISTED.items()
    }
    header_bytes = offsets.pop("type") + 8
    return Layout(
        minor=minor,
        frame_in_record=None,
        header_bytes=header_bytes,
        wide_text=offsets["ascii_text"] + 16,
        **offsets,
    )


def _unknown(which: str) -> UnknownRelease:
    return UnknownRelease(f"profjob reads Python 3.{min(_FIXED)} to 3.{_NEWEST}, and {which}")
