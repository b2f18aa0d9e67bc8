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
import shlex
import sys
import time
from collections.abc import Iterator

from slurm_profile.cli.support import output
from slurm_profile.errors import ProfjobError, cause
from slurm_profile.importers.runs import read_table
from slurm_profile.importers.sacct import Remarks, read_sacct
from slurm_profile.importers.text_file import TextFile, opened_text
from slurm_profile.query.tables.database import NoDuckDB, Tables
from slurm_profile.query.tables.imported_rows import SLICE_JOBS, imported_table
from slurm_profile.settings.loading import Settings
from slurm_profile.slurm.accounting.cells import COLUMNS
from slurm_profile.store.archive import Archive
from slurm_profile.store.history import Origin
from slurm_profile.store.imports import add_runs
from slurm_profile.store.new_import import Counts, NewImport, new_import
from slurm_profile.text.numerals import COMMA, POINT
from slurm_profile.text.words import counted, printable

EXAMPLES = (
    "sacct -P -o ALL -S now-7days | profjob import -",
    "profjob import runs.csv",
    "profjob import runs.csv --encoding cp1251",
)

_MARKS = {"point": POINT, "comma": COMMA}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    given = parser.add_mutually_exclusive_group(required=True)
    given.add_argument("file", metavar="FILE", nargs="?", help="- for standard input")
    given.add_argument("--columns", action="store_true", help="print the sacct columns that help")
    parser.add_argument(
        "--decimal", choices=_MARKS, help="the decimal mark, if the numbers leave it open"
    )
    parser.add_argument(
        "--encoding",
        metavar="NAME",
        type=_encoding,
        help="such as cp1251 or shift_jis (default: UTF-8, UTF-16 or Windows-1252, by its bytes)",
    )
    parser.add_argument("--site", action="store_true", help="for admins: into the site's archive")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    if args.columns:
        print(COLUMNS)
        return
    settings, _ = output.open_store()
    if args.site and not settings.site.store:
        raise ProfjobError("--site needs a site, and the settings have no [site] store")
    gc.disable()  # It would walk millions of cells, again and again, and find no garbage.
    with opened_text(args.file, args.encoding) as file, new_import() as jobs:
        remarks = read_sacct(file, jobs)
        if remarks is not None:
            _add_history(settings, jobs, remarks, file, args)
        elif args.site:
            name = printable(file.name)
            raise ProfjobError(f"--site takes the output of sacct, which {name} is not")
        else:
            _add_table(settings.store, file, args)


def _encoding(name: str) -> str:
    try:
        b"a".decode(name, "replace")
    except (LookupError, ValueError):
        raise argparse.ArgumentTypeError(
            f"`{name}` is no encoding that Python knows, as utf-8, cp1251 and shift_jis are"
        ) from None
    return name


def _add_history(
    settings: Settings, jobs: NewImport, remarks: Remarks, file: TextFile, args: argparse.Namespace
) -> None:
    _tell_encoding(file, args)
    _warn_of(remarks, file)
    labels = jobs.labels() if args.json else []
    lacks_usage = jobs.count() > 0 and not jobs.has_usage
    counts = _add_to_archive(settings, jobs) if args.site else _add_to_store(settings, jobs, file)
    if args.json:
        skipped = {"skipped_lines": remarks.skipped_count}
        output.print_json(counts._asdict() | skipped | {"jobs": labels, "encoding": file.encoding})
        return
    sentences = [f"Imported {counted(counts.added, 'job')}."]
    if counts.updated:
        sentences.append(f"{counts.updated:,} more were brought up to date.")
    if counts.known:
        sentences.append(f"{counts.known:,} were there already.")
    if remarks.skipped_count:
        sentences.append(f"{counted(remarks.skipped_count, 'line')} could not be read.")
    print(" ".join(sentences))
    if lacks_usage:
        output.warn("it holds no usage; leave out sacct's -X, and see `profjob import --help`")
    print("To see them: profjob list, or profjob cluster", file=sys.stderr)


def _tell_encoding(file: TextFile, args: argparse.Namespace) -> None:
    if not (file.is_utf_8 or args.encoding):
        print(
            f"Read {printable(file.name)} as {file.encoding}. For another, give --encoding.",
            file=sys.stderr,
        )


def _warn_of(remarks: Remarks, file: TextFile) -> None:
    for line, why in remarks.skipped:
        output.warn(f"{file.name}, line {line}: {why}; skipping it")
    if remarks.odd_line:
        output.warn(
            f"{file.name}, line {remarks.odd_line}: some bytes are not {file.encoding.upper()}, "
            "and show as \ufffd"
        )
    if remarks.odd_time:
        output.warn(
            f"times such as `{remarks.odd_time}` are unknown; unset SLURM_TIME_FORMAT for sacct, "
            "or have the spreadsheet write them as 2024-03-01 08:00:00"
        )


def _add_to_store(settings: Settings, jobs: NewImport, file: TextFile) -> Counts:
    with _writing_to(settings.store):
        counts = jobs.publish(settings.store, Origin(file.name, time.time()), output.warn)
    if counts.added + counts.updated > SLICE_JOBS:
        # Work out their rows now, or the first question about them would have to.
        with contextlib.suppress(NoDuckDB), contextlib.closing(Tables({})) as tables:
            imported_table(tables, settings, lambda problem: None)
    if settings.site.store and Archive(settings.site.store).is_readable:
        output.warn("only you will see these jobs; to add them to the site's, give --site")
    return counts


def _add_to_archive(settings: Settings, jobs: NewImport) -> Counts:
    from slurm_profile.site.archive.archiving import BATCH, Archiver

    with contextlib.closing(Archiver(settings, output.warn)) as archiver:
        taken = archiver.add_export(jobs.batches(BATCH))
    if left_out := jobs.count() - taken:
        output.warn(f"leaving out {counted(left_out, 'job')} still running, or with no Start")
    added = archiver.done.new
    updated = archiver.done.updated
    return Counts(added, updated, taken - added - updated)


def _add_table(store: str, file: TextFile, args: argparse.Namespace) -> None:
    runs = read_table(file, time.time(), _MARKS.get(args.decimal))
    _tell_encoding(file, args)
    with _writing_to(store):
        added = len(add_runs(store, runs, output.warn))
    known = len(runs) - added
    if args.json:
        labels = [run.job for run in runs]
        output.print_json(
            {"added": added, "known": known, "jobs": labels, "encoding": file.encoding}
        )
        return
    sentences = [f"Imported {counted(added, 'run')}."]
    if known:
        sentences.append(f"{known:,} were there already.")
    print(" ".join(sentences))
    hint = f"To compare them: profjob compare --name {shlex.quote(runs[0].name)}"
    print(printable(hint), file=sys.stderr)


@contextlib.contextmanager
def _writing_to(store: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ProfjobError(f"cannot write to the store {store}: {cause(error)}") from error
