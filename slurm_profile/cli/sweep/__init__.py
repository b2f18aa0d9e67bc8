"""Run a command with each combination of settings, and compare the runs.

Each is one Slurm job. Without Slurm they run on this computer, one at a time.
After a lost login, the same command goes on where it stopped, as does --resume.
"""

import argparse
import dataclasses
import functools
import os
import sys
from typing import Any

from slurm_profile.analysis.compare.comparison import compare
from slurm_profile.analysis.compare.keys import key_of
from slurm_profile.cli.support import output, probes, trials
from slurm_profile.cli.sweep import options as sweep_options
from slurm_profile.errors import ProfjobError
from slurm_profile.query.jobs.finder import Finder
from slurm_profile.report.render import terminal
from slurm_profile.report.render.json.comparison import comparison_summary
from slurm_profile.report.views.comparison.probes import projection_table
from slurm_profile.report.views.comparison.probes import remark as probe_remark
from slurm_profile.report.views.parts import Columns, Verdict, table_of
from slurm_profile.settings.loading import Settings
from slurm_profile.slurm import states
from slurm_profile.store.layout import safe_name
from slurm_profile.text.units import show_time
from slurm_profile.text.words import counted
from slurm_profile.trials import follow, isolation, launch, sweep_spec, wording
from slurm_profile.trials import journal as journals
from slurm_profile.trials.journal import SWEEP, Journal
from slurm_profile.trials.plan import Plan, make_plan
from slurm_profile.trials.spec import Spec
from slurm_profile.trials.tune import Outcome, Tuner, require_optuna, score_of

EXAMPLES = (
    "profjob sweep --partition small,large --cpus 1,4,16 --time 30 -- ./simulate water.in",
    "profjob sweep --nodes 1..16:x2 --tasks 64 --repeats 3 --budget 500 -- ./simulate water.in",
    "profjob sweep --set block=8..256:8 --env MODE=a,b --tune time --trials 16 -- ./app -b {block}",
    "profjob sweep --tasks 4,16,64 --srun=--mpi=pmix --probe 2m -- lmp -in water.lmp",
    "profjob sweep --resume",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "profjob sweep [OPTIONS] -- COMMAND...\n"
        "       profjob sweep --resume [ID] | --cancel [ID] | --list"
    )
    parser.set_defaults(command=[])
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="the page (default: profjob-NAME.html)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    sweep_options.add_arguments(parser)
    earlier = parser.add_argument_group("earlier sweeps, by id or name")
    add = earlier.add_mutually_exclusive_group().add_argument
    add(
        "--resume", nargs="?", const="last", metavar="ID", help="go on with one, or show its result"
    )
    add("--cancel", nargs="?", const="last", metavar="ID", help="end one, and cancel its jobs")
    add("--list", action="store_true", help="name them")


def run(args: argparse.Namespace) -> None:
    settings, finder = output.open_store()
    if args.list:
        _list(settings, args.json)
    elif args.cancel:
        journal = journals.find(settings.store, args.cancel)
        count = 0 if journal.has("finished") else follow.cancel(journal)
        if args.json:
            output.print_json({"sweep": journal.id, "cancelled_jobs": count})
        else:
            print(f"Sweep {journal.id} has ended, with {counted(count, 'job')} cancelled.")
    elif args.resume and not (args.command and args.resume == "last"):
        journal = journals.find(settings.store, args.resume)
        if journal.kind != SWEEP:
            raise ProfjobError(
                f"{journal.id} is a {journal.kind}\nTo go on with it, repeat its command."
            )
        _finish(journal, None, args, finder)
    else:
        _start(args, finder)


def _start(args: argparse.Namespace, finder: Finder) -> None:
    settings = finder.settings
    partitions = trials.cluster(args.local)
    spec = probes.checked(sweep_spec.spec_of(args, partitions, finder), args, settings)
    spec = trials.isolated(spec, args)
    if spec.tune:
        require_optuna()
    with output.working("Checking the plan"):
        plan = make_plan(spec, partitions or {}, settings)
    sweep_spec.check_limits(plan, args.budget, args.max_jobs)
    output.check_writable(_page_path(args, spec.name))
    journal = None if args.dry_run else journals.unfinished(settings.store, plan.spec, SWEEP)
    if journal and args.time and journal.spec.time_s != spec.time_s:
        journal = None
    if journal is None and trials.agreed(plan, args, settings.store):
        journal = Journal.create(settings.store, plan.spec, SWEEP)
    if journal:
        _finish(journal, plan, args, finder)
    elif args.json:
        linked = isolation.linked_inputs(plan.spec, settings.store)
        output.print_json(wording.plan_summary(plan) | {"linked": linked})


