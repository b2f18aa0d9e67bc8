"""The mounts on which a job has files open, what it moves on each, and the clients' counters."""

import contextlib
import math
import os
import time
from collections.abc import Sequence
from typing import Any

from slurm_profile.collectors.base import Collector, Reading, Readings
from slurm_profile.collectors.budget import Budget
from slurm_profile.collectors.file_systems.traffic import Traffic
from slurm_profile.collectors.processes.descriptors import End, ends_of, fleeting_file
from slurm_profile.collectors.processes.process import read_environment
from slurm_profile.collectors.processes.tree import Member
from slurm_profile.model import recording
from slurm_profile.model.recording import LUSTRE, NFS, FileSystem
from slurm_profile.system.mounts import Mount, mount_of, read_mounts
from slurm_profile.text.units import KIB

KINDS = {
    **dict.fromkeys(("nfs", "nfs4"), NFS),
    **dict.fromkeys(("tmpfs", "ramfs", "hugetlbfs"), recording.MEMORY),
    "lustre": LUSTRE,
    "gpfs": recording.GPFS,
    **dict.fromkeys(
        (
            *("beegfs", "ceph", "cifs", "smb3", "panfs", "wekafs", "dvs", "9p", "virtiofs", "afs"),
            *("fuse.glusterfs", "fuse.ceph-fuse", "fuse.sshfs", "fuse.daos", "fuse.quobyte"),
        ),
        recording.NETWORK,
    ),
}
# Looks, and readings of the clients, each get this much CPU time whenever the job's age doubles,
# and at least this share of the time. So where they are slow, they are still spread over the run.
_ALLOWANCE_S, _TIME_SHARE = 0.03, 0.00005
_WORTH_BYTES, _MOST_PROCESSES, _MOST_MOUNTS = 16 * KIB, 16, 12
# A file server makes `open` and `close` slow, and a descriptor shows only between the two. So where
# a client is this busy, it is watched for longer: some milliseconds.
_GLIMPSES, _MORE_GLIMPSES, _BUSY_OPERATIONS_PER_S = 24, 1000, 20
_OWN = ("file_read_bytes", "file_written_bytes", "home_bytes", "small_files")


