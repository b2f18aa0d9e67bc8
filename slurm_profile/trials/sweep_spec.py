"""Check the options of `profjob sweep`, and make an experiment of them."""

import argparse
import dataclasses
import math
import os
import re
import shutil

from slurm_profile.analysis.cost import CORE_HOURS, GPU_HOURS, Cost
from slurm_profile.errors import ProfjobError
from slurm_profile.query.jobs.finder import Finder
from slurm_profile.record.identity import program_name
from slurm_profile.record.wrapper.options import Options
from slurm_profile.slurm.config.partitions import Partition
from slurm_profile.text.units import HOUR_S, parse_count, parse_slurm_memory
from slurm_profile.text.words import listed, printable, storable
from slurm_profile.trials import launch
from slurm_profile.trials.options import duration_s, sbatch_options
from slurm_profile.trials.plan import Plan, check_names
from slurm_profile.trials.spec import RESOURCES, SHARINGS, Spec, parse_values

# Each combination of resources is put to Slurm, before any job is submitted.
_MOST_SIZES = 2000
# A small trial may take this many times as long as the workload's longest run so far.
_SLOWEST = 4


def spec_of(
    args: argparse.Namespace, partitions: dict[str, Partition] | None, finder: Finder
) -> Spec:
    command = _command(args.command, partitions is None)
    axes, variables, weak = _axes(args, command, partitions)
    if bool(args.tune) != bool(args.trials):
        raise ProfjobError("--tune and --trials go together\nFor example: --tune time --trials 30")
    if args.mem and not parse_slurm_memory(args.mem):
        raise ProfjobError(f"--mem needs a size such as 500M or 4G, not `{printable(args.mem)}`")
    name = storable(args.name or program_name(command))
    spec = Spec(
        name=name,
        command=command,
        axes=axes,
        workdir=os.getcwd(),
        local=partitions is None,
        time_s=_limits(args.time, axes, partitions, finder, name),
        variables=variables,
        weak=weak,
        mem=args.mem,
        sbatch=sbatch_options(args.sbatch),
        srun=args.srun,
        wrapper=_wrapper_options(args, axes, weak, command),
        copies=args.copies,
        repeats=args.repeats or (3 if args.tune else 1),
        max_queued=args.max_queued or _usual_queued(args),
        tune=args.tune,
        seed=args.seed,
    )
    if spec.srun and launch.runs_job_script(spec):
        raise ProfjobError(
            "this is a job script, which starts its own tasks, so --srun would reach none of them\n"
            "Put those options on the script's own srun line."
        )
    return _with_trials(spec, args.trials, args.max_jobs)


def check_limits(plan: Plan, budget: str | None, most_jobs: int) -> None:
    if plan.spec.most_jobs > most_jobs:
        raise _too_many(plan.spec.most_jobs, most_jobs)
    if budget is None:
        return
    units = {unit.lower(): unit for unit in (*plan.costs, CORE_HOURS, GPU_HOURS)}
    found = re.fullmatch(r"(\d+\.?\d*(?:e-?\d+)?|\.\d+) ?(.*)", budget, re.ASCII)
    unit = found and (units.get(found[2].lower()) if found[2] else next(iter(plan.costs)))
    if not (found and unit):
        raise ProfjobError(
            f"--budget needs an amount, not `{printable(budget)}`\n"
            f"Its unit can be {listed(list(units.values()))}."
        )
    if (cost := plan.costs.get(unit, 0)) is None:
        raise ProfjobError(
            "without a time limit no budget can be kept\nGive each run one, with --time."
        )
    if cost > float(found[1]):
        raise ProfjobError(
            f"this sweep could cost {Cost(cost, unit)}, which is past the budget of "
            f"{Cost(float(found[1]), unit)}\n"
            "That is if every job runs to its limit. Shorten --time, or try fewer settings."
        )


def _usual_queued(args: argparse.Namespace) -> int:
    if args.in_place:  # Several trials at once would write to the same files.
        return 1
    return 2 if args.tune else 20


def _with_trials(spec: Spec, trials: int | None, most_jobs: int) -> Spec:
    sizes = spec.sizes
    if sizes.combinations > _MOST_SIZES:
        raise ProfjobError(
            f"that is {sizes.combinations:,} combinations of resources, and the most is "
            f"{_MOST_SIZES:,}"
        )
    if trials:
        if spec.weak or not spec.varied or spec.repeats < 2:
            raise ProfjobError(
                "--tune needs something to vary, --repeats of 2 or more, and no --weak"
            )
        return dataclasses.replace(spec, trials=min(trials, spec.combinations))
    # Some may yet be left out, but a grid far past the limit is not worth writing out.
    if (jobs := spec.combinations * spec.repeats) > most_jobs * sizes.combinations:
        raise _too_many(jobs, most_jobs)
    # Settings take turns, so that a busy hour on the cluster does not favour one.
    return dataclasses.replace(spec, points=spec.grid() * spec.repeats)


def _too_many(jobs: int, most_jobs: int) -> ProfjobError:
    return ProfjobError(
        f"this sweep has {jobs:,} jobs, and the most is {most_jobs:,}\n"
        "Try fewer settings, search them with --tune, or raise --max-jobs."
    )


