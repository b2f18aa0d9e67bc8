"""A node's GPUs, for the stand-in driver in driver/nvml.c."""

import contextlib
import glob
import os
import shutil
import subprocess
from pathlib import Path

from support import GIB, MIB, ROOT, require, write_tree

MODEL = "NVIDIA A100-SXM4-40GB"
# Stands in for the daemon that comes with NVIDIA's driver.
MPS_CONTROL = """#!/bin/sh
cd "$CUDA_MPS_PIPE_DIRECTORY" || exit 1
[ "$1" = -f ] || { read -r word; [ "$word" = quit ] && kill "$(cat control)"; exit; }
echo "$$ $PWD" > "$HOME/daemon"
echo $$ > control
exec sleep 600
"""


def compile_driver(folder):
    require(shutil.which("gcc"), "gcc is not installed")
    library = folder / "libnvidia-ml.so.1"
    source = ROOT / "tests/driver/nvml.c"
    subprocess.run(["gcc", "-shared", "-fPIC", "-Wall", "-o", library, source], check=True)
    (folder / "libcuda.so.1").symlink_to(library)
    return folder


def uuid(card):
    return f"GPU-{str(card) * 8}-aaaa-bbbb-cccc-dddddddddddd"


def slice_uuid(card, index):
    return f"MIG-{card}{index}{card}{index}0000-aaaa-bbbb-cccc-dddddddddddd"


class Node:
    """Card N is 10(N+1)% busy and draws 100+N watts. Minor numbers run against the indices."""

    def __init__(self, folder, driver, cards=(0, 1, 2, 3)):
        self.folder = Path(folder)
        self.env = {"LD_LIBRARY_PATH": str(driver), "STAND_IN_GPUS": str(folder)}
        self.set("", driver="550.54.15", cuda=12040)
        for index, card in enumerate(cards):
            self.set(index, uuid=uuid(card), name=MODEL, minor=3 - card, busy=10 * (card + 1))
            self.set(index, memory_busy=7, total_bytes=40 * GIB, used_bytes=(card + 1) * GIB)
            self.set(index, power_mw=(100 + card) * 1000, limit_mw=400_000, counter_w=200 + card)
            self.set(index, degrees=50 + card, sm_mhz=1200, memory_mhz=1215, max_sm_mhz=1410)
            self.set(index, reasons=1, sent_kb=1024, received_kb=4096, dev="")

    def set(self, device, **files):
        """None takes a figure away."""
        folder = self.folder / str(device)
        for each in (folder, *(folder / kind for kind in ("compute", "mps", "graphics"))):
            each.mkdir(parents=True, exist_ok=True)
            each.chmod(0o777)
        for name, value in files.items():
            if value is None:
                (folder / name).unlink()
            else:
                (folder / name).write_text(str(value))

    def fault(self, device, function, what):
        (self.folder / str(device) / f"fault.{function}").write_text(str(what))

    def slice(self, card, *indices):
        self.set(card, mig=1, most_slices=7, busy=None, memory_busy=None)
        for index in indices:
            self.set(
                f"{card}/mig{index}",
                uuid=slice_uuid(card, index),
                name=f"{MODEL} MIG {index + 1}g.{5 * index + 5}gb",
                gpu_instance=7 + index,
                compute_instance=0,
                total_bytes=(5 * index + 5) * GIB,
                used_bytes=(index + 1) * 100 * MIB,
            )

    def add_process(self, device, pid, mib=1000, percent=50, kind="compute"):
        (self.folder / str(device) / kind / str(pid)).write_text(f"{mib * MIB} {percent}")

    def list_in_proc(self, proc):
        """Write what the kernel's driver shows of the cards, and return that root."""
        for card in sorted(self.folder.glob("[0-9]")):
            minor, uuid = ((card / name).read_text() for name in ("minor", "uuid"))
            text = f"Model: \t\t {MODEL}\nGPU UUID: \t {uuid}\nDevice Minor: \t {minor}\n"
            files = {f"gpus/0000:{card.name}0:00.0/information": text}
            for piece in card.glob("mig[0-9]"):
                files[f"capabilities/gpu{minor}/mig/gi{piece.name[3:]}/access"] = ""
            write_tree(proc / "driver/nvidia", files)
        return proc

    def open_cards(self):
        """The indices of the cards that any process has open."""
        found = set()
        for link in glob.glob("/proc/[0-9]*/fd/*"):
            with contextlib.suppress(OSError):
                path = Path(os.readlink(link))
                if path.name == "dev" and path.parent.parent == self.folder:
                    found.add(int(path.parent.name))
        return sorted(found)

    def readings(self, device, count=5):
        """A shell script that waits until the card has been read this many more times."""
        tally = f"$(cat {self.folder}/{str(device).partition('/')[0]}/readings 2>&- | wc -l)"
        return f"goal=$(({tally} + {count})); until [ {tally} -ge $goal ]; do sleep 0.1; done"

    def program(self, device, mib=500, percent=50, kind="compute", readings=5):
        """A shell script that is on the GPU while it runs."""
        entry = f"{self.folder}/{device}/{kind}/$$"
        waiting = self.readings(device, readings)
        return f"echo {mib * MIB} {percent} > {entry}; {waiting}; rm {entry}"
