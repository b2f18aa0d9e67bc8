"""Try again for a while, as when another host's file is slow to show."""

import time
from collections.abc import Iterator


def attempts(timeout_s: float, pause_s: float) -> Iterator[None]:
    """Yields at once, and again after each pause until the time is up."""
    deadline = time.monotonic() + timeout_s
    yield
    while time.monotonic() < deadline:
        time.sleep(pause_s)
        yield
