"""The cluster's partitions: their nodes, and what a job may ask of them."""

import math
import os
import re
import shutil
from collections import Counter
from typing import NamedTuple

from slurm_profile.errors import ProfjobError
from slurm_profile.slurm.calls import client
from slurm_profile.slurm.config.node_types import gives_whole_nodes, node_type
from slurm_profile.system.programs import run_bounded
from slurm_profile.text.durations import parse_slurm_time
from slurm_profile.text.units import MIB, parse_count, parse_slurm_memory, show_bytes, show_duration
from slurm_profile.text.words import counted

_TIMEOUT_S = 30
# What the commands say where they are installed, but belong to no cluster.
_NO_CLUSTER = ("configuration source", "process configuration file")


class NoAnswer(ProfjobError):
    """There is a cluster, but its controller does not answer."""


class NodeKind(NamedTuple):
    nodes: int
    cpus: int
    mem_bytes: int
    gpus: int
    threads_per_core: int = 1


class Partition(NamedTuple):
    """A partition's nodes and limits. None is no limit."""

    name: str
    kinds: tuple[NodeKind, ...] = ()
    is_default: bool = False
    is_up: bool = True
    whole_nodes: bool = False
    min_nodes: int = 1
    max_nodes: int | None = None
    max_time_s: float | None = None
    max_mem_per_cpu_bytes: int | None = None

    @property
    def threads_per_core(self) -> int:
        """How many of its CPUs make a core."""
        return max(self.kinds).threads_per_core if self.kinds else 1

    @property
    def cpus(self) -> int:
        """The CPUs of the partition's commonest kind of node."""
        return max(self.kinds).cpus if self.kinds else 0

    @property
    def gpus(self) -> int:
        return max((kind.gpus for kind in self.kinds), default=0)

    def refusal(
        self, nodes: int, cpus: int = 1, gpus: int = 0, mem_bytes: int = 0, time_s: float = 0
    ) -> str | None:
        """Why the partition can't run such a job, as words to follow its name. None if it can.

        `cpus`, `gpus` and `mem_bytes` are for each node.
        """
        kinds = self.kinds
        if not (self.is_up and kinds):
            return "takes no jobs at present"
        for field, wanted in (("cpus", cpus), ("gpus", gpus), ("mem_bytes", mem_bytes)):
            most = max(getattr(kind, field) for kind in kinds)
            if most < wanted:
                shown = (
                    counted(most, field[:3].upper()) if field != "mem_bytes" else show_bytes(most)
                )
                return f"offers {shown} on a node" if most else "has no GPUs"
            kinds = tuple(kind for kind in kinds if getattr(kind, field) >= wanted)
        most = sum(kind.nodes for kind in kinds)
        most = min(most, self.max_nodes or most)
        if nodes > most:
            return f"offers at most {counted(most, 'node')}"
        if nodes < self.min_nodes:
            return f"takes jobs of at least {counted(self.min_nodes, 'node')}"
        if self.max_time_s and time_s > self.max_time_s:
            return f"stops a job after {show_duration(self.max_time_s)}"
        return None


def read_partitions() -> dict[str, Partition] | None:
    """Ask Slurm for the partitions. None where there is no Slurm. Raises `NoAnswer`."""
    conf = os.environ.get("SLURM_CONF")
    if not shutil.which("scontrol") or (conf and not os.path.exists(conf)):
        return None
    env = {k: v for k, v in os.environ.items() if not k.startswith(("SINFO_", "SCONTROL_"))}
    shown = run_bounded(["scontrol", "--oneliner", "show", "partition"], _TIMEOUT_S, env)
    if shown and shown.status and any(text in shown.errors for text in _NO_CLUSTER):
        return None
    nodes = shown and run_bounded(["sinfo", "-hNa", "-o", "%R|%c|%m|%G|%z"], _TIMEOUT_S, env)
    if not (shown and nodes) or shown.status or nodes.status:
        done = nodes or shown
        said = client.last_error(done.errors) if done else ""
        raise NoAnswer(f"Slurm does not answer{f' ({said})' if said else ''}")
    return parse_partitions(shown.output, nodes.output)


def parse_partitions(limits: str, nodes: str) -> dict[str, Partition]:
    """Read scontrol's `limits` and sinfo's `nodes`, which has a line per node and partition."""
    counts = Counter(tuple(line.strip().split("|")) for line in nodes.splitlines())
    found = {}
    for line in limits.splitlines():
        field = dict(re.findall(r"(\w+)=(\S*)", line))
        if name := field.get("PartitionName"):
            kinds = (
                node_kind(n, row, field) for row, n in counts.items() if row[0] == name and row[3:]
            )
            found[name] = Partition(
                name=name,
                kinds=tuple(kinds),
                is_default=field.get("Default") == "YES",
                is_up=field.get("State", "UP") == "UP",
                whole_nodes=gives_whole_nodes({key.lower(): value for key, value in field.items()}),
                min_nodes=parse_count(field.get("MinNodes")) or 1,
                max_nodes=parse_count(field.get("MaxNodes")),
                max_time_s=parse_slurm_time(field.get("MaxTime", "")),
                max_mem_per_cpu_bytes=parse_slurm_memory(field.get("MaxMemPerCPU", ""))
                or node_type(name, None).max_mem_per_cpu_bytes,
            )
    return found


def node_kind(nodes: int, row: tuple[str, ...], limit: dict[str, str]) -> NodeKind:
    """Read sinfo's `row` for a kind of node, within the partition's settings in `limit`."""

    def capped(text: str, key: str) -> int:
        return min(filter(None, (parse_count(text), parse_count(limit.get(key)))), default=1)

    cpus = capped(row[1], "MaxCPUsPerNode")
    mem_mib = capped(row[2], "MaxMemPerNode")
    # As in `gpu:a100:4(S:0-1),shard:8`.
    items = (item.split(":") for item in re.sub(r"\(.*?\)", "", row[3]).split(","))
    gpus = sum(parse_count(item[-1]) or 1 for item in items if item[0] == "gpu")
    # Sockets, cores and threads. A site may count only the cores as CPUs.
    counts = [parse_count(text) or 0 for text in "".join(row[4:]).split(":")]
    threads = (parse_count(row[1]) or 0) // (math.prod(counts[:2]) or math.inf) if counts[2:] else 1
    # A site that does not track memory leaves it at 1 MiB.
    mem_bytes = mem_mib * MIB if mem_mib > 1 else 1 << 62
    return NodeKind(nodes, cpus, mem_bytes, gpus, int(max(min(threads, counts[-1]), 1)))
