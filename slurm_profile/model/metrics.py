"""The table of metrics. The schema, merging, the export, the JSON and the page all follow from it.

CONTRIBUTING.md says how to add one, and docs/reference/files.md explains each.
"""

from collections.abc import Callable
from typing import NamedTuple

from slurm_profile.text.units import (
    show_bytes,
    show_duration,
    show_energy,
    show_number,
    show_percent,
    shown_in,
)


class Unit(NamedTuple):
    """What a metric counts in: whether it is stored as `int` or `float`, and how it is shown."""

    name: str
    kind: type
    show: Callable[[float | None], str]


class Label(NamedTuple):
    """What a metric has a figure for each of, such as a card, a rank or a mount."""

    name: str
    kind: type


SECONDS = Unit("s", float, show_duration)
STALLED = Unit("s stalled", float, show_duration)  # Its total is shown as a share of the time.
BYTES = Unit("B", int, show_bytes)
ESTIMATED_BYTES = Unit("B", float, show_bytes)
COUNT = Unit("", int, show_number)
NUMBER = Unit("", float, show_number)
SHARE = Unit("%", float, show_percent)
JOULES = Unit("J", float, show_energy)
WATTS = Unit("W", float, shown_in("W"))
HERTZ = Unit("Hz", float, shown_in("MHz", 1e6))
CELSIUS = Unit("°C", int, shown_in("°C"))

GPU = Label("gpu", int)
MOUNT = Label("mount", str)
# Collectors that begin only once a job is this many seconds old, so that a brief one pays nothing.
LATE_COLLECTORS = {"file_systems": 0.25, "placement": 1.0}
# This collector runs only where it is asked for.
HARDWARE_COUNTERS = "hardware"

# A scope: the job's own use, or that of a node or a card with all the jobs on it.
JOB, NODE = "job", "node"
# How several figures become one.
SUM, PEAK, MEAN = "sum", "peak", "mean"


class Metric(NamedTuple):
    """One figure that is sampled. A collector gives a `SUM` as its total so far."""

    name: str
    unit: Unit
    title: str
    scope: str
    over_time: str
    over_nodes: str
    # Its module in `collectors/`. The processes, the cgroup and the node are always read.
    collector: str | None = None
    label: Label | None = None
    # The title of its chart, and of its line there. Metrics on one line add up.
    chart: tuple[str, str] | None = None
    # The metric by which each node counts in a mean.
    weight: str | None = None
    # Whether it counts events. A count above 0 is then kept even if part of the total is unknown.
    is_event: bool = False
    # Its key in `show --json`, if that is not its name.
    key: str | None = None
    # What a reader is told where it is unknown, if there is more to say than that.
    needs: str | None = None


def _gpu(name: str, unit: Unit, title: str, scope: str, over_time: str) -> Metric:
    over_nodes = over_time if unit in (SHARE, HERTZ, CELSIUS) else SUM
    return Metric(name, unit, title, scope, over_time, over_nodes, collector="gpu", label=GPU)


def _mount(name: str, unit: Unit, title: str, scope: str) -> Metric:
    return Metric(name, unit, title, scope, SUM, SUM, "file_systems", MOUNT, needs=_CLIENT)


def _counter(name: str, unit: Unit, title: str) -> Metric:
    return Metric(name, unit, title, JOB, SUM, SUM, HARDWARE_COUNTERS, needs=_COUNTERS)


_READ = ("File I/O", "Read")
_WRITTEN = ("File I/O", "Written")
_NET = ("Network (node-wide)", "Network")
_IB = ("Network (node-wide)", "InfiniBand")
_DELAYS = "The kernel counts it only once an admin has run `sysctl kernel.task_delayacct=1`."
_CGROUP = "It takes a cgroup of the job's own, which an admin gives it with Slurm's `task/cgroup`."
_PRESSURE = "It takes Linux 4.20 or later, which an admin may have to boot with `psi=1`."
_NO_IB = "The node has no InfiniBand."
_CRAY = "Only a Cray has such a meter."
_CLIENT = (
    "Only NFS and Lustre count that, and Lustre may let only root read it, as a site's agent does."
)
_COUNTERS = "Record with `profjob --counters`, on a machine that has them. A virtual one may not."
_RAPL = "The processor has no such meter, or only root may read it, as a site's agent does."

