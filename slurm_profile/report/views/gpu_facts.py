"""The job page's part on GPUs: a row for each, and the facts of the first few."""

from slurm_profile.model.job import Job, JobGpu
from slurm_profile.model.recording import MIG
from slurm_profile.report.views.job import show_sharing
from slurm_profile.report.views.job_facts import Facts
from slurm_profile.text.units import UNKNOWN, show_bytes, show_energy, show_number, show_percent
from slurm_profile.text.words import counted

HEADINGS = ("GPU", "Model", "Sharing", "Busy for the job", "Whole card", "Peak memory", "Energy")


def gpu_label(gpu: JobGpu) -> str:
    """The start of its UUID, as `nvidia-smi -L` lists it. An index would mean nothing."""
    return f"{gpu.node} {gpu.gpu.uuid[:12]}"


def gpu_row(gpu: JobGpu) -> list[str]:
    use, own = gpu.use, gpu.use.own_utilization
    unsplit = "can't be split" if use.other_processes or use.job_processes else UNKNOWN
    neighbours = ", with another job" if use.other_processes else ""
    return [
        gpu_label(gpu),
        gpu.name or UNKNOWN,
        show_sharing(gpu.gpu.sharing) + neighbours,
        unsplit if use.utilization and own is None else show_percent(own),
        UNKNOWN if gpu.gpu.sharing == MIG else show_percent(use.utilization),
        show_bytes(use.own_mem_bytes),
        "can't be split" if use.energy_j and gpu.energy_j is None else show_energy(gpu.energy_j),
    ]


def gpu_facts(gpu: JobGpu) -> Facts:
    card, use, is_slice = gpu.gpu, gpu.use, gpu.gpu.sharing == MIG
    whole = " (whole card)" if is_slice or not gpu.alone else ""
    shared = "" if gpu.alone else " (with neighbours)"
    pcie = f"{show_bytes(use.pcie_received_bytes)} in, {show_bytes(use.pcie_sent_bytes)} out"
    commands = [
        f"{each.name} ({counted(each.processes, 'process', 'es')}, {show_bytes(each.mem_bytes)})"
        for each in gpu.commands
    ]
    return [
        (f"SM activity{shared}", show_percent(use.sm_activity)),
        (f"SM occupancy{shared}", show_percent(use.sm_occupancy)),
        (f"Memory activity{shared}", show_percent(use.mem_activity)),
        (
            f"Memory, at most{shared}",
            f"{show_bytes(use.mem_bytes)} of {show_bytes(card.mem_bytes)}",
        ),
        (f"PCIe{shared}", UNKNOWN if use.pcie_sent_bytes is None else pcie),
        (f"Mean power{whole}", f"{_in(use.power_w, 'W')} of {_in(card.power_limit_w, 'W')}"),
        (f"Energy{whole}", show_energy(use.energy_j)),
        ("Hottest", _in(use.temperature_c, "°C")),
        ("Mean SM clock", f"{_megahertz(use.sm_clock_hz)} of {_megahertz(card.max_sm_clock_hz)}"),
        ("Mean memory clock", _megahertz(use.mem_clock_hz)),
        ("Throttled", _throttling(gpu)),
        ("Processes", "; ".join(commands) or (UNKNOWN if use.own_processes is None else "none")),
        ("Driver", f"{card.driver or UNKNOWN}, CUDA {card.cuda or UNKNOWN}"),
        ("UUID", card.uuid),
    ]


def gpu_method_facts(job: Job) -> Facts:
    if not job.gpu_uses:
        return []
    meters = {"counter": "the driver's counter", "power": "power readings, times time"}
    sources = sorted({meters.get(gpu.gpu.energy_source or "", UNKNOWN) for gpu in job.gpu_uses})
    return [
        (
            "GPU busy",
            "From NVIDIA's driver: the share of time in which any kernel ran, however small. "
            "On a shared card it is split by the driver's figures for each process.",
        ),
        (
            "SM activity",
            "How much of the card those kernels filled. Cards measure it from Hopper on.",
        ),
        ("GPU memory", "The highest sample of what the job's processes had allocated."),
        ("GPU energy", f"From {' or '.join(sources)}. It is the job's if no other used the card."),
        ("PCIe", "On cards before Hopper, an estimate from glimpses of 20 ms."),
    ]


def _in(value: float | None, unit: str) -> str:
    return UNKNOWN if value is None else f"{show_number(value)} {unit}"


def _megahertz(hertz: float | None) -> str:
    return _in(hertz and hertz / 1e6, "MHz")


def _throttling(gpu: JobGpu) -> str:
    use = gpu.use
    shares = {
        "its power limit": use.throttled_by_power,
        "heat": use.throttled_by_heat,
        "its own protection": use.throttled_by_hardware,
        "a clock setting": use.throttled_by_setting,
    }
    seen = [
        f"by {why}, {show_percent(share)} of the time" for why, share in shares.items() if share
    ]
    return "; ".join(seen) or (UNKNOWN if None in shares.values() else "never seen")
