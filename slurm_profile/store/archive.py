"""Where the site's archive lies, and how far it has got. The docs have its format."""

import contextlib
import io
import json
import os
import pwd
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from slurm_profile.errors import ProfjobError, cause
from slurm_profile.store.user_folders import ARCHIVE_FOLDER, require_mounted
from slurm_profile.system.files import PARTIAL, list_folder, locked, remove, replacing, sync_folder
from slurm_profile.system.privilege import user_name

FORMAT = 1
# Only the admin group may look in, and any of its members may go on where another stopped.
MODE = 0o2770
UMASK = 0o007
WHOLE = "0-of-1"
# The name of a file in `damaged/` begins with its day. It ends in this until that day is rebuilt.
_TO_REBUILD = ".to-rebuild"


class Reached(NamedTuple):
    """All job folders that changed before `time_ns` have been read.

    `again` has, for each user folder, the keys of those that must be read again since they were
    running or unreadable. An empty key stands for all of that user's.
    """

    time_ns: int = 0
    again: Mapping[str, list[str]] = {}


class History(NamedTuple):
    """Which of Slurm's accounting the archive has: that from `since` to `until`.

    Slurm was last `asked` at that time.
    """

    since: float | None = None
    until: float | None = None
    asked: float | None = None


_State = TypeVar("_State", Reached, History)


class LostDay(NamedTuple):
    """A day of which no copy was sound. Its damaged files are kept in the folder `path`."""

    day: str
    path: str
    is_rebuilt: bool


