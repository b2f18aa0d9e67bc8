"""What `compare --json` prints."""

from typing import Any

from slurm_profile.analysis.compare.comparison import Comparison, Lead
from slurm_profile.analysis.compare.crossover import Crossover, Race
from slurm_profile.analysis.compare.groups import Group
from slurm_profile.analysis.compare.time_difference import Difference


def comparison_summary(comparison: Comparison) -> dict[str, Any]:
    explained = comparison.explained
    return {
        "by": comparison.by,
        "baseline": comparison.baseline.key if comparison.baseline else None,
        "unit": comparison.unit,
        "cost_unit": comparison.cost_unit,
        "crossover": _crossover(comparison.crossover),
        "fastest": _lead(comparison.fastest),
        "cheapest": _lead(comparison.cheapest),
        "unbeaten": [group.key for group in comparison.unbeaten],
        "warnings": comparison.warnings,
        "groups": [_group(comparison, group, explained) for group in comparison.groups],
        "scaling": [
            {
                "kind": series.kind,
                "setting": series.setting,
                "resource": series.resource,
                "largest_efficient": series.largest_efficient.size,
                "sizes": [vars(point) for point in series.points],
            }
            for series in comparison.scalings
        ],
    }


def _crossover(found: Crossover | None) -> dict[str, Any] | None:
    def turn(race: Race) -> dict[str, float | None]:
        return {"loses_at": race.loses_at, "wins_from": race.wins_from}

    if found is None:
        return None
    return {
        "key": found.key,
        **turn(found.overall),
        "compute": found.compute and turn(found.compute),
    }


def _lead(lead: Lead | None) -> dict[str, str] | None:
    return {"key": lead.best.key, "confidence": lead.confidence} if lead else None


def _group(
    comparison: Comparison, group: Group, explained: list[tuple[Group, Difference]]
) -> dict[str, Any]:
    medians = ("cpus", "gpus", "queue_wait_s", "cpu_efficiency", "mem_peak_bytes", "energy_j")
    rate = group.median("rate")
    profile = group.typical.profile if group.runs else None
    return {
        "key": group.key,
        "runs": len(group.runs),
        "elapsed_s": group.elapsed_s,
        "elapsed_range_s": [min(group.times_s), max(group.times_s)] if group.times_s else None,
        "speedup": comparison.speedup(group),
        "cost": group.cost,
        "co2_g": comparison.carbon.grams(group.median("energy_j")),
        "energy_of": group.text("energy_of"),
        "compute_speedup": comparison.speedup(group, "compute_pace_s"),
        "end_to_end_speedup": comparison.speedup(group, "end_to_end_pace_s"),
        "rate": rate,
        "process_rates": list(group.process_rates),
        "time_per_unit_s": 1 / rate if rate else None,
        "cost_per_unit": group.cost_per_unit,
        "energy_per_unit_j": group.energy_per_unit_j,
        "gpu_model": group.text("gpu_model"),
        "gpu_sharing": group.text("gpu_sharing"),
        "gpu_utilization": group.median("gpu_utilization"),
        "gpu_mem_peak_bytes": group.median("gpu_mem_peak_bytes"),
        **{figure: group.median(figure) for figure in medians},
        "time_shares": (profile and profile.shares) or None,
        "slower_by": next((why._asdict() for each, why in explained if each is group), None),
        "jobs": [run.label for run in group.runs],
        "left_out": [{"job": run.label, "state": run.state} for run in group.left_out],
    }
