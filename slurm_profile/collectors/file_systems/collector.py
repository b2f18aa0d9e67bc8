"""The mounts on which a job has files open, what it moves on each, and the clients' counters."""

import contextlib
import math
import os
import time
from collections.abc import Sequence
from typing import Any

from slurm_profile.collectors.attribution import files
from slurm_profile.collectors.base import Collector, Reading, Readings
from slurm_profile.collectors.budget import Budget
from slurm_profile.collectors.client_files import ClientFiles, read_lustre_stats, read_mountstats
from slurm_profile.collectors.processes.descriptors import GLIMPSES, Descriptor, DescriptorWatch
from slurm_profile.collectors.processes.process import read_environment
from slurm_profile.collectors.processes.tree import Member
from slurm_profile.model import recording
from slurm_profile.model.recording import LUSTRE, NFS, FileSystem
from slurm_profile.system.mounts import Mount, mount_of, read_mounts

_OTHER_NETWORK_TYPES = (
    "beegfs",
    "ceph",
    "cifs",
    "smb3",
    "panfs",
    "wekafs",
    "dvs",
    "9p",
    "virtiofs",
    "afs",
    "fuse.glusterfs",
    "fuse.ceph-fuse",
    "fuse.sshfs",
    "fuse.daos",
    "fuse.quobyte",
)
KINDS = {
    **dict.fromkeys(("nfs", "nfs4"), NFS),
    **dict.fromkeys(("tmpfs", "ramfs", "hugetlbfs"), recording.MEMORY),
    "lustre": LUSTRE,
    "gpfs": recording.GPFS,
    **dict.fromkeys(_OTHER_NETWORK_TYPES, recording.NETWORK),
}
# Reading the clients' counters gets `_ALLOWANCE_S` of CPU time whenever the job's age doubles, and
# at least `_TIME_SHARE` of the time. So even slow readings are spread over the whole run.
_ALLOWANCE_S = 0.03
_TIME_SHARE = 0.00005
_MOST_MOUNTS = 12
# A file server makes `open` and `close` slow, and a descriptor shows only between the two. So where
# a client is this busy, a look tries for some milliseconds to catch a file.
_BUSY_OPERATIONS_PER_S = 20
_MORE_GLIMPSES = 1000
_OWN_METRICS = ("file_read_bytes", "file_written_bytes", "home_bytes", "small_files")


