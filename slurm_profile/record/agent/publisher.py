"""Publish recordings as their jobs' users.

That works where the file server does not trust root, and a user's link leads only where that user
may write. Each copy is a process of its own, so a store that hangs holds up no sampling.
"""

import errno
import logging
import os
import signal
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from slurm_profile.errors import cause
from slurm_profile.model.recording import Header
from slurm_profile.store import layout, user_folders
from slurm_profile.store.causes import cause_path
from slurm_profile.store.last_lines import last_lines_bytes, last_lines_path
from slurm_profile.store.reader import UnreadableRecording, read_header
from slurm_profile.system.files import remove
from slurm_profile.system.mounts import mount_of, read_mounts
from slurm_profile.system.privilege import Identity, become
from slurm_profile.text.units import MIB

MOST_COPIES = 8
COPY_LIMIT_S = 60
FIRST_RETRY_S = 2
LAST_RETRY_S = 300
# While the store is away, finished recordings wait on the spool. They must not fill the node.
MOST_MEMORY_BYTES = 256 * MIB
MOST_DISK_SHARE = 0.25
_MOST_PER_COPY = 64

log = logging.getLogger(__name__)


class _Unpublished(NamedTuple):
    """A file that waits to be published.

    A finished recording has a `size_bytes`, and a `file` unless the spool is full. If it
    `is_users`, `read` must run as the job's user. That may hang, so it is tried only once.
    """

    header: Header
    read: Callable[[], bytes]
    file: str = ""
    size_bytes: int = 0
    made_time: float = 0
    is_users: bool = False


class _Copy(NamedTuple):
    user: Identity
    recordings: dict[str, _Unpublished]
    began_s: float


