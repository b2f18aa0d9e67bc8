"""Each stage's request, as a Snakemake profile or a Nextflow config.

Only what changes is written, so that the workflow's own formulas go on setting the rest.
"""

import math
import re
from collections.abc import Callable
from typing import Any

import yaml

from slurm_profile.analysis.workflow.stages import Stage
from slurm_profile.slurm.script.engines import NEXTFLOW, SNAKEMAKE
from slurm_profile.slurm.script.snakemake_profiles import RESOURCES, THREADS, OwnProfile
from slurm_profile.text.durations import parse_slurm_time
from slurm_profile.text.units import MIB, parse_slurm_memory

_SNAKEMAKE_NAMES = {
    "mem": "mem_mb",
    "mem-per-cpu": "mem_mb_per_cpu",
    "time": "runtime",
    "cpus-per-task": "cpus_per_task",
    "ntasks": "tasks",
    "nodes": "nodes",
}
_MEMORY_RESOURCES = ("mem", "mem_mb", "mem_mib", "mem_mb_per_cpu")
_GROWING = ("mem", "mem-per-cpu", "time")


def snakemake_profile(stages: list[Stage], own: OwnProfile | None = None) -> list[str]:
    """The user's `own` profile with the new requests in it. Without one, only the requests."""
    values = dict(own.values) if own else {}
    threads = dict(values.pop(THREADS, {}))
    resources = dict(values.pop(RESOURCES, {}))
    for stage, amounts in _requests(stages):
        if "cpus-per-task" in amounts:
            threads[stage.name] = amounts["cpus-per-task"]
        kept = resources.get(stage.name, {})
        if any(name.startswith("mem") for name in amounts):
            kept = {key: value for key, value in kept.items() if key not in _MEMORY_RESOURCES}
        resources[stage.name] = kept | _resources(stage, amounts, bool(own and own.grows_on_retry))
    if threads:
        values[THREADS] = threads
    values[RESOURCES] = resources
    text = yaml.safe_dump(values, sort_keys=False, width=math.inf)
    return [*_snakemake_heading(own), *text.splitlines()]


def _snakemake_heading(own: OwnProfile | None) -> list[str]:
    if own is None:
        return [
            "# Put these values into your own profile. On their own, they would hide its settings.",
            "# In the workflow's folder, `profjob workflow JOB --config snakemake` does that.",
        ]
    lines = ["# Save as config.yaml in a new FOLDER, and run: snakemake --workflow-profile FOLDER"]
    lines += [f"# It keeps the settings of {file}" for file in own.files]
    if not own.files:
        lines += [
            "# If you run Snakemake with --profile or --workflow-profile, give profjob the same",
            "# options. Otherwise this hides the resources that your profile sets.",
        ]
    return lines


def _resources(stage: Stage, amounts: dict[str, int], grows: bool) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, amount in amounts.items():
        value: int | str = amount
        if grows and name in _GROWING:
            value = f"{amount} * attempt"
            if before := _much_larger_before(stage, name, amount):
                value = f"{amount} if attempt == 1 else {before} * (attempt - 1)"
        values[_SNAKEMAKE_NAMES[name]] = value
    return values


def nextflow_config(stages: list[Stage]) -> list[str]:
    lines = [
        "// Save as resources.config, and run: nextflow run ... -c resources.config",
        "// A task that is retried asks for more. `process.resourceLimits` caps that.",
        "process {",
    ]
    for stage, amounts in _requests(stages):
        cpus = amounts.get("cpus-per-task")
        size = amounts.get("mem") or amounts.get("mem-per-cpu", 0) * (cpus or stage.cores)
        # A job's name has `_` for each `:` of its process's full name.
        pattern = re.sub(r"[^A-Za-z0-9_]", ".", stage.name)
        pattern = pattern.replace("_", "[_:]")
        lines.append(f"    withName: '{pattern}' {{")
        if cpus:
            lines.append(f"        cpus = {cpus}")
        if size:
            lines.append(f"        memory = {_closure(stage, 'mem', size, 'MB')}")
        if "time" in amounts:
            lines.append(f"        time = {_closure(stage, 'time', amounts['time'], 'min')}")
        lines.append("    }")
    return [*lines, "}"]


def _closure(stage: Stage, name: str, amount: int, unit: str) -> str:
    if before := _much_larger_before(stage, name, amount):
        return f"{{ task.attempt == 1 ? {amount}.{unit} : {before}.{unit} * (task.attempt - 1) }}"
    return f"{{ {amount}.{unit} * task.attempt }}"


CONFIGS: dict[str, Callable[[list[Stage]], list[str]]] = {
    SNAKEMAKE: snakemake_profile,
    NEXTFLOW: nextflow_config,
}


def _much_larger_before(stage: Stage, name: str, amount: int) -> int | None:
    """What the stage's jobs first asked for, in MiB or minutes, if that is over twice `amount`.

    A retry then goes back to it, so that a deep cut can't starve an input that used to fit.
    """
    rows = [node.row for node in stage.nodes]
    if name == "time":
        asked = [(row.time_limit_s or 0) / 60 for row in rows]
    elif name == "mem":
        asked = [(row.mem_bytes or 0) / (row.nodes or 1) / MIB for row in rows]
    else:
        asked = [(row.mem_bytes or 0) / (row.cpus or 1) / MIB for row in rows]
    before = math.ceil(min(filter(None, asked), default=0))
    return before if before > 2 * amount else None


def _requests(stages: list[Stage]) -> list[tuple[Stage, dict[str, int]]]:
    """Each stage with the changes to its request, in MiB and minutes.

    A job that only runs the engine, or whose rule is unknown, is left out.
    """
    of_engine = any(stage.nodes[0].row.engine for stage in stages)
    named = (stage for stage in stages if stage.nodes[0].row.stage or not of_engine)
    return [(stage, amounts) for stage in named if (amounts := _amounts(stage))]


def _amounts(stage: Stage) -> dict[str, int]:
    """A stage's changed options, as numbers."""
    amounts = {}
    changes = stage.wishes.changes
    for name, _, value in (option[2:].partition("=") for option in stage.options):
        kind = "mem" if name.startswith("mem") else name
        # Memory by the CPU must follow a change in their number.
        follows = name == "mem-per-cpu" and "cpus-per-task" in changes
        if name not in _SNAKEMAKE_NAMES or not (kind in changes or name in changes or follows):
            continue
        if kind == "mem":
            amounts[name] = math.ceil((parse_slurm_memory(value) or 0) / MIB)
        elif kind == "time":
            amounts[name] = math.ceil((parse_slurm_time(value) or 0) / 60)
        elif value.isdecimal():
            amounts[name] = int(value)
    return amounts
