"""What the hooks leave on the spool: a file when a job starts here, and one when it ends."""

import contextlib
import os
import time
from typing import NamedTuple

from slurm_profile.collectors.gpu import hold
from slurm_profile.collectors.kernel_files import parse_variables, read_bytes, read_text
from slurm_profile.store.spool import is_private
from slurm_profile.system.files import PARTIAL, list_folder, remove
from slurm_profile.system.gpu_vendors import SHARED_VARIABLES, VISIBLE_VARIABLES
from slurm_profile.system.privilege import Identity
from slurm_profile.text.units import parse_count

START, END = ".start", ".end"
# What the prolog writes down. Slurm sets these, so unlike a task's variables they can be trusted.
VARIABLES = (
    "SLURM_JOB_ID",
    "SLURM_JOB_UID",
    "SLURM_JOB_GID",
    "SLURM_JOB_USER",
    "SLURM_CLUSTER_NAME",
    "SLURMD_NODENAME",
    "SLURM_NODELIST",
    "SLURM_JOB_NODELIST",
    "SLURM_JOB_NUM_NODES",
    "SLURM_JOB_PARTITION",
    "SLURM_JOB_ACCOUNT",
    "SLURM_JOB_CPUS_PER_NODE",
    "SLURM_JOB_NTASKS",
    "SLURM_JOB_RESTART_COUNT",
    "SLURM_JOB_START_TIME",
    "SLURM_JOB_END_TIME",
    "SLURM_JOB_WORK_DIR",
    "SLURM_JOB_EXCLUSIVE",
    "SLURM_JOB_GPUS",
    *VISIBLE_VARIABLES,
    *SHARED_VARIABLES,
    "SPANK_PROFJOB",
)
# The prolog writes this last, so a file without it is unfinished, or met a full disk.
LAST_ENTRY = "BOOT_ID"
_WRITING_S = 30
_BOOT_ID = "/proc/sys/kernel/random/boot_id"


class Registration(NamedTuple):
    """One attempt at a job, on one node. `name` is that of its files."""

    name: str
    job_id: str
    user: Identity
    start_time: float
    variables: dict[str, str]

    @property
    def node(self) -> str:
        return self.variables.get("SLURMD_NODENAME") or os.uname().nodename.partition(".")[0]

    @property
    def cluster(self) -> str:
        return self.variables.get("SLURM_CLUSTER_NAME", "")

    @property
    def opted_in(self) -> bool:
        return "SPANK_PROFJOB" in self.variables

    @property
    def before_reboot(self) -> bool:
        return self.variables.get(LAST_ENTRY, "") not in ("", read_text(_BOOT_ID))


class News(NamedTuple):
    """The jobs that have started, the time of each end, and the jobs whose file has gone."""

    started: list[Registration]
    ended: dict[str, float]
    lost: set[str]


def node_folder(spool: str) -> str:
    """This host's folder on the spool. Each has its own, in case the spool is shared by mistake."""
    return os.path.join(spool, "nodes", os.uname().nodename)


class Registry:
    """The hooks' files, from which the agent learns of each job's start and end."""

    def __init__(self, spool: str) -> None:
        """Raises OSError unless the folders are the agent's alone."""
        self._spool = spool
        self.jobs, self.recordings, self.outgoing = (
            os.path.join(node_folder(spool), name) for name in ("jobs", "recordings", "outgoing")
        )
        self._gpu_locks = os.path.join(node_folder(spool), "gpus")
        self._known: set[str] = set()
        self._listed_ns = 0
        self.make_folders()
        self._clear_up()

    def make_folders(self) -> None:
        """Create the folders, at the start or after the site has wiped them."""
        spool, root = self._spool, node_folder(self._spool)
        for folder in (
            spool,
            os.path.dirname(root),
            root,
            self.jobs,
            self.recordings,
            self.outgoing,
            self._gpu_locks,
        ):
            os.makedirs(folder, 0o755 if folder == spool else 0o700, exist_ok=True)
            if not is_private(os.path.realpath(spool) if folder == spool else folder):
                raise PermissionError(f"{folder} is a link, or others may write to it")

    def news(self) -> News:
        """What has changed since the last call. Raises OSError if the folders can't be made."""
        try:
            changed_ns = os.stat(self.jobs).st_mtime_ns
        except FileNotFoundError:
            self.make_folders()
            changed_ns = time.time_ns()
        if changed_ns == self._listed_ns:
            return News([], {}, set())
        # A recent time proves nothing, since a second change may come within the same tick.
        self._listed_ns = changed_ns if abs(time.time_ns() - changed_ns) > 10**9 else 0
        started, ended, files = [], {}, set(list_folder(self.jobs))
        for file in files:
            name, ending = os.path.splitext(file)
            with contextlib.suppress(FileNotFoundError):
                if ending == END:
                    ended[name] = os.stat(os.path.join(self.jobs, file)).st_mtime
                elif name not in self._known and (found := self._read(name)):
                    self._known.add(name)
                    started.append(found)
        for name in ended.keys() - self._known:
            if not os.path.exists(os.path.join(self.jobs, name + START)):
                self.remove(name)
        lost = {name for name in self._known if name + START not in files}
        self._known -= lost
        return News(sorted(started, key=lambda each: each.start_time), ended, lost)

    def forget(self) -> News:
        """Leave the registry to another agent."""
        lost = self._known
        self._known = set()
        return News([], {}, lost)

    def remove(self, name: str) -> None:
        self._known.discard(name)
        remove(*(os.path.join(self.jobs, name + ending) for ending in (START, END)))
        remove(os.path.join(self._gpu_locks, name))

    def hold_variables(self, name: str) -> dict[str, str]:
        """The variables by which a job's GPU helper finds its lock and the hooks' files."""
        return {
            hold.LOCK_VARIABLE: os.path.join(self._gpu_locks, name),
            hold.START_VARIABLE: os.path.join(self.jobs, name + START),
            hold.END_VARIABLE: os.path.join(self.jobs, name + END),
        }

    def is_empty(self) -> bool:
        return not list_folder(self.jobs)

    def _clear_up(self) -> None:
        """Remove what an agent left when it was killed in the middle of closing a job."""
        files = list_folder(self.jobs)
        registered = {file.removesuffix(START) for file in files if file.endswith(START)}
        for file in list_folder(self.recordings):
            if file.rsplit(".", 2)[0] not in registered:
                remove(os.path.join(self.recordings, file))
        for name in set(list_folder(self._gpu_locks)) - registered:
            remove(os.path.join(self._gpu_locks, name))
        root = node_folder(self._spool)
        remove(*(os.path.join(root, file) for file in list_folder(root) if file.endswith(PARTIAL)))

    def _read(self, name: str) -> Registration | None:
        path = os.path.join(self.jobs, name + START)
        start_time, found = os.stat(path).st_mtime, parse_variables(data := read_bytes(path))
        is_whole = f"\0{LAST_ENTRY}=".encode() in data and data.endswith(b"\0")
        job_id, uid, gid = (parse_count(found.get(f"SLURM_JOB_{n}")) for n in ("ID", "UID", "GID"))
        if is_whole and job_id is not None and uid is not None and gid is not None:
            user = Identity(uid, gid, found.get("SLURM_JOB_USER", str(uid)))
            return Registration(name, str(job_id), user, start_time, found)
        if abs(time.time() - start_time) > _WRITING_S:
            self.remove(name)
        self._listed_ns = 0
        return None
