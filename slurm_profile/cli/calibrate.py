"""Run the kernels on each partition, and keep their rates.

`profjob advise` then predicts a workload on partitions where it has never run.
Without Slurm it measures this computer.
"""

import argparse
import dataclasses
import json
import os
import sys

from slurm_profile.cli.support import output, trials
from slurm_profile.errors import ProfjobError
from slurm_profile.model.calibration import THIS_COMPUTER, Calibration
from slurm_profile.report.views.comparison import calibration as calibration_view
from slurm_profile.report.views.parts import Verdict
from slurm_profile.settings.loading import Settings
from slurm_profile.store import calibration as stored
from slurm_profile.store import layout
from slurm_profile.text.words import counted, printable
from slurm_profile.trials import journal as journals
from slurm_profile.trials import wording
from slurm_profile.trials.calibration import calibration_spec, read_rates
from slurm_profile.trials.follow import in_order
from slurm_profile.trials.journal import CALIBRATION, Journal
from slurm_profile.trials.options import sbatch_options
from slurm_profile.trials.plan import check_names, make_plan
from slurm_profile.trials.spec import parse_values

EXAMPLES = (
    "profjob calibrate",
    "profjob calibrate --partition small,large --folder /scratch/$USER",
    "profjob calibrate --show --publish",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-p", "--partition", "--partitions", action="append", metavar="LIST", help="default: all")
    add("--cpus", type=int, metavar="N", help="the most to ask for (default: all of a node's)")
    add("--seconds", type=float, default=3.0, metavar="S", help="for each kernel (default: 3)")
    add("--folder", default=".", help="where files are written and read (default: here)")
    add("--one-by-one", action="store_true", help="so that no two jobs share the file system")
    add("--local", action="store_true", help="measure this computer, even if there is a cluster")
    trials.add_arguments(parser)
    add("--show", action="store_true", help="run nothing, and show what is known")
    add(
        "--publish",
        nargs="?",
        const="",
        metavar="FILE",
        help=(
            "for admins: also write it where all users read it (default: the setting `calibration`)"
        ),
    )
    add("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    settings, _ = output.open_store()
    published = None if args.publish is None else args.publish or settings.calibration
    if published:
        output.check_writable(published)
    problems = [] if args.show else _measure(args, settings)
    if problems is None:
        return
    known = stored.load_calibration(settings, output.warn)
    if not known:
        raise ProfjobError("nothing is calibrated yet\nRun `profjob calibrate`.")
    if published:
        _publish(known, published, settings)
    if args.json:
        output.print_json(stored.as_json(known) | {"problems": problems})
    else:
        headline = f"{counted(len(known), 'partition')} calibrated."
        output.print_verdict(Verdict(headline, notes=problems), calibration_view.tables(known))


def _measure(args: argparse.Namespace, settings: Settings) -> list[str] | None:
    """Run and store a calibration. Return its problems, or None if nothing was started."""
    if not 0 < args.seconds <= 3600 or (args.cpus is not None and args.cpus < 1):
        raise ProfjobError("--seconds must be above 0 and at most 3600, and --cpus 1 or more")
    if not os.path.isdir(args.folder):
        raise ProfjobError(f"--folder: {printable(args.folder)} is not a folder")
    partitions = trials.cluster(args.local) or {}
    names = (
        parse_values(",".join(args.partition), "--partition") if args.partition else [*partitions]
    )
    check_names(names, partitions)
    sbatch = sbatch_options(args.sbatch)
    folder = os.path.abspath(args.folder)
    spec = calibration_spec(
        [partitions[name] for name in names], args.cpus, args.seconds, folder, sbatch
    )
    if args.one_by_one:
        spec = dataclasses.replace(spec, max_queued=1)
    plan = make_plan(spec, partitions, settings)
    journal = None if args.dry_run else journals.unfinished(settings.store, plan.spec, CALIBRATION)
    if journal is None and not trials.agreed(plan, args, settings.store):
        if args.json:
            output.print_json(wording.plan_summary(plan))
        return None
    journal = (journal or Journal.create(settings.store, plan.spec, CALIBRATION)).take()
    trials.run_trials(journal, in_order(journal), "repeat this command")
    found, problems = read_rates(journal)
    path = stored.own_path(settings)
    layout.put(settings.store, path, _encoded(stored.read_calibration(path, output.warn) | found))
    journal.mark("finished")
    if not found:
        raise ProfjobError("\n".join(["nothing could be measured", *problems]))
    return problems


def _publish(known: Calibration, path: str, settings: Settings) -> None:
    shared = {name: rates for name, rates in known.items() if name != THIS_COMPUTER}
    with output.output_file(path) as file:
        file.write(_encoded(shared))
    if os.path.isfile(path):
        os.chmod(path, 0o644)
    print(f"Published as {printable(os.path.abspath(path))}.", file=sys.stderr)
    if os.path.abspath(path) != settings.calibration:
        line = f"calibration = {json.dumps(os.path.abspath(path))}"
        print(f"For all users to read it, begin /etc/profjob.toml with: {line}", file=sys.stderr)


def _encoded(calibration: Calibration) -> bytes:
    return json.dumps(stored.as_json(calibration), indent=2).encode() + b"\n"
