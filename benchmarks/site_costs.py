"""What a site pays: for a large history and its page, the hooks, the agent and a mail.

    python benchmarks/site_costs.py [--jobs 100000] [--keep FOLDER]

It needs neither Slurm nor root. The history is generated from a fixed seed.
"""

import argparse
import getpass
import os
import random
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from slurm_profile.config import load_site_settings
from slurm_profile.counters.process import cpu_clock_s, read_memory, read_stat
from slurm_profile.jobs.finder import Finder
from slurm_profile.report.job_letter import job_letter
from slurm_profile.report.letter import as_message
from slurm_profile.site.install import agent_pid
from slurm_profile.slurm.accounting import COLUMNS
from slurm_profile.units import slurm_time

PROFJOB = str(Path(sys.executable).with_name("profjob"))
# Each has its nodes, the CPUs of a node, and its GPUs.
PARTITIONS = {"short": (40, 32, 0), "long": (120, 64, 0), "bigmem": (8, 96, 0), "gpu": (16, 32, 4)}
# The agent is watched once its jobs are old enough for the widest interval.
NODE_JOBS, SETTLE_S, WATCH_S = 32, 150, 60


def history(count):
    """As `sacct --parsable2` prints it: a line for each job, and three for its steps."""
    chance, names = random.Random(1), COLUMNS.split(",")
    works = [
        (
            *(f"user{chance.randrange(400):03}", f"run{index}", chance.choice(list(PARTITIONS))),
            *(chance.choice([1, 1, 1, 2, 8]), chance.choice([1, 4, 16, 32])),
            *(chance.betavariate(2, 1), chance.lognormvariate(7, 1.3)),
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


def measure(what, *words, env):
    began = time.perf_counter()
    process = subprocess.Popen([PROFJOB, *words], env=env, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{what} failed")
    print(f"{what:<24}{time.perf_counter() - began:6.2f} s{usage.ru_maxrss / 1024:8.0f} MiB")


def run_hook(root, hook, job):
    """Returns how long it took."""
    told = {"SLURM_JOB_UID": str(os.getuid()), "SLURM_JOB_GID": str(os.getgid())}
    told |= {"SLURM_JOB_USER": getpass.getuser(), "SLURMD_NODENAME": "n1", "SLURM_JOB_ID": str(job)}
    told |= {"SLURM_CONF": str(root / "empty"), "SLURM_JOB_CPUS_PER_NODE": "1"}
    began = time.perf_counter()
    subprocess.run([root / "site/libexec/profjob" / hook], env=told, capture_output=True)
    return time.perf_counter() - began


def time_node(root, env):
    """The node's jobs each sleep under a shell that has slurmstepd's name and title."""
    install = [PROFJOB, "site", "install", "--prefix", root / "site"]
    subprocess.run(install, env=env, check=True, stdout=subprocess.DEVNULL)
    settings = load_site_settings(root / "site/etc/profjob.toml")
    shutil.copy("/bin/sh", root / "slurmstepd")
    times_s, steps = {"prolog": [], "epilog": []}, []
    for job in range(1, NODE_JOBS + 1):
        times_s["prolog"].append(run_hook(root, "prolog", job))
        words = [f"slurmstepd: [{job}.batch]", "-c", "cat; sleep 0.1"]
        steps.append(subprocess.Popen(words, executable=root / "slurmstepd", stdin=subprocess.PIPE))
        time.sleep(0.1)
    time.sleep(SETTLE_S)
    agent = agent_pid(settings.site)
    before_s = own_and_children_s(agent)
    time.sleep(WATCH_S)
    share = (own_and_children_s(agent) - before_s) / WATCH_S
    mib = read_memory(agent).peak_bytes / 2**20
    print(f"{f'agent, {NODE_JOBS} jobs':<24}{share:6.2%} of a core{mib:4.0f} MiB")
    for job, step in enumerate(steps, 1):
        step.communicate()
        times_s["epilog"].append(run_hook(root, "epilog", job))
    for hook, each in times_s.items():
        print(f"{hook:<24}{1000 * statistics.median(each):6.1f} ms, at most {1000 * max(each):.1f}")
    time.sleep(3)
    os.kill(agent, signal.SIGTERM)
    job = Finder(settings, print).one("1")
    print(f"{'a recording':<24}{os.path.getsize(job.recordings[0].path) >> 10:6} KiB")
    as_message(job_letter(job, settings))  # The mailer loads its libraries once.
    began = time.perf_counter()
    size = len(as_message(job_letter(job, settings)).as_bytes())
    print(f"{'its mail':<24}{time.perf_counter() - began:6.2f} s{size >> 10:8} KiB")


def own_and_children_s(pid):
    stat = read_stat(pid)
    return cpu_clock_s(pid) + stat.children_user_s + stat.children_system_s


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--keep", type=Path, help="leave the history and its page in this folder")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = args.keep or Path(scratch)
        root.mkdir(exist_ok=True)
        (root / "empty").touch()
        env = os.environ | {"PROFJOB_HOME": str(root / "store"), "SLURM_CONF": str(root / "empty")}
        with (root / "sacct.txt").open("w") as file:
            file.writelines(f"{line}\n" for line in history(args.jobs))
        print(f"{args.jobs:,} jobs, in {(root / 'sacct.txt').stat().st_size >> 20} MiB")
        measure("import", "import", root / "sacct.txt", env=env)
        measure("the same import again", "import", root / "sacct.txt", env=env)
        measure("cluster page", "cluster", "-o", root / "cluster.html", env=env)
        measure("list", "list", env=env)
        measure("show", "show", str(args.jobs // 2), env=env)
        os.environ["SLURM_CONF"] = env["SLURM_CONF"]
        time_node(root, env)


if __name__ == "__main__":
    main()
