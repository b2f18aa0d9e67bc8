"""Write a job's page: one HTML file that opens offline.

Without -o the page goes to profjob-JOB.html, and on a desktop it opens in the browser.
"""

import argparse
import os
import sys

from slurm_profile.cli import output
from slurm_profile.store.layout import safe_name

EXAMPLES = ("profjob report last", "profjob report 4211 -o water.html")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    output.add_job_argument(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="where to write; - for stdout")


def run(args: argparse.Namespace) -> None:
    settings, finder = output.open_store()
    job = finder.one(args.job, args.attempt)
    path = args.output or f"profjob-{safe_name(job.job)}.html"
    with output.working("Drawing the page"):
        from slurm_profile.report.pages import job_page

        html = job_page(job, settings)
    output.write_page(path, html)
    if path != "-":
        print(os.path.abspath(path))
    desktop = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if args.output is None and desktop and sys.stdout.isatty() and "SSH_TTY" not in os.environ:
        import pathlib
        import webbrowser

        webbrowser.open(pathlib.Path(path).resolve().as_uri())
