"""List your recent jobs, the newest first.

With a filter, --sort or --all-users, it looks among all jobs that you may read.
"""

import argparse
import sys
from collections.abc import Iterable

from slurm_profile.cli.support import filters, output
from slurm_profile.errors import ProfjobError
from slurm_profile.model.choice import Choice
from slurm_profile.model.figures import PUBLIC
from slurm_profile.query.jobs.finder import Finder
from slurm_profile.query.jobs.owners import reads_others
from slurm_profile.query.jobs.whole_jobs import whole_jobs, with_own_runs
from slurm_profile.query.tables.listing import (
    SORT_KEYS,
    START,
    Listed,
    listed_jobs,
    sort_column,
)
from slurm_profile.query.tables.source import known_jobs
from slurm_profile.report.render.records import records_table, write_records
from slurm_profile.report.views.cluster.gaps import gap_notes
from slurm_profile.report.views.listing import OPTIONAL, WORDS, job_list
from slurm_profile.report.views.parts import narrowed
from slurm_profile.system.privilege import own_name
from slurm_profile.text.units import show_span, show_time

EXAMPLES = (
    "profjob list",
    "profjob list --name water --all --json",
    "profjob list --since 7d --state failed,timeout",
    "profjob list --account chem --month last --sort waste --csv",
)

_PATIENCE_S = 0.3
_USUAL_LIMIT = 50
_LARGEST_LIMIT = 1 << 40
_NONE_YET = "No such jobs yet. Record one with `profjob -- COMMAND`, or try `profjob demo`."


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
    choice = filters.choice_of(args)
    column = sort_column(args.sort or START)
    limit = _limit(args)
    # One job more than is shown tells whether there are more.
    wanted = limit and limit + 1
    is_newest_first = column == START and not args.reverse
    has_filters = bool(choice.since or choice.until or choice.lists)
    only_own = not (has_filters or args.sort or args.reverse or args.all_users)
    if args.name:
        choice = choice._replace(names=[args.name])
    _, finder = output.open_store()
    reading = filters.reading_of(finder)._replace(
        patience_s=_PATIENCE_S,
        only_own=only_own,
        # The JSON asks Slurm as it reads the whole jobs. Only a filter needs the answer sooner.
        asks_slurm=not (args.json and only_own),
        newest=wanted if is_newest_first and _index_can_choose(choice) else None,
    )
    with known_jobs(reading, choice) as known:
        found = listed_jobs(
            known.tables, choice, column, args.reverse, wanted, by_import_time=only_own
        )
        if args.csv and not limit:  # There may be millions.
            _print_csv(found)
            jobs = []
        else:
            jobs = list(found)
    if args.json:
        _print_json(jobs[:limit], finder)
    elif args.csv and limit:
        _print_csv(jobs[:limit])
    elif not args.csv:
        _print_table(jobs[:limit], column, _NONE_YET if only_own else "No job matches.")
    if limit and len(jobs) > limit:
        first = "newest" if is_newest_first else "first"
        _remark(f"These are the {first} {limit}; --all lists the rest.")
    if only_own and not (args.json or args.csv) and reads_others(finder.settings):
        _remark("These are only your own jobs. For everyone's: profjob list --all-users")
    for note in [*_period_notes(choice), *gap_notes(known.gaps)]:
        _remark(note)


def _limit(args: argparse.Namespace) -> int | None:
    if args.all or (args.csv and not args.limit):
        return None
    return int(min(args.limit or _USUAL_LIMIT, _LARGEST_LIMIT))


def _index_can_choose(choice: Choice) -> bool:
    """Whether the newest chosen jobs are among the newest in each user's index, of their name."""
    has_period = choice.since is not None or choice.until is not None
    return not has_period and choice.lists.keys() <= {"user", "name"}


def _period_notes(choice: Choice) -> list[str]:
    if choice.since and choice.until:
        return [f"The period is {show_span(choice.since, choice.until)}."]
    if choice.until:
        return [f"These began before {show_time(choice.until)[:16]}."]
    return []


def _print_json(listed: list[Listed], finder: Finder) -> None:
    from slurm_profile.report.render.json.job import job_summary

    jobs = whole_jobs([each.row for each in listed], finder, ask_slurm=True)
    output.print_json([job_summary(job, finder.settings) for job in with_own_runs(jobs, finder)])


def _print_table(listed: list[Listed], column: str, if_empty: str) -> None:
    if not listed:
        print(if_empty)
        return
    console = output.console()
    table = narrowed(job_list(listed, column, own_name()), console.width, OPTIONAL)
    console.print(records_table(table.headings, table.rows, WORDS, console.width))


def _print_csv(jobs: Iterable[Listed]) -> None:
    write_records(list(PUBLIC), (job.figures.values() for job in jobs), sys.stdout)


def _remark(text: str) -> None:
    sys.stdout.flush()
    print(text, file=sys.stderr)
