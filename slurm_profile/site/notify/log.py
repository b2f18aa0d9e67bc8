"""What has been sent and done. The log is also what keeps a notice from being sent twice."""

import contextlib
import json
import os
import time
from typing import Any

from slurm_profile.system.files import list_folder

Entry = dict[str, Any]
# Each file of the log holds a month, and only this many of the latest are read.
_FILES_READ = 3


class NoticeLog:
    """The log, as lines of JSON. Each has an `event`, and a `key` for what it is about."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._entries: dict[str, list[Entry]] = {}
        for name in sorted(n for n in list_folder(folder) if n.endswith(".log"))[-_FILES_READ:]:
            with open(os.path.join(folder, name), "rb") as file:
                for line in file:
                    # A line may be cut off.
                    with contextlib.suppress(ValueError, KeyError, TypeError):
                        self._note(json.loads(line))

    def about(self, key: str) -> list[Entry]:
        """The entries with this key, the oldest first."""
        return self._entries.get(key, [])

    def add(self, entry: Entry) -> None:
        entry = {"date": time.strftime("%Y-%m-%d %H:%M:%S"), "time": time.time(), **entry}
        with open(os.path.join(self._folder, time.strftime("%Y-%m.log")), "ab+") as file:
            size = file.tell()
            is_cut_off = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
            start = b"\n" if is_cut_off else b""
            file.write(start + json.dumps(entry).encode() + b"\n")
        self._note(entry)

    def _note(self, entry: Entry) -> None:
        self._entries.setdefault(entry["key"], []).append(entry)
