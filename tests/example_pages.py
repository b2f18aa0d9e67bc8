"""Jobs for each kind of page. Each function stores some, and returns the words that draw it."""

import contextlib
import sqlite3
import time
from pathlib import Path

from profile_rows import profile_tables
from slurm_profile.model.command_run import CommandRun
from slurm_profile.model.job_profile import Frame, FullProfile, TimeSpan
from slurm_profile.model.profile import Hotspot, PythonHotspot
from slurm_profile.model.recording import Core, FileSystem, Mark, Phase, ThreadPlace, Work
from slurm_profile.model.usage import LABELLED
from slurm_profile.store.profiles import profile_bytes
from support import EPOCH, GIB, MIB, gpu_tables, profjob, record

HOSTILE = '<script>alert(1)</script>"><img src=x> $\\bad{ 水 ' + "w" * 150


def real_job():
    profjob("--", "sh", "-c", "head -c 50M /dev/zero | cksum; sleep 0.5")
    return ["report", "last"]


def wasteful_job():
    texts = {"name": HOSTILE, "command": HOSTILE, "node": HOSTILE, "program": HOSTILE}
    texts |= {"partition": HOSTILE, "parameters": {HOSTILE: HOSTILE}, "machine": {"os": HOSTILE}}
    record(cpus=8, mem_limit=64 * GIB, time_limit_s=86400.0, samples=4000, **texts)
    return ["report", "1"]


def profiled_job():
    stack = tuple(Frame(f"{HOSTILE}{n}", HOSTILE, n) for n in range(40))
    hotspots = [Hotspot(HOSTILE, HOSTILE, "program", 900.0, HOSTILE, 7)]
    ranks = [{"program": 3 + n, "mpi": 7.5} for n in range(40)]
    tables = [*profile_tables(36000, ranks=ranks, python_s=600.0), hotspots]
    tables += [[PythonHotspot(HOSTILE, HOSTILE, 3, 600.0)]]
    path = record(cpus=2, busy=2, node=HOSTILE, tables=tables)
    full = FullProfile(hotspots, {stack: 600.0}, [TimeSpan(600.0, 600.0, "mpi", 300.0)])
    path.with_suffix(".profile").write_bytes(profile_bytes(full))
    return ["report", "1"]


def many_nodes():
    for index in range(40):
        busy = 2 if index == 17 else 7.8
        record(nodes=40, cpus=8, node=f"node{index}", busy=busy, mem=500 * MIB)
    return ["report", "1"]


def comparison():
    for index, partition in enumerate([HOSTILE, "large"] * 2):
        record(str(index), partition=partition, elapsed_s=100.0 * (index % 2) + 60 + index)
    record("9", partition="broken", state="FAILED", exit_code=1, command=HOSTILE)
    return ["compare", "--name", "work"]


def gpu_job(count=1):
    phases = [Phase(HOSTILE, 1, 100.0, 50.0), Phase("compute", 1, 500.0, gpu_utilization=0.95)]
    tables = [
        phases,
        [Mark(0.0, HOSTILE), Mark(100.0, "compute")],
        [Work("option", 0, HOSTILE, 6.0)],
    ]
    record(tables=tables + gpu_tables(busy=[0.8] * count, model=HOSTILE), request={"gpus": count})
    return ["report", "1"]


def many_gpus():
    return gpu_job(40)


def cpu_against_gpu():
    for size in (1, 2, 3):
        for gpus, rate in ((0, 10.0), (1, 4.0**size)):
            tables = [[Work("kernel", 0, HOSTILE, 100.0, rate, float(gpus), 0.0, 600.0)]]
            tables += gpu_tables(model=HOSTILE) * gpus
            where = {"partition": ["cpu", HOSTILE][gpus], "request": {"gpus": gpus}}
            record(f"{size}{gpus}", tables=tables, parameters={HOSTILE: str(size)}, **where)
    return ["compare", "--name", "work"]


