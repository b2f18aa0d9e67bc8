"""Set runs side by side: which is fastest, and which is cheapest."""

import argparse

from slurm_profile.cli.support import arguments, output
from slurm_profile.errors import ProfjobError
from slurm_profile.report.comparison import comparison_of
from slurm_profile.report.render.json.comparison import comparison_summary
from slurm_profile.text.words import storable

EXAMPLES = (
    "profjob compare --name water -o water.html",
    "profjob compare --name water --by threads",
    "profjob compare 4211 4212 --json",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "jobs", nargs="*", metavar="JOB", help="job ids; an array's means all tasks"
    )
    parser.add_argument("--name", help="all runs of this name")
    parser.add_argument(
        "--by",
        metavar="KEY",
        help="partition, nodes, cpus, gpus, gpu_model, sharing, work, name, program, stage, job "
        "or a --set key; several, with commas (default: partition, or else what varies)",
    )
    parser.add_argument("--baseline", metavar="VALUE", help="speed-up 1 (default: the first group)")
    parser.add_argument("-o", "--output", metavar="FILE", help="also write the comparison page")
    arguments.add_user_argument(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    if not (args.jobs or args.name):
        raise ProfjobError("nothing to compare\nGive job ids, or --name NAME.")
    settings, finder = output.open_store(args.user)
    chosen = [finder.with_parts(label)[::-1] for label in args.jobs]
    named = finder.runs(storable(args.name)) if args.name else []
    by = args.by and storable(args.by)
    comparison = comparison_of(chosen, named, settings, by, args.baseline)
    if args.output:
        with output.working("Drawing the page"):
            from slurm_profile.report.render.comparison_page import comparison_page

            html = comparison_page(comparison)
        output.write_page(args.output, html)

    def screen() -> None:
        from slurm_profile.report.render.terminal import comparison_screen

        output.console().print(comparison_screen(comparison))

    output.conclude(args, lambda: comparison_summary(comparison), screen)