# In the order of their columns. A new one goes last, so that no exported column moves.
METRICS = (
    Metric("cpu_user_s", SECONDS, "CPU time, user", JOB, SUM, SUM),
    Metric("cpu_system_s", SECONDS, "CPU time, system", JOB, SUM, SUM),
    Metric("cpu_wait_s", SECONDS, "Waiting for a CPU", JOB, SUM, SUM),
    Metric("blocked_s", SECONDS, "Waiting for storage", JOB, SUM, SUM, needs=_DELAYS),
    Metric("context_switches", COUNT, "Context switches", JOB, SUM, SUM),
    Metric("major_faults", COUNT, "Major page faults", JOB, SUM, SUM),
    Metric("read_bytes", BYTES, "Read", JOB, SUM, SUM, chart=_READ),
    Metric("written_bytes", BYTES, "Written", JOB, SUM, SUM, chart=_WRITTEN),
    Metric("read_calls", COUNT, "Calls to read", JOB, SUM, SUM),
    Metric("write_calls", COUNT, "Calls to write", JOB, SUM, SUM),
    Metric("disk_read_bytes", BYTES, "Read from disks", JOB, SUM, SUM),
    Metric("disk_written_bytes", BYTES, "Written to disks", JOB, SUM, SUM),
    Metric("oom_kills", COUNT, "Killed for memory", JOB, SUM, SUM, is_event=True, needs=_CGROUP),
    Metric("node_iowait_s", SECONDS, "I/O wait", NODE, SUM, SUM),
    Metric("node_cpu_pressure_s", STALLED, "CPU pressure", NODE, SUM, SUM, needs=_PRESSURE),
    Metric("node_memory_pressure_s", STALLED, "Memory pressure", NODE, SUM, SUM, needs=_PRESSURE),
    Metric("node_io_pressure_s", STALLED, "I/O pressure", NODE, SUM, SUM, needs=_PRESSURE),
    Metric("node_net_received_bytes", BYTES, "Network, in", NODE, SUM, SUM, chart=_NET),
    Metric("node_net_sent_bytes", BYTES, "Network, out", NODE, SUM, SUM, chart=_NET),
    Metric(
        "node_ib_received_bytes", BYTES, "InfiniBand, in", NODE, SUM, SUM, chart=_IB, needs=_NO_IB
    ),
    Metric("node_ib_sent_bytes", BYTES, "InfiniBand, out", NODE, SUM, SUM, chart=_IB, needs=_NO_IB),
    Metric("node_energy_j", JOULES, "Energy (RAPL)", NODE, SUM, SUM, needs=_RAPL),
    Metric("cpu_peak_cores", NUMBER, "Busy cores, at most", JOB, PEAK, SUM),
    Metric("mem_bytes", BYTES, "Memory, at most", JOB, PEAK, SUM, key="mem_peak_bytes"),
    Metric("swap_bytes", BYTES, "Swap, at most", JOB, PEAK, SUM, key="swap_peak_bytes"),
    Metric("processes", COUNT, "Processes, at most", JOB, PEAK, SUM),
    Metric("threads", COUNT, "Threads, at most", JOB, PEAK, SUM),
    Metric("node_load", NUMBER, "Highest load", NODE, PEAK, PEAK),
    _gpu("utilization", SHARE, "Whole card", NODE, MEAN),
    _gpu("own_utilization", SHARE, "Busy for the job", JOB, MEAN),
    _gpu("mem_activity", SHARE, "Memory activity", NODE, MEAN),
    _gpu("sm_activity", SHARE, "SM activity", NODE, MEAN),
    _gpu("sm_occupancy", SHARE, "SM occupancy", NODE, MEAN),
    _gpu("power_w", WATTS, "Mean power", NODE, MEAN),
    _gpu("sm_clock_hz", HERTZ, "Mean SM clock", NODE, MEAN),
    _gpu("mem_clock_hz", HERTZ, "Mean memory clock", NODE, MEAN),
    _gpu("throttled_by_power", SHARE, "Throttled by its power limit", NODE, MEAN),
    _gpu("throttled_by_heat", SHARE, "Throttled by heat", NODE, MEAN),
    _gpu("throttled_by_hardware", SHARE, "Throttled by its own protection", NODE, MEAN),
    _gpu("throttled_by_setting", SHARE, "Throttled by a clock setting", NODE, MEAN),
    _gpu("pcie_received_bytes", ESTIMATED_BYTES, "PCIe, in", NODE, SUM),
    _gpu("pcie_sent_bytes", ESTIMATED_BYTES, "PCIe, out", NODE, SUM),
    _gpu("energy_j", JOULES, "Energy", NODE, SUM),
    _gpu("mem_bytes", BYTES, "Memory, at most", NODE, PEAK),
    _gpu("own_mem_bytes", BYTES, "Peak memory", JOB, PEAK),
    _gpu("temperature_c", CELSIUS, "Hottest", NODE, PEAK),
    _gpu("own_processes", COUNT, "Recorded processes", JOB, PEAK),
    _gpu("job_processes", COUNT, "The job's other processes", JOB, PEAK),
    _gpu("other_processes", COUNT, "Other jobs' processes", NODE, PEAK)._replace(is_event=True),
    Metric(
        "numa_remote_share",
        SHARE,
        "Memory on another socket",
        scope=JOB,
        over_time=MEAN,
        over_nodes=MEAN,
        weight="mem_bytes",
        collector="numa",
        chart=("Memory on another socket", "Share of its memory"),
        needs="The node has only one NUMA node, or the job was too brief.",
    ),
    Metric("piped_read_bytes", BYTES, "Read from pipes and devices", JOB, SUM, SUM),
    Metric("piped_written_bytes", BYTES, "Written to pipes and devices", JOB, SUM, SUM),
    Metric("node_whole_energy_j", JOULES, "Energy (whole node)", NODE, SUM, SUM, needs=_CRAY),
    Metric(
        "stacked_threads",
        NUMBER,
        "Busy threads that shared a core beside idle ones",
        scope=JOB,
        over_time=MEAN,
        over_nodes=SUM,
        collector="placement",
        needs="It takes a run of a few seconds.",
    ),
    _counter("instructions", COUNT, "Instructions"),
    _counter("cycles", COUNT, "Cycles"),
    _counter("cache_misses", COUNT, "Cache misses"),
    _counter("counted_s", SECONDS, "CPU time that was counted"),
    _gpu("far_share", SHARE, "Its processes on another socket", JOB, MEAN),
    _mount("file_read_bytes", ESTIMATED_BYTES, "Read", JOB),
    _mount("file_written_bytes", ESTIMATED_BYTES, "Written", JOB),
    _mount("home_bytes", ESTIMATED_BYTES, "Of both, in the home folder", JOB),
    _mount("small_files", NUMBER, "Small files, at least", JOB),
    _mount("client_read_bytes", BYTES, "Read by the nodes", NODE),
    _mount("client_written_bytes", BYTES, "Written by the nodes", NODE),
    _mount("metadata_operations", COUNT, "Metadata operations", NODE),
    _mount("metadata_wait_s", SECONDS, "Time in metadata operations", NODE),
    _mount("data_operations", COUNT, "Reads and writes", NODE),
    _mount("data_wait_s", SECONDS, "Time in reads and writes", NODE),
    _gpu("tensor_activity", SHARE, "Tensor core activity", NODE, MEAN),
    _gpu("fp64_activity", SHARE, "FP64 activity", NODE, MEAN),
    _gpu("fp32_activity", SHARE, "FP32 activity", NODE, MEAN),
    _gpu("fp16_activity", SHARE, "FP16 activity", NODE, MEAN),
    _gpu("nvlink_received_bytes", ESTIMATED_BYTES, "NVLink, in", NODE, SUM),
    _gpu("nvlink_sent_bytes", ESTIMATED_BYTES, "NVLink, out", NODE, SUM),
)
