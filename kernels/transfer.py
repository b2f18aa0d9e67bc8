"""Copies from the host to the device and back. On the CPU, they go from memory to memory."""

from functools import partial

import numpy as np

from .base import Kernel, Problem, Stage
from .device import Cpu, HostArray


class Transfer(Kernel):
    unit = "GB"

    def __init__(self, problem: Problem) -> None:
        device = problem.device
        source = device.random((problem.size,), problem.precision, 1)
        self._pairs: dict[str, tuple[HostArray, HostArray]] = {
            "pageable": (source, np.zeros_like(source))
        }
        sent = device.pinned_like(source)
        returned = device.pinned_like(source)
        if sent is not None and returned is not None:
            # Use other values, so that what the pageable copy left on the device can't pass the
            # check.
            sent[:] = source[::-1]
            returned[:] = 0
            self._pairs["pinned"] = sent, returned
        array = device.xp.empty(source.shape, source.dtype)
        gigabytes = source.nbytes / 1e9
        self.stages = []
        for kind, (out, back) in self._pairs.items():
            self.stages += [
                Stage(f"copy in, {kind}", partial(device.copy_in, out, array), gigabytes),
                Stage(f"copy out, {kind}", partial(device.copy_out, array, back), gigabytes),
            ]

    @staticmethod
    def usual_size(device: Cpu) -> int:
        return 1 << 24

    @staticmethod
    def elements(size: int) -> int:
        return 4 * size

    def is_right(self) -> bool:
        return all(np.array_equal(*pair) for pair in self._pairs.values())
