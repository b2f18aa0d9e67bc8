"""Add jobs that profjob did not record: the output of sacct, or a table of runs.

sacct's output may be --parsable2, --parsable, of fixed width or --json, with any columns.
These give the most:

  sacct -aDP -S now-30days -o "$(profjob import --columns)" | profjob import -

A table of runs is a CSV file with a header. `name` is needed, and `elapsed_s` or `rate`.
`partition`, `nodes`, `cpus`, `gpus`, `work` and `unit` are known. Any other column labels the
runs, as --set does.
"""

import argparse
import contextlib
import gc
import os
import shlex
import sys
import time

from slurm_profile.cli.support import output
from slurm_profile.errors import ProfjobError, cause
from slurm_profile.importers.runs import read_table
from slurm_profile.importers.sacct import Sacct, read_sacct
from slurm_profile.settings.loading import Settings
from slurm_profile.slurm import states
from slurm_profile.slurm.accounting.jobs import COLUMNS
from slurm_profile.store.archive import Archive
from slurm_profile.store.history import Origin, add_jobs
from slurm_profile.store.imports import add_runs
from slurm_profile.text.numerals import COMMA, POINT
from slurm_profile.text.units import GIB
from slurm_profile.text.words import counted, printable, storable

EXAMPLES = ("sacct -P -o ALL -S now-7days | profjob import -", "profjob import runs.csv")

MAX_BYTES = GIB
_MOST_WARNINGS = 5
_MARKS = {"point": POINT, "comma": COMMA}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    given = parser.add_mutually_exclusive_group(required=True)
    given.add_argument("file", metavar="FILE", nargs="?", help="- for standard input")
    given.add_argument("--columns", action="store_true", help="print the sacct columns that help")
    parser.add_argument(
        "--decimal", choices=_MARKS, help="the decimal mark, if the numbers leave it open"
    )
    parser.add_argument("--site", action="store_true", help="for admins: into the site's archive")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    if args.columns:
        print(COLUMNS)
        return
    settings, _ = output.open_store()
    with open(0 if args.file == "-" else args.file, "rb") as file:
        too_large = os.fstat(file.fileno()).st_size > MAX_BYTES
        data = b"" if too_large else file.read(MAX_BYTES + 1)
    name = "standard input" if args.file == "-" else storable(os.path.basename(args.file))
    if too_large or len(data) > MAX_BYTES:
        raise ProfjobError(f"{printable(name)} is larger than 1 GiB\nImport it in parts.")
    gc.disable()  # It would walk a million rows, again and again, and find no garbage.
    found = read_sacct(data, name)
    try:
        if found is None and args.site:
            raise ProfjobError(f"--site takes the output of sacct, which {printable(name)} is not")
        if found is None:
            _add_table(settings.store, data, name, args)
        else:
            _add_history(settings, found, name, args)
    except OSError as error:
        if isinstance(error, BrokenPipeError):
            raise
        raise ProfjobError(f"cannot write to the store {settings.store}: {cause(error)}") from error


def _add_history(settings: Settings, found: Sacct, name: str, args: argparse.Namespace) -> None:
    for line, why in found.skipped[:_MOST_WARNINGS]:
        output.warn(f"{name}, line {line}: {why}; skipping it")
    if found.odd_line:
        output.warn(f"{name}, line {found.odd_line}: some bytes are not UTF-8, and show as \ufffd")
    if found.odd_time:
        output.warn(
            f"times such as `{found.odd_time}` are unknown; unset SLURM_TIME_FORMAT for sacct, "
            "or have the spreadsheet write them as 2024-03-01 08:00:00"
        )
    if args.site:
        added, updated, taken = _add_to_archive(settings, found)
    else:
        added, updated = add_jobs(
            settings.store, found.jobs, Origin(name, time.time()), output.warn
        )
        taken = len(found.jobs)
        if settings.site.store and Archive(settings.site.store).is_readable:
            output.warn("only you will see these jobs; to add them to the site's, give --site")
    known, skipped = taken - added - updated, len(found.skipped)
    if args.json:
        counts = {"added": added, "updated": updated, "known": known, "skipped_lines": skipped}
        output.print_json(counts | {"jobs": [job.job for job in found.jobs]})
        return
    print(
        f"Imported {counted(added, 'job')}."
        + f" {updated:,} more were brought up to date." * bool(updated)
        + f" {known:,} were there already." * bool(known)
        + f" {counted(skipped, 'line')} could not be read." * bool(skipped)
    )
    if found.jobs and all(job.cpu_s is None and not job.mem_peak_bytes for job in found.jobs):
        output.warn("it holds no usage; leave out sacct's -X, and see `profjob import --help`")
    print("To see them: profjob list, or profjob cluster", file=sys.stderr)


def _add_to_archive(settings: Settings, found: Sacct) -> tuple[int, int, int]:
    """How many jobs were added, updated, and taken at all."""
    from slurm_profile.site.archive.archiving import Archiver

    if not settings.site.store:
        raise ProfjobError("--site needs a site, and the settings have no [site] store")
    ended = [job for job in found.jobs if job.start_time and job.state not in states.ACTIVE]
    if left := len(found.jobs) - len(ended):
        output.warn(f"leaving out {counted(left, 'job')} still running, or with no Start")
    with contextlib.closing(Archiver(settings, output.warn)) as archiver:
        archiver.add_export(ended)
    return archiver.done.new, archiver.done.updated, len(ended)


def _add_table(store: str, data: bytes, name: str, args: argparse.Namespace) -> None:
    runs = read_table(data, name, time.time(), _MARKS.get(args.decimal))
    added = add_runs(store, runs, output.warn)
    known = len(runs) - len(added)
    if args.json:
        output.print_json({"added": len(added), "known": known, "jobs": [r.job for r in runs]})
        return
    print(
        f"Imported {counted(len(added), 'run')}." + f" {known:,} were there already." * bool(known)
    )
    hint = f"To compare them: profjob compare --name {shlex.quote(runs[0].name)}"
    print(printable(hint), file=sys.stderr)
