"""The text of the lines that a process is at. Only the names of calls ever leave this reader."""

import os
import stat

from slurm_profile.model.job_profile import Frame

_MOST_FILE_BYTES = 1 << 20
_MOST_LINES = 5000
_MOST_CHARACTERS = 300


class SourceText:
    def __init__(self) -> None:
        self._lines: dict[Frame, str] = {}

    def of(self, frame: Frame, pid: int, start_time: float) -> str:
        """A line, without its comment. Empty if its file has changed since the process began."""
        if frame not in self._lines:
            if len(self._lines) >= _MOST_LINES:
                self._lines.clear()
            self._lines[frame] = _read_line(frame, pid, start_time)
        return self._lines[frame]


def _read_line(frame: Frame, pid: int, start_time: float) -> str:
    if frame.file.startswith("<") or frame.line < 1:
        return ""
    # The process may see other files than we do, as in a container.
    folder = "root" if frame.file.startswith("/") else "cwd"
    path = f"/proc/{pid}/{folder}/{frame.file}"
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode) or status.st_mtime > start_time + 1:
            return ""
        with open(path, "rb") as file:
            lines = file.read(_MOST_FILE_BYTES).split(b"\n", frame.line)
    except (OSError, ValueError):
        return ""
    if len(lines) < frame.line:
        return ""
    return lines[frame.line - 1][:_MOST_CHARACTERS].partition(b"#")[0].decode("latin-1")
