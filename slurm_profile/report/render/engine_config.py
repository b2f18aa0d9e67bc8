"""Each stage's request, as a Snakemake profile or a Nextflow config."""

import json
import math
import re
from collections.abc import Callable

from slurm_profile.analysis.workflow.stages import Stage
from slurm_profile.slurm.script.engines import NEXTFLOW, SNAKEMAKE
from slurm_profile.text.durations import parse_slurm_time
from slurm_profile.text.units import MIB, parse_slurm_memory


def snakemake_profile(stages: list[Stage]) -> list[str]:
    lines = ["# Save as FOLDER/config.yaml, and run: snakemake --workflow-profile FOLDER"]
    names = {"mem": "mem_mb", "mem-per-cpu": "mem_mb_per_cpu", "time": "runtime"}
    names |= {"cpus-per-task": "cpus_per_task", "ntasks": "tasks", "nodes": "nodes"}
    threads = []
    resources = []
    for stage, amounts in _requests(stages):
        rule = stage.name if stage.name.isidentifier() else json.dumps(stage.name)
        if "cpus-per-task" in stage.wishes.changes and "cpus-per-task" in amounts:
            threads.append(f"  {rule}: {amounts['cpus-per-task']}")
        else:
            amounts.pop("cpus-per-task", None)
        if values := [f"    {names[key]}: {n}" for key, n in amounts.items() if key in names]:
            resources += [f"  {rule}:", *values]
    if threads:
        lines += ["set-threads:", *threads]
    lines.append("set-resources:" if resources else "set-resources: {}")
    return lines + resources


def nextflow_config(stages: list[Stage]) -> list[str]:
    lines = [
        "// Save as resources.config, and run: nextflow run ... -c resources.config",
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
            lines.append(f"        memory = '{size} MB'")
        if "time" in amounts:
            lines.append(f"        time = '{amounts['time']}m'")
        lines.append("    }")
    return [*lines, "}"]


CONFIGS: dict[str, Callable[[list[Stage]], list[str]]] = {
    SNAKEMAKE: snakemake_profile,
    NEXTFLOW: nextflow_config,
}


def _requests(stages: list[Stage]) -> list[tuple[Stage, dict[str, int]]]:
    """Each stage with its request, in MiB and minutes.

    A job that only runs the engine, or whose rule is unknown, is left out.
    """
    of_engine = any(stage.nodes[0].row.engine for stage in stages)
    named = (stage for stage in stages if stage.nodes[0].row.stage or not of_engine)
    return [(stage, amounts) for stage in named if (amounts := _amounts(stage))]


def _amounts(stage: Stage) -> dict[str, int]:
    """A stage's options as numbers.

    An unchanged option in which the stage's jobs differ is left out, so that its rule still sets
    it.
    """
    amounts = {}
    figures = {"mem": "mem_bytes", "time": "time_limit_s", "cpus-per-task": "cpus"}
    for name, _, value in (option[2:].partition("=") for option in stage.options):
        kind = "mem" if name.startswith("mem") else name
        held = {getattr(node.row, figures.get(kind, "nodes")) for node in stage.nodes}
        if len(held) > 1 and kind not in stage.wishes.changes:
            continue
        if kind == "mem":
            amounts[name] = math.ceil((parse_slurm_memory(value) or 0) / MIB)
        elif kind == "time":
            amounts[name] = math.ceil((parse_slurm_time(value) or 0) / 60)
        elif value.isdecimal():
            amounts[name] = int(value)
    return amounts
