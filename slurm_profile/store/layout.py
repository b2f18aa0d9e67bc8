"""Where files lie in the store: `recordings/<shard>/<cluster>.<job id>/<recording>.sqlite`."""

import os
import zlib

from slurm_profile.model.recording import Header
from slurm_profile.system.files import list_folder, remove, replacing
from slurm_profile.text.units import parse_count

SUFFIX = ".sqlite"
SHARDS = 256
# Neighbouring ids share a shard, so the job index finds new jobs in few of them.
IDS_PER_SHARD = 100


def recordings_root(store: str) -> str:
    return os.path.join(store, "recordings")


def shard_of(job_id: str) -> str:
    number = parse_count(job_id)
    shard = (
        zlib.crc32(job_id.encode(errors="replace")) if number is None else number // IDS_PER_SHARD
    )
    return f"{shard % SHARDS:02x}"


def job_key(cluster: str, job_id: str) -> str:
    """A job's folder, within `recordings/` of any store."""
    return os.path.join(shard_of(job_id), f"{safe_name(cluster)}.{safe_name(job_id)}")


def job_keys(store: str, job_id: str) -> list[str]:
    """The keys of the jobs with that id, on any cluster."""
    shard = shard_of(job_id)
    ending = f".{safe_name(job_id)}"
    names = list_folder(os.path.join(recordings_root(store), shard))
    return [f"{shard}/{name}" for name in names if name.endswith(ending) and name[0] != "."]


def job_id_of(folder: str) -> str:
    """The job's id in the path or the key of its folder."""
    return folder.rpartition(".")[2]


def key_of(path: str) -> str:
    """The `job_key` of a recording's file."""
    return os.path.join(*path.split(os.sep)[-3:-1])


def job_folder(store: str, header: Header) -> str:
    return os.path.join(recordings_root(store), job_key(header.cluster, header.job_id))


def step_prefix(header: Header) -> str:
    """How the file names of one step's recordings begin."""
    return f"{header.attempt}.{safe_name(header.step)}."


def file_name(header: Header) -> str:
    unique = f"{int(header.start_time)}-{header.pid}"
    return f"{step_prefix(header)}{safe_name(header.node)}.{unique}{SUFFIX}"


def recording_path(store: str, header: Header) -> str:
    return os.path.join(job_folder(store, header), file_name(header))


def profile_path(recording: str) -> str:
    return recording.removesuffix(SUFFIX) + ".profile"


def recordings_in(folder: str) -> list[str]:
    try:
        names = os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [os.path.join(folder, name) for name in sorted(names) if name.endswith(SUFFIX)]


def safe_name(text: str) -> str:
    return "".join(c if c.isascii() and (c.isalnum() or c in "-_") else "_" for c in text[:64])


def put(store: str, path: str, data: bytes) -> None:
    """Write a file of the store so that readers on any host see all of it or none."""
    folder = os.path.dirname(path)
    if not os.path.isdir(folder):
        os.makedirs(store, 0o700, exist_ok=True)
        os.makedirs(folder, exist_ok=True)
    # Staged in the shard, whose changed time then tells the job index where to look.
    with replacing(path, staging=os.path.join(os.path.dirname(folder), _stage(path))) as file:
        file.write(data)


def remove_database(path: str) -> None:
    remove(f"{path}-journal", path)  # Nothing would find a journal that a kill had left alone.


def remove_staged(path: str) -> None:
    """Clear up after a writer of that file that was killed in mid-copy."""
    shard = os.path.dirname(os.path.dirname(path))
    for name in list_folder(shard):
        if name.startswith(_stage(path)):
            os.unlink(os.path.join(shard, name))


def _stage(path: str) -> str:
    return f".{zlib.crc32(os.fsencode(os.path.join(*path.split(os.sep)[-2:]))):08x}-"
