"""Tell how many batches a PyTorch dataset fills, from the indices of those that are fetched."""

import math
import struct

from slurm_profile.collectors.stacks.interpreter import Interpreter
from slurm_profile.collectors.stacks.symbols import Unreadable, read_at, word_at
from slurm_profile.model.wall import MANY_BATCHES

# In `fetch(self, possibly_batched_index)`.
_INDICES_VARIABLE = 1
# So many indices are read, from a batch's end.
_INDICES_READ = 4


class BatchCount:
    """One loader. Whether it shuffles or not, its highest index soon nears its dataset's length."""

    def __init__(self) -> None:
        self._samples = 0
        self._batch_size = 1

    @property
    def batches(self) -> int:
        """0 while it is unknown."""
        return min(math.ceil(self._samples / self._batch_size), MANY_BATCHES)

    def look(self, interpreter: Interpreter, memory: int, fetch_depth: int) -> None:
        """`fetch` is that frame of the stack that was read last."""
        if self.batches >= MANY_BATCHES:
            return
        try:
            batch = interpreter.variable(fetch_depth, _INDICES_VARIABLE)
            if interpreter.type_name(batch) != b"list":
                return
            header_bytes = interpreter.layout.header_bytes
            size, items_at = struct.unpack("<qQ", read_at(memory, batch + header_bytes, 16))
            places = range(max(size - _INDICES_READ, 0), size)
            items = [word_at(memory, items_at + 8 * place) for place in places]
            if not items or any(interpreter.type_name(item) != b"int" for item in items):
                return
            # An integer has its size, and then its lowest 30 bits.
            digits = [read_at(memory, item + header_bytes + 8, 4) for item in items]
            if interpreter.variable(fetch_depth, _INDICES_VARIABLE) != batch:
                return
        except Unreadable:
            return
        highest = max(int.from_bytes(digit, "little") for digit in digits)
        self._samples = max(self._samples, highest + 1)
        self._batch_size = max(self._batch_size, size)
