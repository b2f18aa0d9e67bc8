"""What Slurm's settings files say of a node in a partition: its cores, memory and GPUs."""

import contextlib
import functools
import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from slurm_profile.slurm.config.conf_files import find_slurm_conf, read_lines
from slurm_profile.slurm.hostlist import expand_hosts
from slurm_profile.text.durations import parse_time_limit
from slurm_profile.text.units import parse_count, parse_slurm_memory

_Entry = dict[str, str]
# Slurm sorts GPUs by device file, and then by their links, which follow PCI order. These ways of
# `AutoDetect` find links, and `nvidia` finds none. `full` tries `nvml` first.
_FINDS_LINKS = ("nvml", "rsmi", "full")


class NodeType(NamedTuple):
    """A kind of node, where None is unknown or no limit.

    `threads_per_core` is how many of Slurm's CPUs make a core.
    """

    cluster: str | None = None
    cpus: int | None = None
    threads_per_core: int | None = None
    whole_nodes: bool = False
    default_mem_per_cpu_bytes: int | None = None
    max_mem_per_cpu_bytes: int | None = None
    shares_gpus: bool = False
    max_time_s: float | None = None
    max_mem_bytes: int | None = None
    # Slurm holds jobs to the sum of their processes' resident sizes, where shared pages repeat.
    kills_by_rss: bool = False


def node_type(partition: str | None, node: str | None) -> NodeType:
    """The type of `node` in a partition, or without a `node` that of the partition's first."""
    return _node_type(find_slurm_conf(), partition, node)


def slurmd_spool(node: str) -> str:
    """The folder in which a node's slurmd keeps its jobs' scripts."""
    file = find_slurm_conf()
    site = _sections(file)[0] if file else {}
    folder = site.get("slurmdspooldir", "/var/spool/slurmd")
    return folder.replace("%n", node).replace("%h", os.uname().nodename.partition(".")[0])


def gives_whole_nodes(partition: Mapping[str, str]) -> bool:
    """Whether a partition's settings, with keys in lower case, give jobs whole nodes.

    `Exclusive=` is the spelling of Slurm 26.05.
    """
    older = partition.get("oversubscribe", partition.get("shared", "")).upper() == "EXCLUSIVE"
    return older or partition.get("exclusive", "").upper() in ("NODE", "TOPO")


def gpu_minors(node: str) -> list[int] | None:
    """The device numbers of the node's GPUs, in Slurm's order. None if that is PCI order.

    It is empty where Slurm goes by device files, but gres.conf does not list them.
    """
    slurm_conf = find_slurm_conf()
    lines = _entries(os.path.join(os.path.dirname(slurm_conf), "gres.conf")) if slurm_conf else []
    ours = [line for line in lines if "nodename" not in line or node in _hosts(line["nodename"])]
    own_first = sorted(ours, key=lambda line: "nodename" not in line)
    detection = next((line["autodetect"] for line in own_first if "autodetect" in line), "")
    gpus = [line for line in ours if line.get("name") == "gpu"]
    if detection.lower() in _FINDS_LINKS or any("links" in line for line in gpus):
        return None
    files = (file for line in gpus for file in _hosts(line.get("file", "")))
    minors = (parse_count(file[len(file.rstrip("0123456789")) :]) for file in files)
    return sorted(minor for minor in minors if minor is not None)


def partitions_with_nodes() -> dict[str, tuple[_Entry, list[_Entry]]]:
    """Each partition's settings, and those lines of its nodes that name a kind of GPU."""
    file = find_slurm_conf()
    _, nodes, partitions = _sections(file) if file else ({}, [], {})
    typed = [node for node in nodes if gpu_types(node)]
    if not typed:
        return {}
    found = {}
    for name, partition in partitions.items():
        listed = partition.get("nodes", "")
        is_all = listed.upper() == "ALL"
        own = [n for n in typed if is_all or not _hosts(listed).isdisjoint(_hosts(n["nodename"]))]
        found[name] = partition, own
    return found


def gpu_types(node: Mapping[str, str]) -> list[str]:
    """The kinds of GPU in a node's line: `a100` for `Gres=gpu:a100:4`, and none for `gpu:4`."""
    return re.findall(r"(?:^|,)gpu:(?!no_consume)([\w.+-]+):[1-9]", node.get("gres", ""))


