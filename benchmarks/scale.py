"""Long, wide and many jobs, each at its size and at a tenth of it."""

import argparse
import contextlib
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import generated
from measure import BIN, MIB, cpu_percent, scratch, spread, timed
from node import Node, counting_squeue

from slurm_profile.store.reader import read_recording
from slurm_profile.store.writer import MAX_SAMPLES


def long_job(days):
    print(f"  {days} days, its profile at the most: {len(generated.profile(days)) / 1e6:.2f} MB")
    for gpus in (0, 8):
        began = time.process_time()
        _, data = generated.recording(days * 10800, 128, gpus=gpus)
        with contextlib.closing(sqlite3.connect(":memory:")) as database:
            database.deserialize(data)
            rows, peak = database.execute("SELECT count(*), max(mem_bytes) FROM samples").fetchone()
        print(
            f"  {days} days, {gpus} GPUs: {len(data) / 1e6:.2f} MB, {rows} samples, the peak is "
            f"{'kept' if peak == generated.PEAK_BYTES else 'LOST'}, "
            f"made in {time.process_time() - began:.0f} s"
        )


def wide_job(nodes):
    for gpus in (0, 4):
        with scratch() as folder:
            header, data = generated.recording(MAX_SAMPLES, 128, nodes, gpus)
            for node in range(nodes):
                generated.put(str(folder / "store"), header._replace(node=f"node{node}"), data)
            os.sync()
            words = ["report", "1", "-o", "page.html"]
            seconds, mib = zip(*(timed(words, folder) for _ in range(3)), strict=True)
            size = (folder / "page.html").stat().st_size
        print(
            f"  {nodes} nodes of {len(data) / 1e6:.2f} MB, {gpus} GPUs each: "
            f"{spread(seconds, '.1f')} s, {max(mib):.0f} MiB, {size / 1e6:.2f} MB of HTML"
        )


def many_jobs(count):
    """A job every minute, under 100 names in turn. A command's first run finds no index."""
    with scratch() as folder:
        store, (header, data) = folder / "store", generated.recording(20, 4)
        for job in range(1, count + 1):
            start_time = header.start_time - 60 * (count - job)
            named = header._replace(job=str(job), job_id=str(job), name=f"run{job % 100}")
            generated.put(str(store), named._replace(start_time=start_time), data)
        os.sync()
        widest = max(len(os.listdir(path)) for path in store.glob("recordings/*"))
        print(f"  {count} jobs, at most {widest} in a folder")
        questions = [f"show {count // 2}", "show last", "list", "list --json"]
        first = {}
        for line in questions:
            shutil.rmtree(store / "rows", ignore_errors=True)
            for index in store.glob("catalog*"):
                index.unlink()
            first[line] = timed(line.split(), folder)[0]
        _evict(store)
        print(f"    {'a full index':<14}{timed(['list', '--name', 'none'], folder)[0]:.1f} s")
        for line in questions:
            seconds, mib = zip(*(timed(line.split(), folder) for _ in range(7)), strict=True)
            print(
                f"    {line:<14}{spread(seconds, '.2f')} s in {max(mib):.0f} MiB, "
                f"and {first[line]:.2f} s without an index"
            )
        _evict(store)
        for _ in range(2):
            seconds, mib = timed(["cluster", "--since", "365d", "-o", "page.html"], folder)
            print(f"    {'cluster':<14}{seconds:.1f} s in {mib:.0f} MiB")


