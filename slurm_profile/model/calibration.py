"""The model of a cluster: what the kernels reached on each partition."""

from typing import NamedTuple

# The key of a computer without Slurm.
THIS_COMPUTER = "(this computer)"


class Rates(NamedTuple):
    """How fast one node of a partition is.

    `core_` rates are those of one thread, and `node_` rates those of `cpus` threads.
    """

    time: float | None = None
    cpu_model: str | None = None
    cpus: float | None = None
    core_flop_per_s: float | None = None
    node_flop_per_s: float | None = None
    core_mem_bytes_per_s: float | None = None
    node_mem_bytes_per_s: float | None = None
    read_bytes_per_s: float | None = None
    written_bytes_per_s: float | None = None
    gpu_model: str | None = None
    gpu_flop_per_s: float | None = None
    gpu_mem_bytes_per_s: float | None = None
    transfer_bytes_per_s: float | None = None


Calibration = dict[str, Rates]
