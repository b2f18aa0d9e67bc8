"""What a site pays for the hooks, a recording and a mail.

    python benchmarks/site_costs.py

It needs neither Slurm nor root.
"""

import os
import statistics
import time

from measure import scratch
from node import Node

from slurm_profile.query.jobs.finder import Finder
from slurm_profile.report.render.job_mail import job_mail
from slurm_profile.report.render.mail import as_message

NODE_JOBS, JOB_S = 32, 30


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
    with scratch() as folder, Node(folder) as node:
        time_node(node)


if __name__ == "__main__":
    main()
