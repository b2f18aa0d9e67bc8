"""Recordings of jobs too long, too wide or too many to run, written by profjob's own writer."""

import contextlib
import os
import random
import sqlite3
import time

from slurm_profile.model.job_profile import FullProfile
from slurm_profile.model.metrics import PEAK, SUM
from slurm_profile.model.pace import LAST_INTERVAL_S
from slurm_profile.model.profile import KINDS, Hotspot
from slurm_profile.model.recording import (
    CommandUse,
    CoreUse,
    Demand,
    Detail,
    Gpu,
    Header,
    ProcessUse,
    Status,
    details_of,
)
from slurm_profile.model.usage import GPUS, UNLABELLED, GpuUse, Usage
from slurm_profile.record.profile.native_source import HOTSPOTS_IN_FILE
from slurm_profile.record.profile.stacks import Stacks
from slurm_profile.record.profile.tally import Tally
from slurm_profile.record.sampler import Sampler
from slurm_profile.record.timeline import Timeline
from slurm_profile.slurm.environment import Request
from slurm_profile.store import layout
from slurm_profile.store.profiles import profile_bytes
from slurm_profile.store.writer import Writer

GIB = 2**30
AMOUNTS = [name for name, metric in UNLABELLED.metrics.items() if metric.over_time == SUM]
USUAL_BYTES, PEAK_BYTES = 40 * GIB, 97 * GIB


def recording(samples, cpus, nodes=1, gpus=0):
    """A header, and its file's bytes. Every column varies, and memory peaks in one sample."""
    chance, elapsed_s = random.Random(samples), samples * LAST_INTERVAL_S
    reading = dict.fromkeys(AMOUNTS, 0.0) | {"processes": cpus, "threads": cpus}
    sampler, writer = Sampler({"generated": lambda: reading}), Writer(None)
    for index in range(1, samples + 1):
        for name in AMOUNTS:
            reading[name] += chance.random() * (1e8 if name.endswith("bytes") else 0.5)
        reading["cpu_user_s"] += LAST_INTERVAL_S * cpus * chance.uniform(0.8, 0.9)
        reading["oom_kills"], reading["node_load"] = 0, cpus * chance.random()
        usual_bytes = USUAL_BYTES + chance.randrange(GIB)
        reading["mem_bytes"] = PEAK_BYTES if index == samples // 3 else usual_bytes
        t_s = index * LAST_INTERVAL_S
        writer.add_sample(t_s, *sampler.sample(t_s))
        uses = [_gpu_use(chance, gpu, t_s) for gpu in range(gpus)]
        for use in uses:
            writer.add_labelled_sample(use)
        if index % 50 == 0:
            writer.commit()
    start_time = time.time() - elapsed_s - 60
    header = Header("test", "1", "1", 0, "0", "node0", 1, start_time, "run", "ada", "./run", "step")
    header = header._replace(step_nodes=nodes, step_tasks=nodes * cpus, tasks=cpus, cpus=cpus)
    request = Request("large", "lab", nodes, None, nodes * cpus, nodes * gpus, nodes * cpus, 1)
    request = request._replace(mem_bytes=nodes * 256 * GIB, node_cpus=cpus, node_gpus=gpus)
    each_s = sampler.totals().cpu_s / cpus
    machine = {"cpus": "128", "threads_per_core": "1", "mem_bytes": str(512 * GIB)}
    sources = dict.fromkeys(("cpu", "memory", "io"), "process tree")
    for kind, rows in {
        Header: [header],
        Request: [request._replace(time_limit_s=6 * elapsed_s)],
        Status: [Status("COMPLETED", elapsed_s, 0)],
        Usage: [sampler.totals()],
        Demand: sampler.demand(),
        CommandUse: [CommandUse("run", each_s * cpus, cpus, 1, GIB)],
        CoreUse: [CoreUse(core, each_s) for core in range(cpus)],
        ProcessUse: [ProcessUse(2 + task, 1, "run", 0.0, each_s) for task in range(cpus)],
        Gpu: [Gpu(gpu, f"GPU-{gpu}", "generated", mem_bytes=80 * GIB) for gpu in range(gpus)],
        GpuUse: [use._replace(dt_s=elapsed_s) for use in uses],
        Detail: details_of({"source": sources, "machine": machine}),
    }.items():
        writer.replace(kind, rows)
    return header, writer.snapshot()


def _gpu_use(chance, gpu, t_s):
    figures = {
        n: chance.randrange(9) if m.over_time == PEAK else chance.random()
        for n, m in GPUS.metrics.items()
    }
    return GpuUse(gpu, t_s, LAST_INTERVAL_S, **figures)


def put(store, header, data):
    """Store the recording under that header, dated as if it had been published at its end."""
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.deserialize(data)
        database.execute(
            f"UPDATE header SET ({', '.join(Header._fields)}) = ({', '.join('?' * len(header))})",
            header,
        )
        database.execute("UPDATE gpus SET uuid = uuid || ?", [header.node])
        (elapsed_s,) = database.execute("SELECT elapsed_s FROM status").fetchone()
        database.commit()
        layout.put(store, path := layout.recording_path(store, header), database.serialize())
    for _ in range(3):
        os.utime(path, (header.start_time + elapsed_s,) * 2)
        path = os.path.dirname(path)


def profile(days):
    """The bytes of a Python job's full profile, with every kind in each span and full tables."""
    chance, tally, stacks = random.Random(days), Tally(Timeline(0)), Stacks()
    for t_s in range(0, days * 86400, int(LAST_INTERVAL_S)):
        tally.add(t_s, [])
    for _, _, times in tally._spans:
        times.update(dict.fromkeys(KINDS, chance.random()))
    frames = [f"function_{n:040} ({'/folder' * 20}/file{n}.py:{n})" for n in range(7900)]
    for _ in range(1999):
        stacks.add(f"{';'.join(chance.sample(frames, 60))} 1", 0.01)
    functions = [
        Hotspot(f"f{n:0200}", "libprogram.so", "program", 1.0, "/folder" * 20, n)
        for n in range(HOTSPOTS_IN_FILE)
    ]
    return profile_bytes(FullProfile(functions, stacks.times, tally.spans()))


def snakemake_run(count):
    """sacct's rows, for samples that each pass through five rules."""
    chance, run = random.Random(count), "5b1e0c7a-1111-4222-8333-944445555666"
    rows = ["JobID|JobName|Comment|User|State|Submit|Start|End|Timelimit|"]
    rows[0] += "NNodes|AllocCPUS|ReqMem|TotalCPU|MaxRSS|NTasks"
    for job in range(count):
        sample, rule = divmod(job, 5)
        submit = 1_700_000_000 + sample * 10 + rule * 700
        times = submit, (start := submit + chance.randrange(90)), start + chance.randrange(200, 600)
        clock = "|".join(time.strftime("%FT%T", time.localtime(each)) for each in times)
        mib = chance.randrange(300, 900)
        rows += [
            f"{job + 1}|{run}|rule_r{rule}_wildcards_s{sample}|ada|COMPLETED|{clock}|"
            "08:00:00|1|4|16G|03:00||",
            f"{job + 1}.batch|batch|||COMPLETED|{clock}||1|4||03:00|{mib}M|1",
        ]
    return "\n".join(rows)
