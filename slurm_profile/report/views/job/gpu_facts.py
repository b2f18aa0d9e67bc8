"""The job page's part on GPUs: a row for each, and the facts of the first few."""

from slurm_profile.model.job import Job, JobGpu
from slurm_profile.model.metrics import CELSIUS, HERTZ, JOULES, NODE, WATTS
from slurm_profile.model.recording import EXCLUSIVE, MIG, MPS, TIME_SLICED
from slurm_profile.model.usage import GPUS
from slurm_profile.report.views.parts import Facts
from slurm_profile.system.gpu_vendors import AMD
from slurm_profile.text.units import UNKNOWN, show_bytes, show_energy, show_percent
from slurm_profile.text.words import counted

HEADINGS = ("GPU", "Model", "Sharing", "Busy for the job", "Whole card", "Peak memory", "Energy")
UNSAID = "This card or its driver does not report it."
WHYS = {"Peak memory": UNSAID}
_SHARINGS = {EXCLUSIVE: "exclusive", TIME_SLICED: "time-sliced", MPS: "MPS", MIG: "MIG"}
_AMD_METHOD = {
    "GPU busy": "From the amdgpu driver, at each sample: how busy the card was just then. On a "
    "shared card it is split by the compute units that each process filled.",
    "GPU memory": "The highest sample of what the job's processes had allocated through ROCm.",
    "GPU energy": "From power readings, times time. An MI250's two devices have one meter, so each "
    "gets half if the job holds both, and else it is unknown.",
    "Throttled": "A card counts as throttled while it is at its limit of power or of heat.",
}


def show_sharing(sharing: str | None) -> str:
    return _SHARINGS.get(sharing or "", sharing or UNKNOWN)


def gpu_label(gpu: JobGpu) -> str:
    """A GPU's node and the start of its UUID, as `nvidia-smi -L` lists it.

    An index would mean nothing outside the job.
    """
    return f"{gpu.node} {gpu.gpu.uuid[:12]}"


def gpu_row(gpu: JobGpu) -> list[str]:
    use = gpu.use
    own = gpu.use.own_utilization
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
    """Every metric of the whole card, and what the card is."""
    card = gpu.gpu
    use = gpu.use
    limits = {"mem_bytes": card.mem_bytes, "power_w": card.power_limit_w}
    limits["sm_clock_hz"] = card.max_sm_clock_hz
    facts = []
    for name, metric in GPUS.metrics.items():
        if metric.scope == NODE and metric.title not in HEADINGS[:-1]:
            shown = metric.unit.show(getattr(use, name))
            if limits.get(name):
                shown += f" of {metric.unit.show(limits[name])}"
            # A card has one meter, one clock and one thermometer for all of its slices.
            metered = metric.unit in (WATTS, JOULES, HERTZ, CELSIUS)
            whole = " (whole card)" if metered and (card.sharing == MIG or not gpu.alone) else ""
            shared = "" if gpu.alone or metric.is_event else " (with neighbours)"
            facts.append((metric.title + (whole or shared), shown))
    cuda = f"{card.driver or UNKNOWN}, CUDA {card.cuda or UNKNOWN}"
    commands = [
        f"{each.name} ({counted(each.processes, 'process', 'es')}, {show_bytes(each.mem_bytes)})"
        for each in gpu.commands
    ]
    facts += [
        ("Processes", "; ".join(commands) or (UNKNOWN if use.own_processes is None else "none")),
        ("Driver", f"amdgpu {card.driver}" if card.vendor == AMD.name else cuda),
    ]
    if card.pci_address:
        facts.append(("PCI address", card.pci_address))
    if card.integrated:
        facts.append(("Memory is", "the node's own, as it is one chip with the CPU"))
    facts.append(("UUID", card.uuid))
    return facts


def gpu_method_facts(job: Job) -> Facts:
    if not job.gpu_uses:
        return []
    meters = {"counter": "the driver's counter", "power": "power readings, times time"}
    sources = sorted({meters.get(gpu.gpu.energy_source or "", UNKNOWN) for gpu in job.gpu_uses})
    if job.gpu_uses[0].gpu.vendor == AMD.name:
        return list(_AMD_METHOD.items())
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
        (
            "Tensor, FP64, FP32, FP16",
            "The share of time in which the card's cores did that kind of arithmetic. The last "
            "three leave out tensor cores. Cards measure these, and NVLink, from Hopper on.",
        ),
        ("GPU memory", "The highest sample of what the job's processes had allocated."),
        ("GPU energy", f"From {' or '.join(sources)}. It is the job's if no other used the card."),
        ("PCIe", "On cards before Hopper, an estimate from glimpses of 20 ms."),
    ]
