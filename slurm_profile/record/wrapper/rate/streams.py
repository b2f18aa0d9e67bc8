"""Put a pipe behind a task's output, and copy from it to where the output was going."""

import contextlib
import fcntl
import os
import select
import stat
import termios
import threading
from collections.abc import Callable
from typing import NamedTuple

from slurm_profile.record.wrapper.channel import above_streams

_CHUNK_BYTES = 1 << 16
# More than a pipe holds, so that a child that goes on printing can't keep the job from ending.
_MOST_DRAINED_CHUNKS = 32


class Detour(NamedTuple):
    """The workload's `streams` become `inlet`. What it writes comes out of `outlet`."""

    streams: list[int]
    inlet: int
    outlet: int
    destination: int


def make_detours() -> list[Detour]:
    """Detours for standard output and error. If both go to one place they share one, in order."""
    by_place: dict[tuple[int, int], list[int]] = {}
    for stream in (1, 2):
        with contextlib.suppress(OSError):  # It is closed.
            info = os.fstat(stream)
            if _takes_output(stream, info):
                by_place.setdefault((info.st_dev, info.st_ino), []).append(stream)
    detours = []
    for streams in by_place.values():
        outlet, inlet = _terminal_like(streams[0]) if os.isatty(streams[0]) else os.pipe()
        ends = map(above_streams, (inlet, outlet, os.dup(streams[0])))
        detours.append(Detour(streams, *ends))
    return detours


def divert(detours: list[Detour]) -> None:
    for detour in detours:
        for stream in detour.streams:
            os.dup2(detour.inlet, stream)


def _takes_output(stream: int, info: os.stat_result) -> bool:
    """Whether the stream can be diverted. A device like /dev/full must fail in the program."""
    if fcntl.fcntl(stream, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
        return False
    is_device = stat.S_ISCHR(info.st_mode) or stat.S_ISBLK(info.st_mode)
    return not is_device or os.isatty(stream) or info.st_rdev == os.stat(os.devnull).st_rdev


def _terminal_like(terminal: int) -> tuple[int, int]:
    """A pseudo-terminal like this terminal, since programs hold their lines back from a pipe."""
    outlet, inlet = os.openpty()
    modes = termios.tcgetattr(inlet)
    modes[1] &= ~termios.OPOST  # The real one turns \n into \r\n.
    termios.tcsetattr(inlet, termios.TCSANOW, modes)
    fcntl.ioctl(inlet, termios.TIOCSWINSZ, fcntl.ioctl(terminal, termios.TIOCGWINSZ, bytes(8)))
    return outlet, inlet


class Copier:
    """Copies on a thread of its own, so that a slow reader holds up only its own stream."""

    def __init__(
        self,
        outlet: int,
        destination: int,
        on_chunk: Callable[["Copier", bytes], None],
        on_error: Callable[[OSError], None],
    ) -> None:
        self._outlet = outlet
        self._destination = destination
        self._on_chunk = on_chunk
        self._on_error = on_error
        self._lock = threading.Lock()
        self._open = True
        os.set_blocking(outlet, False)
        self.thread = threading.Thread(target=self._run, daemon=True)
        self.thread.start()

    def drain(self) -> None:
        """Return once all that has been written so far is passed on."""
        with self._lock:
            for _ in range(_MOST_DRAINED_CHUNKS):
                if not self._copy():
                    break
            self._on_chunk(self, b"")

    def _run(self) -> None:
        while self._open:
            _wait(self._outlet, select.POLLIN)
            with self._lock:
                self._copy()
        os.close(self._outlet)
        os.close(self._destination)

    def _copy(self) -> bool:
        try:
            chunk = os.read(self._outlet, _CHUNK_BYTES) if self._open else b""
        except BlockingIOError:
            return False
        except OSError:  # How a terminal says that its last writer has gone.
            chunk = b""
        self._open = bool(chunk) and self._write(memoryview(chunk))
        self._on_chunk(self, chunk)
        return self._open

    def _write(self, rest: memoryview) -> bool:
        while rest:
            try:
                rest = rest[os.write(self._destination, rest) :]
            except BlockingIOError:
                _wait(self._destination, select.POLLOUT)
            except BrokenPipeError:  # As under `| head`. Closing our end tells the workload.
                return False
            except OSError as error:  # A full disk may have room again for the next chunk.
                self._on_error(error)
                break
        return True


def _wait(descriptor: int, event: int) -> None:
    poll = select.poll()
    poll.register(descriptor, event)
    poll.poll()
