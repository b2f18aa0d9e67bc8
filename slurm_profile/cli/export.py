"""Write a job's samples, or its profile, for another program."""

import argparse
import os
import sys

from slurm_profile.cli.support import arguments, output
from slurm_profile.errors import ProfjobError
from slurm_profile.model.usage import LABELLED, UNLABELLED
from slurm_profile.query.jobs.samples import samples_of
from slurm_profile.report.render.export import WRITERS
from slurm_profile.report.render.json.job import job_summary
from slurm_profile.report.render.profile_export import PROFILE_WRITERS, stacks_of

EXAMPLES = (
    "profjob export last > samples.csv",
    "profjob export 4211 -o samples.parquet",
    "profjob export 4211 --format speedscope -o profile.json",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_job_argument(parser)
    parser.add_argument(
        "--format", choices=[*WRITERS, *PROFILE_WRITERS], help="default: by FILE's ending, else csv"
    )
    add = parser.add_mutually_exclusive_group().add_argument
    for name in LABELLED:
        text = f"the samples of each {name.replace('gpu', 'GPU')} instead"
        add(f"--{name}s", dest="label", action="store_const", const=name, help=text)
    parser.add_argument("-o", "--output", metavar="FILE", default="-", help="default: stdout")


def run(args: argparse.Namespace) -> None:
    ending = os.path.splitext(args.output)[1][1:].lower()
    kind = args.format or (ending if ending in WRITERS or ending in PROFILE_WRITERS else "csv")
    if kind == "parquet" and args.output == "-" and sys.stdout.isatty():
        raise ProfjobError("Parquet is not text\nName a file with -o FILE.")
    settings, finder = output.open_store(args.user)
    job = finder.one(args.job, args.attempt)
    if kind in PROFILE_WRITERS:
        if args.label:
            raise ProfjobError(
                f"--{args.label}s has no profile\nLeave it out, or use --format csv."
            )
        views = stacks_of(job)
        with output.output_file(args.output) as file:
            PROFILE_WRITERS[kind](views, f"Job {job.label} ({job.name})", file)
        return
    with output.output_file(args.output) as file:
        WRITERS[kind](
            samples_of(job, LABELLED.get(args.label, UNLABELLED)), job_summary(job, settings), file
        )
