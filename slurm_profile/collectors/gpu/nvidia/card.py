"""One GPU's counters, in base units.

docs/architecture.md lists each call with its unit and window.
"""

import math
from collections.abc import Callable
from typing import Any

import pynvml

from slurm_profile.collectors.base import Reading
from slurm_profile.collectors.gpu.interface import Card, CardProcess
from slurm_profile.collectors.gpu.nvidia.listing import listed_cards
from slurm_profile.collectors.gpu.nvidia.nvml import NOT_FOUND, UNSUPPORTED, Device, NvmlError
from slurm_profile.model.metrics import SHARE
from slurm_profile.model.recording import Gpu
from slurm_profile.model.usage import GPUS
from slurm_profile.system.gpu_vendors import NVIDIA
from slurm_profile.text.units import MIB

# Each direction of PCIe blocks for 20 ms, so without GPM it is looked at no more often than this.
_PCIE_INTERVAL_S = 1.0
# Drivers write "not available" as all bits set. GPM's shares can round to just over the whole.
_LARGEST_VALUE = 1e15
_MOST_SHARE = 1.05

# Each figure's metric id, and what makes it a share or bytes a second.
_GPM = {
    "utilization": (pynvml.NVML_GPM_METRIC_GRAPHICS_UTIL, 0.01),
    "sm_activity": (pynvml.NVML_GPM_METRIC_SM_UTIL, 0.01),
    "sm_occupancy": (pynvml.NVML_GPM_METRIC_SM_OCCUPANCY, 0.01),
    "mem_activity": (pynvml.NVML_GPM_METRIC_DRAM_BW_UTIL, 0.01),
    "pcie_sent_bytes": (pynvml.NVML_GPM_METRIC_PCIE_TX_PER_SEC, MIB),
    "pcie_received_bytes": (pynvml.NVML_GPM_METRIC_PCIE_RX_PER_SEC, MIB),
    "tensor_activity": (pynvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL, 0.01),
    "fp64_activity": (pynvml.NVML_GPM_METRIC_FP64_UTIL, 0.01),
    "fp32_activity": (pynvml.NVML_GPM_METRIC_FP32_UTIL, 0.01),
    "fp16_activity": (pynvml.NVML_GPM_METRIC_FP16_UTIL, 0.01),
    "nvlink_received_bytes": (pynvml.NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC, MIB),
    "nvlink_sent_bytes": (pynvml.NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC, MIB),
}
# The driver gives these by the second, and they are recorded as amounts.
_TRAFFIC = {"pcie_sent_bytes", "pcie_received_bytes", "nvlink_sent_bytes", "nvlink_received_bytes"}
_PCIE = {
    "pcie_sent_bytes": pynvml.NVML_PCIE_UTIL_TX_BYTES,
    "pcie_received_bytes": pynvml.NVML_PCIE_UTIL_RX_BYTES,
}
_ACTIVITY = {
    "utilization": (pynvml.NVML_GPU_UTILIZATION_SAMPLES, "gpu"),
    "mem_activity": (pynvml.NVML_MEMORY_UTILIZATION_SAMPLES, "memory"),
}
# Bits of nvmlClocksEventReasons. Being idle (0x1) slows no work, so it is left out.
_THROTTLES = {
    "throttled_by_power": 0x4 | 0x80 | 0x200,
    "throttled_by_heat": 0x20 | 0x40,
    "throttled_by_hardware": 0x8 | 0x400,
    "throttled_by_setting": 0x2 | 0x10 | 0x100,
}


