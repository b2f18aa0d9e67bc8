"""How much memory a process has in use: what is resident, less what glibc's malloc holds free.

malloc keeps freed blocks and gives them out again. By resident size alone, a line that fills such a
block for good gains nothing, and the next line that needs a block seems to gain.
"""

import struct

from slurm_profile.collectors.kernel_files import PAGE_BYTES, read_bytes
from slurm_profile.collectors.stacks.symbols import Unreadable, read_at

# malloc's `struct malloc_state` has the address of its top block, one more word, and then the two
# ends of each of 127 lists of free blocks. The last list is never used.
_LISTS = 127
_STATE = struct.Struct(f"<{2 + 2 * _LISTS}Q")
# The list of blocks that have just been freed, and those of blocks from about 64 KiB up.
_LARGE_LISTS = (1, 121, 122, 123, 124, 125, 126)
_LEAST_BLOCK_BYTES = 64 << 10
# A block begins with its neighbour's size, its own, and the next and the previous in its list.
_BLOCK = struct.Struct("<8xQQQ")
_MOST_BLOCKS = 24
_LEAST_TRIMMED_BYTES = 256 << 10
_MOST_DATA_BYTES = 1 << 16


def find_malloc(pid: int, memory: int) -> int | None:
    """Where the main thread's malloc keeps its top block. None if it is not glibc's."""
    for line in read_bytes(f"/proc/{pid}/maps", whole=True).splitlines():
        if b" rw-p " not in line or not (b"/libc.so" in line or b"/libc-2." in line):
            continue
        start, end = (int(word, 16) for word in line.split()[0].split(b"-"))
        try:
            words = memoryview(read_at(memory, start, min(end - start, _MOST_DATA_BYTES))).cast("Q")
        except Unreadable:
            return None
        # Both ends of an empty list point two words before themselves, and nothing else does.
        for index in reversed(range(len(words) - 1)):
            address = start + 8 * index
            if words[index] == words[index + 1] == address - 16:
                return address - 16 * _LISTS
    return None


def resident_bytes(pid: int) -> int | None:
    """A process's resident memory, without files and without what it shares by name."""
    words = read_bytes(f"/proc/{pid}/statm").split()
    if len(words) < 3 or words[1] == b"0":
        return None
    return (int(words[1]) - int(words[2])) * PAGE_BYTES


def free_bytes(memory: int, state_at: int) -> int:
    """The large blocks that malloc holds free. Raises Unreadable if they change in mid-read."""
    state = _STATE.unpack(read_at(memory, state_at, _STATE.size))
    total: int = _BLOCK.unpack(read_at(memory, state[0], _BLOCK.size))[0] & ~7
    if total >= _LEAST_TRIMMED_BYTES:
        # While malloc gives the top block back, its pages are gone and its size still counts them.
        read_at(memory, state[0] + total - 1, 1)
    for number in _LARGE_LISTS:
        previous = head = state_at + 16 * number - 16
        address = state[2 * number]
        for _ in range(_MOST_BLOCKS):  # A sorted list has its largest first.
            if address == head:
                break
            size, following, back = _BLOCK.unpack(read_at(memory, address, _BLOCK.size))
            if back != previous:
                raise Unreadable
            if size >= _LEAST_BLOCK_BYTES:
                total += size & ~7
            previous, address = address, following
    return total
