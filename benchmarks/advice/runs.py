"""Submit a script, wait for its end, and collect what Slurm and profjob say of it."""

import json
import re
import time
from dataclasses import dataclass

from home import BrokenCase

POLL_S = 0.4
LONGEST_RUN_S = 400
LOG_LINES = 8
UNIT_BYTES = {"K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


@dataclass(frozen=True)
class Run:
    """One job. An array's time is the sum over its tasks, and its request is that of one task."""

    job: str
    script: str
    state: str
    is_done: bool
    elapsed_s: float
    cpus: int
    gpus: int
    mem_bytes: float
    time_limit_s: int
    log: list[str]
    # The rest is from profjob.
    mem_peak_bytes: float | None
    findings: list[dict]
    failure_cause: dict | None
    notes: list[str]
    suggested_sbatch: str | None
    corrected_script: str

    @property
    def names(self):
        """Everything that profjob has said of the job."""
        names = [finding["id"] for finding in self.findings]
        if self.failure_cause:
            names.append(self.failure_cause["kind"])
        return list(dict.fromkeys(names))


def run_script(home, script):
    case = home.case
    (home.folder / "job.sh").write_text(script)
    (home.folder / "job.sh").chmod(0o644)
    if case.result:
        (home.folder / case.result).unlink(missing_ok=True)
    job = home.run("sbatch", "--parsable", f"--job-name={case.name}", "job.sh").strip()
    _wait_for_end(home, job)
    lines = home.run("scontrol", "--oneliner", "show", "job", job).splitlines()
    tasks = [dict(re.findall(r"(\w+)=(\S*)", line)) for line in lines if line]
    worst = next((task for task in tasks if task["JobState"] != "COMPLETED"), tasks[0])
    held = dict(re.findall(r"([\w/]+)=([^,]+)", worst.get("AllocTRES") or worst["TRES"]))
    has_result = not case.result or (home.folder / case.result).exists()
    shown = json.loads(home.run("profjob", "show", job, "--json"))
    return Run(
        job=job,
        script=script,
        state=worst["JobState"],
        is_done=worst["JobState"] == "COMPLETED" and has_result,
        elapsed_s=sum(_elapsed_s(home, task["JobId"]) for task in tasks),
        cpus=int(held["cpu"]),
        gpus=int(held.get("gres/gpu", 0)),
        mem_bytes=float(held["mem"][:-1]) * UNIT_BYTES[held["mem"][-1]],
        time_limit_s=_seconds(worst["TimeLimit"]),
        log=home.run("tail", f"-n{LOG_LINES}", worst["StdOut"]).splitlines(),
        mem_peak_bytes=_peak_bytes(shown),
        findings=shown["findings"],
        failure_cause=shown["failure_cause"],
        notes=shown["notes"],
        suggested_sbatch=shown["suggested_sbatch"],
        corrected_script=home.run("profjob", "show", job, "--script", "job.sh"),
    )


def _wait_for_end(home, job):
    deadline = time.monotonic() + LONGEST_RUN_S
    while reasons := home.run("squeue", "--noheader", f"--jobs={job}", "--format=%r"):
        if time.monotonic() > deadline:
            home.run("scancel", job)
            raise BrokenCase(f"job {job} had not ended after {LONGEST_RUN_S} s")
        if "BeginTime" in reasons:  # Slurm holds a requeued job back for two minutes.
            time.sleep(1)  # It fails one that starts again within the second of its requeue.
            home.run("scontrol", "update", f"JobId={job}", "StartTime=now")
        time.sleep(POLL_S)
    # Accounting hears of the end a moment later.
    while _is_open_in_accounting(home, job) and time.monotonic() < deadline:
        time.sleep(POLL_S)


def _is_open_in_accounting(home, job):
    ends = home.run("sacct", "--noheader", "--parsable2", f"--jobs={job}", "--format=End").split()
    return not ends or "Unknown" in ends


def _elapsed_s(home, job):
    """The time of all of a job's attempts, by the cluster's clock files."""
    total_s = 0
    for path in (home.folder / "clock").glob(f"{job}.*"):
        times = [float(line) for line in path.read_text().split()]
        total_s += max(times) - min(times)
    return total_s


def _peak_bytes(shown):
    if shown["array"] and (spread := shown["array"]["spread"]["mem_peak_bytes"]):
        return spread["most"]
    return shown["mem_peak_bytes"]


def _seconds(limit):
    days, _, clock = limit.rpartition("-")
    hours, minutes, seconds = map(int, clock.split(":"))
    return ((int(days or 0) * 24 + hours) * 60 + minutes) * 60 + seconds