class NvidiaCard(Card):
    """A card or a MIG slice. Until it is described, only its processes are asked for."""

    def __init__(self, device: Device) -> None:
        self.problems: dict[str, str] = {}
        self.is_slice = device.parent is not None
        self._gpu: Gpu | None = None
        self._energy_source: str | None = None
        self._device = device
        self._card = device.card
        self._energy_mj: int | None = None
        self._power_w: float | None = None
        self._pcie_per_s: Reading = {}
        self._pcie_age_s = _PCIE_INTERVAL_S
        self._gpm_samples: list[Any] = []
        self._gpm_primed = False
        # The timestamp of the driver's newest sample so far, for each kind.
        self._seen_us: dict[int, int] = {}

    def describe(self, number: int) -> Gpu:
        if self._gpu is None:
            self._gpu, self._gpm_samples = _inventory(self._device), self._start_gpm()
            address = pci_address(self._gpu.minor)
            self._gpu = self._gpu._replace(vendor=NVIDIA.name, pci_address=address)
        return self._gpu._replace(gpu=number, energy_source=self._energy_source)

    def processes(self) -> list[CardProcess]:
        computing, clients = self._device.get("ComputeRunningProcesses"), self._list("MPSCompute")
        working, served = {p.pid for p in (*clients, *computing)}, {p.pid for p in clients}
        return [
            CardProcess(p.pid, _size(p.usedGpuMemory), p.pid not in working, p.pid in served)
            for p in (*self._list("Graphics"), *clients, *computing)
        ]

    def busy_by_process(self, since_us: int) -> list[tuple[int, float]] | None:
        try:
            samples = self._device.get("ProcessUtilization", since_us)
        except NvmlError as error:
            if error.code == NOT_FOUND:
                return None
            raise
        return [(each.pid, each.smUtil) for each in samples if each.pid and each.smUtil <= 100]

    def read(self, dt_s: float, since_us: int) -> Reading:
        card = self._card
        values = self._attempt("SM activity", self._gpm) if self._gpm_samples else {}
        if not self._device.parent:
            # The driver's samples outrank GPM, so that cards with and without it can be compared.
            values |= self._attempt("utilization", lambda: self._sampled_activity(dt_s))
            if not values.keys() >= _ACTIVITY.keys():
                values = self._attempt("utilization", self._latest_activity) | values
            if not values.keys() >= _PCIE.keys():
                values |= self._attempt("PCIe traffic", lambda: self._pcie(dt_s))
        elif not self._gpm_samples:
            self.problems["utilization"] = "this card measures none for a MIG slice"
        for name in _TRAFFIC & values.keys():
            values[name] *= dt_s
        values |= self._attempt("memory", self._memory)
        values |= self._attempt("power", lambda: {"power_w": card.get("PowerUsage") / 1000})
        values |= self._attempt("energy", lambda: self._energy(dt_s, values.get("power_w")))
        values |= self._attempt("temperature", self._temperature)
        values |= self._attempt("clocks", self._clocks)
        values |= self._attempt("throttling", self._throttles)
        for name, value in list(values.items()):
            most = _MOST_SHARE if GPUS.metrics[name].unit is SHARE else _LARGEST_VALUE
            if not 0 <= value <= most:
                self.problems.setdefault(name, "the driver gave an impossible value")
                del values[name]
        return values

    def _list(self, kind: str) -> list[Any]:
        return list(_either(lambda: self._device.get(f"{kind}RunningProcesses"), list))

    def _attempt(self, what: str, read: Callable[[], Reading]) -> Reading:
        try:
            return read()
        except NvmlError as error:
            self.problems.setdefault(what, str(error))
            return {}

    def _sampled_activity(self, dt_s: float) -> Reading:
        """The means of the driver's new samples. Empty unless it has some of each kind."""
        found = {name: self._new_percents(kind, dt_s) for name, (kind, _) in _ACTIVITY.items()}
        if not all(found.values()):
            return {}
        return {name: sum(each) / len(each) / 100 for name, each in found.items()}

    def _new_percents(self, kind: int, dt_s: float) -> list[int]:
        """The samples since the last call. The driver wants one of its own timestamps, or 0."""
        seen_us = self._seen_us.get(kind, 0)
        try:
            _, samples = self._card.get("Samples", kind, seen_us)
        except NvmlError as error:
            if error.code not in (NOT_FOUND, *UNSUPPORTED):
                raise
            return []
        newest_us = max((each.timeStamp for each in samples), default=seen_us)
        self._seen_us[kind] = newest_us
        # The first answer is the driver's whole buffer, which reaches back to before the job.
        after_us = seen_us or newest_us - dt_s * 1e6
        return [each.sampleValue.uiVal for each in samples if each.timeStamp > after_us]

    def _latest_activity(self) -> Reading:
        rates = self._card.get("UtilizationRates")
        return {name: getattr(rates, field) / 100 for name, (_, field) in _ACTIVITY.items()}

    def _pcie(self, dt_s: float) -> Reading:
        self._pcie_age_s += dt_s
        if self._pcie_age_s >= _PCIE_INTERVAL_S or not self._pcie_per_s:
            self._pcie_per_s = {}
            self._pcie_age_s = 0
            self._pcie_per_s = {
                name: self._card.get("PcieThroughput", way) * 1024 for name, way in _PCIE.items()
            }
        return self._pcie_per_s

    def _memory(self) -> Reading:
        # The first version counts what the driver reserves for itself as used.
        memory = _either(
            lambda: self._device.get("MemoryInfo", pynvml.nvmlMemory_v2),
            lambda: self._device.get("MemoryInfo"),
        )
        return {"mem_bytes": memory.used}

    def _energy(self, dt_s: float, power_w: float | None) -> Reading:
        """The rise of the energy counter, or power times time if it is missing or was reset."""
        before_mj = self._energy_mj
        self._energy_mj = None
        before_w = self._power_w
        self._power_w = power_w
        try:
            self._energy_mj = now_mj = self._card.get("TotalEnergyConsumption")
            if before_mj is not None and now_mj >= before_mj:
                self._energy_source = "counter"
                return {"energy_j": (now_mj - before_mj) / 1000}
        except NvmlError:
            if power_w is None:
                raise
        if power_w is None:
            return {}
        self._energy_source = self._energy_source or "power"
        return {"energy_j": (power_w + (before_w or power_w)) / 2 * dt_s}

    def _temperature(self) -> Reading:
        degrees = _either(
            lambda: self._card.get("TemperatureV", pynvml.NVML_TEMPERATURE_GPU),
            lambda: self._card.get("Temperature", pynvml.NVML_TEMPERATURE_GPU),
        )
        return {"temperature_c": max(degrees, 0)}

    def _clocks(self) -> Reading:
        kinds = {"sm_clock_hz": pynvml.NVML_CLOCK_SM, "mem_clock_hz": pynvml.NVML_CLOCK_MEM}
        return {name: self._card.get("ClockInfo", kind) * 1e6 for name, kind in kinds.items()}

    def _throttles(self) -> Reading:
        reasons = _either(
            lambda: self._card.get("CurrentClocksEventReasons"),
            lambda: self._card.get("CurrentClocksThrottleReasons"),
        )
        return {name: float(bool(reasons & bits)) for name, bits in _THROTTLES.items()}

    def _start_gpm(self) -> list[Any]:
        """Allocate two buffers for GPM's samples, if the card has GPM, as Hopper and later do."""
        call = self._device.nvml.call
        try:
            if call("GpmQueryDeviceSupport", self._card.handle).isSupportedDevice:
                return [call("GpmSampleAlloc") for _ in range(2)]
        except NvmlError as error:
            if error.code not in UNSUPPORTED:
                self.problems["SM activity"] = str(error)
        return []

    def _gpm(self) -> Reading:
        device, call = self._device, self._device.nvml.call
        primed = self._gpm_primed
        self._gpm_primed = False
        self._gpm_samples.reverse()
        old, new = self._gpm_samples
        if device.parent:
            call("GpmMigSampleGet", self._card.handle, device.get("GpuInstanceId"), new)
        else:
            call("GpmSampleGet", device.handle, new)
        self._gpm_primed = True
        if not primed:
            return {}
        query = pynvml.c_nvmlGpmMetricsGet_t()
        query.version = pynvml.NVML_GPM_METRICS_GET_VERSION
        query.numMetrics = len(_GPM)
        query.sample1 = old
        query.sample2 = new
        for metric, (number, _) in zip(query.metrics, _GPM.values(), strict=False):
            metric.metricId = number
        call("GpmMetricsGet", query)
        values = {
            name: metric.value * factor
            for metric, (name, (_, factor)) in zip(query.metrics, _GPM.items(), strict=False)
            if metric.nvmlReturn == pynvml.NVML_SUCCESS
        }
        # The card renews its counters about ten times a second. Between two renewals even a busy
        # card has shares of 0, and one that is 0 / 0. Its traffic comes with the next sample.
        if any(map(math.isnan, values.values())):
            return {name: 0.0 for name in values if name in _TRAFFIC}
        return values