class SitePublisher:
    """Copies recordings from `outgoing`, on the spool, to the site's store at `root`."""

    def __init__(self, root: str, outgoing: str) -> None:
        self.root = root
        self._outgoing = outgoing
        self._waiting: dict[Identity, dict[str, _Unpublished]] = {}
        self._copies: dict[int, _Copy] = {}
        self._retries: dict[Identity, tuple[float, float]] = {}
        for file in layout.recordings_in(outgoing):
            try:
                header, info = read_header(file), os.stat(file)
                uid, gid = map(int, os.path.basename(file).split(".")[:2])
            except (UnreadableRecording, ValueError) as error:
                # It may have been written by a newer release.
                log.warning("%s; it stays on the spool", cause(error))
                continue
            recording = _Unpublished(
                header, Path(file).read_bytes, file, info.st_size, info.st_mtime
            )
            self._add(Identity(uid, gid, header.user), recording)

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting or self._copies)

    def offer(self, user: Identity, header: Header, snapshot: Callable[[], bytes]) -> None:
        """Queue a running job's recording. `snapshot` is called when its turn comes."""
        self._add(user, _Unpublished(header, snapshot))

    def offer_profile(self, user: Identity, header: Header, data: bytes) -> None:
        """Queue a full profile. It is not kept on the spool, since its recording has a summary."""
        profile = _Unpublished(header, lambda: data, "", len(data), time.time())
        self._waiting.setdefault(user, {})[layout.profile_path(_place(header))] = profile

    def offer_last_lines(
        self, user: Identity, header: Header, paths: list[str], count: int
    ) -> None:
        lines = _Unpublished(header, lambda: last_lines_bytes(paths, count), is_users=True)
        self._waiting.setdefault(user, {})[last_lines_path(_place(header))] = lines

    def offer_cause(self, user: Identity, header: Header, read: Callable[[], bytes]) -> None:
        """Queue the cause of a job's failure. `read` reads its logs, as the job's user."""
        found = _Unpublished(header, read, is_users=True)
        self._waiting.setdefault(user, {})[cause_path(_place(header))] = found

    def keep(self, user: Identity, header: Header, data: bytes) -> None:
        """Queue a finished recording. It stays on the spool until it is published."""
        name = f"{user.uid}.{user.gid}.{header.job_id}.{zlib.crc32(_place(header).encode()):08x}"
        file = os.path.join(self._outgoing, name + layout.SUFFIX)
        try:
            layout.put(self._outgoing, file, data)
            recording = _Unpublished(header, Path(file).read_bytes, file, len(data), time.time())
        except OSError:
            recording = _Unpublished(header, lambda: data, "", len(data), time.time())
        self._add(user, recording)
        self._make_room()

    def update(self, statuses: dict[int, int]) -> None:
        """`statuses` are those of the agent's children that have ended."""
        now_s = time.monotonic()
        for pid, copy in list(self._copies.items()):
            if pid in statuses:
                self._finish(self._copies.pop(pid), statuses[pid])
            elif now_s - copy.began_s > COPY_LIMIT_S:
                # The copy counts as running until it has gone, so hung ones can't pile up.
                os.kill(pid, signal.SIGKILL)
        out = {copy.user for copy in self._copies.values()}
        for user in [user for user in self._waiting if user not in out]:
            if len(self._copies) < MOST_COPIES and now_s >= self._retries.get(user, (0, 0))[0]:
                self._send(user)

    def _add(self, user: Identity, recording: _Unpublished) -> None:
        self._waiting.setdefault(user, {})[_place(recording.header)] = recording

    def _send(self, user: Identity) -> None:
        waiting = self._waiting.pop(user)
        recordings = {place: waiting.pop(place) for place in list(waiting)[:_MOST_PER_COPY]}
        if waiting:
            self._waiting[user] = waiting
        as_user = [place for place, recording in recordings.items() if recording.is_users]
        reads = {place: recordings.pop(place).read for place in as_user}
        files = {}
        for place, recording in recordings.items():
            try:
                files[place] = recording.read()
            except Exception as error:  # noqa: BLE001 - one recording must not hold up the rest
                log.warning("job %s: its recording is lost: %s", recording.header.job, cause(error))
        copy = _Copy(user, recordings, time.monotonic())
        try:
            pid = os.fork()
        except OSError as error:
            self._finish(copy, (error.errno or errno.EIO) << 8)
            return
        if pid == 0:
            os._exit(_deliver(self.root, user, files, reads))
        self._copies[pid] = copy

    def _finish(self, copy: _Copy, status: int) -> None:
        user, newer = copy.user, self._waiting.get(copy.user, {})
        if status == 0:
            self._retries.pop(user, None)
            for place in copy.recordings.keys() - newer.keys():
                remove(copy.recordings[place].file)
            return
        if user not in self._retries:
            why = os.strerror(status >> 8) if os.WIFEXITED(status) else "it does not answer"
            log.warning("can't publish for %s in %s: %s; will retry", user.name, self.root, why)
        pause_s = min(2 * self._retries.get(user, (0, FIRST_RETRY_S / 2))[1], LAST_RETRY_S)
        self._retries[user] = time.monotonic() + pause_s, pause_s
        self._waiting[user] = copy.recordings | newer
        self._make_room()

    def _make_room(self) -> None:
        """Give up the oldest recordings that fit neither on the spool's disk nor in memory."""
        kept = [
            (recording, user, place)
            for user, recordings in self._waiting.items()
            for place, recording in recordings.items()
            if recording.size_bytes
        ]
        if sum(recording.size_bytes for recording, _, _ in kept) <= MOST_MEMORY_BYTES:
            return
        filed_bytes = sum(recording.size_bytes for recording, _, _ in kept if recording.file)
        disk_left_bytes = self._disk_allowance_bytes(filed_bytes)
        memory_left_bytes = MOST_MEMORY_BYTES
        has_disk = self._has_disk()
        for recording, user, place in sorted(kept, key=lambda each: -each[0].made_time):
            is_on_disk = has_disk and bool(recording.file)
            if is_on_disk and recording.size_bytes <= disk_left_bytes:
                disk_left_bytes -= recording.size_bytes
            elif not is_on_disk and recording.size_bytes <= memory_left_bytes:
                memory_left_bytes -= recording.size_bytes
            else:
                log.warning("job %s: giving up on publishing its recording", recording.header.job)
                remove(self._waiting[user].pop(place).file)
        self._waiting = {
            user: recordings for user, recordings in self._waiting.items() if recordings
        }

    def _has_disk(self) -> bool:
        """Whether the spool is on a disk. Otherwise its files take the node's memory."""
        mount = mount_of(os.path.realpath(self._outgoing), read_mounts())
        return mount is not None and mount.kind not in ("tmpfs", "ramfs")

    def _disk_allowance_bytes(self, filed_bytes: int) -> int:
        """A share of the room that the spool's disk would have without the waiting files."""
        try:
            disk = os.statvfs(self._outgoing)
        except OSError:
            return MOST_MEMORY_BYTES
        room_bytes = disk.f_bavail * disk.f_frsize + filed_bytes
        return max(int(MOST_DISK_SHARE * room_bytes), MOST_MEMORY_BYTES)


def _deliver(
    root: str, user: Identity, files: dict[str, bytes], reads: dict[str, Callable[[], bytes]]
) -> int:
    """Become the user and write the files, in a child. Returns 0, or the number of the error."""
    try:
        become(user)
        os.umask(user_folders.UMASK)
        user_folder = user_folders.claim_folder(root, user.name)
        for place, data in files.items():
            layout.put(user_folder, os.path.join(user_folder, place), data)
        for place, read in reads.items():
            layout.put(user_folder, os.path.join(user_folder, place), read())
    except BaseException as error:  # noqa: BLE001 - it must never return into the agent's loop
        return getattr(error, "errno", None) or errno.EIO
    return 0


def _place(header: Header) -> str:
    return layout.recording_path("", header)
