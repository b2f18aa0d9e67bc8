"""One AMD GPU's figures. A file that is missing or refused leaves its figure unknown."""

import os
from typing import NamedTuple

from slurm_profile.collectors.base import Reading
from slurm_profile.collectors.gpu.interface import CardProcess, GpuError
from slurm_profile.collectors.kernel_files import read_number, read_text
from slurm_profile.model.recording import Gpu
from slurm_profile.system.files import list_folder
from slurm_profile.system.gpu_vendors import AMD
from slurm_profile.text.units import MIB

# By PCI device id, for cards that do not say their name.
_MODELS = {"0x738c": "MI100", "0x7408": "MI250X", "0x740c": "MI250", "0x740f": "MI210"}
_MODELS |= {"0x74a0": "MI300A", "0x74a1": "MI300X"}
_WITH_CPU = "0x74a0"
# Each metric's file, and what turns that into the metric's unit.
_OF_CARD = {"utilization": ("gpu_busy_percent", 0.01), "mem_activity": ("mem_busy_percent", 0.01)}
_OF_SENSORS = {"sm_clock_hz": "freq1_input", "mem_clock_hz": "freq2_input"}
_AT_LIMIT = 0.98
# A process that only starts ROCm may take a little memory on every card that it sees.
_LEAST_BYTES = 16 * MIB


class Device(NamedTuple):
    """A GPU as KFD lists it. `minor` is that of its render node."""

    gpu_id: int
    address: str
    minor: int | None
    unique_id: int | None
    max_clock_mhz: int | None
    has_cpus: bool
    is_partition: bool = False

    @property
    def uuid(self) -> str | None:
        """Its name as `ROCR_VISIBLE_DEVICES` takes it."""
        return f"GPU-{self.unique_id:016x}" if self.unique_id else None


