"""The memory into which the kernel writes an event's records."""

import mmap
import struct
from typing import Any

from slurm_profile.collectors.kernel_files import PAGE_BYTES

LOST = 2
COMM = 3
EXIT = 4
FORK = 7
SAMPLE = 9
MMAP2 = 10
# Its time in nanoseconds, its type, a process, and then by the type:
#   SAMPLE  the thread and its address       FORK  the thread, and its parent's process and thread
#   MMAP2   a `Mapping`                      EXIT  the thread
#   COMM    nothing: only an exec is kept    LOST  nothing
Record = tuple[int, int, int, Any]

_HEAD_AT = 1024
_TAIL_AT = 1032
_BY_EXEC = 1 << 13
_HEADER = struct.Struct("IHH")
_SAMPLE = struct.Struct("QIIQQ")
_TASK = struct.Struct("IIIIQ")
_MAPPING = struct.Struct("I4xQQQ8xQQ8x")
_NUMBER = struct.Struct("Q")


class Ring:
    """A ring buffer, with a descriptor of its own. Raises OSError if it can't be locked."""

    def __init__(self, descriptor: int, size_bytes: int) -> None:
        self._size = max(size_bytes, PAGE_BYTES)
        self._tail = 0
        self.locked_bytes = PAGE_BYTES + self._size
        self._memory = mmap.mmap(descriptor, self.locked_bytes)

    def read(self) -> list[Record]:
        memory, (head,) = self._memory, _NUMBER.unpack_from(self._memory, _HEAD_AT)
        if head == self._tail:
            return []
        start, length = PAGE_BYTES + self._tail % self._size, head - self._tail
        data = memory[start : start + length]
        data += memory[PAGE_BYTES : PAGE_BYTES + length - len(data)]
        self._tail = head
        # Not `pack_into`, which clears the field first.
        memory[_TAIL_AT : _TAIL_AT + 8] = _NUMBER.pack(head)
        return parse(data)

    def close(self) -> None:
        self._memory.close()


def parse(data: bytes) -> list[Record]:
    records: list[Record] = []
    # A thread has two events for a CPU if we never heard that it had inherited one.
    at, events = 0, dict[int, int]()
    while at + _HEADER.size <= len(data):
        kind, misc, size = _HEADER.unpack_from(data, at)
        body, at = at + _HEADER.size, at + size
        # On Arm, the newest bytes may not have arrived: Python has no memory barrier.
        if size < _HEADER.size + _SAMPLE.size or at > len(data):
            return [*records, (0, LOST, 0, ())]
        if kind == SAMPLE:
            address, pid, thread, time_ns, event = _SAMPLE.unpack_from(data, body)
            if events.setdefault(thread, event) == event:
                records.append((time_ns, kind, pid, (thread, address)))
        elif kind == MMAP2 and size > _HEADER.size + _MAPPING.size:
            pid, start, length, offset, inode, generation = _MAPPING.unpack_from(data, body)
            path = data[body + _MAPPING.size : at].partition(b"\0")[0]
            mapping = start, start + length, offset, (path, inode, generation)
            records.append((_NUMBER.unpack_from(data, at - 16)[0], kind, pid, mapping))
        elif kind in (FORK, EXIT):
            pid, parent, thread, parent_thread, time_ns = _TASK.unpack_from(data, body)
            records.append((time_ns, kind, pid, (thread, parent, parent_thread)))
        elif kind == LOST or (kind == COMM and misc & _BY_EXEC):
            pid = _TASK.unpack_from(data, body)[0]
            records.append((_NUMBER.unpack_from(data, at - 16)[0], kind, pid, ()))
    return records
