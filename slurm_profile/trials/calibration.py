"""Run the kernels on each partition, and read their rates.

As a program, it is the job that runs on a node: it prints the rates as a line of JSON.
"""

import contextlib
import json
import os
import subprocess
import sys
import time
from typing import Any

from slurm_profile.collectors.machine import read_machine
from slurm_profile.model.calibration import THIS_COMPUTER, Calibration, Rates
from slurm_profile.slurm import states
from slurm_profile.slurm.config.partitions import Partition
from slurm_profile.system.launcher import profjob_command
from slurm_profile.system.retrying import attempts
from slurm_profile.text.units import whole_minutes
from slurm_profile.trials.journal import Journal, Trial
from slurm_profile.trials.launch import PYTHON
from slurm_profile.trials.spec import Spec

NAME = "profjob-calibrate"
_MARK = "rates: "
_KERNEL_RUNS = 8
_SET_UP_S = 30


def calibration_spec(
    partitions: list[Partition], cpus: int | None, seconds: float, folder: str, sbatch: list[str]
) -> Spec:
    """One job for each partition, on all CPUs of a node. Without any, it runs on this computer."""
    points = [
        {
            "partition": each.name,
            "nodes": str(each.min_nodes),
            "cpus": str(min(cpus or each.cpus, each.cpus) or 1),
            "gpus": str(min(each.gpus, 1)),
        }
        for each in partitions
    ]
    limit_s = whole_minutes(_KERNEL_RUNS * (seconds + _SET_UP_S))
    return Spec(
        name=NAME,
        command=[*PYTHON, __name__, str(seconds), folder, "{gpus}" if partitions else "auto"],
        axes={"partition": [each.name for each in partitions]} if partitions else {},
        points=points or [{"cpus": str(cpus)} if cpus else {}],
        workdir=os.getcwd(),
        local=not partitions,
        time_s={p.name: min(limit_s, p.max_time_s or limit_s) for p in partitions} or {"": limit_s},
        sbatch=sbatch,
        recorded=False,
    )


def read_rates(journal: Journal) -> tuple[Calibration, list[str]]:
    """What was measured, and what could not be."""
    found = {}
    problems = []
    for trial in journal.trials:
        name = trial.values.get("partition", THIS_COMPUTER)
        if result := _result(journal, trial):
            problems += [f"{name}: {problem}" for problem in result.pop("problems")]
            if any(value for key, value in result.items() if key.endswith("_per_s")):
                found[name] = Rates(**result)
        else:
            why = trial.reason or f"see {journal.path(trial, 'log')}"
            problems.append(f"{name}: its job is {trial.state} ({why})")
    return found, problems


def _result(journal: Journal, trial: Trial) -> dict[str, Any] | None:
    # A shared file system may be slow to show what another host has written.
    for _ in attempts(10 if trial.state == states.COMPLETED else 0, 0.5):
        with (
            contextlib.suppress(OSError, ValueError),
            open(journal.path(trial, "log"), errors="replace") as log,
        ):
            if lines := [line for line in log if line.startswith(_MARK)]:
                return dict(json.loads(lines[-1].removeprefix(_MARK)))
    return None


def _measure(seconds: str, folder: str, gpus: str) -> dict[str, Any]:
    problems: list[str] = []
    # The job's CPUs decide how many threads there are, and not the user's habits.
    env = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}

    def kernel(name: str, *options: str, needed: bool = True) -> dict[str, Any]:
        command = [*profjob_command(), "kernel", name, "--json", "--seconds", seconds]
        done = subprocess.run([*command, *options], env=env, capture_output=True, text=True)
        if done.returncode:
            why = done.stderr.strip().removeprefix("profjob: ").partition("\n")[0]
            if needed:
                problems.append(f"{name} failed: {why or f'status {done.returncode}'}")
            return {}
        return dict(json.loads(done.stdout))

    def per_s(result: dict[str, Any]) -> float | None:
        return result["rate"] * 1e9 if result.get("rate") else None

    rates: dict[str, Any] = {"time": time.time(), "cpu_model": read_machine().get("cpu_model")}
    kinds = {"flop": "matmul", "mem_bytes": "triad"}
    for kind, name in kinds.items():
        node = kernel(name, "--device=cpu")
        core = node if node.get("threads") == 1 else kernel(name, "--device=cpu", "--threads=1")
        rates |= {f"node_{kind}_per_s": per_s(node), f"core_{kind}_per_s": per_s(core)}
        rates["cpus"] = node.get("threads", rates.get("cpus"))
    phases = {p["name"]: p for p in kernel("io", f"--folder={folder}").get("phases", [])}
    for key, phase in (("read", "read"), ("written", "write")):
        rates[f"{key}_bytes_per_s"] = per_s(phases.get(phase, {}))
    if gpus != "0" and (card := kernel("matmul", "--device=gpu", needed=gpus != "auto")):
        rates |= {"gpu_model": card["gpu_model"], "gpu_flop_per_s": per_s(card)}
        rates["gpu_mem_bytes_per_s"] = per_s(kernel("triad", "--device=gpu"))
        rates["transfer_bytes_per_s"] = per_s(kernel("transfer", "--device=gpu"))
    return rates | {"problems": problems}


if __name__ == "__main__":
    print(_MARK + json.dumps(_measure(*sys.argv[1:4])))
