"""a = b + 3c over long arrays, bound by memory bandwidth."""

from .base import ComputeKernel, Problem, agree, spots
from .device import Cpu

FACTOR = 3.0
# A triad is two operations: one reads an array and writes one, the other reads two and writes one.
ARRAYS_MOVED = 5


class Triad(ComputeKernel):
    unit = "GB"

    def __init__(self, problem: Problem) -> None:
        inputs = [problem.device.random((problem.size,), problem.precision, s) for s in (1, 2)]
        super().__init__(problem, inputs, ARRAYS_MOVED * inputs[0].nbytes / 1e9)
        self.outputs = [self.xp.empty(problem.size, problem.precision)]
        self._parts = self.device.parts(problem.size)

    @staticmethod
    def usual_size(device: Cpu) -> int:
        """A size well beyond the caches of the cores in use."""
        return 1 << 26 if device.kind == "gpu" else max(1 << 24, device.threads << 21)

    @staticmethod
    def elements(size: int) -> int:
        return 3 * size

    def compute(self) -> None:
        self.device.each(self._triad, self._parts)

    def is_right(self) -> bool:
        at = spots(len(self.inputs[0]))
        return agree(self.result()[0][at], self.inputs[0][at] + FACTOR * self.inputs[1][at])

    def _triad(self, part: slice) -> None:
        a, b, c = (array[part] for array in (*self.outputs, *self.arrays))
        self.xp.multiply(c, FACTOR, out=a)
        self.xp.add(a, b, out=a)
