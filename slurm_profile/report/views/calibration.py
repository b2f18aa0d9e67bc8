"""A cluster's model as tables."""

from slurm_profile.model.calibration import Calibration
from slurm_profile.report.views.parts import Table
from slurm_profile.text.units import UNKNOWN, show_number, show_time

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
    hardware = [
        [
            name,
            show_number(r.cpus),
            r.cpu_model or UNKNOWN,
            r.gpu_model or "–",
            show_time(r.time)[:10],
        ]
        for name, r in calibration.items()
    ]
    found = [Table("What was measured", ["Partition", "Threads", "CPU", "GPU", "On"], hardware)]
    with_gpus = any(rates.gpu_model for rates in calibration.values())
    for title, columns in _TABLES.items():
        shown = {
            heading: key for heading, key in columns.items() if with_gpus or "GPU" not in heading
        }
        rows = [
            [
                name,
                *(
                    show_number((rate := getattr(rates, f"{key}_per_s")) and rate / 1e9)
                    for key in shown.values()
                ),
            ]
            for name, rates in calibration.items()
        ]
        found.append(Table(title, ["Partition", *shown], rows))
    return found
