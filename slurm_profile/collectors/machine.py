"""The node's inventory."""

import os

from slurm_profile.collectors.kernel_files import read_bytes, read_pairs, read_text
from slurm_profile.system.files import list_folder


def read_machine(proc: str = "/proc", sys: str = "/sys", etc: str = "/etc") -> dict[str, str]:
    """What can be read of the hardware and the system. What can't is left out."""
    # Only the first processor: on a large node the whole file takes tens of milliseconds.
    first = os.fsdecode(read_bytes(f"{proc}/cpuinfo")).partition("\n\n")[0]
    cpu = _fields(first, ":")
    folder = f"{sys}/devices/system/cpu"
    cpus = len(cpus_in(read_text(f"{folder}/online")))
    cpus = cpus or sum(name[3:].isdigit() for name in list_folder(folder))
    threads = len(cpus_in(read_text(f"{folder}/cpu0/topology/thread_siblings_list")))
    found = {
        "cpu_model": cpu.get("model name") or cpu.get("cpu") or _arm_model(cpu),
        "cpus": cpus,
        "cores": threads and cpus // threads,
        "threads_per_core": threads,
        "mem_bytes": read_pairs(f"{proc}/meminfo").get("MemTotal", 0) * 1024,
        "os": _fields(read_text(f"{etc}/os-release"), "=").get("PRETTY_NAME", "").strip("\"'"),
        "kernel": read_text(f"{proc}/sys/kernel/osrelease"),
        "architecture": os.uname().machine,
    }
    return {key: str(value) for key, value in found.items() if value}


def _fields(text: str, separator: str) -> dict[str, str]:
    rows = (line.partition(separator) for line in text.splitlines())
    return {key.strip(): value.strip() for key, _, value in rows}


def _arm_model(cpu: dict[str, str]) -> str | None:
    if "CPU part" not in cpu:
        return None
    return f"Arm (implementer {cpu.get('CPU implementer')}, part {cpu['CPU part']})"


def cpus_in(cpu_list: str) -> list[int]:
    """The numbers that a list such as `0-3,8` names."""
    ranges = (part.partition("-") for part in cpu_list.split(",") if part)
    return [n for low, _, high in ranges for n in range(int(low), int(high or low) + 1)]
