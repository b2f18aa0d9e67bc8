"""Stands in for CUDA: it takes a kernel's time, and tells the stand-in driver how busy it was."""

import atexit
import os
import time
from pathlib import Path

MEMORY_BYTES = int(os.environ.get("CARD_GIB", "20")) << 30
REPORT_S = 0.5


class Card:
    def __init__(self):
        self.folder = Path(os.environ["STAND_IN_GPUS"], os.environ["CUDA_VISIBLE_DEVICES"])
        self.process = f"compute/{os.getpid()}"
        self.report(0)
        atexit.register(self.close)

    def compute(self, seconds):
        """Wait for a kernel. As CUDA does, it keeps a core busy meanwhile."""
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            pass
        self.busy_s += seconds
        if end - self.since > REPORT_S:
            self.report(round(100 * self.busy_s / (end - self.since)))

    def report(self, percent):
        self.since, self.busy_s = time.monotonic(), 0
        self.write("busy", percent)
        self.write("power_mw", 60_000 + 2_800 * percent)
        self.write("used_bytes", MEMORY_BYTES)
        self.write(self.process, f"{MEMORY_BYTES} {percent}")

    def write(self, name, value):
        (self.folder / "new").write_text(str(value))
        (self.folder / "new").replace(self.folder / name)

    def close(self):
        self.report(0)
        self.write("used_bytes", 0)
        (self.folder / self.process).unlink()
