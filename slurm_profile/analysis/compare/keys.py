"""What tells runs apart: their labels, and properties such as the partition."""

import math
from collections.abc import Callable, Iterable

from slurm_profile.analysis.plan.identity import are_apart
from slurm_profile.errors import ProfjobError
from slurm_profile.model.job import Job
from slurm_profile.model.recording import FROM_KERNEL
from slurm_profile.text.words import parse_float, printable

NOT_SET = "(not set)"
# The label that says where a run computed. Kernels set it by themselves.
DEVICE = "device"


def _stated_work(job: Job) -> str | None:
    """The amount of work that a job reported, as text.

    A kernel's is left out: it is however much got done in the time, and so is no problem size.
    """
    work = job.throughput
    return f"{work.amount:.15g}" if work and work.amount and work.source != FROM_KERNEL else None


_PROPERTIES: dict[str, Callable[[Job], object]] = {
    "partition": lambda job: job.partition,
    "nodes": lambda job: job.nodes,
    "cpus": lambda job: job.cpus,
    "gpus": lambda job: job.gpus,
    "gpu_model": lambda job: job.gpu_model or (None if job.gpus else "no GPU"),
    "sharing": lambda job: job.gpu_sharing,
    "work": _stated_work,
    "name": lambda job: job.name,
    "program": lambda job: job.program,
    "stage": lambda job: job.stage and job.stage.name,
    "job": lambda job: job.label,
}


def value_of(run: Job, key: str) -> str:
    value = run.parameters.get(key, _PROPERTIES[key](run) if key in _PROPERTIES else None)
    return NOT_SET if value is None else str(value)


def number_of(run: Job, key: str) -> float | None:
    return number if math.isfinite(number := parse_float(value_of(run, key))) else None


def key_of(run: Job, keys: list[str]) -> str:
    return ", ".join(value_of(run, key) for key in keys)


def varying(runs: list[Job], keys: Iterable[str]) -> list[str]:
    return [key for key in keys if len({value_of(run, key) for run in runs}) > 1]


def parameters_of(runs: list[Job]) -> list[str]:
    return list(dict.fromkeys(key for run in runs for key in run.parameters))


def what_varies(runs: list[Job], besides: str | None = None) -> list[str]:
    """Choose the keys to group runs by, when the user has named none."""
    labels = [key for key in parameters_of(runs) if key != besides]
    singles = ("gpu_model", "sharing", "nodes", "gpus", "cpus", "name")
    # One label may be all that tells a partition's runs on the CPU from those on the GPU.
    devices = len({(run.partition, uses_gpu(run)) for run in runs})
    if varying(runs, ["partition"]) and devices > len({run.partition for run in runs}):
        return ["partition", DEVICE if DEVICE in labels else "gpus"]
    apart = [run for run in runs if run.name == runs[-1].name and are_apart(run, runs[-1])]
    if apart and not varying(runs, labels):
        return [*varying(runs, ["stage", "program"])[:1], *varying(runs, ["partition"])]
    for candidates in (["partition"], labels, *([key] for key in singles)):
        if keys := varying(runs, candidates):
            return keys
    return ["partition" if runs[0].partition else "name"]


def chosen_keys(by: str, runs: list[Job]) -> list[str]:
    known = list(dict.fromkeys([*parameters_of(runs), *_PROPERTIES]))
    by_lower = {key.lower(): key for key in reversed(known)}
    keys = [key if key in known else by_lower.get(key.lower(), key) for key in by.split(",")]
    if unknown := [key for key in keys if key not in known]:
        raise ProfjobError(
            f"none of these runs has `{printable(unknown[0])}` set\n"
            f"--by can be: {printable(', '.join(known))}."
        )
    return keys


def uses_gpu(run: Job) -> bool:
    """Whether a run computed on a GPU: by its label `device`, or else by whether it had one."""
    device = run.parameters.get(DEVICE, "").lower()
    return device.startswith(("gpu", "cuda")) or (device != "cpu" and bool(run.gpus))
