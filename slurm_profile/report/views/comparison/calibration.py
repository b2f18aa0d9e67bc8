"""The rates that calibration measured on each partition, as tables."""

from collections.abc import Callable

from slurm_profile.model.calibration import Calibration
from slurm_profile.report.views.parts import Columns, Table, table_of
from slurm_profile.text.units import UNKNOWN, show_count, show_number, show_time

_TABLES = {
    "Compute, in GFLOP/s": {
        "One core": "core_flop",
        "One node": "node_flop",
        "One GPU": "gpu_flop",
    },
    "Memory bandwidth, in GB/s": {
        "One core": "core_mem_bytes",
        "One node": "node_mem_bytes",
        "One GPU": "gpu_mem_bytes",
    },
    "Moving data, in GB/s": {
        "Reading files": "read_bytes",
        "Writing files": "written_bytes",
        "To and from a GPU": "transfer_bytes",
    },
}


def tables(calibration: Calibration) -> list[Table]:
    def rate(key: str) -> Callable[[str], str]:
        def cell(name: str) -> str:
            per_s = getattr(calibration[name], f"{key}_per_s")
            return show_number(per_s and per_s / 1e9)

        return cell

    hardware: Columns[str] = {
        "Threads": lambda name: show_count(calibration[name].cpus),
        "CPU": lambda name: calibration[name].cpu_model or UNKNOWN,
        "GPU": lambda name: calibration[name].gpu_model or "–",
        "On": lambda name: show_time(calibration[name].time)[:10],
    }
    gpus = any(rates.gpu_model for rates in calibration.values())
    parts = {"What was measured": hardware}
    for title, keys in _TABLES.items():
        parts[title] = {head: rate(key) for head, key in keys.items() if gpus or "GPU" not in head}
    return [table_of(t, list(calibration), {"Partition": str, **each}) for t, each in parts.items()]