def scaling():
    for job, (partition, cpus) in enumerate((p, c) for p in (HOSTILE, "large") for c in (1, 2, 8)):
        record(str(job), partition=partition, cpus=cpus, busy=cpus, elapsed_s=60.0 + 600 / cpus)
    return ["compare", "--name", "work", "--by", "partition,cpus"]


def cluster():
    running = {"state": "RUNNING", "exit_code": None, "start": time.time() - EPOCH - 600}
    gpus = {"tables": gpu_tables(busy=[0.1]), "request": {"gpus": 1, "account": HOSTILE}}
    record(name=HOSTILE, user=HOSTILE, partition=HOSTILE, cpus=8, **gpus, **running)
    record("2", start=running["start"] - 3600)
    return ["cluster"]


def scripted_job():
    """It copies for 100 s, sleeps until 400 s, and then computes in two phases."""
    spans = (("cp", 0.0, 100.0, 90.0), ("sleep", 100.0, 400.0, 0.0), ("lmp", 400.0, 600.0, 400.0))
    runs = [CommandRun(name, name, a, b, b - a, cpu_s, int(3e8 / b)) for name, a, b, cpu_s in spans]
    phases = [Phase("relax", 1, 100.0), Phase("measure", 1, 100.0)]
    tables = [runs, phases, [Mark(400.0, "relax"), Mark(500.0, "measure")]]

    def busy(at):
        if at < 0.16:
            return 1
        return 2 if at > 0.66 else 0

    record(cpus=2, samples=60, busy=busy, tables=tables)
    return ["report", "1"]


def three_ways():
    """`slow` is the cheapest and `fast` the fastest. Both of them beat `poor` in cost."""
    for job, (partition, cpus, time_s) in enumerate(
        [("slow", 1, 900), ("fast", 8, 200), ("poor", 8, 700)]
    ):
        record(str(job), partition=partition, cpus=cpus, busy=cpus, elapsed_s=float(time_s))
    return ["compare", "--name", "work"]


def array():
    for task in range(8):
        ending = {"state": "FAILED", "exit_code": 1} if task == 5 else {}
        path = record(str(10 + task), elapsed_s=100.0 + task, **ending)
        with contextlib.closing(sqlite3.connect(path)) as database, database:
            database.execute("UPDATE header SET job = ?", [f"9_{task}"])
    return ["report", "9"]


def workflow():
    record("1", request={"job_name": "prepare"})
    record("2", start=700.0, request={"dependency": "afterok:1", "job_name": HOSTILE})
    return ["workflow", "2"]


def imported_job():
    Path("runs.csv").write_text("name,partition,elapsed_s\nwater,small,60\n")
    profjob("import", "runs.csv")
    return ["report", "last"]


def rest_of_the_machine():
    """Two sockets, an AMD card on the far one, a storm on NFS, counters and a Cray's meter."""
    mount = LABELLED["mount"].row(HOSTILE, 600.0, 600.0)
    mount = mount._replace(file_read_bytes=3e8, file_written_bytes=0, small_files=9e4)
    mount = mount._replace(metadata_operations=4e5, metadata_wait_s=300.0, data_operations=0)
    cores = [Core(core, core // 16, core // 8) for core in range(32)]
    threads = [ThreadPlace(n // 4, n, HOSTILE, n // 4, n - n % 2, 1, 0.5) for n in range(16)]
    card = {"vendor": "AMD", "socket": 1, "numa_node": 3, "driver": "6.8.5"}
    tables = gpu_tables(model="AMD Instinct MI250X", card=card, far_share=1.0)
    tables += [[FileSystem(HOSTILE, "NFS", "nfs4")], [mount], cores, threads]
    flow = {"cycles": 24e9, "instructions": 12e9, "cache_misses": 2e8, "counted_s": 8}
    flow |= {"cpu_wait_s": 8, "node_whole_energy_j": 700, "read_bytes": 6e5}
    whole = {"cpus": 32, "machine": {"cpus": "32"}, "request": {"gpus": 1}}
    record(busy=8, tables=tables, flow=flow, totals={"stacked_threads": 8}, **whole)
    return ["report", "1"]
