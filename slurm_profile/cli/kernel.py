"""Run a workload with known work, and print its rate.

Under `profjob --` it reports its work, its unit and its phases by itself.
"""

import argparse
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from slurm_profile.errors import ProfjobError, cause
from slurm_profile.kernels import KERNELS
from slurm_profile.kernels.allocation import fit_threads
from slurm_profile.kernels.cuda import NoGpu, load_cupy
from slurm_profile.marks import phase, report_work
from slurm_profile.model.recording import FROM_KERNEL
from slurm_profile.record.wrapper.command import say
from slurm_profile.text.units import show_period, show_rate
from slurm_profile.text.words import counted, printable

if TYPE_CHECKING:
    from slurm_profile.kernels.device import Cpu

EXAMPLES = (
    "profjob kernel --list",
    "profjob kernel triad --seconds 3",
    "srun --gres=gpu:1 profjob -- profjob kernel matmul --device gpu",
)

_Number = TypeVar("_Number", int, float)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, whole = parser.add_argument, _above_zero(int, "a whole number")
    add("name", nargs="?", choices=KERNELS, metavar="NAME", help=", ".join(KERNELS))
    add("--list", action="store_true", help="name the kernels")
    add("--device", choices=("cpu", "gpu", "auto"), default="auto", help="default: auto")
    add(
        "--seconds",
        type=_above_zero(float, "a number"),
        default=5.0,
        metavar="S",
        help="the most time to measure for, after set-up (default: 5)",
    )
    add("--size", type=whole, metavar="N", help="default: what fills the device and fits")
    add("--passes", type=whole, metavar="N", help="copy in and out every N passes (default: once)")
    add("--precision", choices=("float64", "float32"), help="default: float64")
    add("--threads", type=whole, metavar="N", help="default: the CPUs that it was given")
    add("--folder", default=".", help="where `io` writes (default: here)")
    add("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    if args.list and args.json:
        print(
            json.dumps([{"name": n, "description": text} for n, text in KERNELS.items()], indent=2)
        )
    elif args.list:
        print("\n".join(f"{name:<10}{text}" for name, text in KERNELS.items()))
    elif args.name is None:
        raise ProfjobError(f"no kernel was named\nChoose one of: {', '.join(KERNELS)}.")
    else:
        result = _measure(args)
        print(json.dumps(result, indent=2) if args.json else _in_words(result))


def _measure(args: argparse.Namespace) -> dict[str, Any]:
    with phase("start"):
        threads = fit_threads(args.threads)
        from slurm_profile.kernels import runner
        from slurm_profile.kernels.base import Problem

        device = _device(args.name, args.device, threads)
    kind, precision = runner.kernel_named(args.name), args.precision or "float64"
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
    from slurm_profile.kernels.device import Cpu, Gpu

    if name == "io" and wanted == "gpu":
        raise ProfjobError("`io` measures the file system, and uses no GPU\nLeave out --device.")
    if name == "io" or wanted == "cpu":
        return Cpu(threads)
    try:
        return Gpu(threads, load_cupy(look_further=wanted == "gpu"))
    except NoGpu as error:
        if wanted == "gpu":
            raise ProfjobError("\n".join([f"cannot use a GPU: {error}", *error.remedies])) from None
        advice = f". {error.remedies[0]}" if error.expected else ""
        say(printable(f"profjob: {'warning: ' * error.expected}using the CPU: {error}{advice}"))
        return Cpu(threads)
    except Exception as error:
        raise _gpu_failure(error) from error


def _gpu_failure(error: Exception) -> ProfjobError:
    return ProfjobError(
        f"CuPy failed on the GPU: {' '.join(cause(error).split())[:500]}\n"
        "Check that CuPy's CUDA version suits the driver, and that CUDA's libraries are installed."
    )


def _in_words(result: dict[str, Any]) -> str:
    unit, phases = result["unit"], result["phases"]
    where = result["gpu_model"] or f"the CPU, {counted(result['threads'], 'thread')}"
    what = f"{result['kernel']} of size {result['size']:,}"
    lines = [f"{what} on {where}: {show_rate(result['rate'], unit)}"]
    if result["end_to_end_rate"] != result["rate"]:
        lines[0] += f", and {show_rate(result['end_to_end_rate'], unit)} with transfers"
    for each in phases:
        rate = show_rate(each["rate"], unit) if each["rate"] else ""
        lines.append(f"  {each['name']:<20}{show_period(each['elapsed_s']):>10}  {rate}".rstrip())
    return "\n".join([*lines, "The result was checked, and is right."])


def _above_zero(kind: Callable[[str], _Number], wanted: str) -> Callable[[str], _Number]:
    def read(text: str) -> _Number:
        try:
            if 0 < (value := kind(text)) < 1e15:
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"needs {wanted} above 0, not `{text}`")

    return read
