"""What `profjob kernel NAME` does: choose a device, measure, and report the work."""

import argparse
from typing import TYPE_CHECKING, Any

from slurm_profile.errors import ProfjobError, cause
from slurm_profile.marks import phase, report_work
from slurm_profile.model.recording import FROM_KERNEL
from slurm_profile.record.wrapper.command import say
from slurm_profile.text.units import show_period, show_rate
from slurm_profile.text.words import counted, printable

from .allocation import fit_threads
from .cuda import NoGpu, load_cupy

if TYPE_CHECKING:
    from .device import Cpu


def measure(args: argparse.Namespace) -> dict[str, Any]:
    with phase("start"):
        threads = fit_threads(args.threads)
        from . import runner
        from .base import Problem

        device = _device(args.name, args.device, threads)
    kind = runner.kernel_named(args.name)
    precision = args.precision or "float64"
    try:
        size = runner.fitting_size(kind, device, precision, args.size)
        problem = Problem(device, size, precision, args.folder)
        timing = runner.measure(kind, problem, args.seconds, args.passes)
    except MemoryError as error:
        raise ProfjobError(f"out of memory: {cause(error)}\nChoose a smaller --size.") from error
    except Exception as error:
        if device.kind == "cpu" or isinstance(error, ProfjobError):
            raise
        raise _gpu_failure(error) from error
    work = {"unit": kind.unit, "rate": timing.amount / timing.working_s}
    times = {name: getattr(timing, name) for name in ("amount", "transfer_s", "start_s", "end_s")}
    chosen = {name: getattr(args, name) for name in ("size", "precision", "passes", "threads")}
    labels = {"device": device.kind} | {name: str(v) for name, v in chosen.items() if v}
    report_work({"source": FROM_KERNEL, **work, **times}, labels)
    return {
        "kernel": args.name,
        "device": device.kind,
        "gpu_model": device.model,
        "threads": threads,
        "size": size,
        "precision": precision,
        "work": timing.amount,
        **work,
        "end_to_end_rate": timing.amount / (timing.working_s + timing.transfer_s),
        "phases": [
            {"name": name, "elapsed_s": s, "rate": (done := timing.work.get(name)) and done / s}
            for name, s in timing.seconds.items()
        ],
    }


def _device(name: str, wanted: str, threads: int) -> "Cpu":
    from .device import Cpu, Gpu

    if name == "io" and wanted == "gpu":
        raise ProfjobError("`io` measures the file system, and uses no GPU\nLeave out --device.")
    if name == "io" or wanted == "cpu":
        return Cpu(threads)
    try:
        return Gpu(threads, load_cupy(look_further=wanted == "gpu"))
    except NoGpu as error:
        if wanted == "gpu":
            raise ProfjobError("\n".join([f"cannot use a GPU: {error}", *error.remedies])) from None
        if error.expected:
            say(printable(f"profjob: warning: using the CPU: {error}. {error.remedies[0]}"))
        else:
            say(printable(f"profjob: using the CPU: {error}"))
        return Cpu(threads)
    except Exception as error:
        raise _gpu_failure(error) from error


def _gpu_failure(error: Exception) -> ProfjobError:
    return ProfjobError(
        f"CuPy failed on the GPU: {' '.join(cause(error).split())[:500]}\n"
        "Check that CuPy's CUDA version suits the driver, and that CUDA's libraries are installed."
    )


def in_words(result: dict[str, Any]) -> str:
    unit = result["unit"]
    phases = result["phases"]
    where = result["gpu_model"] or f"the CPU, {counted(result['threads'], 'thread')}"
    what = f"{result['kernel']} of size {result['size']:,}"
    lines = [f"{what} on {where}: {show_rate(result['rate'], unit)}"]
    if result["end_to_end_rate"] != result["rate"]:
        lines[0] += f", and {show_rate(result['end_to_end_rate'], unit)} with transfers"
    for each in phases:
        rate = show_rate(each["rate"], unit) if each["rate"] else ""
        lines.append(f"  {each['name']:<20}{show_period(each['elapsed_s']):>10}  {rate}".rstrip())
    return "\n".join([*lines, "The result was checked, and is right."])
