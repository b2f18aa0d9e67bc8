"""Which core, NUMA node and socket each CPU and each PCI device belongs to."""

import functools

from slurm_profile.collectors.kernel_files import read_bytes, read_number, read_text
from slurm_profile.collectors.machine import cpus_in
from slurm_profile.system.files import list_folder


@functools.cache
def sockets(sys: str = "/sys") -> tuple[dict[int, int], dict[int, int]]:
    """The socket of each NUMA node that has CPUs, and the NUMA node of each CPU."""
    system = f"{sys}/devices/system"
    of_nodes: dict[int, int] = {}
    nodes: dict[int, int] = {}
    for node in cpus_in(read_text(f"{system}/node/has_cpu")):
        cpus = cpus_in(read_text(f"{system}/node/node{node}/cpulist"))
        if (socket := socket_of(min(cpus, default=0), sys)) is None:
            return {}, {}
        of_nodes[node] = socket
        nodes |= dict.fromkeys(cpus, node)
    return of_nodes, nodes


@functools.cache
def socket_of(cpu: int, sys: str = "/sys") -> int | None:
    return read_number(f"{sys}/devices/system/cpu/cpu{cpu}/topology/physical_package_id")


@functools.cache
def core_of(cpu: int, sys: str = "/sys") -> int:
    """A CPU's core, under the number of its first CPU. `core_id` repeats on each socket."""
    siblings = f"{sys}/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"
    return min(cpus_in(read_text(siblings)), default=cpu)


def place_of_device(address: str | None, sys: str = "/sys") -> tuple[int | None, int | None]:
    """A PCI device's NUMA node and socket. Both are None if the firmware does not say."""
    node = read_number(f"{sys}/bus/pci/devices/{address}/numa_node") if address else None
    return node, None if node is None else sockets(sys)[0].get(node)


def thread_stats(pid: int, proc: str = "/proc", most: int | None = None) -> dict[int, list[bytes]]:
    """The fields of each thread's `stat`, from its state on."""
    tasks = f"{proc}/{pid}/task"
    found = {
        int(name): read_bytes(f"{tasks}/{name}/stat").rpartition(b") ")[2].split(None, 37)
        for name in list_folder(tasks)[:most]
    }
    return {thread: fields for thread, fields in found.items() if len(fields) > 36}


def last_cpu(fields: list[bytes]) -> int:
    """The CPU on which a thread last ran, from its fields in `thread_stats`."""
    return int(fields[36])
