"""What has been sent and done. The log is also what keeps a notice from being sent twice."""

import contextlib
import json
import os
import time
from typing import Any

from slurm_profile.system.files import list_folder

Entry = dict[str, Any]
# A file holds a month.
_FILES_READ = 3


class NoticeLog:
    """Lines of JSON. Each has an `event`, and a `key` for what it is about."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._entries: dict[str, list[Entry]] = {}
        for name in sorted(n for n in list_folder(folder) if n.endswith(".log"))[-_FILES_READ:]:
            with open(os.path.join(folder, name), "rb") as file:
                for line in file:
                    with contextlib.suppress(ValueError, KeyError, TypeError):  # Cut off.
                        self._note(json.loads(line))

    def about(self, key: str) -> list[Entry]:
        """The oldest first."""
        return self._entries.get(key, [])

    def add(self, entry: Entry) -> None:
        entry = {"date": time.strftime("%Y-%m-%d %H:%M:%S"), "time": time.time(), **entry}
        with open(os.path.join(self._folder, time.strftime("%Y-%m.log")), "ab+") as file:
            size = file.tell()
            is_cut_off = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
            file.write(b"\n" * is_cut_off + json.dumps(entry).encode() + b"\n")
        self._note(entry)

    def _note(self, entry: Entry) -> None:
        self._entries.setdefault(entry["key"], []).append(entry)
