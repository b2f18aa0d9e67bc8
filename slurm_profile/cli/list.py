"""List recent jobs, the newest first."""

import argparse
import sys

from slurm_profile.cli.support import arguments, output
from slurm_profile.errors import ProfjobError
from slurm_profile.report.render.json.job import job_summary

EXAMPLES = ("profjob list", "profjob list --name water --all --json")

# The findings of a whole list are judged beside this many runs that it does not list.
_MOST_OTHER_RUNS = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--name", help="only jobs of this name")
    parser.add_argument("-n", "--limit", type=int, default=50, help="how many (default: 50)")
    parser.add_argument("--all", action="store_true", help="every recorded job")
    arguments.add_user_argument(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    if args.limit < 1:
        raise ProfjobError("--limit must be 1 or more")
    settings, finder = output.open_store(args.user)
    found = finder.recent(None if args.all else args.limit + 1, args.name)
    jobs = found if args.all else found[: args.limit]
    if args.json:
        jobs = finder.with_other_runs(jobs, _MOST_OTHER_RUNS)
        output.print_json([job_summary(job, settings) for job in jobs])
    elif jobs:
        from slurm_profile.report.render.terminal import job_table

        output.console().print(job_table(jobs))
    else:
        print("No such jobs yet. Record one with `profjob -- COMMAND`, or try `profjob demo`.")
    if len(found) > len(jobs):
        print(f"These are the newest {len(jobs)}; --all lists the rest.", file=sys.stderr)
