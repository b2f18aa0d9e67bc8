"""Run small workloads with real faults, mend them as the findings say, and write the pages.

The runs are real, and are kept in the demo's own folder, apart from your jobs.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
from typing import NamedTuple

from slurm_profile.analysis.compare.comparison import compare
from slurm_profile.cli.demo.scripts import SCRIPTS
from slurm_profile.cli.support import output
from slurm_profile.errors import ProfjobError
from slurm_profile.query.jobs.finder import Finder
from slurm_profile.settings.loading import Settings, load_settings
from slurm_profile.store.layout import recordings_root
from slurm_profile.system.launcher import profjob_command, users_environment

EXAMPLES = ("profjob demo", "profjob demo -o ~/profjob-demo")

DEMO_FOLDER = "profjob-demo"
_PRECISIONS = ("float64", "float32")
_REPEATS = 3
# A run is judged only if it is longer than a few seconds.
_JUDGED_S = 7
_RUN_S = 1.5


class _Fault(NamedTuple):
    """A script with a fault. Its mended version is `{name}_{fix}.py`."""

    name: str
    about: str
    fix: str
    unit: str
    page: str


_FAULTS = (
    _Fault("neighbours", "a slow Python script", "numpy", "points", "profile"),
    _Fault("table", "a script that writes in tiny pieces", "buffered", "rows", "writing"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", metavar="FOLDER", default=DEMO_FOLDER, help=f"default: {DEMO_FOLDER}"
    )


def run(args: argparse.Namespace) -> None:
    folder = os.path.abspath(args.output)
    os.makedirs(folder, exist_ok=True)
    shutil.rmtree(recordings_root(store_in(folder)), ignore_errors=True)
    for name, text in SCRIPTS.items():
        with open(os.path.join(folder, name), "w") as file:
            file.write(text)
    _run_all(folder)
    settings = load_settings()
    settings = settings._replace(store=store_in(folder), site=settings.site._replace(store=None))
    pages = _show(settings)
    for name, (label, html) in pages.items():
        output.write_page(os.path.join(folder, name), html)
        print(f"{label}: {os.path.join(folder, name)}")
    profjob = "profjob" if shutil.which("profjob") else shlex.join(profjob_command())
    where = "" if args.output == DEMO_FOLDER else f" {shlex.quote(folder)}"
    print(f"\nTo browse them all: {profjob} serve --demo{where}")


def store_in(folder: str) -> str:
    return os.path.abspath(os.path.join(folder, "demo-store"))


def _run_all(folder: str) -> None:
    print("Running matrix products in two precisions", flush=True)
    # The precisions take turns, so that a busy moment on the machine does not favour one.
    for precision in _PRECISIONS * _REPEATS:
        kernel = ["kernel", "matmul", "--device", "cpu", "--precision", precision]
        _record(
            folder, ["--name", "matmul"], [*profjob_command(), *kernel, "--seconds", str(_RUN_S)]
        )
    print("Running a pipeline that fails", flush=True)
    _record(folder, ["--name", "pipeline"], ["sh", "pipeline.sh"], status=1)
    for name, about, fix, unit, _ in _FAULTS:
        print(f"Running {about}, and then the mended one", flush=True)
        for version, script, seconds in (
            ("first", name, _JUDGED_S),
            (fix, f"{name}_{fix}", _RUN_S),
        ):
            options = ["--name", name, "--set", f"version={version}", "--unit", unit]
            options += ["--rate", f"{unit} a second:"]
            _record(folder, options, [sys.executable, f"{script}.py", str(seconds)])


def _show(settings: Settings) -> dict[str, tuple[str, str]]:
    """Print what was found, and return each page's label and HTML by its file name."""
    from slurm_profile.report.render.comparison_page import comparison_page
    from slurm_profile.report.render.page import job_page
    from slurm_profile.report.views.comparison import summary as comparison_view
    from slurm_profile.report.views.job.summary import verdict_of
    from slurm_profile.report.views.parts import Verdict

    finder = Finder(settings, output.warn)
    pages = {}
    for name, about, _, _, page in _FAULTS:
        runs = finder.runs(name)
        first, _ = runs
        verdict = verdict_of(first, settings)
        mended = compare(runs, settings, "version")
        said = [f"{each.evidence} {each.fix}" for each in verdict.findings[:1]]
        said += [f"Mended: {text}" for text in comparison_view.evidence(mended)[:1]]
        print()
        output.print_verdict(Verdict(f"{name}.py: {verdict.headline}", paragraphs=said))
        pages[f"{page}.html"] = about[0].upper() + about[1:], job_page(first, settings)
        pages[f"{page}-mended.html"] = "Before and after its fix", comparison_page(mended)
    (failed,) = finder.runs("pipeline")
    matmul = compare(finder.runs("matmul"), settings, "precision")
    for title, verdict in (
        ("pipeline.sh", verdict_of(failed, settings)),
        ("matmul", comparison_view.verdict_of(matmul)),
    ):
        print()
        output.print_verdict(Verdict(f"{title}: {verdict.headline}", "", verdict.paragraphs[:1]))
    print()
    return pages | {
        "failed.html": ("A pipeline that fails", job_page(failed, settings)),
        "job.html": ("A healthy job", job_page(matmul.groups[0].typical, settings)),
        "comparison.html": ("Two precisions, side by side", comparison_page(matmul)),
    }


def _record(folder: str, options: list[str], command: list[str], status: int = 0) -> None:
    variables = {"PROFJOB_HOME": store_in(folder), "PYTHON": sys.executable}
    log = os.path.join(folder, f"{options[1]}.out")
    with open(log, "w") as file:
        ended = subprocess.call(
            [*profjob_command(), "--quiet", *options, "--", *command],
            env=users_environment() | variables,
            cwd=folder,
            stdout=file,
            stderr=file,
        )
    if ended != status:
        raise ProfjobError(f"the demo's workload ended with status {ended}\nIts output is in {log}")
