"""Say where to run a workload and what to request, with a predicted time and cost.

It goes by the workload's own runs, recorded or imported. For a partition where it has not run,
it uses `profjob calibrate` and your other workloads.
"""

import argparse
import contextlib
import dataclasses
import time

from slurm_profile.analysis.predict import choice
from slurm_profile.analysis.predict.choice import Advice
from slurm_profile.analysis.predict.evidence import Evidence, gather
from slurm_profile.analysis.predict.options import Outlook, cluster_of, predict_all
from slurm_profile.analysis.predict.planned import last_run, with_plan
from slurm_profile.cli.advise.verify import verify
from slurm_profile.cli.support import output, probes, trials
from slurm_profile.errors import ProfjobError
from slurm_profile.query.jobs.activity import read_activity
from slurm_profile.query.jobs.finder import Finder
from slurm_profile.query.jobs.merge.job import runs_of
from slurm_profile.report.peers import with_peers
from slurm_profile.report.render.json.advice import advice_summary
from slurm_profile.report.views.comparison import advice as advice_view
from slurm_profile.slurm.config.partitions import NoAnswer, Partition, read_partitions
from slurm_profile.store.calibration import load_calibration
from slurm_profile.text.dates import parse_date
from slurm_profile.text.words import listed, printable, storable
from slurm_profile.trials.options import duration_s, sbatch_options
from slurm_profile.trials.probe.experiment import with_projections
from slurm_profile.trials.queue import with_queue
from slurm_profile.trials.spec import parse_values

EXAMPLES = (
    "profjob advise water",
    "profjob advise water --rank cost --deadline 12h",
    "profjob advise water --nodes 16 --partition large --json",
    "profjob advise water --probe 2m",
    "profjob advise water --verify",
)

# At most this many of the workload's newest runs are read, and as many of other workloads.
_MOST_RUNS = 2000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=[])
    add = parser.add_argument
    add("name", metavar="NAME", help="the workload, as `profjob list` names it")
    add(
        "--rank",
        "--by",
        choices=choice.GOALS,
        help="default: time to result; with a deadline, cost",
    )
    add(
        "--deadline",
        metavar="WHEN",
        help="a time from now such as 12h, or a date such as 2030-03-01T08:00",
    )
    add("-N", "--nodes", type=int, metavar="N", help="every partition, at this many nodes")
    add("-p", "--partition", action="append", metavar="P", help="only this partition")
    add(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="only the runs with this label",
    )
    add(
        "--verify",
        action="store_true",
        help="run the best option: its latest command, or one after `--`",
    )
    trials.add_arguments(parser)
    add("--srun", action="append", default=[], metavar="OPTION", help="as in --srun=--mpi=pmix")
    trials.add_folder_arguments(parser)
    for_probes = probes.add_arguments(parser, "run the options that may be the best").add_argument
    for_probes("--work", metavar="N", help="the steps of a whole run, if the program does not say")
    for_probes("--unit", help="as for the wrapper")
    for_probes("--rate", metavar="REGEX", help="as for the wrapper")
    add("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    if args.nodes is not None and not 0 < args.nodes <= 1 << 20:
        raise ProfjobError("--nodes must be from 1 to about a million")
    if args.command and not (args.verify or args.probe):
        raise ProfjobError("a command is only for --verify and --probe")
    if not args.probe and (args.progress or args.work or args.rate or args.unit):
        raise ProfjobError("--progress, --work, --unit and --rate are for --probe")
    runs_trials = args.verify or args.probe
    if not runs_trials and (args.in_place or args.unconfined or args.writable or args.outputs):
        raise ProfjobError(
            "--in-place, --unconfined, --writable and --outputs are for --verify and --probe"
        )
    if unlike := [text for text in args.set if "=" not in text]:
        raise ProfjobError(f"--set needs KEY=VALUE, not `{printable(unlike[0])}`")
    deadline_s = _deadline_s(args.deadline) if args.deadline else None
    _, finder = output.open_store()
    try:
        partitions = read_partitions() or {}
    except NoAnswer as error:
        output.warn(f"{error}, so its limits and its queue are left out")
        partitions = {}
    probed = None
    if args.probe:
        evidence, advice = _advice(args, deadline_s, partitions, finder, will_probe=True)
        probed = probes.settle(advice, evidence, partitions, args, finder)
    evidence, advice = _advice(args, deadline_s, partitions, finder, will_probe=False)
    if not args.json:
        _print(advice, can_verify=not args.verify and bool(evidence.latest.steps))
    checked = verify(advice, evidence, partitions, args, finder) if args.verify else None
    if args.json:
        output.print_json(advice_summary(advice) | {"verification": checked, "probes": probed})


def _advice(
    args: argparse.Namespace,
    deadline_s: float | None,
    partitions: dict[str, Partition],
    finder: Finder,
    will_probe: bool,
) -> tuple[Evidence, Advice]:
    runs = with_projections(finder.runs(storable(args.name), _MOST_RUNS), finder.settings.store)
    chosen = dict(storable(text).split("=", 1) for text in args.set)
    evidence = gather(runs, finder.settings.thresholds, chosen, will_probe)
    if last := last_run(evidence):
        job = with_peers(finder.with_other_runs([last])[0], finder)
        evidence = with_plan(evidence, job, finder.settings, read_activity)
    outlook = _predict(evidence, partitions, args, finder)
    goal = args.rank or (choice.COST if deadline_s else choice.TIME)
    with output.working("Asking Slurm about its queue"):
        ranked = choice.choose(evidence, outlook, goal, deadline_s).options
        outlook = with_queue(
            dataclasses.replace(outlook, options=ranked),
            partitions,
            sbatch_options(args.sbatch),
            runs,
        )
    return evidence, choice.choose(evidence, outlook, goal, deadline_s)


def _predict(
    evidence: Evidence, partitions: dict[str, Partition], args: argparse.Namespace, finder: Finder
) -> Outlook:
    settings = finder.settings
    only = (
        parse_values(storable(",".join(args.partition)), "--partition") if args.partition else None
    )
    own = [point.run for family in evidence.families for point in family.points]
    others = []
    if not (only and set(only) <= {run.partition for run in own}):
        recent = (job for job in reversed(finder.recent(_MOST_RUNS)) if job.name != own[0].name)
        others = [run for job in recent for run in runs_of(job, time.time())]
    cluster = cluster_of(own, others, partitions, load_calibration(settings, output.warn), settings)
    known = [name for name in dict.fromkeys([*partitions, *cluster.node_cpus]) if name]
    if unknown := [name for name in only or [] if name not in known]:
        raise ProfjobError(
            f"unknown partition `{printable(unknown[0])}`\n"
            f"Those that are known: {listed(known, 20) or 'none'}."
        )
    return predict_all(evidence, cluster, only, args.nodes)


def _print(advice: Advice, can_verify: bool) -> None:
    tables = [advice_view.table(advice)] if advice.options else []
    output.print_verdict(advice_view.verdict_of(advice), tables)
    lines = advice_view.closing(advice)
    if can_verify and tables:
        lines.append(advice_view.how_to_verify(advice))
    print("\n".join(["", *lines]).rstrip())


def _deadline_s(text: str) -> float:
    with contextlib.suppress(ValueError):
        if not text.isdecimal():
            if (left_s := parse_date(text) - time.time()) <= 0:
                raise ProfjobError(f"--deadline: {printable(text)} has passed")
            return left_s
    return duration_s(text, "--deadline")
