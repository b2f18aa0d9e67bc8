"""What this node can measure beyond CPU and memory, and why not the rest."""

import os
from collections.abc import Callable

from slurm_profile.collectors.client_files import read_lustre_stats, read_mountstats
from slurm_profile.collectors.file_systems.clients import parse_nfs
from slurm_profile.collectors.file_systems.collector import kind_of
from slurm_profile.collectors.gpu.amd.devices import list_devices
from slurm_profile.collectors.hardware import why_no_counters
from slurm_profile.collectors.node import Node
from slurm_profile.collectors.topology import sockets
from slurm_profile.model.recording import LUSTRE, NFS, FileSystem
from slurm_profile.settings.loading import Settings
from slurm_profile.system.files import list_folder
from slurm_profile.system.gpu_vendors import NVIDIA
from slurm_profile.system.mounts import read_mounts
from slurm_profile.text.words import counted, listed


def _gpus(settings: Settings) -> str:
    found = []
    if any(map(os.path.exists, NVIDIA.device_files)):
        found.append("NVIDIA's, through their driver")
    if amd := list_devices():
        found.append(f"{counted(len(amd), 'AMD device')}, through amdgpu")
    return f"yes: {listed(found)}" if found else "no: there is no driver of NVIDIA's or AMD's here"


def _file_systems(settings: Settings) -> str:
    mounts = [FileSystem(each.place, kind_of(each), each.kind) for each in read_mounts()]
    counts = {NFS: bool(parse_nfs(read_mountstats())), LUSTRE: bool(read_lustre_stats())}
    said = ["yes: which mounts a job uses"]
    for kind in sorted({each.kind for each in mounts if each.is_shared}):
        why = "only root can read them" if kind == LUSTRE and os.geteuid() else "none can be read"
        said.append(f"{kind}'s counters" if counts.get(kind) else f"no counters of {kind}: {why}")
    return "; ".join(said if said[1:] else [*said, "no shared one is mounted"])


def _placement(settings: Settings) -> str:
    if (count := len(set(sockets()[0].values()))) > 1:
        return f"yes: threads, memory and GPUs on {count} sockets"
    return "yes: threads on cores; nothing can be on a far socket, since " + (
        "there is only one" if count else "the kernel shows none"
    )


def _counters(settings: Settings) -> str:
    if why := why_no_counters():
        return f"no: {why}"
    return f"yes: with `--counters`; the agent does{'' if settings.site.counters else ' not'} count"


def _energy(settings: Settings) -> str:
    reading = Node().read()
    meters = {"node_energy_j": "RAPL", "node_whole_energy_j": "Cray's pm_counters"}
    if found := [name for metric, name in meters.items() if metric in reading]:
        return f"yes: of jobs that hold whole nodes, from {listed(found)}"
    has_rapl = any(zone.startswith("intel-rapl:") for zone in list_folder("/sys/class/powercap"))
    why = "only root can read RAPL" if has_rapl else "there is no RAPL and no pm_counters"
    return f"no: {why}, so only GPUs' meters and Slurm's AcctGatherEnergyType can give it"


def _carbon(settings: Settings) -> str:
    if settings.carbon.grams_per_kwh is None:
        return "no: the settings have no `grams_per_kwh` under `[carbon]`"
    return "yes: where energy is known"


MEASURABLE: dict[str, Callable[[Settings], str]] = {
    "GPUs": _gpus,
    "file systems": _file_systems,
    "placement": _placement,
    "counters": _counters,
    "energy": _energy,
    "carbon": _carbon,
}
