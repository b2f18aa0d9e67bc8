"""Sweeps that set each inner cell of a grid to the mean of its four neighbours."""

from .base import ComputeKernel, Problem, agree, spots
from .device import Cpu


class Stencil(ComputeKernel):
    unit = "Mcell"
    least_size = 3

    def __init__(self, problem: Problem) -> None:
        size = problem.size
        inner = problem.size - 2
        grid = problem.device.random((size, size), problem.precision, 1)
        super().__init__(problem, [grid], inner**2 / 1e6)
        self.outputs = [self.xp.empty((inner, inner), problem.precision)]
        self._parts = self.device.parts(inner, inner)

    @staticmethod
    def usual_size(device: Cpu) -> int:
        return 8192 if device.kind == "gpu" or device.threads > 8 else 4096

    @staticmethod
    def elements(size: int) -> int:
        return 2 * size**2

    def compute(self) -> None:
        self.device.each(self._sweep, self._parts)

    def is_right(self) -> bool:
        grid = self.inputs[0]
        rows = spots(len(self.inputs[0]) - 2)
        sides = grid[rows + 1, :-2] + grid[rows + 1, 2:]
        return agree(self.result()[0][rows], (sides + grid[rows, 1:-1] + grid[rows + 2, 1:-1]) / 4)

    def _sweep(self, part: slice) -> None:
        grid = self.arrays[0][part.start : part.stop + 2]
        mean = self.outputs[0][part]
        self.xp.add(grid[:-2, 1:-1], grid[2:, 1:-1], out=mean)
        mean += grid[1:-1, :-2]
        mean += grid[1:-1, 2:]
        mean *= 0.25
