"""A job's use of each of its mounts."""

from typing import NamedTuple

from slurm_profile.model.job import Job
from slurm_profile.model.metrics import MOUNT
from slurm_profile.model.recording import LOCAL, MEMORY, FileSystem
from slurm_profile.model.usage import LabelledUse
from slurm_profile.text.units import MIB
from slurm_profile.text.words import as_code

# These figures of a mount come from looks at open files, and miss what no look has seen.
LOWER_BOUNDS = ["file_read_bytes", "file_written_bytes", "home_bytes", "small_files"]
# A program reads about this much as it starts, before it is looked at.
_PROGRAM_BYTES = 16 * MIB


class MountUse(NamedTuple):
    file_system: FileSystem
    use: LabelledUse

    @property
    def own_bytes(self) -> float:
        return (self.use.file_read_bytes or 0) + (self.use.file_written_bytes or 0)

    @property
    def client_bytes(self) -> float:
        return (self.use.client_read_bytes or 0) + (self.use.client_written_bytes or 0)

    @property
    def words(self) -> str:
        """The mount in a sentence, such as: `/home` (NFS)."""
        mount, kind, name = self.file_system
        kinds = {LOCAL: "a local disk", MEMORY: "in memory"}
        return f"{as_code(mount)} ({kinds.get(kind, kind if kind[0].isupper() else name)})"

    def latency_s(self, kind: str) -> float | None:
        """The mean time of one operation. `kind` is `data` or `metadata`."""
        wait_s, count = (getattr(self.use, f"{kind}_{name}") for name in ("wait_s", "operations"))
        return wait_s / count if wait_s is not None and count else None


def mounts_of(job: Job) -> list[MountUse]:
    """The job's mounts, the most used first."""
    known = job.file_systems
    uses = [use for use in job.labelled.get(MOUNT.name, []) if use[0] in known]
    # Files that are open only for moments escape every look, so to see none proves nothing.
    uses = [use._replace(small_files=use.small_files or None) for use in uses]
    for metric, moved_bytes, start_up_bytes in (
        ("file_read_bytes", job.read_bytes, _PROGRAM_BYTES),
        ("file_written_bytes", job.written_bytes, 0),
    ):
        placed_bytes = sum(getattr(use, metric) or 0 for use in uses)
        # If most bytes have no place, a mount on which none were seen may still have had some.
        if (moved_bytes or 0) > 2 * placed_bytes + start_up_bytes:
            names = (metric, "home_bytes")
            uses = [use._replace(**{n: getattr(use, n) or None for n in names}) for use in uses]
    return sorted((MountUse(known[use[0]], use) for use in uses), key=lambda each: -each.own_bytes)


def unplaced_bytes(job: Job) -> dict[str, float | None] | None:
    """The job's reads and writes that no mount is known to have had. None without any mount."""
    mounts = mounts_of(job)
    if not mounts:
        return None
    unplaced = {}
    for name in ("read_bytes", "written_bytes"):
        moved_bytes = getattr(job, name)
        placed_bytes = sum(getattr(mount.use, f"file_{name}") or 0 for mount in mounts)
        unplaced[name] = None if moved_bytes is None else max(moved_bytes - placed_bytes, 0)
    return unplaced


def all_bytes(job: Job) -> float:
    """All that the job read and wrote in files."""
    return (job.read_bytes or 0) + (job.written_bytes or 0)


def main_mount(job: Job) -> MountUse | None:
    """The mount that is known to have had most of the job's reads and writes."""
    moved_bytes = all_bytes(job)
    return next((each for each in mounts_of(job)[:1] if each.own_bytes > moved_bytes / 2), None)


def sharing_note(job: Job) -> str:
    """A sentence on whether other jobs' operations are among the nodes' counts."""
    if job.has_whole_nodes:
        return "The job had its nodes to itself."
    moved_bytes = all_bytes(job)
    if sum(each.client_bytes for each in mounts_of(job)) > 2 * moved_bytes + (1 << 28):
        return "Other jobs shared its nodes, and moved most of these bytes."
    return "Other jobs may have shared its nodes, and then count too."
