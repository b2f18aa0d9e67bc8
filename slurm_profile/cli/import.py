"""Add a table of runs that were measured elsewhere, to compare them.

It is a CSV file with a header. `name` is needed, and `elapsed_s` or `rate`. `partition`, `nodes`,
`cpus`, `gpus`, `work` and `unit` are known. Any other column labels the runs, as --set does.
"""

import argparse
import os
import shlex
import sys
import time

from slurm_profile.cli import output
from slurm_profile.errors import ProfjobError, cause
from slurm_profile.numerals import COMMA, POINT
from slurm_profile.store.imports import add_runs
from slurm_profile.tables.runs import read_table
from slurm_profile.text import counted, printable, storable
from slurm_profile.units import MIB

EXAMPLES = ("profjob import runs.csv", "profjob import --decimal comma - < runs.csv")

MAX_BYTES = 256 * MIB
_MARKS = {"point": POINT, "comma": COMMA}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="- for standard input")
    parser.add_argument(
        "--decimal", choices=_MARKS, help="the decimal mark, if the numbers leave it open"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    settings, _ = output.open_store()
    with open(0 if args.file == "-" else args.file, "rb") as file:
        data = file.read(MAX_BYTES + 1)
    name = "standard input" if args.file == "-" else storable(os.path.basename(args.file))
    if len(data) > MAX_BYTES:
        raise ProfjobError(f"{printable(name)} is larger than 256 MiB\nImport it in parts.")
    runs = read_table(data, name, time.time(), _MARKS.get(args.decimal))
    try:
        added = add_runs(settings.store, runs, output.warn)
    except OSError as error:
        raise ProfjobError(f"cannot write to the store {settings.store}: {cause(error)}") from error
    known = len(runs) - len(added)
    if args.json:
        output.print_json({"added": len(added), "known": known, "jobs": [r.job for r in runs]})
        return
    print(
        f"Imported {counted(len(added), 'run')}." + f" {known:,} were there already." * bool(known)
    )
    hint = f"To compare them: profjob compare --name {shlex.quote(runs[0].name)}"
    print(printable(hint), file=sys.stderr)
