"""Show a job's verdict in the terminal."""

import argparse

from slurm_profile.cli.support import arguments, output
from slurm_profile.report.render.json.job import job_summary

EXAMPLES = (
    "profjob show last",
    "profjob show 4211 --json",
    "profjob show 4211 --script job.sh > next.sh",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_job_argument(parser)
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--json", action="store_true", help="print JSON")
    instead.add_argument(
        "--script", metavar="FILE", help="print this job script with its #SBATCH lines corrected"
    )


def run(args: argparse.Namespace) -> None:
    settings, finder = output.open_store(args.user)
    if args.script:
        from slurm_profile.cli.support.script import print_corrected

        print_corrected(args.script, args.job, args.attempt, finder)
        return
    job = finder.one(args.job, args.attempt)
    if args.json:
        output.print_json(job_summary(job, settings))
    else:
        from slurm_profile.report.render.terminal import job_screen

        output.console().print(job_screen(job, settings))
