"""Import a million lines of sacct, ask about them, and time slurm2sql on the same lines.

    python benchmarks/history.py [--lines 1000000] [--no-peer]

It needs neither Slurm nor root. The history is generated from a fixed seed.
"""

import argparse
import csv
import random
import subprocess
import sys
import threading
import time

import psutil
from measure import MIB, scratch, timed

from slurm_profile.slurm.accounting.cells import COLUMNS
from slurm_profile.text.units import slurm_time

# Each has its nodes, the CPUs of a node, and its GPUs.
PARTITIONS = {"short": (40, 32, 0), "long": (120, 64, 0), "bigmem": (8, 96, 0), "gpu": (16, 32, 4)}
LINES_PER_JOB = 4


def history(count, is_full=False):
    """As `sacct --parsable2` prints it: a line for each job, and three for its steps.

    If it `is_full`, nearly every column has a value, and no two steps used the same.
    """
    chance, names = random.Random(1), COLUMNS.split(",")
    works = [
        (
            f"user{chance.randrange(400):03}",
            f"run{index}",
            chance.choice(list(PARTITIONS)),
            chance.choice([1, 1, 1, 2, 8]),
            chance.choice([1, 4, 16, 32]),
            chance.betavariate(2, 1),
            chance.lognormvariate(7, 1.3),
        )
        for index in range(max(count // 50, 1))
    ]
    yield "|".join(names)
    for number in range(count):
        user, name, partition, nodes, tasks, busy, usual_s = chance.choice(works)
        size, _, gpus = PARTITIONS[partition]
        first = chance.randrange(size - nodes + 1)
        slow = 1.3 if (partition, first) == ("short", 17) else 1
        elapsed_s = round(usual_s * slow * chance.lognormvariate(0, 0.05))
        start = 1_735_689_600 + number * 90 * 86400 // count
        submit, began, end = (
            time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(moment))
            for moment in (start - chance.expovariate(size / 30000), start, start + elapsed_s)
        )
        cpus, cpu = nodes * tasks, slurm_time(elapsed_s * nodes * tasks * busy)
        shared = {"Cluster": "alpha", "Account": f"lab{int(user[4:]) % 30}", "ExitCode": "0:0"}
        shared |= {"State": chance.choice(["COMPLETED"] * 9 + ["FAILED"]), "Submit": submit}
        shared |= {"Start": began, "End": end, "Elapsed": slurm_time(elapsed_s), "NNodes": nodes}
        shared["NodeList"] = f"{partition}[{first}-{first + nodes - 1}]"
        shared["NodeList"] = f"{partition}{first}" if nodes == 1 else shared["NodeList"]
        shared["AllocTRES"] = f"cpu={cpus},gres/gpu={gpus * nodes},mem={2 * cpus}G,node={nodes}"
        job = {"JobID": number + 1, "JobName": name, "User": user, "Partition": partition}
        job |= {"Timelimit": "1-00:00:00", "ReqMem": f"{2 * cpus}G", "TotalCPU": cpu}
        rows = [job]
        for step, width, mib in (("batch", 1, 9), ("extern", 1, 1), ("0", cpus, 700)):
            used = f"cpu={cpu},energy=0,fs/disk=123456789,mem={mib * width}M,pages=0,vmem=9G"
            rows.append({"JobID": f"{number + 1}.{step}", "JobName": step, "NTasks": width})
            rows[-1] |= {"MaxRSS": f"{mib * 1024}K", "TRESUsageInTot": used}
        if is_full:
            fill(rows, chance, submit, elapsed_s * cpus * busy)
        for row in rows:
            row |= shared | {"AllocCPUS": cpus, "JobIDRaw": row["JobID"]}
            yield "|".join(str(row.get(column, "")) for column in names)


def fill(rows, chance, submit, cpu_s):
    job, *steps = rows
    job |= {"WorkDir": f"/home/{job['User']}/{job['JobID']}", "QOS": "normal"}
    job["SubmitLine"] = f"sbatch --job-name={job['JobName']} run.sh {job['JobID']}.in"
    for row, share in zip(rows, (1, 0.001, 0, 0.999), strict=True):
        row |= {"Eligible": submit, "ReqCPUS": 1, "ConsumedEnergyRaw": chance.randrange(10**7)}
        for column, part in (("TotalCPU", 1), ("UserCPU", 0.9), ("SystemCPU", 0.1)):
            seconds = cpu_s * share * part
            is_short = seconds < 3600
            row[column] = (
                f"{seconds // 60:02.0f}:{seconds % 60:06.3f}" if is_short else slurm_time(seconds)
            )
    for step in steps:
        kib = chance.randrange(1000, 700_000)
        read, written = chance.randrange(10**10), chance.randrange(10**9)
        step["MaxRSS"] = f"{kib}K"
        step["TRESUsageInTot"] = (
            f"cpu={step['TotalCPU']},energy=0,fs/disk={read},mem={kib * step['NTasks']}K,pages=0"
        )
        step["TRESUsageOutTot"] = f"energy=0,fs/disk={written}"


def timed_in_all(words, folder):
    """The seconds that a command takes, and the most MiB that its processes held together."""
    peaks = [0]
    done = threading.Event()

    def watch():
        while not done.wait(0.25):
            try:
                children = psutil.Process().children(recursive=True)
                peaks.append(sum(each.memory_full_info().pss for each in children) / MIB)
            except psutil.NoSuchProcess:
                continue

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        seconds, largest_mib = timed(words, folder)
    finally:
        done.set()
        watcher.join()
    return seconds, max(largest_mib, *peaks)


def time_profjob(folder, count):
    lines = ["import sacct.txt", "cluster", "cluster -o page.html", "list", f"show {count // 2}"]
    for line in [*lines, "import sacct.txt"]:
        seconds, mib = timed_in_all(line.split(), folder)
        print(f"{line:<24}{seconds:6.2f} s{mib:8.0f} MiB", flush=True)


def time_slurm2sql(folder):
    """It reads a file only as CSV with all of its own columns, so the others are left empty."""
    import slurm2sql

    columns = [name for name in (*slurm2sql.COLUMNS, *slurm2sql.COLUMNS_EXTRA) if name[0] != "_"]
    with (folder / "sacct.txt").open() as source, (folder / "sacct.csv").open("w") as target:
        writer = csv.DictWriter(target, dict.fromkeys(columns), extrasaction="ignore")
        writer.writeheader()
        for row in csv.DictReader(source, delimiter="|"):
            writer.writerow(row | {"NCPUS": row["AllocCPUS"], "ReqTRES": row["AllocTRES"]})
    command = [sys.executable, "-m", "slurm2sql", "--quiet", "--csv-input", "sacct.csv", "peer.db"]
    began = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True)
    print(f"{'slurm2sql ' + slurm2sql.__version__:<24}{time.perf_counter() - began:6.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=1_000_000)
    parser.add_argument("--no-peer", action="store_true", help="leave out slurm2sql")
    args = parser.parse_args()
    count = args.lines // LINES_PER_JOB
    for is_full in (False, True):
        with scratch() as folder:
            path = folder / "sacct.txt"
            with path.open("w") as file:
                file.writelines(f"{line}\n" for line in history(count, is_full))
            kind = "nearly all columns" if is_full else "the usual columns"
            print(f"\n{count:,} jobs with {kind}, in {path.stat().st_size >> 20} MiB")
            time_profjob(folder, count)
            if not (is_full or args.no_peer):
                time_slurm2sql(folder)


if __name__ == "__main__":
    main()
