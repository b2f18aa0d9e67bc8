"""Multiply matrices in two precisions, profile a slow Python script, and write the pages.

The runs are real, and are kept in the demo's own folder, apart from your jobs.
"""

import argparse
import os
import shutil
import subprocess
import sys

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
SCRIPT = '''"""Find each point's nearest neighbour, as one might first write it."""
import random
import time


def scatter(count):
    return [(random.random(), random.random()) for _ in range(count)]


def nearest(point, others):
    x, y = point
    return min([(x - a) ** 2 + (y - b) ** 2 for a, b in others])


end = time.monotonic() + 6
while time.monotonic() < end:
    others = scatter(20_000)
    distances = [nearest(point, others) for point in scatter(10)]
'''


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", metavar="FOLDER", default="profjob-demo", help="default: profjob-demo"
    )


def run(args: argparse.Namespace) -> None:
    from slurm_profile.report.render.page import comparison_page, job_page
    from slurm_profile.report.render.terminal import comparison_screen, verdict_screen
    from slurm_profile.report.views.job import verdict_of

    folder = os.path.abspath(args.output)
    settings = load_settings()._replace(store=os.path.join(folder, "demo-store"))
    os.makedirs(folder, exist_ok=True)
    shutil.rmtree(recordings_root(settings.store), ignore_errors=True)
    # In turns, so that a busy moment on the machine does not favour one setting.
    plan = PRECISIONS * REPEATS
    for index, precision in enumerate(plan, 1):
        print(f"Run {index} of {len(plan)}: matrix products in {precision}", flush=True)
        kernel = ["kernel", NAME, "--device", "cpu", "--precision", precision]
        _record(NAME, [*profjob_command(), *kernel, "--seconds", str(RUN_S)], settings.store)
    print("Last, a slow Python script", flush=True)
    with open(script := os.path.join(folder, "neighbours.py"), "w") as file:
        file.write(SCRIPT)
    _record("neighbours", [sys.executable, "-I", script], settings.store)
    (slow,) = Finder(settings, output.warn).runs("neighbours")
    comparison = compare(Finder(settings, output.warn).runs(NAME), settings, "precision")
    pages = {
        "Where the time went": ("profile.html", job_page(slow, settings)),
        "Job page": ("job.html", job_page(comparison.groups[0].typical, settings)),
        "Comparison": ("comparison.html", comparison_page(comparison)),
    }
    profiled = verdict_of(slow, settings)._replace(request=())
    output.console().print("", comparison_screen(comparison), "", verdict_screen(profiled), "")
    for label, (name, html) in pages.items():
        output.write_page(os.path.join(folder, name), html)
        print(f"{label}: {os.path.join(folder, name)}")


def _record(name: str, command: list[str], store: str) -> None:
    status = subprocess.call(
        [*profjob_command(), "--quiet", "--name", name, "--", *command],
        env=users_environment() | {"PROFJOB_HOME": store},
        stdout=subprocess.DEVNULL,
    )
    if status:
        raise ProfjobError(f"the demo's workload failed with status {status}")
