"""Idle GPUs for the tests' stand-in driver. `programs/card.py` makes one of them work."""

import subprocess

from casebook import ROOT

CARDS = 4
IDLE = {
    "name": "NVIDIA A100-SXM4-40GB",
    "busy": 0,
    "memory_busy": 0,
    "total_bytes": 40 << 30,
    "used_bytes": 0,
    "power_mw": 60_000,
    "limit_mw": 400_000,
    "degrees": 50,
    "sm_mhz": 1410,
    "max_sm_mhz": 1410,
    "memory_mhz": 1215,
    "reasons": 0,
    "sent_kb": 1024,
    "received_kb": 4096,
    "dev": "",
}


def install_cards(folder):
    """Build the driver and its cards, and return the variables that lead a job to them."""
    folder.mkdir()
    library = folder / "libnvidia-ml.so.1"
    source = ROOT / "tests/driver/nvml.c"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, source], check=True)
    (folder / "driver").write_text("550.54.15")
    (folder / "cuda").write_text("12040")
    for index in range(CARDS):
        card = folder / str(index)
        (card / "compute").mkdir(parents=True)
        identity = {"minor": index, "uuid": f"GPU-{str(index) * 8}-aaaa-bbbb-cccc-dddddddddddd"}
        for name, value in (IDLE | identity).items():
            (card / name).write_text(str(value))
    return {"LD_LIBRARY_PATH": str(folder), "STAND_IN_GPUS": str(folder)}
