"""Tiny additions, one launch each. A card shows as busy with them, though it is nearly empty."""

from .base import ComputeKernel, Problem, agree, spots
from .device import Cpu

LAUNCHES = 1000


class Small(ComputeKernel):
    unit = "launch"

    def __init__(self, problem: Problem) -> None:
        inputs = [problem.device.random((problem.size,), problem.precision, s) for s in (1, 2)]
        super().__init__(problem, inputs, LAUNCHES)
        self.outputs = [self.xp.empty(problem.size, problem.precision)]

    @staticmethod
    def usual_size(device: Cpu) -> int:
        return 1024

    @staticmethod
    def elements(size: int) -> int:
        return 3 * size

    def compute(self) -> None:
        add = self.xp.add
        left, right = self.arrays
        total = self.outputs[0]
        for _ in range(LAUNCHES):
            add(left, right, out=total)

    def is_right(self) -> bool:
        at = spots(len(self.inputs[0]))
        return agree(self.result()[0][at], self.inputs[0][at] + self.inputs[1][at])
