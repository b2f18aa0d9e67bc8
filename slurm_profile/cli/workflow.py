"""Show the jobs that belong with JOB: their critical path, and what would shorten it.

Jobs belong together by --dependency, by one submitting the other, or as one run of Snakemake
or Nextflow. They may be recorded, imported, or only in Slurm's accounting.
"""

import argparse

from slurm_profile.analysis.workflow.stages import Stage
from slurm_profile.cli.support import arguments, output
from slurm_profile.errors import ProfjobError
from slurm_profile.query.jobs.finder import NotRecorded
from slurm_profile.query.jobs.unstarted import started_before
from slurm_profile.report.render.engine_config import CONFIGS, snakemake_profile
from slurm_profile.report.render.json.workflow import workflow_summary
from slurm_profile.report.views.workflow import summary as workflow_view
from slurm_profile.report.workflow import workflow_of
from slurm_profile.slurm.accounting.jobs import JOB_LABEL
from slurm_profile.slurm.calls import client
from slurm_profile.slurm.script.engines import SNAKEMAKE
from slurm_profile.slurm.script.snakemake_profiles import read_own_profile
from slurm_profile.text.words import printable

EXAMPLES = (
    "profjob workflow 4211 -o workflow.html",
    "profjob workflow last --config snakemake > tuned/config.yaml",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help="any of its jobs, or `last`")
    parser.add_argument("-o", "--output", metavar="FILE", help="write the page; - for stdout")
    arguments.add_user_argument(parser)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="print JSON")
    add("--config", choices=CONFIGS, help="print each stage's request for that engine")
    kept = "with --config snakemake: keep this profile's settings; give it as to Snakemake"
    parser.add_argument("--profile", metavar="FOLDER", action="append", default=[], help=kept)
    parser.add_argument("--workflow-profile", metavar="FOLDER", help=kept)


def run(args: argparse.Namespace) -> None:
    if (args.profile or args.workflow_profile) and args.config != SNAKEMAKE:
        raise ProfjobError("--profile and --workflow-profile are for `--config snakemake`")
    _, finder = output.open_store(args.user)
    try:
        job, _ = finder.whole(args.job)
    except NotRecorded as error:
        if not (earlier := started_before(args.job)):
            raise _with_refusal(error, args.job) from error
        job, _ = finder.whole(earlier)
    workflow, verdict = workflow_of(job, args.job.replace("last", job.label), finder)
    if args.output:
        from slurm_profile.report.render.workflow_page import workflow_page

        output.write_page(args.output, workflow_page(workflow, verdict))
    if args.config:
        for note in workflow.notes:
            output.warn(note)
        print(*map(printable, _config(args, workflow.stages)), sep="\n")
        return

    def screen() -> None:
        tables = [workflow_view.path_table(workflow), workflow_view.stage_table(workflow)]
        print(printable(verdict.about))
        split = [verdict.split.sentence] if verdict.split else []
        output.print_verdict(verdict._replace(paragraphs=[*verdict.paragraphs, *split]), tables)

    output.conclude(args, lambda: workflow_summary(workflow, list(verdict.findings)), screen)


def _config(args: argparse.Namespace, stages: list[Stage]) -> list[str]:
    if args.config == SNAKEMAKE:
        return snakemake_profile(stages, read_own_profile(args.profile, args.workflow_profile))
    return CONFIGS[args.config](stages)


def _with_refusal(error: NotRecorded, label: str) -> ProfjobError:
    """The error about an unknown job, with why accounting could not stand in for a recording."""
    refusals: list[str] = []
    if JOB_LABEL.fullmatch(label):
        client.ask_usage(label, refused=refusals.append)
    return ProfjobError("\n".join([str(error), *refusals]))