def _either(newer: Callable[[], Any], older: Callable[[], Any]) -> Any:
    try:
        return newer()
    except NvmlError as error:
        if error.code not in (*UNSUPPORTED, pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH):
            raise
    return older()


def _inventory(device: Device) -> Gpu:
    def system(what: str) -> Any:
        try:
            return device.nvml.call(f"SystemGet{what}")
        except NvmlError:
            return None

    card, cuda = device.card, system("CudaDriverVersion")
    memory = device.get_if_known("MemoryInfo")
    limit_mw = card.get_if_known("EnforcedPowerLimit")
    clock_mhz = card.get_if_known("MaxClockInfo", pynvml.NVML_CLOCK_SM)
    # A slice is named like `NVIDIA A100-SXM4-40GB MIG 1g.5gb`.
    profile = (device.get_if_known("Name") or "").partition("MIG ")[2] if device.parent else None
    return Gpu(
        gpu=0,
        uuid=device.uuid,
        model=card.get_if_known("Name"),
        minor=card.get_if_known("MinorNumber"),
        mig_profile=profile or None,
        mem_bytes=memory.total if memory and memory.total <= _LARGEST_VALUE else None,
        power_limit_w=limit_mw / 1000 if limit_mw else None,
        max_sm_clock_hz=clock_mhz * 1e6 if clock_mhz else None,
        driver=system("DriverVersion"),
        cuda=f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None,
    )


def _size(used_bytes: int | None) -> int | None:
    return used_bytes if used_bytes is None or used_bytes <= _LARGEST_VALUE else None


def pci_address(minor: int | None, proc: str = "/proc") -> str | None:
    return next((card.pci_address for card in listed_cards(proc) if card.minor == minor), None)
