"""Take 300 MiB for a moment, and print what all copies in this folder then hold, in bytes."""

import contextlib
import os
from pathlib import Path

Path(f"{os.getpid()}.pid").touch()
held = b"x" * (300 << 20)
pages = 0
for file in Path().glob("*.pid"):
    with contextlib.suppress(OSError):
        _, resident, shared, *_ = map(int, Path(f"/proc/{file.stem}/statm").read_text().split())
        pages += resident - shared
os.write(1, b"%d\n" % (pages * os.sysconf("SC_PAGE_SIZE")))
