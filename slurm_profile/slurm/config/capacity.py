"""How many cores and GPUs the cluster has now, whether its nodes are up or not."""

from collections.abc import Container
from typing import NamedTuple

from slurm_profile.slurm.calls import client
from slurm_profile.slurm.config.node_types import node_type
from slurm_profile.slurm.config.partitions import node_kind


class Node(NamedTuple):
    cores: int
    gpus: int
    partitions: set[str]


class Capacity(NamedTuple):
    cluster: str | None
    nodes: dict[str, Node]

    @property
    def partitions(self) -> set[str]:
        return {name for node in self.nodes.values() for name in node.partitions}

    def of(self, partitions: Container[str] = ()) -> tuple[int, int]:
        """The cores and GPUs of these partitions, or of all. A node in several counts once."""
        nodes = [
            node
            for node in self.nodes.values()
            if not partitions or any(each in partitions for each in node.partitions)
        ]
        return sum(node.cores for node in nodes), sum(node.gpus for node in nodes)


def read_capacity() -> Capacity | None:
    """Ask Slurm for the cluster's nodes. None if it can't be asked."""
    nodes: dict[str, Node] = {}
    for line in (client.run(["sinfo", "-hNa", "-o", "%N|%R|%c|%m|%G|%z"]) or "").splitlines():
        name, *row = line.strip().split("|")
        if row[3:]:
            kind = node_kind(1, tuple(row), {})
            node = Node(kind.cpus // kind.threads_per_core, kind.gpus, set())
            nodes.setdefault(name, node).partitions.add(row[0])
    return Capacity(node_type(None, None).cluster, nodes) if nodes else None
