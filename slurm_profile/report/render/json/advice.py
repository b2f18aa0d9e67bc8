"""What `advise --json` prints."""

from typing import Any

from slurm_profile.analysis.predict.choice import Advice, meets
from slurm_profile.analysis.predict.options import Option
from slurm_profile.text.units import (
    HOUR_S,
)


def advice_summary(advice: Advice) -> dict[str, Any]:
    step = advice.next_run
    return {
        "name": advice.name,
        "rank": advice.goal,
        "deadline_s": advice.deadline_s,
        "cost_unit": advice.cost_unit,
        "runs": advice.runs,
        "options": [_option(option, advice.deadline_s) for option in advice.options],
        "left_out": [{"partition": name, "reason": why} for name, why in advice.left_out.items()],
        "next_run": step
        and {
            "reason": step.reason,
            "partition": step.ask.partition,
            "nodes": step.ask.nodes,
            "cost": step.cost,
            "sbatch": " ".join(step.ask.options),
        },
        "notes": advice.notes,
    }


def _option(option: Option, deadline_s: float | None) -> dict[str, Any]:
    hourly = option.hourly
    return {
        "partition": option.ask.partition,
        **option.shape._asdict(),
        "elapsed_s": option.time.value,
        "elapsed_range_s": list(option.time.range),
        "cost": option.cost,
        "cost_range": None if hourly is None else [hourly * s / HOUR_S for s in option.time.range],
        "queue_wait_s": option.wait_s,
        "energy_j": option.energy_j,
        "meets_deadline": meets(option, deadline_s) if deadline_s else None,
        "basis": list(option.basis),
        "runs": option.runs,
        "sbatch": " ".join(option.ask.options),
    }