def _command(words: list[str], local: bool) -> list[str]:
    if not words:
        raise ProfjobError(
            "no command after `--`\nFor example: profjob sweep --cpus 1,2,4 -- ./simulate"
        )
    first = os.path.basename(words[0])
    if first in ("srun", "sbatch") or (first == "profjob" and words[1:2] != ["kernel"]):
        raise ProfjobError(
            f"leave `{first}` out of the command: the sweep submits and records it by itself\n"
            "Pass options on with --sbatch=OPTION and --srun=OPTION."
        )
    # A compute node may have programs that this host lacks, but it has the same files.
    if (
        (local or words[0].startswith("."))
        and not launch.placeholders(words[:1])
        and not shutil.which(words[0])
    ):
        raise ProfjobError(f"`{printable(words[0])}` is not a program that you can run here")
    return words


def _axes(
    args: argparse.Namespace, command: list[str], partitions: dict[str, Partition] | None
) -> tuple[dict[str, list[str]], list[str], str | None]:
    """The values of each axis, the names of the variables, and that of the weak parameter."""
    axes = {
        n: parse_values(",".join(texts), f"--{n}") for n in RESOURCES if (texts := getattr(args, n))
    }
    if "sharing" in axes:
        axes.setdefault("gpus", ["1"])
    _check_resources(axes, partitions)
    if partitions is not None and "partition" not in axes:
        axes = {"partition": [_default_partition(partitions)]} | axes
    variables = []
    weak = None
    used = launch.placeholders([*command, args.work or ""])
    for flag, texts in (
        ("--set", args.set),
        ("--env", args.env),
        ("--weak", filter(None, [args.weak])),
    ):
        for text in texts or []:
            name, equals, values = text.partition("=")
            if not (equals and re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)):
                raise ProfjobError(
                    f"{flag} needs a name and its values, as in size=10, not `{printable(text)}`"
                )
            if name in (*axes, *RESOURCES, "trial"):
                raise ProfjobError(f"{flag}: the name `{name}` is taken\nChoose another.")
            if flag != "--env" and name not in used:
                raise ProfjobError(
                    f"the command has no {{{name}}}\n"
                    "Put that where the value goes, or use --env for a variable."
                )
            axes[name] = parse_values(values, f"{flag} {name}")
            if flag == "--env":
                variables.append(name)
            weak = name if flag == "--weak" else weak
    if weak and not _is_one_amount(axes[weak]):
        raise ProfjobError("--weak needs one number, as in --weak cells=1000")
    return axes, variables, weak


def _default_partition(partitions: dict[str, Partition]) -> str:
    default = os.environ.get("SBATCH_PARTITION", "").partition(",")[0]
    default = default or next((p.name for p in partitions.values() if p.is_default), "")
    if default not in partitions:
        raise ProfjobError(
            f"name a partition, with --partition\nThis cluster has {listed(list(partitions), 20)}."
        )
    return default


def _is_one_amount(values: list[str]) -> bool:
    """Whether a list holds just one plain number above 0."""
    is_number = len(values) == 1 and re.fullmatch(r"\d{1,15}(\.\d+)?", values[0])
    return bool(is_number) and float(values[0]) > 0


def _check_resources(axes: dict[str, list[str]], partitions: dict[str, Partition] | None) -> None:
    for name, values in axes.items():
        for value in values:
            count = parse_count(value.rpartition(":")[2] if name == "gpus" else value)
            if name == "sharing" and value not in SHARINGS:
                raise ProfjobError(
                    f"--sharing can be {listed(list(SHARINGS))}, not `{printable(value)}`"
                )
            if name not in ("partition", "sharing") and not (count or (name, count) == ("gpus", 0)):
                raise ProfjobError(f"--{name} needs whole numbers, not `{printable(value)}`")
    if partitions is not None:
        check_names(axes.get("partition", []), partitions)
    elif "partition" in axes:
        raise ProfjobError(
            f"unknown partition `{printable(axes['partition'][0])}`\n"
            "Without Slurm the sweep runs on this computer: leave out --partition."
        )
    elif needs := next(
        (name for name in ("nodes", "tasks") if axes.get(name, ["1"]) != ["1"]), None
    ):
        raise ProfjobError(f"--{needs} needs Slurm, and this sweep would run on this computer")


def _limits(
    text: str | None,
    axes: dict[str, list[str]],
    partitions: dict[str, Partition] | None,
    finder: Finder,
    name: str,
) -> dict[str, float]:
    if text:
        return dict.fromkeys(axes.get("partition", [""]), duration_s(text, "--time"))
    if partitions is None:
        return {}
    longest_s = max((job.elapsed_s or 0 for job in finder.recent(20, name)), default=0)
    limit_s = HOUR_S * max(math.ceil(_SLOWEST * longest_s / HOUR_S), 1)
    return {
        each: min(limit_s, partitions[each].max_time_s or limit_s) for each in axes["partition"]
    }


def _wrapper_options(
    args: argparse.Namespace, axes: dict[str, list[str]], weak: str | None, command: list[str]
) -> list[str]:
    given = {"work": args.work, "unit": args.unit, "rate": args.rate}
    if not (args.work or args.rate or "kernel" in command[1:4]):
        if weak:
            given |= {"work": f"{{{weak}}}", "unit": args.unit or weak}
        elif "sharing" in axes:  # Two copies do twice the work.
            given |= {"work": "1", "unit": args.unit or "runs"}
    options = [f"--{flag}={value}" for flag, value in given.items() if value]
    # Check the options now: the wrapper would refuse a bad one only once each job had started.
    names = launch.placeholders([given["work"] or ""])
    for value in axes.get(min(names), ["1"]) if names else [given["work"]]:
        Options([f"--{flag}={text}" for flag, text in (given | {"work": value}).items() if text])
    return options
