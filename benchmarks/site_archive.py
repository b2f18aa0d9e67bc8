"""A large site's archive: questions over millions of jobs, archiving, and packing.

    python benchmarks/site_archive.py [--jobs 10000000] [--recordings 5000] [--keep FOLDER]

It needs neither Slurm nor root. It fails if a total differs from the one that numpy works out from
the generated jobs, or if the planted memory waster or failing node does not come first.
"""

import argparse
import collections
import contextlib
import getpass
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import generated
import numpy as np
import pandas as pd
from history import history
from measure import BIN, environment, scratch, timed

from slurm_profile.query.archive.days import ArchiveTables
from slurm_profile.query.changes import SLACK_NS
from slurm_profile.query.tables.columns import STORED
from slurm_profile.store.archive import Archive, History, Reached
from slurm_profile.store.user_folders import ROOT_MODE

DAYS, FIRST, DAY_S, GIB = 90, time.mktime((2025, 1, 1, 0, 0, 0, 0, 0, -1)), 86400, 2**30
USERS, NODES, PROGRAMS = 5000, 10_000, 300
PARTITIONS = {"short": 0.02, "long": 0.03, "bigmem": 0.06, "gpu": 0.01}  # A core's hourly price.
GPU_PRICE, WASTER, FAILING = 1.5, 4321, 7777
STATES = {"COMPLETED": 0.84, "FAILED": 0.07, "CANCELLED": 0.05, "TIMEOUT": 0.04}
MARCH = [time.mktime((2025, month, 1, 0, 0, 0, 0, 0, -1)) for month in (3, 4)]
FINDING = """[{'finding': 'idle_cores', 'severity': 'warning',
    'summary': 'the job used ' || round(cores * busy)::INT || ' of its ' || cores || ' cores',
    'fix': 'Request `--cpus-per-task=' || ceil(cores * busy)::INT || '`, or run more threads.',
    'core_hours': cores * (1 - busy) * elapsed_s / 3600, 'gpu_hours': 0.0, 'gb_hours': 0.0}]"""
# Each stored column that is not among the generated ones, or unknown.
COLUMNS = {
    **dict.fromkeys(("label", "job_id"), "id"),
    **dict.fromkeys(("cpus", "billing", "billed_cores"), "cores"),
    **dict.fromkeys(("cpu_efficiency", "core_efficiency"), "busy"),
    **dict.fromkeys(("end_time", "ended"), "started + elapsed_s"),
    **dict.fromkeys(("submitted", "eligible"), "started - queue_wait_s"),
    **dict.fromkeys(("accounted", "threads_per_core", "on_slurm"), "1"),
    "recorded": "id % 50 > 0",
    **dict.fromkeys(("attempt", "mem_is_estimate", "mem_may_be_low", "stepless"), "0"),
    "cluster": "'alpha'",
    "user": "'user' || who",
    "account": "'lab' || who % 400",
    "name": "'run' || job",
    "recordings": "left(md5(id::TEXT), 8) || ':' || right(md5(id::TEXT), 16) || ':' "
    "|| started::BIGINT || ':' || elapsed_s::BIGINT",
    "program": f"'app' || job % {PROGRAMS}",
    "work": "hex(job * 7919)",
    "partition": f"{list(PARTITIONS)}[place + 1]",
    "state": f"{list(STATES)}[outcome + 1]",
    "begun": "started",
    "time_limit_s": "86400",
    "exit_code": "outcome",
    "billed_gpus": "gpus",
    "billed_mem_bytes": "mem_bytes",
    "slowed_by_others": "false",
    "recorder_cpu_s": "elapsed_s / 5000",
    "node_list": "if(nodes = 1, 'n' || node, 'n[' || node || '-' || node + nodes - 1 || ']')",
    "hosts": "',n' || array_to_string(range(node, node + nodes), ',n') || ','",
    "start_date": "strftime(make_timestamp(started::BIGINT * 1000000), '%Y-%m-%d')",
}


