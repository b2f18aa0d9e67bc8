"""Show the jobs that belong with JOB: their critical path, and what would shorten it.

Jobs belong together by --dependency, by one submitting the other, or as one run of Snakemake
or Nextflow. They may be recorded, imported, or only in Slurm's accounting.
"""

import argparse

from slurm_profile.cli.support import arguments, output
from slurm_profile.query.jobs.finder import NotRecorded
from slurm_profile.query.jobs.unstarted import started_before
from slurm_profile.report.render.engine_config import CONFIGS
from slurm_profile.report.render.json.workflow import workflow_summary
from slurm_profile.report.views.workflow import summary as workflow_view
from slurm_profile.report.workflow import workflow_of
from slurm_profile.text.words import printable

EXAMPLES = (
    "profjob workflow 4211 -o workflow.html",
    "profjob workflow last --config snakemake > profile/config.yaml",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help="any of its jobs, or `last`")
    parser.add_argument("-o", "--output", metavar="FILE", help="write the page; - for stdout")
    arguments.add_user_argument(parser)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="print JSON")
    add("--config", choices=CONFIGS, help="print each stage's request for that engine")


def run(args: argparse.Namespace) -> None:
    _, finder = output.open_store(args.user)
    try:
        job, _ = finder.whole(args.job)
    except NotRecorded:
        if not (earlier := started_before(args.job)):
            raise
        job, _ = finder.whole(earlier)
    workflow, verdict = workflow_of(job, args.job.replace("last", job.label), finder)
    if args.output:
        from slurm_profile.report.render.workflow_page import workflow_page

        output.write_page(args.output, workflow_page(workflow, verdict))
    if args.config:
        for note in workflow.notes:
            output.warn(note)
        print(*map(printable, CONFIGS[args.config](workflow.stages)), sep="\n")
        return

    def screen() -> None:
        tables = [workflow_view.path_table(workflow), workflow_view.stage_table(workflow)]
        print(printable(verdict.about))
        split = [verdict.split.sentence] if verdict.split else []
        output.print_verdict(verdict._replace(paragraphs=[*verdict.paragraphs, *split]), tables)

    output.conclude(args, lambda: workflow_summary(workflow, list(verdict.findings)), screen)
