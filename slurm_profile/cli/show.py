"""Show a job's verdict in the terminal."""

import argparse

from slurm_profile.cli.support import arguments, output
from slurm_profile.report.render.json.job import job_summary

EXAMPLES = ("profjob show last", "profjob show 4211 --json")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_job_argument(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    settings, finder = output.open_store(args.user)
    job = finder.one(args.job, args.attempt)
    if args.json:
        output.print_json(job_summary(job, settings))
    else:
        from slurm_profile.report.render.terminal import job_screen

        output.console().print(job_screen(job, settings))
