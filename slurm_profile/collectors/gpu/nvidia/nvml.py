"""NVIDIA's driver, through `pynvml`, behind a guard: any call may be unsupported, fail or hang."""

import queue
import threading
from collections.abc import Callable, Hashable
from typing import Any

import pynvml

from slurm_profile.collectors.gpu.interface import GpuError

# Ordinary calls take microseconds, and the slowest that we make blocks for 20 ms.
TIMEOUT_S = 1.0
# Asking for a handle wakes the card, which takes seconds where no daemon keeps it awake.
WAKING_TIMEOUT_S = 10.0
# Each stuck call costs a thread. With this many, it is the driver that hangs.
_MOST_STUCK = 4
_NO_ATTACH = 2  # NVML_INIT_FLAG_NO_ATTACH

NOT_FOUND = pynvml.NVML_ERROR_NOT_FOUND
NO_PERMISSION = pynvml.NVML_ERROR_NO_PERMISSION
UNSUPPORTED = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
NO_DRIVER = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)

_CAUSES = {
    **dict.fromkeys(UNSUPPORTED, "not supported by this card or driver"),
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "NVIDIA's driver library is not installed",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "NVIDIA's driver is not loaded",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "NVIDIA's driver and its library differ in version",
    pynvml.NVML_ERROR_GPU_IS_LOST: "the GPU was lost",
    NO_PERMISSION: "the driver gives no permission",
}
_HANGS = "the driver does not answer"


class NvmlError(GpuError):
    """A failed call. `code` is NVML's, or None for a call that hangs."""

    def __init__(self, code: int | None) -> None:
        self.code = code
        super().__init__(_HANGS if code is None else _CAUSES.get(code, f"NVML error {code}"))


class Nvml:
    """NVIDIA's driver library.

    Calls run on a thread that is left behind if it sticks. Use it in a process of its own.
    """

    def __init__(self, opens_all: bool = True) -> None:
        """Start the library, with no time limit: without a daemon, cards take seconds to wake.

        Unless it `opens_all`, a card is opened only when its handle is asked for.
        """
        self._flags = 0 if opens_all else _NO_ATTACH
        _translated(pynvml.nvmlInitWithFlags, self._flags)
        self._stuck: dict[Hashable, _Caller] = {}
        self._caller = _Caller()

    def close_cards(self) -> None:
        """Let go of every card. No handle can be used after this."""
        try:
            self.call("Shutdown")
        except NvmlError as error:
            if error.code not in UNSUPPORTED:
                raise
        _translated(pynvml.nvmlInitWithFlags, self._flags)

    def open_card(self, place: int | str) -> Any:
        """The handle of the card at that index or PCI address. It may block as long as a start."""
        if isinstance(place, int):
            return _translated(pynvml.nvmlDeviceGetHandleByIndex, place)
        return _translated(pynvml.nvmlDeviceGetHandleByPciBusId, place)

    def call(
        self, function: str, *arguments: Any, about: Hashable = None, timeout_s: float = TIMEOUT_S
    ) -> Any:
        """`function` is pynvml's, without its `nvml`. `about` names the device, for a hang."""
        self._stuck = {key: caller for key, caller in self._stuck.items() if caller.results.empty()}
        if (function, about) in self._stuck or len(self._stuck) >= _MOST_STUCK:
            raise NvmlError(None)
        if not hasattr(pynvml, f"nvml{function}"):
            raise NvmlError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
        self._caller.calls.put(lambda: _translated(getattr(pynvml, f"nvml{function}"), *arguments))
        try:
            result = self._caller.results.get(timeout=timeout_s)
        except queue.Empty:
            self._caller.calls.put(None)
            self._stuck[function, about] = self._caller
            self._caller = _Caller()
            raise NvmlError(None) from None
        if isinstance(result, Exception):
            raise result
        return result


class Device:
    """A handle: a card, or a MIG slice of the card `parent`."""

    def __init__(self, nvml: Nvml, handle: Any, parent: "Device | None" = None) -> None:
        self.nvml = nvml
        self.handle = handle
        self.parent = parent
        self.slices: list[Device] = []
        self.uuid = ""
        self.minor: int | None = None

    @property
    def card(self) -> "Device":
        return self.parent or self

    def get(self, what: str, *arguments: Any) -> Any:
        """`get("PowerUsage")` is `nvmlDeviceGetPowerUsage(handle)`."""
        return self.nvml.call(f"DeviceGet{what}", self.handle, *arguments, about=self)

    def get_if_known(self, what: str, *arguments: Any) -> Any:
        try:
            return self.get(what, *arguments)
        except NvmlError:
            return None


class _Caller:
    def __init__(self) -> None:
        self.calls: queue.SimpleQueue[Callable[[], Any] | None] = queue.SimpleQueue()
        self.results: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        while call := self.calls.get():
            try:
                self.results.put(call())
            except Exception as error:  # noqa: BLE001 - raised again in the thread that asked
                self.results.put(error)


def _translated(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except pynvml.NVMLError as error:
        raise NvmlError(error.value) from None
    except pynvml.NVMLLibraryMismatchError:  # What pynvml makes of a function that is too new.
        raise NvmlError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND) from None
