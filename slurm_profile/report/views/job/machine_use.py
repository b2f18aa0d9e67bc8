"""What a job used of the machine beyond its cores and memory: mounts, counters and energy."""

from collections.abc import Callable, Sequence

from slurm_profile.analysis.evidence.hardware import COMPUTE_BOUND, MEMORY_BOUND, counted_of
from slurm_profile.analysis.evidence.mounts import (
    MountUse,
    all_bytes,
    mounts_of,
    sharing_note,
    unplaced_bytes,
)
from slurm_profile.model.job import Job
from slurm_profile.model.recording import LUSTRE, NFS
from slurm_profile.model.totals import Energy
from slurm_profile.report.views.parts import Columns, Facts, Table, table_of
from slurm_profile.settings.loading import Carbon
from slurm_profile.text.units import (
    MIB,
    UNKNOWN,
    show_bytes,
    show_carbon,
    show_coarse,
    show_energy,
    show_number,
    show_percent,
    show_period,
)
from slurm_profile.text.words import listed, printable

_NONE = "–"
_MOST_FACTS = 3
# Bytes that belong to no known mount are mentioned from this share of all on.
_NOTABLE_SHARE = 0.05
_BOUNDS = {
    MEMORY_BOUND: "memory: its cores wait for it, so more bandwidth helps",
    COMPUTE_BOUND: "arithmetic: its data is at hand, so faster cores help",
}


def mount_table(job: Job) -> Table:
    def of_client(show: Callable[[MountUse], str]) -> Callable[[MountUse], str]:
        return lambda each: show(each) if each.file_system.kind in (NFS, LUSTRE) else _NONE

    columns: Columns[MountUse] = {
        "Mount": lambda each: each.file_system.mount,
        "Kind": lambda each: f"{each.file_system.kind} ({each.file_system.type})",
        "Read, at least": lambda each: show_bytes(each.use.file_read_bytes),
        "Written, at least": lambda each: show_bytes(each.use.file_written_bytes),
        "Small files, at least": _small_files,
        "Read by the nodes": of_client(lambda each: show_bytes(each.use.client_read_bytes)),
        "Written by the nodes": of_client(lambda each: show_bytes(each.use.client_written_bytes)),
        "Metadata operations": of_client(lambda each: show_number(each.use.metadata_operations)),
        "Metadata latency": of_client(lambda each: _latency(each, "metadata")),
        "Data latency": of_client(lambda each: _latency(each, "data")),
    }
    mounts = mounts_of(job)
    return table_of("File systems", mounts, columns, _mount_remark(job, mounts), {_NONE})


def _small_files(mount: MountUse) -> str:
    return show_number(round(mount.use.small_files)) if mount.use.small_files else _NONE


def _mount_remark(job: Job, mounts: list[MountUse]) -> str:
    if not mounts:
        return ""
    remark = "Its own bytes are from glimpses of its open files"
    if moved_bytes := all_bytes(job):
        placed_share = min(sum(each.own_bytes for each in mounts) / moved_bytes, 1)
        remark += f", which place {show_percent(placed_share)} of all that it moved"
    remark += "."
    if size_bytes := _notable_unplaced_bytes(job):
        remark += f" {show_bytes(size_bytes)} is unattributed."
    if _notable_unplaced_bytes(job) and not any(each.use.small_files for each in mounts):
        remark += " How many small files it used is unknown."
    if any(each.use.metadata_operations is not None for each in mounts):
        remark += f" The other figures are the nodes'. {sharing_note(job)}"
    return remark


def _notable_unplaced_bytes(job: Job) -> float:
    size_bytes = sum(filter(None, (unplaced_bytes(job) or {}).values()))
    return size_bytes if size_bytes >= max(_NOTABLE_SHARE * all_bytes(job), MIB) else 0


def mount_facts(job: Job) -> Facts:
    facts = []
    for each in mounts_of(job)[:_MOST_FACTS]:
        if each.own_bytes >= MIB:
            text = f"at least {show_bytes(each.own_bytes)} ({each.file_system.kind})"
            facts.append((f"Files on {printable(each.file_system.mount)}", text))
    if facts and (size_bytes := _notable_unplaced_bytes(job)):
        facts.append(("Files, unattributed", show_bytes(size_bytes)))
    return facts


def counter_facts(job: Job) -> Facts:
    if not (counted := counted_of(job)):
        return []
    clock = show_number(counted.clock_hz and counted.clock_hz / 1e9)
    facts = [
        ("Instructions per cycle", show_number(counted.instructions_per_cycle)),
        ("Cache misses per 1,000", show_coarse(counted.misses)),
        ("Real clock rate", f"{clock} GHz" if counted.clock_hz else clock),
    ]
    if counted.bound:
        facts.append(("Bound by", _BOUNDS[counted.bound]))
    return facts


def energy_facts(job: Job, carbon: Carbon) -> Facts:
    """The job's energy, and its carbon if the site has given a factor for that."""
    if job.energy_j is None:
        return [] if carbon.grams_per_kwh is None else [("Carbon", UNKNOWN)]
    facts = [("Energy", f"{show_energy(job.energy_j)}, of its {job.energy_of}")]
    if (grams := carbon.grams(job.energy_j)) is not None:
        facts.append(("Carbon", f"{show_carbon(grams)}, {factor_words(carbon)}"))
    return facts


def factor_words(carbon: Carbon) -> str:
    words = f"at {show_number(carbon.grams_per_kwh)} g per kWh"
    if carbon.pue != 1:
        words += f" and a PUE of {show_number(carbon.pue)}"
    return words


def energy_sentences(
    parts: Sequence[Energy], core_hours: float | None, carbon: Carbon
) -> list[str]:
    """Sentences on the energy of many jobs, which held `core_hours` in all."""
    if not (parts and core_hours):
        if carbon.grams_per_kwh is None:
            return []
        return ["No job's energy was measured, so its carbon is unknown."]
    energy_j = sum(part.energy_j for part in parts)
    grams = carbon.grams(energy_j)
    emitted = "" if grams is None else f", or {show_carbon(grams)} {factor_words(carbon)}"
    shares = [f"{show_percent((p.core_hours or 0) / core_hours)} ({p.of})" for p in parts]
    rest = 1 - sum(part.core_hours or 0 for part in parts) / core_hours
    coverage = f"Of the core-hours, it covers {listed(shares)}."
    if rest > 0.005:
        coverage += f" The other {show_percent(rest)} were not measured."
    return [f"The energy that was measured is {show_energy(energy_j)}{emitted}.", coverage]


def _latency(mount: MountUse, kind: str) -> str:
    if getattr(mount.use, f"{kind}_operations") == 0:
        return _NONE
    return show_period(mount.latency_s(kind))