class FileSystems(Collector):
    subject = "its file systems"

    def __init__(
        self,
        members: dict[int, Member],
        descriptors: DescriptorWatch,
        at_start: ClientFiles,
        proc: str = "/proc",
        sys: str = "/sys",
    ) -> None:
        self._members = members
        self._descriptors = descriptors
        self._proc = proc
        self._sys = sys
        self._mounts = {mount.id: mount for mount in read_mounts(f"{proc}/self")}
        self._histories: dict[Member, files.History] = {}
        self._used: dict[str, tuple[Mount, Reading]] = {}
        self._home: str | None = None
        self._is_placed = False
        self._budget = Budget(_ALLOWANCE_S)
        self._read_s = time.monotonic()
        self._born_s = self._read_s - 1
        kinds = {kind_of(mount) for mount in self._mounts.values()}
        self._last = _counters(at_start) if kinds & {NFS, LUSTRE} else {}
        self._counted: dict[tuple[str, str], Reading] = {}

    def read(self) -> Readings:
        before_s = self._read_s
        self._read_s = time.monotonic()
        doublings = math.log2((self._read_s - self._born_s) / (before_s - self._born_s))
        self._budget.add(max(doublings * _ALLOWANCE_S, (self._read_s - before_s) * _TIME_SHARE))
        if self._home is None and self._members:
            self._introduce(next(iter(self._members)))
        self._take_looks()
        kinds = {kind_of(mount) for mount, _ in self._used.values()}
        if kinds & {NFS, LUSTRE} and self._budget.left_s > 0:
            with self._budget:
                self._count(self._read_clients(kinds))
            self._descriptors.glimpses = _MORE_GLIMPSES if self._is_client_busy() else GLIMPSES
        found: Readings = {}
        sources: set[tuple[str, str]] = set()
        for place, (mount, own) in self._used.items():
            # Two mounts of one source have the same counters, which must count once.
            source = _source(mount)
            found[place] = own | (self._counted.get(source, {}) if source not in sources else {})
            sources.add(source)
        return found

    def before_last(self) -> None:
        self._budget = Budget(_ALLOWANCE_S)

    def tables(self) -> dict[type[Any], Sequence[Any]]:
        mounts = (mount for mount, _ in self._used.values())
        return {FileSystem: [FileSystem(each.place, kind_of(each), each.kind) for each in mounts]}

    def _take_looks(self) -> None:
        for member, look in self._descriptors.take_looks():
            history = self._histories.get(member, files.NO_HISTORY)
            mounts = list(self._mounts.values()) if look.fleeting else []
            look = look._replace(descriptors=list(map(self._unless_mapped, look.descriptors)))
            found, self._histories[member] = files.attribute(look, history, mounts)
            for moved in found:
                if moved.size_bytes:
                    self._add(moved, member.pid)
        if len(self._histories) > 2 * len(self._members):
            self._histories = {m: h for m, h in self._histories.items() if m.pid in self._members}

    def _unless_mapped(self, file: Descriptor) -> Descriptor:
        """Take a file that is only shared memory, as MPI's are, for no file. It gets no bytes."""
        if file.mount not in self._mounts or not (file.reads and file.writes) or file.position:
            return file
        is_in_memory = kind_of(self._mounts[file.mount]) == recording.MEMORY
        return file._replace(mount=None) if is_in_memory else file

    def _add(self, moved: files.Moved, pid: int) -> None:
        own = self._figures(moved.file.mount, pid)
        if own is None:
            return
        own["file_written_bytes" if moved.is_written else "file_read_bytes"] += moved.size_bytes
        own["small_files"] += moved.small_files
        if self._home and self._home in moved.file.name:
            own["home_bytes"] += moved.size_bytes

    def _is_client_busy(self) -> bool:
        operations = sum(each.get("metadata_operations", 0) for each in self._counted.values())
        return operations > _BUSY_OPERATIONS_PER_S * (self._read_s - self._born_s)

    def _introduce(self, pid: int) -> None:
        """Note the job's home folder and working folder, from its first process.

        A home folder may be reached by a link, so it is known by the end of its path.
        """
        if environment := read_environment(pid, self._proc):  # It is empty during an exec.
            parts = environment.get("HOME", "").strip("/").split("/")
            self._home = f"/{'/'.join(parts[-2:])}/" if parts[0] else ""
        if self._is_placed:
            return
        with contextlib.suppress(OSError):
            folder = os.readlink(f"{self._proc}/{pid}/cwd")
            self._is_placed = True
            if mount := mount_of(folder, read_mounts(f"{self._proc}/{pid}")):
                self._figures(mount.id, pid)

    def _figures(self, mount_id: int | None, pid: int) -> Reading | None:
        """The job's own figures for a mount, to add to. None if that mount is not followed."""
        if mount_id is None:
            return None
        if mount_id not in self._mounts:  # Mounted since, or in a container of the job's.
            self._mounts |= {mount.id: mount for mount in read_mounts(f"{self._proc}/{pid}")}
        mount = self._mounts.setdefault(mount_id, Mount(mount_id, "", "", ""))
        if mount.place and mount.place not in self._used and len(self._used) < _MOST_MOUNTS:
            self._used[mount.place] = mount, dict.fromkeys(_OWN_METRICS, 0.0)
        return self._used[mount.place][1] if mount.place in self._used else None

    def _read_clients(self, kinds: set[str]) -> dict[tuple[str, str], Reading]:
        mountstats = read_mountstats(self._proc) if NFS in kinds else ""
        lustre_stats = read_lustre_stats(self._proc, self._sys) if LUSTRE in kinds else {}
        return _counters(ClientFiles(mountstats, lustre_stats))

    def _count(self, readings: dict[tuple[str, str], Reading]) -> None:
        """Add up the clients' counters. One that is new, or has fallen, has begun again from 0."""
        for source, reading in readings.items():
            counted, last = self._counted.setdefault(source, {}), self._last.get(source, {})
            for name, value in reading.items():
                step = value - last.get(name, 0)
                counted[name] = counted.get(name, 0) + (step if step >= 0 else value)
        self._last |= readings


def kind_of(mount: Mount) -> str:
    return KINDS.get(mount.kind, recording.LOCAL)


def _counters(texts: ClientFiles) -> dict[tuple[str, str], Reading]:
    """The clients' counters, by the kind and the name of their source."""
    from slurm_profile.collectors.file_systems.clients import parse_lustre, parse_nfs

    both = {NFS: parse_nfs(texts.mountstats), LUSTRE: parse_lustre(texts.lustre_stats)}
    return {(kind, name): each for kind, found in both.items() for name, each in found.items()}


def _source(mount: Mount) -> tuple[str, str]:
    """What a mount's counters are filed under: its kind and its source.

    For Lustre that is the file system's name, such as `scratch` of `10.0.0.1@o2ib:/scratch/users`.
    """
    kind, name = kind_of(mount), mount.source.rpartition(":/")[2].partition("/")[0]
    return kind, name if kind == LUSTRE else mount.source
