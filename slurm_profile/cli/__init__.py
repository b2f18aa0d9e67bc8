"""The `profjob` command. Each verb is a file, imported only when it is asked for."""

import gc
import sys

VERBS = {
    "list": "recent jobs, or those that match filters",
    "show": "a job's verdict, in the terminal",
    "report": "a job's page, as one HTML file",
    "compare": "runs side by side: which is fastest, which is cheapest",
    "workflow": "jobs that belong together: their critical path, and what would shorten it",
    "sweep": "run a command with each of several settings, and compare them",
    "advise": "where to run a workload, and what to request",
    "calibrate": "measure each partition, for advice on those not yet tried",
    "watch": "follow a job while it runs",
    "stacks": "where each process of a running job is now",
    "serve": "browse jobs in a web browser, for yourself or for a whole site",
    "export": "a job's samples as CSV, JSON or Parquet, or its profile",
    "import": "add the output of sacct, or a table of runs",
    "query": "ask anything of your jobs, in SQL",
    "cluster": "the admin's report: use, waste, waits, outcomes and bad nodes",
    "site": "run a whole cluster with it: install, archive, statements, notices, metrics",
    "kernel": "run a workload with known work, on the CPU or a GPU",
    "mark": "begin a phase of the job that is being recorded",
    "demo": "run small workloads with real faults, mend them, and write their pages",
}


def main() -> int:
    words = sys.argv[1:]
    _take_name()
    options = words[: words.index("--")] if "--" in words else None
    if options is not None and words[0] not in VERBS and not {"-h", "--help"} & set(options[:1]):
        from slurm_profile.cli import wrap

        return wrap.run(options, words[len(options) + 1 :])
    from slurm_profile.cli.support import dispatch

    status = dispatch.run(words)
    gc.freeze()  # Or Python would search all objects for garbage as it exits.
    return status


def _take_name() -> None:
    """Name this process `profjob`. `ps` and `top` would otherwise show the script `_profjob`."""
    try:
        with open("/proc/self/comm", "wb") as file:
            file.write(b"profjob")
    except OSError:
        return