def days_of_jobs(count):
    """Each workload has a hundred jobs, and a few users have most of the workloads."""
    chance, works = np.random.default_rng(1), max(count // 100, 1)
    work = pd.DataFrame(
        {
            "job": np.arange(works),
            "who": (USERS * chance.random(works) ** 2).astype(int),
            "place": chance.integers(len(PARTITIONS), size=works),
            "nodes": chance.choice([1, 1, 1, 1, 1, 1, 2, 8], works),
            "each": chance.choice([1, 4, 16, 32], works),
            "usual_busy": chance.beta(2, 1, works),
            "usual_s": chance.lognormal(7, 1.3, works).clip(1, 80_000),
        }
    )
    work.loc[0, ["who", "nodes", "each", "usual_s"]] = WASTER, 8, 32, 80_000.0
    for day in range(DAYS):
        ids = np.arange(count * day // DAYS, count * (day + 1) // DAYS)
        jobs, size = work.iloc[chance.integers(works, size=len(ids))], len(ids)
        jobs = jobs.assign(id=ids + 1, cores=jobs.nodes * jobs.each).reset_index(drop=True)
        jobs["elapsed_s"] = np.ceil(jobs.usual_s * chance.lognormal(0, 0.05, size))
        jobs["started"] = FIRST + day * DAY_S + chance.integers(DAY_S, size=size) - jobs.elapsed_s
        jobs["queue_wait_s"] = np.round(chance.exponential(600, size))
        jobs["node"] = jobs.place * (NODES // 4) + chance.integers(NODES // 4 - 8, size=size)
        jobs["busy"] = (jobs.usual_busy * chance.lognormal(0, 0.05, size)).clip(upper=1)
        jobs["gpus"] = np.where(jobs.place == 3, jobs.nodes, 0)
        jobs["gpu_utilization"] = np.where(jobs.gpus, chance.beta(3, 2, size), np.nan)
        jobs["mem_bytes"] = jobs.cores * 2 * GIB * np.where(jobs.job == 0, 500, 1)
        jobs["mem_peak_bytes"] = jobs.cores * 2 * GIB * chance.random(size)
        jobs["outcome"] = chance.choice(len(STATES), size, p=list(STATES.values()))
        on_it = (jobs.node <= FAILING) & (jobs.node + jobs.nodes > FAILING)
        jobs.loc[on_it & (chance.random(size) < 0.4), "outcome"] = 1
        yield time.strftime("%Y-%m-%d", time.localtime(FIRST + (day + 0.5) * DAY_S)), jobs


def sums_of(jobs, since=-np.inf, until=np.inf):
    hours = (
        (jobs.started + jobs.elapsed_s).clip(since, until) - jobs.started.clip(since, until)
    ) / 3600
    cores, gpus = hours * jobs.cores, hours * jobs.gpus
    price = np.array(list(PARTITIONS.values()))[jobs.place]
    idle_cores, idle_gpus = cores * (1 - jobs.busy), (gpus * (1 - jobs.gpu_utilization)).fillna(0)
    return {
        "jobs": ((jobs.started + jobs.elapsed_s >= since) & (jobs.started < until)).sum(),
        "core_hours": cores.sum(),
        "gpu_hours": gpus.sum(),
        "wasted_core_hours": idle_cores.sum(),
        "wasted_gpu_hours": idle_gpus.sum(),
        "wasted_gb_hours": (hours * (jobs.mem_bytes - jobs.mem_peak_bytes)).sum() / GIB,
        "cost": (cores * price + gpus * GPU_PRICE).sum(),
        "wasted_cost": (idle_cores * price + idle_gpus * GPU_PRICE).sum(),
        **{state: cores[jobs.outcome == at].sum() for at, state in enumerate(STATES)},
    }


def make_site(folder):
    (store := folder / "site").mkdir(parents=True)
    store.chmod(ROOT_MODE)
    prices = "".join(
        f"[partitions.{name}]\ncpu_hour = {price}\ngpu_hour = {GPU_PRICE}\n"
        for name, price in PARTITIONS.items()
    )
    (folder / ".config").mkdir()
    (folder / ".config/profjob.toml").write_text(f'[site]\nstore = "{store}"\n{prices}')
    return Archive(str(store))


def fill(archive, count):
    """Through the archive's own writer. Returns the sums of all jobs, and those of March."""
    archive.make()
    whole, march = collections.Counter(), collections.Counter()
    with contextlib.closing(ArchiveTables(archive, {})) as tables:
        tables.load("fresh", [])
        for day, jobs in days_of_jobs(count):
            whole.update(sums_of(jobs))
            march.update(sums_of(jobs, *MARCH))
            tables.database.register("generated", jobs)
            cells = [COLUMNS.get(n) or (n if n in jobs else "NULL") for n in STORED]
            cells.pop()  # The findings come last.
            cells.append(f"if(busy < 0.5 AND cores > 1, {FINDING}, [])")
            tables.rows(
                f"DELETE FROM fresh; INSERT INTO fresh SELECT {', '.join(cells)} FROM generated"
            )
            tables.day_files.write(archive.day_file(day), "FROM fresh")
    archive.save("history", History(FIRST, time.time(), time.time())._asdict())
    archive.save("recordings-0-of-1", Reached(archive.now_ns())._asdict())
    return whole, march


def answer(folder, *words):
    command = [BIN / "profjob", *words, "--json"]
    return json.loads(subprocess.run(command, env=environment(folder), capture_output=True).stdout)


def check(folder, whole, march):
    for words, expected in (([], whole), (["--month", "2025-03"], march)):
        found = answer(folder, "cluster", *words)
        worst = max(abs((found | found["outcomes"])[k] / v - 1) for k, v in expected.items())
        trend = sum(point["core_hours"] for point in found["trend"]) / expected["core_hours"]
        first = found["memory_waste"][0]["key"], [node["name"] for node in found["failing_nodes"]]
        print(f"{' '.join(['cluster', *words])}: totals within {worst:.0e}; first come {first}")
        if max(worst, abs(trend - 1)) > 1e-9 or (first[0], first[1][:1]) != (
            f"user{WASTER}",
            [f"n{FAILING}"],
        ):
            sys.exit("That is wrong.")
    cost = answer(folder, "site", "statement", "--month", "2025-03")["total"]["cost"]
    if abs(cost / march["cost"] - 1) > 1e-9:
        sys.exit("The statement is wrong.")


def time_questions(folder, count):
    whole, march = fill(make_site(folder), count)
    size = sum(path.stat().st_size for path in folder.rglob("*.parquet"))
    print(f"\n{count:,} jobs, in {size >> 20:,} MiB: {size / count:.0f} bytes a job")
    for line in (
        "cluster -o page.html",
        "cluster --month 2025-03 -o page.html",
        "list --user user17",
        "list --account lab7 --state failed --since 2025-03-01",
        f"list --node n{FAILING}",
        "list --program app7 --sort waste",
        "list --all-users --sort waste",
        "site statement --month 2025-03",
    ):
        runs = [timed(line.split(), folder) for _ in range(3)]
        seconds, mib = statistics.median(s for s, _ in runs), max(mib for _, mib in runs)
        print(f"{line:<56}{seconds:6.2f} s{mib:8.0f} MiB")
    check(folder, whole, march)


def time_archiving(folder, count):
    """Of jobs of 40 minutes on 16 cores, which have 300 samples, over 10 days."""
    archive = make_site(folder)
    store = os.path.join(archive.root, getpass.getuser())
    header, data = generated.recording(300, 16)
    for job in range(1, count + 1):
        start_time = time.time() - (20 - 10 * job / count) * DAY_S
        generated.put(
            store, header._replace(job=str(job), job_id=str(job), start_time=start_time), data
        )

    def on_disk():
        files = [path.stat().st_size for path in Path(store).rglob("[!.]*") if path.is_file()]
        return f"{len(files):,} files of {sum(files) >> 20:,} MiB"

    print(f"\n{count:,} recordings, in {on_disk()}, on one core")
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])

    def time_each(line):
        seconds, mib = timed(line.split(), folder)
        print(
            f"{line:<26}{seconds:6.2f} s{mib:8.0f} MiB{1000 * seconds / count:8.2f} ms a recording"
        )

    time_each("site archive")
    time_each("site prune")
    print(f"Packed into {on_disk()}")
    print(f"{'show, of a packed job':<26}{timed(['show', '7'], folder)[0]:6.2f} s")
    timed(["site", "archive"], folder)  # It reads the new packs.
    mark = Reached(time.time_ns() + SLACK_NS)  # Or the next run would read them once more.
    archive.save("recordings-0-of-1", mark._asdict())
    time_each("site archive --verify")
    time_each("site prune --keep-days 1")
    os.sched_setaffinity(0, cores)
    print(f"Left are {on_disk()}")
    size = sum(map(os.path.getsize, archive.day_files()))
    print(f"Their rows take {size / count:.0f} bytes each, and as much in the spare copies")


def time_history(folder, count):
    make_site(folder)
    (folder / "sacct.txt").write_text("".join(f"{line}\n" for line in history(count)))
    seconds, mib = timed(["import", "--site", "sacct.txt"], folder)
    print(f"\n{count:,} jobs from sacct: {1000 * seconds / count:.2f} ms a job, {mib:.0f} MiB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=10_000_000)
    parser.add_argument("--recordings", type=int, default=5000)
    parser.add_argument(
        "--keep", type=Path, help="make only the largest archive, and leave it there"
    )
    args = parser.parse_args()
    if args.keep:
        time_questions(args.keep, args.jobs)
        return
    for count in (args.jobs // 10, args.jobs) if args.jobs else ():
        with scratch() as folder:
            time_questions(folder, count)
    with scratch() as folder:
        time_archiving(folder, args.recordings)
    with scratch() as folder:
        time_history(folder, 30_000)


if __name__ == "__main__":
    main()
