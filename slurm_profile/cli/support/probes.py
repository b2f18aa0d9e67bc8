"""`--probe`, for `sweep` and for `advise`."""

import argparse
import dataclasses
import sys
from typing import Any

from slurm_profile.analysis.predict.choice import Advice, worth_probing
from slurm_profile.analysis.predict.evidence import Evidence
from slurm_profile.cli.support import output, trials
from slurm_profile.errors import ProfjobError
from slurm_profile.model.job import Job, Projection
from slurm_profile.query.jobs.finder import Finder
from slurm_profile.record.wrapper.options import Options
from slurm_profile.report.views.comparison.probes import projection_table, remark
from slurm_profile.report.views.parts import Verdict
from slurm_profile.settings.loading import Settings
from slurm_profile.slurm.config.partitions import Partition
from slurm_profile.text.units import parse_slurm_memory
from slurm_profile.trials import follow, launch, wording
from slurm_profile.trials.journal import PROBES, Journal
from slurm_profile.trials.options import duration_s, sbatch_options
from slurm_profile.trials.plan import make_plan
from slurm_profile.trials.probe.experiment import as_probes
from slurm_profile.trials.spec import Spec
from slurm_profile.trials.verification import verification_spec

_MOST_QUEUED = 20


def add_arguments(parser: argparse.ArgumentParser, purpose: str) -> "argparse._ArgumentGroup":
    group = parser.add_argument_group("probes")
    add = group.add_argument
    add("--probe", metavar="DURATION", help=f"{purpose} only this long, such as 2m, and project it")
    add(
        "--progress",
        metavar="REGEX",
        help=r"its step counter, as in 'step (\d+)'; or lammps, gromacs, namd, tqdm or marks",
    )
    return group


def checked(spec: Spec, args: argparse.Namespace, settings: Settings) -> Spec:
    """Turn the experiment into probes if `--probe` was given, and else return it as it is."""
    if args.probe is None:
        if args.progress:
            raise ProfjobError("--progress is for probes\nAdd --probe 2m.")
        return spec
    return as_probes(spec, duration_s(args.probe, "--probe"), args.progress, settings)


def projections(journal: Journal, runs: dict[int, Job]) -> list[tuple[str, Job, Projection]]:
    return [
        (wording.setting(journal.spec, journal.trials[number - 1].values), run, run.projection)
        for number, run in runs.items()
        if run.projection
    ]


def summary(journal: Journal, runs: dict[int, Job]) -> list[dict[str, Any]]:
    return [
        {
            "job": run.label,
            "values": launch.without_secrets(journal.spec, journal.trials[number - 1].values),
            "signal": journal.spec.signal,
            "probed_s": run.recorded_s,
            "start_up_s": found.start_s,
            "rate": found.rate,
            "unit": found.unit,
            "work": found.total,
            "predicted_s": found.whole_s,
            "predicted_range_s": found.range_s,
        }
        for number, run in runs.items()
        if (found := run.projection)
    ]


def settle(
    advice: Advice,
    evidence: Evidence,
    partitions: dict[str, Partition],
    args: argparse.Namespace,
    finder: Finder,
) -> list[dict[str, Any]] | None:
    """Probe the options that may be the best. None if nothing was started."""
    stream = sys.stderr if args.json else sys.stdout
    asks = [ask for ask in worth_probing(advice) if ask.partition in (partitions or [None])]
    if not asks:
        print("No probe is needed: every option that may be the best is measured.\n", file=stream)
        return []
    specs = [
        verification_spec(
            evidence,
            ask,
            partitions[ask.partition].cpus if ask.partition else 1,
            args.command,
            finder.settings.store,
        )
        for ask in asks
    ]
    spec = trials.isolated(checked(_as_one(specs, args), args, finder.settings), args)
    plan = make_plan(spec, partitions, finder.settings)
    if not trials.agreed(plan, args, finder.settings.store):
        return None
    journal = Journal.create(finder.settings.store, plan.spec, PROBES).take()
    trials.run_trials(journal, follow.in_order(journal), "repeat this command")
    runs = follow.runs_by_trial(journal, journal.trials, finder)
    journal.mark("finished")
    trials.print_outputs(journal)
    if not (found := projections(journal, runs)):
        raise ProfjobError(f"no probe showed any progress\n{wording.no_progress(journal)}")
    said = Verdict(remark([each[2] for each in found]), notes=wording.failures(journal, runs))
    output.print_verdict(said, [projection_table(found)], stderr=args.json)
    print(file=stream)
    return summary(journal, runs)


def _as_one(specs: list[Spec], args: argparse.Namespace) -> Spec:
    """Merge into one experiment the specs that have the first one's command.

    A run on GPUs may have another command, and is then left out.
    """
    first = specs[0]
    points = [spec.points[0] for spec in specs if spec.command == first.command]
    points = [point for point in points if point.keys() == points[0].keys()]
    given = {"work": args.work, "unit": args.unit, "rate": args.rate}
    wrapper = [*first.wrapper, *(f"--{flag}={text}" for flag, text in given.items() if text)]
    Options([word for word in wrapper if word not in first.wrapper])
    return dataclasses.replace(
        first,
        axes={name: list({point[name]: 0 for point in points}) for name in points[0]},
        points=points,
        max_queued=1 if args.in_place else _MOST_QUEUED,
        mem=max((spec.mem for spec in specs), key=lambda mem: parse_slurm_memory(mem or "") or 0),
        sbatch=[*first.sbatch, *sbatch_options(args.sbatch)],
        srun=args.srun or first.srun,
        wrapper=list({word.partition("=")[0]: word for word in wrapper}.values()),
    )
