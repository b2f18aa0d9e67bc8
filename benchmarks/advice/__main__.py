"""Run jobs whose true cause is known, follow profjob's advice, and run them again.

It exits 1 on any harm, wrong cause, false finding on a healthy job, or broken case. It tests the
profjob that is installed beside this Python. docs/performance.md describes the method.
"""

import argparse
import fnmatch
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from casebook import read_cases
from clusters import SETTINGS, cluster
from results import as_json, case_line, totals
from software import what_is_missing
from trial import try_case


def parse_options():
    parser = argparse.ArgumentParser(prog="benchmarks/advice", description=__doc__)
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", help="cases, such as 'java-*'")
    parser.add_argument("--quick", action="store_true", help="only the few cases that CI runs")
    parser.add_argument("--list", action="store_true", help="describe the cases, and run none")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write each run and its advice")
    parser.add_argument("--keep", action="store_true", help="keep the jobs' folders and stores")
    return parser.parse_args()


def chosen_cases(options):
    cases = [case for case in read_cases() if case.is_quick or not options.quick]
    names = set()
    for pattern in options.patterns or ["*"]:
        matching = fnmatch.filter([case.name for case in cases], pattern)
        if not matching:
            sys.exit(f"No case is named {pattern}. --list shows them.")
        names.update(matching)
    return [case for case in cases if case.name in names]


def run_cases(cases, folder):
    """Yield each case's outcome. They run one at a time, so that none slows another."""
    for name in SETTINGS:
        here = [case for case in cases if case.cluster == name]
        if not here:
            continue
        with cluster(name, folder) as conf:
            for case in here:
                yield try_case(case, folder, conf)


def main(options):
    cases = chosen_cases(options)
    if options.list:
        for case in cases:
            print(f"{case.name:32} {case.about} [{' or '.join(case.cause) or 'healthy'}]")
        return 0
    if problems := what_is_missing(cases):
        sys.exit("\n".join(problems))
    os.umask(0o022)
    # /tmp may be in memory, where a job's files would count as its memory.
    folder = Path(tempfile.mkdtemp(prefix="profjob-advice-", dir="/var/tmp"))
    folder.chmod(0o755)
    outcomes = []
    try:
        for outcome in run_cases(cases, folder):
            outcomes.append(outcome)
            print(case_line(outcome), flush=True)
            if options.json:
                options.json.write_text(json.dumps(as_json(outcomes), indent=1))
    finally:
        if options.keep:
            print(f"The jobs' folders are in {folder}")
        else:
            shutil.rmtree(folder)
    print()
    for name, (count, among) in totals(outcomes).items():
        print(f"{name:36} {count:3} of {among}")
    return 1 if any(outcome.fails for outcome in outcomes) else 0


if __name__ == "__main__":
    sys.exit(main(parse_options()))
