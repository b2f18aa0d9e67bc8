"""Size a kernel, warm it up, time its stages, and check its result."""

import contextlib
import importlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from slurm_profile.errors import ProfjobError
from slurm_profile.marks import phase
from slurm_profile.text.units import show_bytes

from .base import Kernel, Problem, Stage
from .device import Cpu

SET_UP = "set-up"
CHECK = "check"
# The most of the free memory that a default size may take.
_USUAL_SHARE = 0.5
# The most of the free memory that a size chosen by the user may take.
_GREATEST_SHARE = 0.9
# Launches are queued for about this long before we wait for them and look at the clock.
_BATCH_S = 0.05


@dataclass
class Timing:
    """A kernel's seconds and work for each phase.

    `start_s` and `end_s` are the start and end of the timed phases.
    """

    seconds: dict[str, float] = field(default_factory=dict)
    work: dict[str, float] = field(default_factory=dict)
    start_s: float = 0
    end_s: float = 0

    @property
    def amount(self) -> float:
        return sum(self.work.values())

    @property
    def working_s(self) -> float:
        return sum(self.seconds[name] for name in self.work)

    @property
    def transfer_s(self) -> float:
        return sum(s for name, s in self.seconds.items() if name not in (SET_UP, CHECK, *self.work))

    @contextlib.contextmanager
    def timed(self, name: str, device: Cpu) -> Iterator[None]:
        with phase(name):
            started_s = time.perf_counter()
            yield
            device.synchronise()
            self.seconds[name] = self.seconds.get(name, 0) + time.perf_counter() - started_s


def kernel_named(name: str) -> type[Kernel]:
    found: type[Kernel] = getattr(importlib.import_module(f"{__package__}.{name}"), name.title())
    return found


def fitting_size(kind: type[Kernel], device: Cpu, precision: str, chosen: int | None) -> int:
    def needs(size: int) -> int:
        return kind.elements(size) * np.dtype(precision).itemsize

    free_bytes = device.free_bytes()
    size = chosen or kind.usual_size(device)
    if size < kind.least_size:
        raise ProfjobError(f"--size must be {kind.least_size} or more")
    while not chosen and size // 2 >= kind.least_size and needs(size) > _USUAL_SHARE * free_bytes:
        size //= 2
    if needs(size) > _GREATEST_SHARE * free_bytes:
        raise ProfjobError(
            f"size {size:,} needs {show_bytes(needs(size))} of memory, and there is "
            f"{show_bytes(max(free_bytes, 0))}\nChoose a smaller --size, or request more memory."
        )
    return size


def measure(kind: type[Kernel], problem: Problem, seconds: float, passes: int | None) -> Timing:
    """Set a kernel up, time its stages for about `seconds`, and check its result.

    With `passes`, each round runs a stage that many times, and rounds repeat while time is left.
    Without, one round fills the time.
    """
    timing = Timing()
    device = problem.device
    with timing.timed(SET_UP, device):
        kernel = kind(problem)  # type: ignore[call-arg]
        for stage in kernel.stages:  # Compiles, plans, and touches every page.
            stage.run()
    working = sum(stage.work > 0 for stage in kernel.stages)
    each_s = seconds / working
    if not passes:
        # Several working stages take turns. Given equal time, the fastest would outweigh the rest.
        passes = 1 if working > 1 else None
    timing.start_s = time.monotonic()
    rounds = 0
    while True:
        for stage in kernel.stages:
            with timing.timed(stage.name, device):
                done = _repeat(stage, device, each_s, passes if stage.work else 1)
            if stage.work:
                timing.work[stage.name] = timing.work.get(stage.name, 0) + done * stage.work
        timing.end_s = time.monotonic()
        rounds += 1
        if passes is None or (timing.end_s - timing.start_s) * (1 + 1 / rounds) > seconds:
            break
    with timing.timed(CHECK, device):
        if not kernel.is_right():
            raise ProfjobError(
                "the kernel's result is wrong, so its rate means nothing\n"
                "The hardware or a library may be faulty. Tell your administrator."
            )
    return timing


def _repeat(stage: Stage, device: Cpu, seconds: float, most: int | None) -> int:
    """Run a stage at least once, and again while another pass fits. Return how often it ran."""
    started_s = time.perf_counter()
    done = 0
    batch = 1
    while batch > 0:
        for _ in range(batch):
            stage.run()
        done += batch
        if done == most:
            break
        device.synchronise()
        used_s = time.perf_counter() - started_s
        fits = int((seconds - used_s) * done / used_s)
        usual = int(_BATCH_S * done / used_s) + 1
        batch = min(fits, usual, most - done if most else usual)
    return done
