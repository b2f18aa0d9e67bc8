"""What a job used of the machine beyond its cores and memory: mounts, counters and energy."""

from collections.abc import Callable, Sequence

from slurm_profile.analysis.evidence.hardware import COMPUTE_BOUND, MEMORY_BOUND, counted_of
from slurm_profile.analysis.evidence.mounts import MountUse, all_bytes, mounts_of, sharing_note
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

_NONE, _MOST_FACTS = "–", 3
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
        "Small files seen": lambda e: show_number(round(n)) if (n := e.use.small_files) else _NONE,
        "Read by the nodes": of_client(lambda each: show_bytes(each.use.client_read_bytes)),
        "Written by the nodes": of_client(lambda each: show_bytes(each.use.client_written_bytes)),
        "Metadata operations": of_client(lambda each: show_number(each.use.metadata_operations)),
        "Metadata latency": of_client(lambda each: _latency(each, "metadata")),
        "Data latency": of_client(lambda each: _latency(each, "data")),
    }
    mounts, moved_bytes = mounts_of(job), all_bytes(job)
    remark = "Its own bytes are from glimpses of its open files"
    seen = min(sum(each.own_bytes for each in mounts) / moved_bytes, 1) if moved_bytes else None
    remark += "." if seen is None else f", which place {show_percent(seen)} of all that it moved."
    if any(each.use.metadata_operations is not None for each in mounts):
        remark += f" The other figures are the nodes'. {sharing_note(job)}"
    return table_of("File systems", mounts, columns, remark * bool(mounts), {_NONE})


def mount_facts(job: Job) -> Facts:
    return [
        (f"Files on {printable(mount)}", f"at least {show_bytes(each.own_bytes)} ({kind})")
        for each in mounts_of(job)[:_MOST_FACTS]
        for mount, kind, _ in [each.file_system]
        if each.own_bytes >= MIB
    ]


def counter_facts(job: Job) -> Facts:
    if not (counted := counted_of(job)):
        return []
    clock = show_number(counted.clock_hz and counted.clock_hz / 1e9)
    return [
        ("Instructions per cycle", show_number(counted.instructions_per_cycle)),
        ("Cache misses per 1,000", show_coarse(counted.misses)),
        ("Real clock rate", f"{clock} GHz" if counted.clock_hz else clock),
        *([("Bound by", _BOUNDS[counted.bound])] if counted.bound else []),
    ]


def energy_facts(job: Job, carbon: Carbon) -> Facts:
    """Carbon only where the site gives its factor."""
    if job.energy_j is None:
        return [("Carbon", UNKNOWN)] * (carbon.grams_per_kwh is not None)
    facts = [("Energy", f"{show_energy(job.energy_j)}, of its {job.energy_of}")]
    grams = carbon.grams(job.energy_j)
    return (
        facts
        if grams is None
        else [*facts, ("Carbon", f"{show_carbon(grams)}, {factor_words(carbon)}")]
    )


def factor_words(carbon: Carbon) -> str:
    overhead = f" and a PUE of {show_number(carbon.pue)}" * (carbon.pue != 1)
    return f"at {show_number(carbon.grams_per_kwh)} g per kWh{overhead}"


def energy_sentences(
    parts: Sequence[Energy], core_hours: float | None, carbon: Carbon
) -> list[str]:
    """Of many jobs, which held `core_hours` in all."""
    if not (parts and core_hours):
        return ["No job's energy was measured, so its carbon is unknown."] * (
            carbon.grams_per_kwh is not None
        )
    energy_j = sum(part.energy_j for part in parts)
    grams = carbon.grams(energy_j)
    emitted = "" if grams is None else f", or {show_carbon(grams)} {factor_words(carbon)}"
    shares = [f"{show_percent((p.core_hours or 0) / core_hours)} ({p.of})" for p in parts]
    rest = 1 - sum(part.core_hours or 0 for part in parts) / core_hours
    return [
        f"The energy that was measured is {show_energy(energy_j)}{emitted}.",
        f"Of the core-hours, it covers {listed(shares)}."
        + f" The other {show_percent(rest)} were not measured." * (rest > 0.005),
    ]


def _latency(mount: MountUse, kind: str) -> str:
    return (
        _NONE
        if getattr(mount.use, f"{kind}_operations") == 0
        else show_period(mount.latency_s(kind))
    )
