"""The share of a job's memory that lies on another socket than the threads that use it."""

import re
import time
from typing import NamedTuple

from slurm_profile.collectors.base import Collector, Reading, Target
from slurm_profile.collectors.budget import Budget
from slurm_profile.collectors.kernel_files import read_bytes
from slurm_profile.collectors.processes.tree import Member
from slurm_profile.collectors.topology import last_cpu, sockets, thread_stats
from slurm_profile.text.units import GIB

# Reading `numa_maps` walks a process's page tables, and keeps it from mapping memory meanwhile.
# So walks get this share of the job's time or CPU time, and none may take longer than this.
TIME_SHARE = 0.0001
LONGEST_WALK_S = 0.25
_WALK_S_PER_BYTE = 0.01 / GIB
_FIRST_WALKS_S = 0.05
# A walk's result holds until its process has grown or shrunk by the share `_RESIZED`. It is also
# repeated after `_REPEAT_S` of CPU time, since the kernel moves threads and pages.
_RESIZED = 0.25
_REPEAT_S = 30
_GROWING = 0.05
# The share is unknown unless walks cover this much of the job's memory.
_LEAST_KNOWN = 0.9


class _Walk(NamedTuple):
    """One process's remote share, and its size and CPU time when that was found."""

    share: float
    size_bytes: int
    cpu_s: float


def start(job: Target) -> Collector:
    return Numa(job.processes)


class Numa(Collector):
    """Follows where the pages of a job's processes lie. With one socket, nothing is read."""

    subject = "where its memory lies"

    def __init__(self, members: dict[int, Member], proc: str = "/proc", sys: str = "/sys") -> None:
        self._members = members
        self._proc = proc
        self._node_sockets, nodes = sockets(sys)
        self._cpu_sockets = {cpu: self._node_sockets[node] for cpu, node in nodes.items()}
        self._walks: dict[Member, _Walk] = {}
        self._sizes: dict[Member, int] = {}
        self._budget = Budget(LONGEST_WALK_S)
        self._read_s = time.monotonic()
        self._used_s = 0.0
        self._budget.left_s = _FIRST_WALKS_S

    def read(self) -> Reading:
        if (count := len(set(self._node_sockets.values()))) < 2:
            return {"numa_remote_share": 0.0} if count else {}
        sizes = {m: size for m in self._members.values() if (size := m.memory.held_bytes)}
        self._walks = {
            member: walk
            for member, walk in self._walks.items()
            if _is_alike(sizes.get(member, 0), walk.size_bytes)
        }
        self._walk_those_due(sizes)
        known_bytes = sum(sizes[member] for member in self._walks)
        if not known_bytes or known_bytes < _LEAST_KNOWN * sum(sizes.values()):
            return {}
        remote_bytes = sum(walk.share * sizes[member] for member, walk in self._walks.items())
        return {"numa_remote_share": remote_bytes / known_bytes}

    def _walk_those_due(self, sizes: dict[Member, int]) -> None:
        now_s, used_s = time.monotonic(), sum(member.cpu_s for member in sizes)
        self._budget.add(TIME_SHARE * max(now_s - self._read_s, used_s - self._used_s))
        self._read_s = now_s
        self._used_s = used_s
        walks = self._walks
        before = self._sizes
        self._sizes = sizes
        # A walk of one that is still growing would be out of date at once.
        steady = (m for m, size in sizes.items() if _is_alike(size, before.get(m, size), _GROWING))
        new = sorted((m for m in steady if m not in walks), key=lambda member: -sizes[member])
        for member in [*new, *(m for m in walks if m.cpu_s > walks[m].cpu_s + _REPEAT_S)]:
            if (cost_s := sizes[member] * _WALK_S_PER_BYTE) > LONGEST_WALK_S:
                continue
            if cost_s > self._budget.left_s:
                return
            with self._budget:
                # Moving it to the end keeps the oldest walks first.
                walks.pop(member, None)
                if (share := self._remote_share(member.pid)) is not None:
                    walks[member] = _Walk(share, sizes[member], member.cpu_s)

    def _remote_share(self, pid: int) -> float | None:
        """The share of a process's memory that is on another socket, without mapped files."""
        threads = thread_stats(pid, self._proc).values()
        near = {self._cpu_sockets.get(last_cpu(fields)) for fields in threads}
        remote_kib = all_kib = 0
        for line in read_bytes(f"{self._proc}/{pid}/numa_maps", whole=True).splitlines():
            if b" file=" not in line or re.search(rb" anon=| file=/(dev/|SYSV|memfd:)", line):
                for node, pages in re.findall(rb" N(\d+)=(\d+)", line):
                    kib = int(pages) * int(line.rpartition(b"=")[2])  # The size of a page is last.
                    socket = self._node_sockets.get(int(node))
                    all_kib += kib
                    if socket is not None and socket not in near:
                        remote_kib += kib
        return remote_kib / all_kib if all_kib and near else None


def _is_alike(size_bytes: int, before_bytes: int, share: float = _RESIZED) -> bool:
    return abs(size_bytes - before_bytes) <= share * before_bytes
