"""`profjob advise --verify`: run the best option, and set the outcome beside the prediction."""

import argparse
import dataclasses
import sys
from typing import Any

from slurm_profile.analysis.predict.choice import Advice
from slurm_profile.analysis.predict.evidence import Evidence, time_for
from slurm_profile.cli.support import output, trials
from slurm_profile.errors import ProfjobError
from slurm_profile.query.jobs.finder import Finder
from slurm_profile.report.views.comparison import advice as advice_view
from slurm_profile.report.views.parts import Table, Verdict
from slurm_profile.slurm import states
from slurm_profile.slurm.config.partitions import Partition
from slurm_profile.text.amounts import scale_for
from slurm_profile.text.units import HOUR_S, show_duration
from slurm_profile.trials import follow, wording
from slurm_profile.trials.journal import VERIFICATION, Journal
from slurm_profile.trials.orders import outputs_of, refusals_of
from slurm_profile.trials.plan import make_plan
from slurm_profile.trials.verification import verification_spec


def verify(
    advice: Advice,
    evidence: Evidence,
    partitions: dict[str, Partition],
    args: argparse.Namespace,
    finder: Finder,
) -> dict[str, Any] | None:
    """Run the best option that can be run from here, and return the outcome for JSON."""
    settings = finder.settings
    option = next((o for o in advice.options if o.ask.partition in (partitions or [None])), None)
    if option is None:
        where = "on this cluster" if partitions else "that can run without Slurm"
        raise ProfjobError(f"--verify has no option {where}")
    node_cpus = partitions[option.ask.partition].cpus if option.ask.partition else 1
    spec = verification_spec(evidence, option.ask, node_cpus, args.command, settings.store)
    spec = dataclasses.replace(
        spec, sbatch=[*spec.sbatch, *args.sbatch], srun=args.srun or spec.srun
    )
    plan = make_plan(trials.isolated(spec, args), partitions, settings)
    print(file=sys.stderr if args.json else sys.stdout)
    if not trials.agreed(plan, args, settings.store):
        return None
    journal = Journal.create(settings.store, plan.spec, VERIFICATION).take()
    trials.run_trials(
        journal, follow.in_order(journal), "`profjob list` shows its job, once that has started"
    )
    run = follow.runs_by_trial(journal, journal.trials, finder).get(1)
    journal.mark("finished")
    trials.print_outputs(journal)
    time_s = time_for(run, evidence.work) if run and run.state == states.COMPLETED else None
    if not (run and time_s):
        state = journal.trials[0].state if journal.trials else states.CANCELLED
        raise ProfjobError(
            f"the run that was to check it is {state}, and gave no time\n"
            f"Its output is in {journal.folder}"
        )
    low, high = option.time.range
    cost = option.hourly and option.hourly * time_s / HOUR_S
    if not args.json:
        scale = scale_for(cost, advice.cost_unit, "runs")
        rows = [
            ["Time", advice_view.show_time(option), show_duration(time_s)],
            ["Queue wait", show_duration(option.wait_s), show_duration(run.queue_wait_s)],
            [scale.heading, scale.cell(option.cost), scale.cell(cost)],
        ]
        title = f"Job {run.label}, with {advice_view.place(option.ask)}"
        table = Table(title, ["", "Predicted", "Measured"], rows)
        print()
        notes = wording.failures(journal, {1: run})
        output.print_verdict(Verdict(advice_view.outcome(option, time_s), notes=notes), [table])
    return {
        "job": run.label,
        "sbatch": " ".join(option.ask.options),
        "predicted_s": option.time.value,
        "predicted_range_s": [low, high],
        "elapsed_s": time_s,
        "within_range": low <= time_s <= high,
        "queue_wait_s": run.queue_wait_s,
        "cost": cost,
        "folder": outputs_of(journal, journal.trials[0]),
        "refusals": refusals_of(journal, journal.trials[0]),
    }
