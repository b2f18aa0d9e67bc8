"""Multiply matrices in double and in single precision, and write both pages.

The runs are real, and are kept in the demo's own folder, apart from your jobs.
"""

import argparse
import os
import shutil
import subprocess

from slurm_profile.analysis.comparison import compare
from slurm_profile.cli.support import output
from slurm_profile.errors import ProfjobError
from slurm_profile.query.finder import Finder
from slurm_profile.settings.loading import load_settings
from slurm_profile.store.layout import recordings_root
from slurm_profile.system.launcher import profjob_command, users_environment

EXAMPLES = ("profjob demo", "profjob demo -o ~/profjob-demo")

NAME = "matmul"
PRECISIONS = ("float64", "float32")
REPEATS = 3
RUN_S = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", metavar="FOLDER", default="profjob-demo", help="default: profjob-demo"
    )


def run(args: argparse.Namespace) -> None:
    from slurm_profile.report.render.page import comparison_page, job_page
    from slurm_profile.report.render.terminal import comparison_screen

    folder = os.path.abspath(args.output)
    settings = load_settings()._replace(store=os.path.join(folder, "demo-store"))
    os.makedirs(folder, exist_ok=True)
    shutil.rmtree(recordings_root(settings.store), ignore_errors=True)
    # In turns, so that a busy moment on the machine does not favour one setting.
    plan = PRECISIONS * REPEATS
    for index, precision in enumerate(plan, 1):
        print(f"Run {index} of {len(plan)}: matrix products in {precision}", flush=True)
        _record(precision, settings.store)
    comparison = compare(Finder(settings, output.warn).runs(NAME), settings, "precision")
    pages = {
        "Job page": ("job.html", job_page(comparison.groups[0].typical, settings)),
        "Comparison": ("comparison.html", comparison_page(comparison)),
    }
    output.console().print("", comparison_screen(comparison), "")
    for label, (name, html) in pages.items():
        output.write_page(os.path.join(folder, name), html)
        print(f"{label}: {os.path.join(folder, name)}")


def _record(precision: str, store: str) -> None:
    profjob = profjob_command()
    kernel = ["kernel", NAME, "--device", "cpu", "--precision", precision, "--seconds", str(RUN_S)]
    status = subprocess.call(
        [*profjob, "--quiet", "--name", NAME, "--", *profjob, *kernel],
        env=users_environment() | {"PROFJOB_HOME": store},
        stdout=subprocess.DEVNULL,
    )
    if status:
        raise ProfjobError(f"the demo's workload failed with status {status}")