class AmdCard:
    """One AMD GPU. `board` has the addresses that share its meter, or none if that is unusable."""

    is_slice = False

    def __init__(self, device: Device, sys: str, board: tuple[str, ...]) -> None:
        self.problems: dict[str, str] = {}
        self._device = device
        self._sys = sys
        self._kfd = f"{sys}/class/kfd/kfd/proc"
        self._folder = f"{sys}/bus/pci/devices/{device.address}"
        self._sensors = self._sensors_of(device.address)
        # Of a board's two dies only one has a limit and a reading, which are those of both.
        meters = [self._sensors_of(address) for address in board if address]
        meters = [each for each in meters if len(board) == 1 or read_number(f"{each}/power1_cap")]
        self._meter = (
            meters[0] if len(meters) == 1 and all(board) and not device.is_partition else None
        )
        self._part = 1e-6 / (len(board) or 1)
        self._gpu = self._inventory()

    def describe(self, number: int) -> Gpu:
        return self._gpu._replace(gpu=number)

    def read(self, dt_s: float, since_us: int) -> Reading:
        if self._device.is_partition:
            self.problems["use and power"] = "the driver has them only for a card that is whole"
            return {}
        figures = {
            **{
                name: _scaled(f"{self._folder}/{file}", by) for name, (file, by) in _OF_CARD.items()
            },
            **{name: _scaled(f"{self._sensors}/{file}", 1) for name, file in _OF_SENSORS.items()},
            "mem_bytes": self._memory("used"),
        }
        if figures["utilization"] is None:
            self.problems.setdefault("use", "`gpu_busy_percent` can't be read")
        found = {name: value for name, value in figures.items() if value is not None}
        return found | self._power(dt_s) | self._heat()

    def processes(self) -> list[CardProcess]:
        """The processes that KFD lists. /proc's `fdinfo` lacks ROCm's work."""
        if not os.path.isdir(self._kfd):
            raise GpuError("this driver does not list them")
        found, gpu_id = [], self._device.gpu_id
        for pid in filter(str.isdecimal, list_folder(self._kfd)):
            size_bytes = read_number(f"{self._kfd}/{pid}/vram_{gpu_id}")
            queues = f"{self._kfd}/{pid}/queues"
            ours = (read_number(f"{queues}/{name}/gpuid") == gpu_id for name in list_folder(queues))
            if (size_bytes or 0) >= _LEAST_BYTES or any(ours):
                found.append(CardProcess(int(pid), size_bytes))
        return found

    def busy_by_process(self, since_us: int) -> list[tuple[int, float]] | None:
        """How many compute units each process fills at this moment."""
        file = f"stats_{self._device.gpu_id}/cu_occupancy"
        counts = [(p.pid, read_number(f"{self._kfd}/{p.pid}/{file}")) for p in self.processes()]
        if any(count is None for _, count in counts):
            raise GpuError("this driver does not say how busy each process is")
        return [(pid, float(count)) for pid, count in counts if count] or None

    def _inventory(self) -> Gpu:
        device, kind = self._device, read_text(f"{self._folder}/device")
        model = f"AMD Instinct {_MODELS[kind]}" if kind in _MODELS else f"AMD GPU {kind}".strip()
        # An address tells cards apart only within one node.
        uuid = device.uuid or f"PCI-{device.address.removeprefix('0000:')}@{os.uname().nodename}"
        limit_w = self._meter and _scaled(f"{self._meter}/power1_cap", self._part)
        size_bytes = None if device.is_partition else self._memory("total")
        return Gpu(
            gpu=0,
            uuid=f"{uuid}/{device.gpu_id}" if device.is_partition else uuid,
            model=read_text(f"{self._folder}/product_name") or model,
            minor=device.minor,
            mem_bytes=int(size_bytes or 0) or None,
            power_limit_w=limit_w or None,
            max_sm_clock_hz=device.max_clock_mhz and device.max_clock_mhz * 1e6,
            driver=read_text(f"{self._sys}/module/amdgpu/version") or os.uname().release,
            energy_source="power" if self._meter else None,
            vendor=AMD.name,
            pci_address=device.address,
            integrated=int(kind == _WITH_CPU or device.has_cpus),
        )

    def _memory(self, what: str) -> float | None:
        """Its `used` or `total` memory. A chip that has none of its own maps the node's."""
        kind = "vram" if read_number(f"{self._folder}/mem_info_vram_total") else "gtt"
        return read_number(f"{self._folder}/mem_info_{kind}_{what}")

    def _power(self, dt_s: float) -> Reading:
        """Its power and energy. Newer cards give the present power, older ones a brief mean."""
        files = (f"{self._meter}/power1_{name}" for name in ("average", "input") if self._meter)
        if not (power_w := next(filter(None, (_scaled(f, self._part) for f in files)), None)):
            return {}
        reading = {"power_w": power_w, "energy_j": power_w * dt_s}
        if limit_w := self._gpu.power_limit_w:
            reading["throttled_by_power"] = float(power_w >= _AT_LIMIT * limit_w)
        return reading

    def _heat(self) -> Reading:
        """The hottest of its edge, junction and memory, and whether any is at its limit."""
        pairs = [
            (now_c, _scaled(f"{self._sensors}/temp{n}_crit", 1e-3))
            for n in (1, 2, 3)
            if (now_c := _scaled(f"{self._sensors}/temp{n}_input", 1e-3))
        ]
        reading = {"temperature_c": max(now_c for now_c, _ in pairs)} if pairs else {}
        if hot := [now_c >= limit_c for now_c, limit_c in pairs if limit_c]:
            reading["throttled_by_heat"] = float(any(hot))
        return reading

    def _sensors_of(self, address: str) -> str:
        folder = f"{self._sys}/bus/pci/devices/{address}/hwmon"
        return f"{folder}/{min(list_folder(folder), default='')}"


def _scaled(path: str, factor: float) -> float | None:
    return None if (value := read_number(path)) is None else value * factor
