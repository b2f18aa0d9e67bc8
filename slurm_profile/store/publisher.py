"""Copy a recording to the store on a thread of its own, because a store can hang."""

import contextlib
import threading

from slurm_profile.errors import cause
from slurm_profile.store import layout, spool


class Publisher:
    """Publishes the newest snapshot it was given, and drops any that it could not keep up with."""

    def __init__(self, store: str, path: str, spool_folder: str | None) -> None:
        self._store = store
        self._path = path
        self._spool_folder = spool_folder
        self._changed = threading.Condition()
        self._waiting: dict[str, bytes] = {}
        self._busy = False
        self._problem: str | None = None
        threading.Thread(target=self._run, daemon=True).start()

    def submit(self, snapshot: bytes, profile: bytes | None = None) -> None:
        with self._changed:
            self._waiting |= {layout.profile_path(self._path): profile} if profile else {}
            self._waiting[self._path] = snapshot
            self._busy = True
            self._changed.notify_all()

    def wait(self, timeout_s: float) -> str | None:
        """Wait for the last snapshot to be published. Returns why it was not, if it was not."""
        with self._changed:
            idle = self._changed.wait_for(lambda: not self._busy, timeout_s)
            return self._problem if idle else "it does not answer"

    def _run(self) -> None:
        recovered = False
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                files = self._waiting
                self._waiting = {}
            try:
                layout.put(self._store, self._path, files.pop(self._path))
                for path, profile in files.items():
                    with contextlib.suppress(OSError):  # The recording has its summary.
                        layout.put(self._store, path, profile)
                self._problem = None
                if not recovered:
                    recovered = True
                    spool.recover(self._spool_folder, self._store)
            except Exception as error:  # noqa: BLE001 - a thread's traceback would reach the job's log
                self._problem = cause(error)
            del files
            with self._changed:
                self._busy = bool(self._waiting)
                self._changed.notify_all()
