"""The arguments that choose among many jobs, and the jobs that the caller may read."""

import argparse

from slurm_profile.analysis.judge import judge_by
from slurm_profile.cli.support import output
from slurm_profile.model.choice import Choice
from slurm_profile.query.jobs.activity import read_activity
from slurm_profile.query.jobs.finder import Finder
from slurm_profile.query.tables.filters import LISTS, choice_from
from slurm_profile.query.tables.source import Reading


def add_filters(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("filters (a list has commas)").add_argument
    when = "a date such as 2025-03-01, or an age such as 12h, 7d or 4w"
    add("--since", metavar="WHEN", help=f"jobs that ran at or after this: {when}")
    add(
        "--until",
        metavar="WHEN",
        help="jobs that began before this. A date means its start, so that day is left out",
    )
    add("--month", metavar="YYYY-MM", help="one whole month, or `last`")
    for name in LISTS:
        add(f"--{name}", metavar="LIST", action="append", help=_HELP.get(name))


_HELP = {
    "user": "others' recordings are for admins",
    "state": "such as failed,timeout",
    "node": "such as n[01-04]",
    "program": "the application that did the work, such as lmp or train.py",
}


def choice_of(args: argparse.Namespace) -> Choice:
    return choice_from(vars(args), vars(args))


def reading_of(finder: Finder) -> Reading:
    """How a command reads rows. It first publishes what a killed recorder has left on the spool."""
    finder.recover()
    judge = judge_by(finder.settings, read_activity)
    return Reading(finder.settings, finder.skip, judge, output.progress, asks_slurm=True)
