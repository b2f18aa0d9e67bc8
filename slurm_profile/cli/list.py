"""List your recent jobs, the newest first.

With a filter, --sort or --all-users, it looks among all jobs that you may read.
"""

import argparse
import sys
from collections.abc import Iterable

from slurm_profile.analysis.judge import judge_by
from slurm_profile.cli.support import filters, output
from slurm_profile.errors import ProfjobError
from slurm_profile.model.choice import Choice
from slurm_profile.model.job import Job
from slurm_profile.query.jobs.activity import read_activity
from slurm_profile.query.jobs.finder import Finder
from slurm_profile.query.jobs.owners import reads_others
from slurm_profile.query.jobs.whole_jobs import whole_jobs, with_own_runs
from slurm_profile.query.tables.columns import PUBLIC_NAMES
from slurm_profile.query.tables.listing import (
    SORT_KEYS,
    Listed,
    as_listed,
    listed_jobs,
    sort_column,
)
from slurm_profile.report.render.records import records_table, write_records
from slurm_profile.report.views.cluster.gaps import gap_notes
from slurm_profile.report.views.listing import OPTIONAL, WORDS, job_list
from slurm_profile.report.views.parts import narrowed
from slurm_profile.settings.loading import Settings
from slurm_profile.store.archive import usable_archive
from slurm_profile.system.privilege import own_name
from slurm_profile.text.units import show_span, show_time

EXAMPLES = (
    "profjob list",
    "profjob list --name water --all --json",
    "profjob list --since 7d --state failed,timeout",
    "profjob list --account chem --month last --sort waste --csv",
)

_PATIENCE_S, _START = 0.3, "start_time"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--name", help="only jobs of this name")
    parser.add_argument("-n", "--limit", type=int, help="how many (default: 50; all with --csv)")
    parser.add_argument("--all", action="store_true", help="every job, however many")
    parser.add_argument("--all-users", action="store_true", help="for admins: everyone's jobs")
    keys = f"{', '.join(SORT_KEYS)}, cores, cost, or any column of --csv"
    parser.add_argument("--sort", metavar="KEY", help=f"the largest or worst first: {keys}")
    parser.add_argument("--reverse", action="store_true", help="turn the order round")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument("--csv", action="store_true", help="print CSV")
    filters.add_filters(parser)


def run(args: argparse.Namespace) -> None:
    if args.limit is not None and args.limit < 1:
        raise ProfjobError("--limit must be 1 or more")
    choice, column = filters.choice_of(args), sort_column(args.sort or _START)
    is_whole = args.all or (args.csv and not args.limit)
    limit = None if is_whole else min(args.limit or 50, 1 << 40)
    searches = args.sort or args.reverse or args.all_users or choice.users[1:]
    searches = searches or choice.since or choice.until or choice.lists.keys() - {"user"}
    settings, finder = output.open_store()
    user = next(iter(choice.users), None)
    if searches or (user and usable_archive(settings.site.store)):
        choice = choice._replace(names=[args.name] if args.name else [])
        _search(finder, choice, column, limit, args)
    else:
        _recent(settings, user, limit, args)


def _recent(
    settings: Settings, user: str | None, limit: int | None, args: argparse.Namespace
) -> None:
    """One user's, for which few recordings need be read."""
    finder = Finder(settings, output.warn, output.progress, user)
    found = finder.recent(limit and limit + 1, args.name)
    jobs = found[:limit]
    if args.json or args.csv or jobs:
        judge = judge_by(settings, read_activity)
        listed = [] if args.json else as_listed(jobs, settings.prices, judge)
        _print(listed, jobs, _START, finder, args)
    else:
        print("No such jobs yet. Record one with `profjob -- COMMAND`, or try `profjob demo`.")
    if len(found) > len(jobs):
        _remark(f"These are the newest {len(jobs)}; --all lists the rest.")
    if not user and not (args.json or args.csv) and reads_others(settings):
        _remark("These are only your own jobs. For everyone's: profjob list --all-users")


def _search(
    finder: Finder, choice: Choice, column: str, limit: int | None, args: argparse.Namespace
) -> None:
    with filters.readable_jobs(finder, choice, _PATIENCE_S) as known:
        found = listed_jobs(known.tables, choice, column, args.reverse, limit and limit + 1)
        if args.csv and not limit:  # There may be millions.
            _print_csv(found)
        elif (jobs := list(found)) or args.json or args.csv:
            _print(jobs[:limit], None, column, finder, args)
            if limit and jobs[limit:]:
                first = "newest" if column == _START and not args.reverse else "first"
                _remark(f"These are the {first} {limit}; --all lists the rest.")
        else:
            print("No job matches.")
    if choice.since and choice.until:
        _remark(f"The period is {show_span(choice.since, choice.until)}.")
    elif choice.until:
        _remark(f"These began before {show_time(choice.until)[:16]}.")
    for note in gap_notes(known.gaps):
        _remark(note)


def _print(
    listed: list[Listed],
    jobs: list[Job] | None,
    column: str,
    finder: Finder,
    args: argparse.Namespace,
) -> None:
    if args.csv:
        _print_csv(listed)
    elif args.json:
        from slurm_profile.report.render.json.job import job_summary

        if jobs is None:
            jobs = whole_jobs([each.row for each in listed], finder)
        output.print_json(
            [job_summary(job, finder.settings) for job in with_own_runs(jobs, finder)]
        )
    else:
        console = output.console()
        table = narrowed(job_list(listed, column, own_name()), console.width, OPTIONAL)
        console.print(records_table(table.headings, table.rows, WORDS, console.width))


def _print_csv(jobs: Iterable[Listed]) -> None:
    write_records(PUBLIC_NAMES, (job.figures.values() for job in jobs), sys.stdout)


def _remark(text: str) -> None:
    sys.stdout.flush()
    print(text, file=sys.stderr)