def _evict(store):
    """Or a small store would be read from memory, and a large one from the disk."""
    for path in store.rglob("*.sqlite"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def crowded_node(jobs):
    """The second span is as long as the longest interval between publications."""
    with scratch() as folder, Node(folder) as node:
        for job in range(jobs):
            node.hook("prolog", job + 1)
            node.start_task(job + 1)
        uses = []
        for pause_s in (10, 170, 128):
            time.sleep(pause_s)
            uses.append(node.agent_use())
    young, settled = map(cpu_percent, uses, uses[1:])
    print(
        f"  {jobs} jobs: {settled:.2f}% of a core after 3 minutes, {young:.2f}% from 10 s until "
        f"then, {1000 * uses[0][1] / jobs:.0f} ms for each start, {uses[-1][2] / MIB:.0f} MiB"
    )


def array(tasks):
    """All on this one machine: first each with its wrapper, and then under one agent."""
    with scratch() as folder:
        env, calls = counting_squeue(folder)
        told = {"SLURMD_NODENAME": "n1", "SLURM_ARRAY_JOB_ID": "1"}
        receive, send = os.pipe()
        wrappers, log = [], (folder / "log").open("a")
        for task in map(str, range(1, tasks + 1)):
            own = env | told | {"SLURM_JOB_ID": task, "SLURM_ARRAY_TASK_ID": task}
            words = [BIN / "profjob", "--quiet", "--", "cat"]
            wrappers.append(subprocess.Popen(words, env=own, stdin=receive, stderr=log))
            time.sleep(0.15)
        time.sleep(20)
        began = time.monotonic()
        os.close(send)
        failed = sum(bool(wrapper.wait()) for wrapper in wrappers)
        log.close()
        _tell(f"{tasks} wrappers, {failed} failed", folder / "store", began, calls)
        for warning, count in Counter((folder / "log").read_text().splitlines()).items():
            print(f"    {count} said: {warning}")
        if (folder / "log").stat().st_size:
            timed(["list"], folder)
            _tell("  after the next command", folder / "store", began, calls)
    with scratch() as folder, Node(folder) as node:
        for job in range(1, tasks + 1):
            node.hook("prolog", job)
            node.start_task(job)
        time.sleep(20)
        began = time.monotonic()
        node.end_task(*range(1, tasks + 1))
        for job in range(1, tasks + 1):
            node.hook("epilog", job)
        spool = Path(node.settings.site.spool)
        while time.monotonic() - began < 300 and any(spool.glob("nodes/*/[jo][ou]*/*")):
            time.sleep(0.2)
        _tell(f"{tasks} under the agent", Path(node.settings.site.store), began, node.calls)


def workflow(count):
    """A run of Snakemake from accounting data, and a recorded array. A first run has no index."""
    with scratch() as folder:
        (folder / "jobs.sacct").write_text(generated.snakemake_run(count))
        timed(["import", "jobs.sacct"], folder)
        _time_workflow(f"{count} imported jobs", folder)
    with scratch() as folder:
        header, data = generated.recording(20, 4)
        for task in range(count):
            start_time = header.start_time - count + task
            own = header._replace(job=f"1_{task}", job_id=str(task + 1), start_time=start_time)
            generated.put(str(folder / "store"), own, data)
        os.sync()
        time.sleep(6)  # The index trusts no folder that has only just changed.
        _time_workflow(f"{count} recorded tasks", folder)


def _time_workflow(what, folder):
    first, *later = (
        timed(["workflow", "1_0" if "task" in what else "1", "-o", "page.html"], folder)
        for _ in range(4)
    )
    size = (folder / "page.html").stat().st_size
    seconds = spread([each[0] for each in later], ".1f")
    print(f"  {what}: {first[0]:.1f} s, then {seconds} s, {first[1]:.0f} MiB, {size / 1e3:.0f} kB")


def _tell(what, store, began, calls):
    seconds = time.monotonic() - began
    found = [read_recording(str(path)) for path in store.rglob("*.sqlite")]
    whole = sum(recording.status.state == "COMPLETED" for recording in found)
    print(
        f"  {what}: {whole} published whole within {seconds:.1f} s. {calls.stat().st_size} calls "
        f"of squeue, for {sum(recording.samples for recording in found)} samples"
    )


CASES = {
    each.__name__: (each, size)
    for each, size in (
        (long_job, 30),
        (wide_job, 1024),
        (many_jobs, 100_000),
        (crowded_node, 128),
        (array, 1000),
        (workflow, 10_000),
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)} (default: all)")
    parser.add_argument("--size", type=int, help="only this one")
    args = parser.parse_args()
    if unknown := set(args.cases) - CASES.keys():
        parser.error(f"no case is called {min(unknown)}")
    sys.stdout.reconfigure(line_buffering=True)
    for name in args.cases or CASES:
        case, full = CASES[name]
        print(name)
        for size in [args.size] if args.size else [round(full / 10), full]:
            case(size)


if __name__ == "__main__":
    main()