class FileSystems(Collector):
    subject = "its file systems"

    def __init__(self, members: dict[int, Member], proc: str = "/proc", sys: str = "/sys") -> None:
        self._members, self._proc, self._sys = members, proc, sys
        self._mounts = {mount.id: mount for mount in read_mounts(f"{proc}/self")}
        self._traffic: dict[Member, Traffic] = {}
        self._used: dict[str, tuple[Mount, Reading]] = {}
        self._home: str | None = None
        self._looks, self._asks = Budget(_ALLOWANCE_S), Budget(_ALLOWANCE_S)
        self._read_s = time.monotonic()
        self._born_s, self._looked_cpu_s = self._read_s - 1, -1.0
        self._last = self._read_clients({kind_of(mount) for mount in self._mounts.values()})
        self._counted: dict[tuple[str, str], Reading] = {}

    def read(self) -> Readings:
        before_s, self._read_s = self._read_s, time.monotonic()
        doublings = math.log2((self._read_s - self._born_s) / (before_s - self._born_s))
        for budget in (self._looks, self._asks):
            budget.add(max(doublings * _ALLOWANCE_S, (self._read_s - before_s) * _TIME_SHARE))
        cpu_s = sum([member.cpu_s for member in self._members.values()])
        if self._looks.left_s > 0 and cpu_s != self._looked_cpu_s:
            self._looked_cpu_s = cpu_s
            with self._looks:
                self._look()
        kinds = {kind_of(mount) for mount, _ in self._used.values()}
        if kinds & {NFS, LUSTRE} and self._asks.left_s > 0:
            with self._asks:
                self._count(self._read_clients(kinds))
        found: Readings = {}
        sources: set[tuple[str, str]] = set()
        for place, (mount, own) in self._used.items():
            # Two mounts of one source have the same counters, which must count once.
            source = _source(mount)
            found[place] = own | (self._counted.get(source, {}) if source not in sources else {})
            sources.add(source)
        return found

    def before_last(self) -> None:
        self._looks, self._asks = Budget(_ALLOWANCE_S), Budget(_ALLOWANCE_S)

    def tables(self) -> dict[type[Any], Sequence[Any]]:
        mounts = (mount for mount, _ in self._used.values())
        return {FileSystem: [FileSystem(each.place, kind_of(each), each.kind) for each in mounts]}

    def _look(self) -> None:
        if self._home is None and self._members:
            self._introduce(next(iter(self._members)))
        old = self._traffic
        self._traffic = {m: old.get(m) or Traffic(m) for m in self._members.values()}
        due = [pair for pair in self._traffic.items() if pair[1].unseen_bytes >= _WORTH_BYTES]
        for member, traffic in sorted(due, key=lambda p: -p[1].unseen_bytes)[:_MOST_PROCESSES]:
            ends = ends_of(member.pid, self._proc)
            if ends and not traffic.is_explained_by(ends):
                ends += self._fleeting(member.pid, ends)
            for end, is_written, size_bytes, files in traffic.look(ends) if ends else ():
                if size_bytes and (own := self._figures(end.mount, member.pid)):
                    own[_OWN[is_written]] += size_bytes
                    own["small_files"] += files
                    own["home_bytes"] += size_bytes * bool(self._home and self._home in end.name)

    def _fleeting(self, pid: int, ends: list[End]) -> list[End]:
        """It is gone before more than its name can be read, so it may be read or written."""
        operations = sum(each.get("metadata_operations", 0) for each in self._counted.values())
        is_busy = operations > _BUSY_OPERATIONS_PER_S * (self._read_s - self._born_s)
        found = fleeting_file(pid, ends, _MORE_GLIMPSES if is_busy else _GLIMPSES, self._proc)
        mount = found and mount_of(found[1], list(self._mounts.values()))
        return [End(*found, True, True, 0, mount.id)] if found and mount else []

    def _introduce(self, pid: int) -> None:
        """A home folder may be reached by a link, so it is known by the end of its path."""
        parts = read_environment(pid, self._proc).get("HOME", "").strip("/").split("/")
        self._home = f"/{'/'.join(parts[-2:])}/" if parts[0] else ""
        with contextlib.suppress(OSError):
            folder = os.readlink(f"{self._proc}/{pid}/cwd")
            if mount := mount_of(folder, read_mounts(f"{self._proc}/{pid}")):
                self._figures(mount.id, pid)

    def _figures(self, mount_id: int | None, pid: int) -> Reading | None:
        if mount_id is None:
            return None
        if mount_id not in self._mounts:  # Mounted since, or in a container of the job's.
            self._mounts |= {mount.id: mount for mount in read_mounts(f"{self._proc}/{pid}")}
        mount = self._mounts.setdefault(mount_id, Mount(mount_id, "", "", ""))
        if mount.place and mount.place not in self._used and len(self._used) < _MOST_MOUNTS:
            self._used[mount.place] = mount, dict.fromkeys(_OWN, 0.0)
        return self._used[mount.place][1] if mount.place in self._used else None

    def _read_clients(self, kinds: set[str]) -> dict[tuple[str, str], Reading]:
        if not kinds & {NFS, LUSTRE}:
            return {}
        from slurm_profile.collectors.file_systems.clients import read_lustre, read_nfs

        nfs = read_nfs(self._proc) if NFS in kinds else {}
        lustre = read_lustre(self._proc, self._sys) if LUSTRE in kinds else {}
        both = ((NFS, nfs), (LUSTRE, lustre))
        return {(kind, name): reading for kind, found in both for name, reading in found.items()}

    def _count(self, readings: dict[tuple[str, str], Reading]) -> None:
        """A counter that is new, or has fallen, has begun again from 0."""
        for source, reading in readings.items():
            counted, last = self._counted.setdefault(source, {}), self._last.get(source, {})
            for name, value in reading.items():
                step = value - last.get(name, 0)
                counted[name] = counted.get(name, 0) + (step if step >= 0 else value)
        self._last |= readings


def kind_of(mount: Mount) -> str:
    return KINDS.get(mount.kind, recording.LOCAL)


def _source(mount: Mount) -> tuple[str, str]:
    """Lustre's is the name of the file system: `scratch` of `10.0.0.1@o2ib:/scratch/users`."""
    kind, name = kind_of(mount), mount.source.rpartition(":/")[2].partition("/")[0]
    return kind, name if kind == LUSTRE else mount.source
