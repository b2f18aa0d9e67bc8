"""What a site pays: for a large history and its page, the hooks and a mail.

    python benchmarks/site_costs.py [--jobs 100000]

It needs neither Slurm nor root. The history is generated from a fixed seed.
"""

import argparse
import os
import random
import statistics
import time

from measure import scratch, timed
from node import Node

from slurm_profile.query.jobs.finder import Finder
from slurm_profile.report.render.job_mail import job_mail
from slurm_profile.report.render.mail import as_message
from slurm_profile.slurm.accounting.cells import COLUMNS
from slurm_profile.text.units import slurm_time

# Each has its nodes, the CPUs of a node, and its GPUs.
PARTITIONS = {"short": (40, 32, 0), "long": (120, 64, 0), "bigmem": (8, 96, 0), "gpu": (16, 32, 4)}
NODE_JOBS, JOB_S = 32, 30


def history(count):
    """As `sacct --parsable2` prints it: a line for each job, and three for its steps."""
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
        for row in rows:
            row |= shared | {"AllocCPUS": cpus, "JobIDRaw": row["JobID"]}
            yield "|".join(str(row.get(column, "")) for column in names)


def time_history(folder, count):
    with (folder / "sacct.txt").open("w") as file:
        file.writelines(f"{line}\n" for line in history(count))
    print(f"{count:,} jobs, in {(folder / 'sacct.txt').stat().st_size >> 20} MiB")
    for line in ("import sacct.txt",) * 2 + ("cluster -o page.html", "list", f"show {count // 2}"):
        seconds, mib = timed(line.split(), folder)
        print(f"{line:<24}{seconds:6.2f} s{mib:8.0f} MiB")


def time_node(node):
    jobs, times_s = range(1, NODE_JOBS + 1), {"prolog": [], "epilog": []}
    for job in jobs:
        times_s["prolog"].append(node.hook("prolog", job))
        node.start_task(job)
        time.sleep(0.1)
    time.sleep(JOB_S)
    for job in jobs:
        node.end_task(job)
        times_s["epilog"].append(node.hook("epilog", job))
    for hook, each in times_s.items():
        print(f"{hook:<24}{1000 * statistics.median(each):6.1f} ms, at most {1000 * max(each):.1f}")
    time.sleep(3)
    os.environ["SLURM_CONF"] = node.env["SLURM_CONF"]
    job = Finder(node.settings, print).one("16")
    print(f"{'a recording':<24}{os.path.getsize(job.recordings[0].path) >> 10:6} KiB")
    as_message(job_mail(job, node.settings))  # The mailer loads its libraries once.
    began = time.perf_counter()
    size = len(as_message(job_mail(job, node.settings)).as_bytes())
    print(f"{'its mail':<24}{time.perf_counter() - began:6.2f} s{size >> 10:8} KiB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    with scratch() as folder:
        time_history(folder, parser.parse_args().jobs)
    with scratch() as folder, Node(folder) as node:
        time_node(node)


if __name__ == "__main__":
    main()