class Archive(NamedTuple):
    """The archive of the site whose store is `root`."""

    root: str

    def path(self, *parts: str) -> str:
        return os.path.join(self.root, ARCHIVE_FOLDER, *parts)

    def day_file(self, day: str) -> str:
        return self.path("jobs", f"day={day}", "jobs.parquet")

    def day_files(self) -> list[str]:
        return list(filter(os.path.exists, self._expected_files()))

    def missing_files(self) -> list[str]:
        """The files that are gone from days that still have their spare copy."""
        gone = [file for file in self._expected_files() if not os.path.exists(file)]
        return [file for file in gone if os.path.exists(spare_of(file))]

    def days(self) -> list[str]:
        """The days that have a folder, as in `2025-03-01`."""
        return sorted(name[4:] for name in list_folder(self.path("jobs")) if name[:4] == "day=")

    def _expected_files(self) -> list[str]:
        return [self.day_file(day) for day in self.days()]

    @property
    def running_file(self) -> str:
        return self.path("running.jobs")

    @property
    def is_readable(self) -> bool:
        return os.access(self.path(), os.R_OK | os.X_OK) and self._stranger() is None

    @property
    def is_in_use(self) -> bool:
        has_files = any(list_folder(self.path(name)) for name in ("state", "jobs"))
        return self.is_readable and has_files

    def set_aside(self, day: str) -> None:
        """Move the folder of a day that has no sound copy to `damaged/`. Only while `writing`."""
        os.makedirs(self.path("damaged"), exist_ok=True)
        name = f"{day}.{os.urandom(4).hex()}{_TO_REBUILD}"
        os.rename(os.path.dirname(self.day_file(day)), self.path("damaged", name))

    def lost_days(self) -> list[LostDay]:
        found = []
        for name in sorted(list_folder(self.path("damaged"))):
            day = name.partition(".")[0]
            is_rebuilt = not name.endswith(_TO_REBUILD)
            found.append(LostDay(day, self.path("damaged", name), is_rebuilt))
        return found

    def mark_rebuilt(self, lost: LostDay) -> None:
        os.rename(lost.path, lost.path.removesuffix(_TO_REBUILD))

    def make(self) -> None:
        """Make the archive's folder, or check that this process may write to it."""
        require_mounted(self.root)
        try:
            if not os.path.lexists(self.path()) and _is_admin(os.geteuid(), self.root):
                os.makedirs(self.path(), 0o700, exist_ok=True)
                if os.geteuid() == 0:
                    os.chown(self.path(), -1, os.stat(self.root).st_gid)
                os.chmod(self.path(), MODE)
            os.stat(self.root)
        except OSError as error:
            raise ProfjobError(f"cannot make {self.path()}: {cause(error)}") from error
        if stranger := self._stranger():
            raise ProfjobError(
                f"{self.path()} was made by {stranger}, who is no admin\n"
                "Remove it as root, and run `profjob site archive` at once."
            )
        if not os.access(self.path(), os.R_OK | os.W_OK | os.X_OK):
            raise ProfjobError(
                f"you may not use the site's archive, {self.path()}\n"
                "Only the site's admin group may."
            )
        os.umask(UMASK)
        self.history()  # Refuses a later format.

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        with locked(self.path("lock")):
            yield

    @contextlib.contextmanager
    def replacing(self, path: str) -> Iterator[io.BufferedWriter]:
        """Replace a file in one step. Only while `writing`, as it removes half-written files."""
        os.makedirs(folder := os.path.dirname(path), exist_ok=True)
        remove(*(os.path.join(folder, n) for n in list_folder(folder) if n.endswith(PARTIAL)))
        try:
            with replacing(path, staging=f"{folder}/.", durable=True) as file:
                yield file
        except OSError as error:
            raise ProfjobError(f"cannot write {path}: {cause(error)}") from error
        sync_folder(folder)

    def reached(self, share: str = WHOLE) -> Reached:
        return self._record(Reached, f"recordings-{share}")

    def history(self) -> History:
        return self._record(History, "history")

    def wanted(self) -> dict[str, list[str]]:
        """The keys of job folders that `site prune` has found no row for, by user folder."""
        return self.state("wanted")

    def want(self, keys: dict[str, list[str]]) -> None:
        self.save("wanted", keys)

    def _record(self, kind: type[_State], name: str) -> _State:
        values = self.state(name)
        return kind(**{field: values[field] for field in kind._fields if field in values})

    def state(self, name: str) -> dict[str, Any]:
        """A file of `state/`. It is empty if it is lost, since all work can be done again."""
        try:
            with open(self.path("state", f"{name}.json"), "rb") as file:
                version, values = json.load(file)
            if version > FORMAT:
                raise ProfjobError(f"the archive has format {version}; upgrade profjob to use it")
            return dict(values)
        except (FileNotFoundError, ValueError, TypeError):
            return {}

    def save(self, name: str, values: dict[str, Any]) -> None:
        with self.writing(), self.replacing(self.path("state", f"{name}.json")) as file:
            file.write(json.dumps([FORMAT, values]).encode())

    def now_ns(self) -> int:
        """The time by the file server's clock, which also dates the jobs' folders."""
        with open(self.path("clock"), "ab") as file:
            os.utime(file.fileno())
            return os.fstat(file.fileno()).st_ctime_ns

    def _stranger(self) -> str | None:
        """The owner of the archive's folder, if that is no admin.

        Anyone may make a folder in the store, and this one's owner could read or forge all jobs.
        """
        with contextlib.suppress(OSError):
            if not _is_admin(uid := os.lstat(self.path()).st_uid, self.root):
                return user_name(uid)
        return None


def day_of_file(day_file: str) -> str:
    return os.path.dirname(day_file).rpartition("=")[2]


def spare_of(day_file: str) -> str:
    """A day's spare copy. Programs that read a folder of Parquet files pass over a `_` name."""
    return os.path.join(os.path.dirname(day_file), "_spare")


def usable_archive(root: str | None) -> Archive | None:
    """The site's archive, if there is one that the caller may read."""
    if root and Archive(root).is_in_use:
        return Archive(root)
    return None


def _is_admin(uid: int, root: str) -> bool:
    store = os.stat(root)
    if uid in (0, store.st_uid):
        return True
    with contextlib.suppress(KeyError):
        user = pwd.getpwuid(uid)
        return store.st_gid in os.getgrouplist(user.pw_name, user.pw_gid)
    return False
