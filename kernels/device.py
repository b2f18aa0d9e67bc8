"""The devices that a kernel computes on, which hide the differences of NumPy and CuPy."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .allocation import host_bytes

HostArray = NDArray[Any]
Array = Any  # NumPy's or CuPy's.

# Handing a thread fewer elements than this costs more than it saves.
_LEAST_PART = 1 << 17


class Cpu:
    """The CPU as a device. NumPy's loops run on one core, so work is cut into parts for threads."""

    kind = "cpu"

    def __init__(self, threads: int) -> None:
        self.xp: Any = np
        self.model: str | None = None
        self.threads = threads
        self._pool = ThreadPoolExecutor(threads)

    def free_bytes(self) -> int:
        return host_bytes()

    def synchronise(self) -> None:
        """Wait until all launched work has finished. NumPy's calls never return earlier."""

    def parts(self, rows: int, row_elements: int = 1) -> list[slice]:
        count = max(min(self.threads, rows, rows * row_elements // _LEAST_PART), 1)
        return [slice(rows * i // count, rows * (i + 1) // count) for i in range(count)]

    def each(self, work: Callable[..., Any], parts: list[Any]) -> list[Any]:
        results: Iterable[Any] = (self._pool.map if len(parts) > 1 else map)(work, parts)
        return list(results)

    def random(self, shape: tuple[int, ...], precision: str, seed: int) -> HostArray:
        """A random array, filled by the threads that will use it so its pages lie near them."""
        array = np.empty(shape, precision)

        def fill(part: slice) -> None:
            generator: Any = np.random.default_rng([seed, part.start])
            generator.random(out=array[part], dtype=array.dtype)

        self.each(fill, Cpu.parts(self, shape[0], array.size // shape[0]))
        return array

    def mirror(self, host: HostArray) -> Array:
        """Allocate room on the device for a host array. The CPU uses the array itself."""
        return host

    def copy_in(self, host: HostArray, array: Array) -> None:
        if array is not host:
            np.copyto(array, host)

    def copy_out(self, array: Array, host: HostArray | None = None) -> HostArray:
        if host is not None and host is not array:
            np.copyto(host, array)
        return array if host is None else host

    def pinned_like(self, host: HostArray) -> HostArray | None:
        return None


class Gpu(Cpu):
    kind = "gpu"

    def __init__(self, threads: int, cupy: Any) -> None:
        super().__init__(threads)
        self.xp = cupy
        self._card = cupy.cuda.Device()
        self.model = cupy.cuda.runtime.getDeviceProperties(self._card.id)["name"].decode()

    def free_bytes(self) -> int:
        """The smaller of the card's and the host's free memory, since arrays lie on both."""
        return min(int(self.xp.cuda.runtime.memGetInfo()[0]), host_bytes())

    def synchronise(self) -> None:
        self._card.synchronize()

    def parts(self, rows: int, row_elements: int = 1) -> list[slice]:
        return [slice(0, rows)]

    def mirror(self, host: HostArray) -> Array:
        return self.xp.empty(host.shape, host.dtype)

    def copy_in(self, host: HostArray, array: Array) -> None:
        array.set(host)

    def copy_out(self, array: Array, host: HostArray | None = None) -> HostArray:
        fetched: HostArray = array.get(out=host)
        return fetched

    def pinned_like(self, host: HostArray) -> HostArray | None:
        memory = self.xp.cuda.alloc_pinned_memory(host.nbytes)
        return np.frombuffer(memory, host.dtype, host.size).reshape(host.shape)
