"""How to run each profiler around a command, and how to read its figures."""

import csv
import itertools
import json
import shlex
import subprocess

from measure import BIN, environment

PROFJOB, GNU_TIME = "profjob", "GNU time"
SAMPLERS = ("psrecord", "con-duct", "gpu-tracker")
ALL = (PROFJOB, *SAMPLERS, GNU_TIME)


def around(tool, command, interval_s=1):
    """Each follows child processes, and writes its figures to the working folder."""
    command, every = [str(word) for word in command], str(interval_s)
    if tool == PROFJOB:
        return [BIN / "profjob", *(["--interval", every] if interval_s else []), "--", *command]
    if tool == "psrecord":
        options = "--log out.csv --log-format csv --include-children --include-io --interval"
        return [BIN / "psrecord", *options.split(), every, shlex.join(command)]
    if tool == "con-duct":
        options = f"run --clobber -p out_ -c none --report-interval {every} --sample-interval"
        return [BIN / "con-duct", *options.split(), every, *command]
    if tool == "gpu-tracker":
        options = "--format json --output out.json --ru bytes --tu seconds --disable-logs --st"
        return [BIN / "gpu-tracker", *options.split(), every, "--execute", shlex.join(command)]
    return ["/usr/bin/time", "--output", "out.txt", "--format", "%U %S %M %O", *command]


def figures(tool, folder):
    """Under the keys of `profjob show --json`, each for all of the processes together."""
    if tool == PROFJOB:
        words = [BIN / "profjob", "show", "last", "--json"]
        return json.loads(subprocess.check_output(words, env=environment(folder)))
    if tool == "psrecord":
        with (folder / "out.csv").open() as file:
            rows = [{k: float(v) for k, v in row.items()} for row in csv.DictReader(file)]
        spans = itertools.pairwise(rows)
        return {
            "cpu_s": sum(b["cpu"] * (b["elapsed_time"] - a["elapsed_time"]) for a, b in spans)
            / 100,
            "mem_peak_bytes": max((row["mem_real"] for row in rows), default=0) * 2**20,
            "written_bytes": max((row["write_bytes"] for row in rows), default=0),
        }
    if tool == "con-duct":
        found = json.loads((folder / "out_info.json").read_text())["execution_summary"]
        cpu_s = (found["average_pcpu"] or 0) / 100 * found["wall_clock_time"]
        return {"cpu_s": cpu_s, "mem_peak_bytes": found["peak_rss"]}
    if tool == "gpu-tracker":
        found = json.loads((folder / "out.json").read_text())
        share = found["cpu_utilization"]["combined"]["mean_sum_percent"] / 100
        return {
            "cpu_s": share * found["compute_time"]["time"],
            "mem_peak_bytes": found["max_ram"]["combined"]["total_rss"],
        }
    user_s, system_s, kib, blocks = map(float, (folder / "out.txt").read_text().split())
    return {"cpu_s": user_s + system_s, "mem_peak_bytes": kib * 1024, "written_bytes": blocks * 512}