def _finish(journal: Journal, plan: Plan | None, args: argparse.Namespace, finder: Finder) -> None:
    if args.dry_run:
        print(f"Sweep {journal.id} has {wording.progress(journal.load())}.")
        return
    if not (journal.has_named_risks or journal.is_over or _agreed_again(journal, args)):
        return
    spec = journal.take().spec
    settings = finder.settings
    journal.spec = dataclasses.replace(spec, max_queued=args.max_queued or spec.max_queued)
    said = f"begins. Its files are in {journal.folder}"
    if journal.trials:
        said = f"goes on. To start anew, first end it: profjob sweep --cancel {journal.id}"
    if not journal.is_over:
        print(f"Sweep {journal.id} {said}", file=sys.stderr)

    @functools.cache
    def score(number: int) -> float | None:
        run = follow.runs_by_trial(journal, [journal.trials[number - 1]], finder).get(number)
        return run and score_of(run, spec, settings)

    tuner = None
    if spec.tune:
        checked = plan or make_plan(spec, trials.cluster(spec.local) or {}, settings)
        tuner = Tuner(spec, lambda v: not checked.line_of(v).refusal, lambda t: score(t.number))
    if not journal.has("finished"):
        propose = tuner.propose if tuner else follow.in_order(journal)
        trials.run_trials(journal, propose, f"profjob sweep --resume {journal.id}")
    trials.print_outputs(journal)
    outcome = tuner.outcome(journal.trials) if tuner and journal.trials else None
    _conclude(journal, outcome, args, finder)


def _agreed_again(journal: Journal, args: argparse.Namespace) -> bool:
    """Ask for the user's yes to the risks of a sweep that an older profjob began.

    Its plan said nothing of the user's files.
    """
    spec = journal.spec
    journal.spec = isolation.isolated(
        spec, spec.in_place, args.unconfined, args.writable, None, args.copy
    )
    if not (risks := isolation.risks(journal.spec)):
        return True
    print(*risks, sep="\n", file=sys.stderr)
    return trials.says_yes(risks, args)


def _conclude(
    journal: Journal, outcome: Outcome | None, args: argparse.Namespace, finder: Finder
) -> None:
    from slurm_profile.report.render.comparison_page import comparison_page

    spec = journal.spec
    runs = follow.runs_by_trial(journal, journal.trials, finder)
    if not any(run.state == states.COMPLETED or run.projection for run in runs.values()):
        journal.mark("finished")
        if any(run.state == states.PROBED for run in runs.values()):
            raise ProfjobError(f"no probe showed any progress\n{wording.no_progress(journal)}")
        what = (
            "was cancelled"
            if journal.has("cancelled")
            else "has no trial that completed and was recorded"
        )
        raise ProfjobError(f"sweep {journal.id} {what}\nThe trials' output is in {journal.folder}")
    compared = list(runs.values())
    if outcome and (outcome.winner_scores or outcome.start_scores):
        reruns = [trial for trial in journal.trials[outcome.searched :] if trial.number in runs]
        compared = [runs[t.number] for t in sorted(reruns, key=lambda t: t.values != outcome.start)]
    baseline = key_of(compared[0], spec.varied) if outcome and outcome.start_scores else None
    comparison = compare(compared, finder.settings, ",".join(spec.varied) or None, baseline)
    # The sweep knows why its commands differ.
    warnings = wording.failures(journal, runs) + [
        w for w in comparison.warnings if "same workload" not in w
    ]
    projected = probes.projections(journal, runs)
    more = [projection_table(projected)] if projected else []
    if projected:
        warnings.insert(0, probe_remark([each[2] for each in projected]))
    comparison = dataclasses.replace(comparison, warnings=warnings)
    verdict = wording.tuning_verdict(spec, outcome, comparison) if outcome else []
    with output.working("Drawing the page"):
        html = comparison_page(comparison, verdict, [*more, wording.trials_table(journal, runs)])
    path = _page_path(args, spec.name)
    output.write_page(path, html)
    if not journal.has("cancelled"):
        journal.mark("finished")
    if args.json:
        summary = {"sweep": journal.id, "name": spec.name, "page": os.path.abspath(path)}
        found = {"trials": wording.trials_summary(journal), "tuning": _tuning(spec, outcome)}
        found["probes"] = probes.summary(journal, runs)
        output.print_json(summary | found | comparison_summary(comparison))
    elif path != "-":
        output.console().print("", terminal.comparison_screen(comparison, verdict, more), "")
        print(os.path.abspath(path))


def _tuning(spec: Spec, outcome: Outcome | None) -> dict[str, Any] | None:
    if outcome is None:
        return None
    return vars(outcome) | {
        "start": launch.without_secrets(spec, outcome.start),
        "winner": outcome.winner and launch.without_secrets(spec, outcome.winner),
        "gain": outcome.gain,
    }


def _page_path(args: argparse.Namespace, name: str) -> str:
    return str(args.output or f"profjob-{safe_name(name)}.html")


def _list(settings: Settings, as_json: bool) -> None:
    found: list[dict[str, Any]] = [
        {
            "sweep": journal.id,
            "name": journal.spec.name,
            "start_time": journal.start_time,
            "state": next((m for m in ("cancelled", "finished") if journal.has(m)), "unfinished"),
            "submitted": sum(bool(trial.job) for trial in journal.load().trials),
            "jobs": journal.spec.most_jobs,
        }
        for journal in journals.journals(settings.store)
        if journal.kind == SWEEP
    ]
    if as_json:
        output.print_json(found)
        return
    columns: Columns[dict[str, Any]] = {
        "Id": lambda each: each["sweep"],
        "Name": lambda each: each["name"],
        "Started": lambda each: show_time(each["start_time"])[:16],
        "State": lambda each: each["state"],
        "Submitted": lambda each: f"{each['submitted']} of {each['jobs']}",
    }
    table = table_of("The newest first", found, columns)
    output.print_verdict(Verdict(counted(len(found), "sweep")), [table] if found else [])
