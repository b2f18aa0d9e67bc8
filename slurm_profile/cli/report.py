"""Write a job's page: one HTML file that opens offline.

Without -o the page goes to profjob-JOB.html, and on a desktop it opens in the browser.
With --mail it is mailed, and written only if -o is given too.
"""

import argparse
import os
import sys

from slurm_profile.cli.support import arguments, output
from slurm_profile.model.job import Job
from slurm_profile.report.failure_log import with_cause, with_causes
from slurm_profile.report.peers import with_peers
from slurm_profile.settings.loading import Settings
from slurm_profile.store.layout import safe_name
from slurm_profile.text.words import listed

EXAMPLES = (
    "profjob report last",
    "profjob report 4211 -o water.html",
    "profjob report 4211 --mail ada@example.org",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_job_argument(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="where to write; - for stdout")
    arguments.add_mail_argument(parser)


def run(args: argparse.Namespace) -> None:
    recipients = arguments.recipients(args.mail)
    settings, finder = output.open_store(args.user)
    job, tasks = finder.whole(args.job, args.attempt)
    job, tasks = with_cause(job, settings), with_causes(tasks, settings)
    if not tasks:
        job = with_peers(job, finder)
    if args.output or not recipients:
        _write(job, tasks, settings, args)
    if recipients:
        with output.working("Sending the mail"):
            from slurm_profile.report.render.job_mail import (
                array_mail,
                job_mail,
                with_own_last_lines,
            )

            mail = array_mail(args.job, job.name, tasks, None, settings) if tasks else None
            mail = mail or with_own_last_lines(job_mail(job, settings), job, settings)
            output.send_mail(mail, recipients, settings)
        print(f"Mailed to {listed(recipients)}.", file=sys.stderr)


def _write(job: Job, tasks: list[Job], settings: Settings, args: argparse.Namespace) -> None:
    path = args.output or f"profjob-{safe_name(args.job if tasks else job.label)}.html"
    with output.working("Drawing the page"):
        from slurm_profile.report.render.page import array_page, job_page
        from slurm_profile.report.views.workflow.array import array_view

        if tasks:
            html = array_page(array_view(args.job, job.name, tasks, None, settings), tasks)
        else:
            html = job_page(job, settings)
    output.write_page(path, html)
    if path != "-":
        print(os.path.abspath(path))
    desktop = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if args.output is None and desktop and sys.stdout.isatty() and "SSH_TTY" not in os.environ:
        import pathlib
        import webbrowser

        webbrowser.open(pathlib.Path(path).resolve().as_uri())
