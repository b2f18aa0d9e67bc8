"""Show a job's verdict in the terminal. An array's id shows all of its tasks."""

import argparse

from slurm_profile.cli.support import arguments, output
from slurm_profile.report.failure_log import own_lines, with_cause, with_causes
from slurm_profile.report.peers import with_peers
from slurm_profile.report.render.json.job import job_summary
from slurm_profile.text.words import printable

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
        from slurm_profile.cli.show.script import print_corrected

        print_corrected(args.script, args.job, args.attempt, finder)
        return
    job, tasks = finder.whole(args.job, args.attempt)
    job, tasks = with_cause(job, settings), with_causes(tasks, settings)
    array, is_task, _ = job.label.partition("_")
    if args.json and is_task:
        from slurm_profile.report.render.json.array import with_array

        every = tasks or finder.array_tasks(array) or [job]
        output.print_json(with_array(job, every, bool(tasks), settings))
    elif args.json:
        output.print_json(job_summary(with_peers(job, finder), settings))
    elif tasks:
        from slurm_profile.report.views.workflow.array import array_view

        view = array_view(array, job.name, tasks, None, settings)
        print(printable(view.verdict.about))
        output.print_verdict(view.verdict, view.main_tables)
        print()
        print(printable(f"{view.cost}For one task: profjob show {tasks[0].label}"))
    else:
        from slurm_profile.report.render.terminal import job_screen

        lines = own_lines(job, settings)
        output.console().print(job_screen(with_peers(job, finder), settings, lines))
