"""What every kernel provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .device import Array, Cpu, HostArray


@dataclass(frozen=True)
class Problem:
    device: Cpu
    size: int
    precision: str
    folder: str = "."


class Stage(NamedTuple):
    """A timed phase. One that does `work`, in the kernel's unit, is repeated."""

    name: str
    run: Callable[[], object]
    work: float = 0


class Kernel(ABC):
    """A workload with known work.

    The constructor does the set-up. The stages give the same result however often they run.
    """

    unit: ClassVar[str]
    least_size: ClassVar[int] = 1
    stages: list[Stage]

    @staticmethod
    @abstractmethod
    def usual_size(device: Cpu) -> int:
        """The default size: large enough to fill the device, if the kernel is meant to."""

    @staticmethod
    @abstractmethod
    def elements(size: int) -> int:
        """The most numbers that the kernel holds in memory at once."""

    @abstractmethod
    def is_right(self) -> bool:
        """Whether the result agrees with one that was reached another way."""


class ComputeKernel(Kernel):
    """Copies `inputs` to the device, computes `outputs` there, and copies them to `results`."""

    def __init__(self, problem: Problem, inputs: list[HostArray], work: float) -> None:
        self.device = problem.device
        self.xp = problem.device.xp
        self.inputs = inputs
        self.arrays = [self.device.mirror(host) for host in inputs]
        self.outputs: list[Array] = []
        self.results: list[HostArray] = []
        self.stages = [Stage("compute", self.compute, work)]
        if self.device.kind == "gpu":
            self.stages = [
                Stage("copy in", self._copy_in),
                *self.stages,
                Stage("copy out", self._copy_out),
            ]

    @abstractmethod
    def compute(self) -> None: ...

    def result(self) -> list[HostArray]:
        return self.results or self.outputs

    def _copy_in(self) -> None:
        for host, array in zip(self.inputs, self.arrays, strict=True):
            self.device.copy_in(host, array)

    def _copy_out(self) -> None:
        hosts: list[HostArray | None] = [*self.results] or [None] * len(self.outputs)
        pairs = zip(self.outputs, hosts, strict=True)
        self.results = [self.device.copy_out(array, host) for array, host in pairs]


def agree(found: Any, expected: Any) -> bool:
    """Whether two arrays are equal to within rounding, relative to the largest value.

    NaN agrees with nothing.
    """
    tolerance = np.finfo(found.dtype).eps ** 0.5
    return bool(np.abs(found - expected).max() <= tolerance * np.abs(expected).max())


def spots(length: int) -> Any:
    """Evenly spaced indices to check, for arrays where checking all would need much memory."""
    return np.unique(np.linspace(0, length - 1, 257).astype(int))
