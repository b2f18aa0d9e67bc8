"""Counters of the whole node, which other jobs on it move too."""

import os
import time

from slurm_profile.collectors.base import Collector, Reading
from slurm_profile.collectors.kernel_files import (
    TICK_S,
    field_after,
    read_bytes,
    read_number,
    read_text,
)
from slurm_profile.system.files import list_folder

# InfiniBand ports count data in words of four bytes.
_IB_WORD_BYTES = 4


class Node(Collector):
    """The node's counters. Amounts count from the first reading, through wraps and resets.

    Readings within `fresh_s` of each other are the same one, so that a node's jobs share it.
    """

    subject = "the node"

    def __init__(self, proc: str = "/proc", sys: str = "/sys", fresh_s: float = 0) -> None:
        self._proc = proc
        self._fresh_s = fresh_s
        self._reading: Reading = {}
        self._cores: dict[int, float] = {}
        self._read_s = self._cores_read_s = -fresh_s
        self._last: dict[tuple[str, str], float] = {}
        self._amounts: Reading = {}
        self._interfaces = _real_interfaces(f"{sys}/class/net")
        # For each file that holds one counter: its column, its unit and where it wraps.
        self._files: dict[str, tuple[str, float, int | None]] = {}
        for card in list_folder(cards := f"{sys}/class/infiniband"):
            for port in list_folder(f"{cards}/{card}/ports"):
                for file, way in (("port_rcv_data", "received"), ("port_xmit_data", "sent")):
                    path = f"{cards}/{card}/ports/{port}/counters/{file}"
                    self._files[path] = (f"node_ib_{way}_bytes", _IB_WORD_BYTES, None)
        self._cray = f"{sys}/cray/pm_counters/energy"
        self._is_cray = os.path.exists(self._cray)
        for zone in list_folder(zones := f"{sys}/class/powercap"):
            # Other zones are parts of a package, or the same package again.
            name = read_text(f"{zones}/{zone}/name") if zone.startswith("intel-rapl:") else ""
            path = f"{zones}/{zone}/energy_uj"
            if name.startswith(("package", "dram")) and read_number(path) is not None:
                wraps_at = read_number(f"{zones}/{zone}/max_energy_range_uj")
                self._files[path] = ("node_energy_j", 1e-6, wraps_at)

    def read(self) -> Reading:
        if time.monotonic() - self._read_s >= self._fresh_s:
            self._reading = self._read()
            self._read_s = time.monotonic()
        return self._reading

    def read_cores(self) -> dict[int, float]:
        if time.monotonic() - self._cores_read_s >= self._fresh_s:
            self._cores = read_cores(self._proc)
            self._cores_read_s = time.monotonic()
        return self._cores

    def _read(self) -> Reading:
        self._read_iowait()
        for kind in ("cpu", "memory", "io"):
            if total_us := field_after(read_bytes(f"{self._proc}/pressure/{kind}"), b"total="):
                self._count(f"node_{kind}_pressure_s", "", int(total_us), 1e-6)
        for line in read_text(f"{self._proc}/net/dev").splitlines()[2:]:
            name, _, rest = line.strip().rpartition(":")
            if name in self._interfaces or (not self._interfaces and name != "lo"):
                words = rest.split()
                self._count("node_net_received_bytes", name, int(words[0]))
                self._count("node_net_sent_bytes", name, int(words[8]))
        for path, (column, unit, wraps_at) in self._files.items():
            if (value := read_number(path)) is not None:
                self._count(column, path, value, unit, wraps_at)
        if self._is_cray:  # Its line is `123 J`, which newer releases follow with `456 us`.
            joules, is_energy, _ = read_bytes(self._cray).partition(b" J")
            if is_energy and joules.isdigit():
                self._count("node_whole_energy_j", "", int(joules))
        load = read_bytes(f"{self._proc}/loadavg").split()[:1]
        return self._amounts | ({"node_load": float(load[0])} if load else {})

    def _read_iowait(self) -> None:
        words = read_bytes(f"{self._proc}/stat").partition(b"\n")[0].split()
        if len(words) > 5:
            self._count("node_iowait_s", "", int(words[5]), TICK_S)

    def _count(
        self, column: str, part: str, value: int, unit: float = 1, wraps_at: int | None = None
    ) -> None:
        step = value - self._last.get((column, part), value)
        if step < 0:  # After a reset, what passed since the last reading can't be known.
            step = step + wraps_at if wraps_at else 0
        self._last[column, part] = value
        self._amounts[column] = self._amounts.get(column, 0) + step * unit


def read_cores(proc: str = "/proc") -> dict[int, float]:
    """How long each core has been busy, whoever kept it so."""
    busy_s = {}
    for line in read_text(f"{proc}/stat").splitlines():
        name, *ticks = line.split(None, 8)
        if name.startswith("cpu") and name[3:].isdigit():
            user, nice, system, _, _, irq, soft_irq = map(int, ticks[:7])
            busy_s[int(name[3:])] = (user + nice + system + irq + soft_irq) * TICK_S
    return busy_s


def _real_interfaces(folder: str) -> set[str]:
    """The interfaces that have a device. Bonds, bridges and VLANs would count traffic twice."""
    return {name for name in list_folder(folder) if os.path.exists(f"{folder}/{name}/device")}
