"""Complex Fourier transforms of the rows of a square matrix."""

import math

import numpy as np

from .base import ComputeKernel, Problem, agree
from .device import Cpu


class Fft(ComputeKernel):
    unit = "GFLOP"
    least_size = 2

    def __init__(self, problem: Problem) -> None:
        size = problem.size
        pairs = problem.device.random((size, 2 * size), problem.precision, 1)
        pairs -= 0.5
        signals = pairs.view(np.result_type(pairs.dtype, np.complex64))
        # By convention a transform counts as 5 n log2 n operations, whatever the algorithm.
        super().__init__(problem, [signals], size * 5 * size * math.log2(size) / 1e9)
        self._parts = self.device.parts(size, size)

    @staticmethod
    def usual_size(device: Cpu) -> int:
        return 4096 if device.kind == "gpu" or device.threads > 8 else 2048

    @staticmethod
    def elements(size: int) -> int:
        return 8 * size**2

    def compute(self) -> None:
        self.outputs = []  # Frees the last result before the next is made.
        self.outputs = self.device.each(lambda p: self.xp.fft.fft(self.arrays[0][p]), self._parts)

    def is_right(self) -> bool:
        """Check two frequencies of every row against the transform's defining sum."""
        signals = self.inputs[0]
        size = len(signals)
        frequencies = [1, size // 2]
        waves = np.exp(-2j * np.pi * np.outer(np.arange(size), frequencies) / size)
        found = np.concatenate([part[:, frequencies] for part in self.result()])
        return agree(found.astype(signals.dtype), signals @ waves.astype(signals.dtype))
