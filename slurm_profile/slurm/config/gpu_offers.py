"""The kinds of GPU that slurm.conf offers to a job's request, in any partition."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from slurm_profile.slurm.config.node_types import (
    NodeType,
    gpu_types,
    partitions_with_nodes,
    type_of_line,
)
from slurm_profile.slurm.environment import Request
from slurm_profile.system.gpu_models import model_in
from slurm_profile.text.units import parse_count

_Settings = Mapping[str, str]
# Nodes that are listed in such a state run no jobs.
_AWAY = ("DOWN", "DRAIN", "FAIL", "FAILING", "FUTURE")
# What these allow a job can't be told from slurm.conf: the user's groups, and the limits of a QOS.
# So another partition must leave each at this default, or set it as the job's own does.
_DEFAULTS = {
    "allowgroups": "ALL",
    "allocnodes": "ALL",
    "qos": "N/A",
    "preemptmode": "OFF",
    "hidden": "NO",
    "rootonly": "NO",
    "reqresv": "NO",
    "state": "UP",
}


class GpuOffer(NamedTuple):
    """Slurm's name for a kind of GPU in a partition. `model` is empty if nothing names the card."""

    partition: str
    type: str
    model: str


def offers_in(request: Request) -> list[GpuOffer]:
    """The offers that were recorded with a request."""
    words = (word.rsplit(":", 2) for word in (request.gpu_offers or "").split())
    return [GpuOffer(*fields) for fields in words if len(fields) == len(GpuOffer._fields)]


def offers_for(request: Request) -> str | None:
    """The text of `Request.gpu_offers`: the kinds on whose nodes the same request could run."""
    partitions = partitions_with_nodes()
    if request.partition not in partitions:
        return None
    own, _ = partitions[request.partition]
    offers = []
    for name, (partition, nodes) in partitions.items():
        if name != request.partition and not _admits(partition, own, request):
            continue
        for node in nodes:
            is_away = node.get("state", "").upper() in _AWAY
            if not is_away and _fits(request, type_of_line(name, node), partition):
                offers += [GpuOffer(name, kind, _model(kind, node)) for kind in gpu_types(node)]
    return " ".join(":".join(offer) for offer in dict.fromkeys(offers)) or None


def _model(kind: str, node: _Settings) -> str:
    """The card's model. A slice's name often lacks it, and the node's other names may have it."""
    others = " ".join(node.get(key, "") for key in ("gres", "feature", "features"))
    model = model_in(kind) or model_in(others)
    return model.name if model else ""


def _admits(partition: _Settings, own: _Settings, request: Request) -> bool:
    """Whether a partition takes the job, as far as slurm.conf tells. `own` did take it."""
    for key, default in _DEFAULTS.items():
        if partition.get(key, default).upper() not in (default, own.get(key, default).upper()):
            return False
    has_account = _allows(partition, "accounts", request.account)
    return has_account and _allows(partition, "qos", request.qos)


def _allows(partition: _Settings, kind: str, name: str | None) -> bool:
    allowed = partition.get(f"allow{kind}", "all").lower().split(",")
    if allowed != ["all"]:
        return name is not None and name.lower() in allowed
    if denied := partition.get(f"deny{kind}"):
        return name is not None and name.lower() not in denied.lower().split(",")
    return True


def _fits(request: Request, node: NodeType, partition: _Settings) -> bool:
    """Whether a job of one node is within the limits, and would hold no more than it does."""
    if node.whole_nodes and not request.whole_nodes:
        return False
    if (parse_count(partition.get("minnodes")) or 0) > 1:
        return False
    cpus = request.cpus or 1
    mem_bytes = request.mem_bytes or 0
    needs_and_limits = (
        (cpus, node.cpus),
        (cpus, parse_count(partition.get("maxcpuspernode"))),
        (mem_bytes, node.max_mem_bytes),
        (mem_bytes / cpus, node.max_mem_per_cpu_bytes),
        (request.time_limit_s or math.inf, node.max_time_s),
    )
    return all(limit is None or need <= limit for need, limit in needs_and_limits)
