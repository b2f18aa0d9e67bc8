"""Follow a job until it ends. A pending job is waited for."""

import argparse
import json
import sys
import time
from collections.abc import Iterator

from slurm_profile.cli.support import arguments, output
from slurm_profile.model.job import Job
from slurm_profile.query.jobs.finder import Finder, NotRecorded
from slurm_profile.report.render.json.job import job_summary
from slurm_profile.store import layout

EXAMPLES = ("profjob watch 4211", "profjob watch last")

REFRESH_S = 1
# Slurm is asked far less often than the store is read.
ASK_SLURM_S = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_job_argument(parser)
    parser.add_argument("--json", action="store_true", help="print a line of JSON at each change")


def run(args: argparse.Namespace) -> None:
    settings, finder = output.open_store(args.user)
    updates = _follow(finder, _first_sight(finder, args.job, args.attempt))
    if args.json:
        for job in _changes(updates):
            print(json.dumps(job_summary(job, settings)), flush=True)
        return
    from rich.live import Live

    from slurm_profile.report.failure_log import own_lines, with_cause
    from slurm_profile.report.render import terminal

    console = output.console()
    if sys.stdout.isatty():
        with Live(console=console, auto_refresh=False, transient=True) as live:
            for job in updates:
                live.update(terminal.live_screen(job, settings), refresh=True)
    else:
        for job in _changes(updates):
            print(terminal.progress_line(job), flush=True)
    job = with_cause(job, settings)
    console.print(terminal.job_screen(job, settings, own_lines(job, settings)))


def _first_sight(finder: Finder, label: str, attempt: int | None) -> Job:
    pause_s = 0.0
    while True:
        try:
            job = finder.one(label, attempt)
            if job.recordings or not job.running:
                return job
        except NotRecorded as error:
            if not error.expected:
                raise
        if not pause_s:
            print(f"Waiting for job {label} to start recording.", file=sys.stderr)
        pause_s = min(pause_s + REFRESH_S, ASK_SLURM_S)
        time.sleep(pause_s)


def _follow(finder: Finder, job: Job) -> Iterator[Job]:
    """Yield the job's latest state again and again, until it has ended."""
    folder = [layout.key_of(recording.path) for recording in job.recordings[:1]]
    asked_at = time.monotonic()
    was_recording = True

    def again(ask_slurm: bool) -> Job:
        same = [
            each for each in finder.load(folder, ask_slurm=ask_slurm) if each.attempt == job.attempt
        ]
        seen = min(same, key=lambda each: abs(each.start_time - job.start_time), default=job)
        return seen._replace(other_runs=job.other_runs)

    while True:
        yield job
        if not job.running:
            return
        time.sleep(REFRESH_S)
        seen = again(ask_slurm=False)
        if (was_recording and not seen.running) or time.monotonic() - asked_at > ASK_SLURM_S:
            finder.recover()
            job = again(ask_slurm=True)
            asked_at = time.monotonic()
        elif seen.running:
            job = seen
        was_recording = seen.running


def _changes(updates: Iterator[Job]) -> Iterator[Job]:
    last = None
    for job in updates:
        if (job.state, job.elapsed_s) != last:
            last = job.state, job.elapsed_s
            yield job
