"""Run profjob as a user does, and write recordings of jobs that would take too long to run."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import preloaded
from slurm_profile.analysis.findings import findings_of, judgement_of, next_request
from slurm_profile.model.recording import CommandUse, Demand, Detail, Gpu, Header, Status
from slurm_profile.model.usage import GpuUse, Usage
from slurm_profile.query.jobs.activity import read_activity
from slurm_profile.query.jobs.finder import Finder
from slurm_profile.record.sampler import Sampler
from slurm_profile.settings.loading import load_settings
from slurm_profile.slurm.environment import Request
from slurm_profile.store import layout
from slurm_profile.store.writer import Writer

ROOT = Path(__file__).parent.parent
PROGRAMS = ROOT / "tests" / "programs"
PROFJOB = str(Path(sys.executable).with_name("profjob"))
# What that command starts. Only this one loads LD_PRELOAD, by which tests bring faults.
UNSHIELDED = str(Path(sys.executable).with_name("_profjob"))
MIB, GIB = 1 << 20, 1 << 30
EPOCH = 1_700_000_000.0


def require(present, reason):
    if not present:
        (pytest.fail if os.environ.get("PROFJOB_TEST_NO_SKIPS") else pytest.skip)(reason)


def profjob(*words, status=0, program=None, **options):
    if not (program or options) and preloaded.can_run(list(words)):
        done = preloaded.run(words, timeout_s=60)
    else:
        options = {"capture_output": True, "text": True, "timeout": 60} | options
        done = subprocess.run([program or PROFJOB, *words], **options)
    assert done.returncode == status, done.stderr
    return done


def python(code):
    return [sys.executable, "-c", code]


def shown(job="last"):
    return json.loads(profjob("show", job, "--json").stdout)


def listed():
    return json.loads(profjob("list", "--json").stdout)


def wait_for(check, timeout_s=30, pause_s=0.05):
    deadline = time.monotonic() + timeout_s
    while not (result := check()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause_s)
    return result


def write_tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return str(root)


def load(job="last"):
    return Finder(load_settings(), pytest.fail).one(job)


def judged(job="last"):
    return findings_of(load(job), load_settings(), read_activity)


def requested(job):
    return next_request(job, judgement_of(job, load_settings(), read_activity)).options


def record(
    job="1",
    *,
    elapsed_s=600.0,
    busy=1.0,
    waiting=None,
    mem=500 * MIB,
    state="COMPLETED",
    exit_code=0,
    cpus=1,
    nodes=1,
    mem_limit=600 * MIB,
    time_limit_s=900.0,
    partition="small",
    parameters=None,
    start=0.0,
    samples=20,
    sruns=0,
    suspended_s=0.0,
    request=None,
    machine=None,
    program="app",
    tables=(),
    gpu_samples=(),
    flow=None,
    totals=None,
    details=(),
    processes=1,
    threads=None,
    **header,
):
    """Store one node's recording. `busy` and `mem` may be functions of the share of time gone.

    `waiting` is such a function too, for the threads that wait for a CPU.
    `tables` are lists of further rows, such as of `Gpu` or `Work`. `flow` has further amounts,
    by the second, each a number or such a function. `totals` has further levels.
    """
    start_time = EPOCH + start
    fields = {"cluster": "test", "job_id": job, "job": job, "attempt": 0, "step": "0", "node": "n1"}
    fields |= {"pid": 1, "name": "work", "user": "user", "command": "./app", "scope": "step"}
    fields |= {"cpus": cpus, "step_nodes": nodes, "start_time": start_time}
    fields |= {"step_tasks": nodes * header.get("tasks", 1)}
    header = Header(**fields | header)
    reading = {"cpu_user_s": 0.0, "cpu_system_s": 0.0, "read_bytes": 0, "written_bytes": 0}
    sampler, writer = Sampler({"made up": lambda: reading}), Writer(None)
    for index in range(samples):
        share = index / samples
        reading["cpu_user_s"] += (busy(share) if callable(busy) else busy) * elapsed_s / samples
        if waiting:
            wait_s = waiting(share) * elapsed_s / samples
            reading["cpu_wait_s"] = reading.get("cpu_wait_s", 0) + wait_s
        reading["mem_bytes"] = mem(share) if callable(mem) else mem
        t_s = elapsed_s * (index + 1) / samples
        for name, rate in (flow or {}).items():
            if callable(rate):
                reading[name] = reading.get(name, 0) + rate(share) * elapsed_s / samples
            else:
                reading[name] = rate * t_s
        reading.update(totals or {})
        writer.add_sample(t_s, *sampler.sample(t_s))
    asked = {"partition": partition, "nodes": nodes, "cpus": cpus * nodes, "gpus": 0}
    asked |= {"tasks": header.step_tasks, "cpus_per_task": max(cpus // (header.tasks or 1), 1)}
    asked |= {"mem_bytes": mem_limit * nodes, "node_cpus": cpus, "node_mem_bytes": mem_limit}
    asked |= {"time_limit_s": time_limit_s, "submit_time": EPOCH - 30}
    asked["start_time"] = start_time if header.step == "0" else EPOCH
    machine = {"cpus": "64", "threads_per_core": "1", "mem_bytes": str(256 * GIB)} | (machine or {})
    details = [*details, *(Detail("parameter", *pair) for pair in (parameters or {}).items())]
    details += [Detail("machine", *pair) for pair in machine.items()]
    threads = threads or round(sampler.totals().cpu_peak_cores + 0.4) or 1
    writer.replace(Header, [header])
    writer.replace(Request, [Request(**asked | (request or {}))])
    writer.replace(
        Status, [Status(state, elapsed_s, exit_code, sruns=sruns, suspended_s=suspended_s)]
    )
    writer.replace(Usage, [sampler.totals()])
    writer.replace(Demand, sampler.demand())
    writer.replace(Detail, details)
    peak_bytes = round(sampler.totals().mem_bytes) if program == "java" else None
    command = CommandUse(program, reading["cpu_user_s"], processes, threads, peak_bytes)
    writer.replace(CommandUse, [command])
    for rows in tables:
        writer.replace(type(rows[0]), rows)
        for row in (gpu_samples or rows) if isinstance(rows[0], GpuUse) else ():
            writer.add_labelled_sample(row)
    store = os.environ["PROFJOB_HOME"]
    layout.put(store, path := layout.recording_path(store, header), writer.snapshot())
    writer.close(published=True)
    return Path(path)


def gpu_tables(elapsed_s=600.0, busy=(0.9,), model="NVIDIA H100", uuid="GPU-a", card=None, **use):
    """For `record`: a GPU for each share in `busy`, which the job has to itself."""
    gpus = [
        Gpu(index, f"{uuid}{index}", model, mem_bytes=80 * GIB, sharing="exclusive")._replace(
            **card or {}
        )
        for index in range(len(busy))
    ]
    alike = {"energy_j": 300 * elapsed_s, "power_w": 300.0, "own_mem_bytes": GIB, "mem_bytes": GIB}
    alike |= {"own_processes": 1, "job_processes": 0, "other_processes": 0}
    uses = [
        GpuUse(index, elapsed_s, elapsed_s, share, share)._replace(**alike | use)
        for index, share in enumerate(busy)
    ]
    return [gpus, uses]
