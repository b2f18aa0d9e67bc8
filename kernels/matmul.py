"""Dense matrix products, bound by arithmetic."""

from .base import ComputeKernel, Problem, agree
from .device import Cpu


class Matmul(ComputeKernel):
    unit = "GFLOP"

    def __init__(self, problem: Problem) -> None:
        size = problem.size
        precision = problem.precision
        inputs = [problem.device.random((size, size), precision, seed) for seed in (1, 2)]
        super().__init__(problem, inputs, 2 * size**3 / 1e9)
        self.outputs = [self.xp.empty((size, size), precision)]

    @staticmethod
    def usual_size(device: Cpu) -> int:
        if device.kind == "gpu":
            return 8192
        return 4096 if device.threads > 8 else 1536

    @staticmethod
    def elements(size: int) -> int:
        return 3 * size**2

    def compute(self) -> None:
        self.xp.matmul(*self.arrays, out=self.outputs[0])

    def is_right(self) -> bool:
        """Check that (AB)x = A(Bx), which needs no second matrix product."""
        left, right = self.inputs
        return agree(self.result()[0] @ left[0], left @ (right @ left[0]))