def type_of_line(partition: str, node: Mapping[str, str]) -> NodeType:
    """The type of the nodes of one line, in a partition."""
    return node_type(partition, min(_hosts(node["nodename"]), default=None))


@functools.lru_cache(4096)
def _node_type(file: str | None, partition: str | None, node: str | None) -> NodeType:
    site, nodes, partitions = _sections(file) if file else ({}, [], {})
    limits = partitions.get(partition or "", {})
    names = {node} if node else _hosts(limits.get("nodes", ""))
    everywhere = not node and limits.get("nodes", "").upper() == "ALL"
    entry = next(
        (n for n in nodes if everywhere or not names.isdisjoint(_hosts(n["nodename"]))), {}
    )

    def per_cpu(kind: str) -> int | None:
        own = {f"{kind}mempercpu", f"{kind}mempernode"} & limits.keys()
        return parse_slurm_memory((limits if own else site).get(f"{kind}mempercpu", "")) or None

    cpus, threads = _cpus_and_threads(entry) if entry else (None, None)
    gres = {item.partition(":")[0] for item in entry.get("gres", "").split(",")}
    gathering = site.get("jobacctgatherparams", "").lower()
    return NodeType(
        cluster=site.get("clustername", "").lower() or None,
        cpus=cpus,
        threads_per_core=threads,
        whole_nodes=gives_whole_nodes(limits) or site.get("selecttype") == "select/linear",
        default_mem_per_cpu_bytes=per_cpu("def"),
        max_mem_per_cpu_bytes=per_cpu("max"),
        shares_gpus=bool(gres & {"shard", "mps"}),
        max_time_s=parse_time_limit(limits.get("maxtime", "")) or None,
        max_mem_bytes=_max_mem_bytes(entry, site | limits),
        kills_by_rss="overmemorykill" in gathering and "usepss" not in gathering,
    )


def _max_mem_bytes(node: _Entry, limits: _Entry) -> int | None:
    """The most memory that a job can have on a node."""
    sizes = (node.get("realmemory"), node.get("memspeclimit"), limits.get("maxmempernode"))
    real_bytes, kept_bytes, most_bytes = (parse_slurm_memory(size or "") or 0 for size in sizes)
    return min((size for size in (real_bytes - kept_bytes, most_bytes) if size > 0), default=None)


def _cpus_and_threads(node: _Entry) -> tuple[int, int]:
    """A node's CPUs, and how many make a core. A site may count threads as CPUs, or only cores."""

    def count(*keys: str) -> int:
        return next(filter(None, (parse_count(node.get(key)) for key in keys)), 0)

    threads = count("threadspercore") or 1
    cpus = count("cpus", "procs")
    sockets = count("sockets") or (count("boards") or 1) * count("socketsperboard")
    cores_per_socket = count("corespersocket") or 1
    if not cpus:
        return (sockets or 1) * cores_per_socket * threads, threads
    if not sockets:
        return cpus, threads
    return cpus, max(min(cpus // (sockets * cores_per_socket), threads), 1)


@functools.lru_cache(4)
def _sections(file: str) -> tuple[_Entry, list[_Entry], dict[str, _Entry]]:
    """The site's settings, its lines of nodes and its partitions, with their defaults."""
    site: _Entry = {}
    found: dict[str, list[_Entry]] = {"nodename": [], "partitionname": []}
    defaults: dict[str, _Entry] = {kind: {} for kind in found}
    for line in _entries(file):
        kind = next(iter(line))
        if kind not in found:
            site |= line
        elif line[kind].upper() == "DEFAULT":
            defaults[kind] |= line
        else:
            found[kind].append(defaults[kind] | line)
    return site, found["nodename"], {p["partitionname"]: p for p in found["partitionname"]}


def _entries(file: str) -> list[_Entry]:
    try:
        return [dict(line) for line in read_lines(file) if line]
    except OSError:
        return []


@functools.lru_cache(1024)
def _hosts(text: str) -> frozenset[str]:
    with contextlib.suppress(ValueError):
        return frozenset(expand_hosts(text))
    return frozenset()
