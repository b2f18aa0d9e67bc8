"""Packs: ZIP files that each hold the folders of one user's jobs of one day.

A pack lies among the shards and is read as one: `recordings/<pack>/<job's folder>/<file>`. Its name
has its day and the range of its job ids. It is written once, and never changed.
"""

import contextlib
import functools
import io
import os
import re
import stat
import time
import zlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from slurm_profile.store import layout
from slurm_profile.system.files import SETTLED_NS, list_folder, replacing, sync_folder
from slurm_profile.text.units import parse_count

if TYPE_CHECKING:
    import zipfile

# Many times the largest recording, and the largest list of a pack's files.
MAX_FILE_BYTES = 64 << 20
_NAME = re.compile(r"(\d{4}-\d\d-\d\d)\.(\d{1,18})-(\d{1,18})\.[0-9a-f]+\.zip", re.ASCII)


class _Pack(NamedTuple):
    file: "zipfile.ZipFile"
    owner: int
    folders: dict[str, list[str]]


class _Bounded(io.FileIO):
    """A file that refuses large reads. A pack's header sets their size, and a user wrote it."""

    def read(self, size: int | None = -1) -> bytes:
        if (size or 0) > MAX_FILE_BYTES:
            raise OSError("too large to be a pack")
        return super().read(size)


def is_pack(path: str) -> bool:
    return path.endswith(".zip") and bool(_NAME.fullmatch(os.path.basename(path)))


def is_packed(path: str) -> bool:
    """Whether this path of a job's file leads into a pack."""
    return is_pack(os.path.dirname(os.path.dirname(path)))


def may_hold(pack: str, job_id: str) -> bool:
    found = _NAME.fullmatch(pack)
    return bool(found and int(found[2]) <= (parse_count(job_id) or 0) <= int(found[3]))


def folders_in(pack: str) -> dict[str, list[str]]:
    """The names of each job's files, by the name of its folder. Raises OSError."""
    return _opened(pack, os.getpid()).folders


def packed_bytes(pack: str, member: str) -> int:
    """What a file takes in its pack. Raises OSError."""
    return _opened(pack, os.getpid()).file.getinfo(member).compress_size


def recordings_in(folder: str) -> list[str]:
    """The recordings in a job's folder, packed or not. Raises OSError."""
    pack, name = os.path.split(folder)
    if not is_pack(pack):
        return layout.recordings_in(folder)
    try:
        names = folders_in(pack).get(name, [])
    except FileNotFoundError:
        return []
    return [os.path.join(folder, name) for name in sorted(names) if name.endswith(layout.SUFFIX)]


def job_keys(store: str, job_id: str) -> list[str]:
    """The keys of the jobs with that id, on any cluster, packed or not."""
    root = layout.recordings_root(store)
    ending = f".{layout.safe_name(job_id)}"
    keys = layout.job_keys(store, job_id)
    for pack in (name for name in list_folder(root) if may_hold(name, job_id)):
        try:
            keys += [f"{pack}/{n}" for n in folders_in(f"{root}/{pack}") if n.endswith(ending)]
        except OSError:  # Whoever asks for the job hears what is wrong.
            keys.append(f"{pack}/{ending}")
    return keys


def places_of(root: str, folder: str) -> list[str]:
    """Every path that may have recordings of the job with that folder's name: its own, and packs'.

    A job lies in several places if a recording has arrived after the job was packed.
    """
    job_id = folder.rpartition(".")[2]
    number = parse_count(job_id) or 0
    places = [os.path.join(root, layout.shard_of(job_id), folder)]
    for first, last, pack in _packs_in(root):
        with contextlib.suppress(OSError):  # Whoever reads a damaged pack hears what is wrong.
            if first <= number <= last and folder in _folder_names(pack):
                places.append(os.path.join(pack, folder))
    return places


def _packs_in(root: str) -> list[tuple[int, int, str]]:
    """Each pack's first and last job id, and its path."""
    try:
        changed_ns = os.stat(root).st_ctime_ns
    except OSError:
        return []
    if time.time_ns() - changed_ns < SETTLED_NS:
        return _listed_packs.__wrapped__(root, changed_ns)
    return _listed_packs(root, changed_ns)


@functools.lru_cache(64)
def _listed_packs(root: str, _changed_ns: int) -> list[tuple[int, int, str]]:
    names = filter(None, map(_NAME.fullmatch, sorted(list_folder(root))))
    return [(int(name[2]), int(name[3]), os.path.join(root, name[0])) for name in names]


@functools.lru_cache(64)
def _folder_names(pack: str) -> frozenset[str]:
    """The job folders in a pack. These are remembered for more packs than are kept open."""
    return frozenset(folders_in(pack))


def read_packed(path: str, owner: int | None) -> bytes:
    """The bytes of a packed file. With an `owner`, the pack must be theirs. Raises OSError."""
    import zipfile

    folder, name = os.path.split(path)
    pack = _opened(os.path.dirname(folder), os.getpid())
    if owner not in (None, pack.owner):
        raise PermissionError("not a file of its folder's owner")
    try:
        entry = pack.file.getinfo(f"{os.path.basename(folder)}/{name}")
        if entry.file_size > MAX_FILE_BYTES or entry.compress_type > zipfile.ZIP_DEFLATED:
            raise OSError("not packed by profjob")
        with pack.file.open(entry) as file:
            return file.read(MAX_FILE_BYTES)
    except KeyError:
        raise FileNotFoundError("not in its pack") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise OSError("its pack is damaged") from error


def write_pack(
    root: str, folders: list[str], files: Iterable[tuple[str, bytes]], newest_time: float
) -> str:
    """Write a new pack to the disk, and return its path. `files` are named `folder/file`."""
    import zipfile

    ids = [parse_count(folder.rpartition(".")[2]) or 0 for folder in folders]
    name = f"{day_of(newest_time)}.{min(ids)}-{max(ids)}.{os.urandom(4).hex()}.zip"
    with replacing(path := os.path.join(root, name), staging=f"{root}/.", durable=True) as file:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as pack:
            for member, data in files:
                pack.writestr(member, data)
        file.flush()
        os.utime(file.fileno(), (newest_time, newest_time))
    sync_folder(root)
    return path


def day_of(unix_time: float) -> str:
    """The day with which the name of a pack from that time begins."""
    return time.strftime("%Y-%m-%d", time.localtime(max(unix_time, 0)))


@functools.lru_cache(8)
def _opened(path: str, pid: int) -> _Pack:
    """An open pack. Each process opens its own, since they must not share a file position."""
    import zipfile

    file = _Bounded(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK))
    if not stat.S_ISREG((info := os.fstat(file.fileno())).st_mode):
        raise OSError("not a pack")
    try:
        pack = _Pack(zipfile.ZipFile(file), info.st_uid, {})
    except (zipfile.BadZipFile, RuntimeError, ValueError) as error:
        raise OSError("the pack is damaged") from error
    for folder, _, name in (member.partition("/") for member in pack.file.namelist()):
        if folder.isascii() and folder[:1] not in "." and "/" not in name:
            pack.folders.setdefault(folder, []).append(name)
    return pack
