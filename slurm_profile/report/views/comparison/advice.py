"""Advice in words, and as a table."""

import shlex

from slurm_profile.analysis.cost import Cost
from slurm_profile.analysis.plan.form import rivals
from slurm_profile.analysis.predict import choice, options, transfer
from slurm_profile.analysis.predict.choice import Advice, meets, result_s
from slurm_profile.analysis.predict.options import Option
from slurm_profile.analysis.predict.shapes import Ask
from slurm_profile.report.views.parts import Columns, Table, Verdict, request_remark, table_of
from slurm_profile.text.amounts import scale_for
from slurm_profile.text.units import (
    UNKNOWN,
    show_count,
    show_duration,
    show_energy,
    show_percent,
)
from slurm_profile.text.words import counted, listed, printable

_MOST_ROWS = 15
_BASES = {
    options.SCALED: "its other sizes",
    options.ONE_NODE: "its use of one node",
    options.PROBED: "a probe",
    transfer.CALIBRATION: "calibration",
    transfer.OTHER_WORKLOADS: "other workloads",
}
_GOALS = {
    choice.TIME: "the soonest result",
    choice.COST: "the lowest cost",
    choice.ENERGY: "the least energy",
}
_REASONS = {
    choice.UNTRIED: (
        "It has not run on {partition}. To learn how it does there, run `profjob calibrate`, or try"
    ),
    choice.CONTENDER: "The cheapest run that would settle it is",
    choice.REPEAT: "The best are too close for single runs to tell. The cheapest one to repeat is",
}


def place(ask: Ask) -> str:
    """A request in words, such as `2 nodes and 64 CPUs on large`."""
    cpus = ask.cpus and ask.cpus * (ask.tasks or 1) * ask.nodes
    parts = []
    if ask.nodes > 1 or not cpus:
        parts.append(counted(ask.nodes, "node"))
    parts += [counted(n, noun) for n, noun in ((cpus, "CPU"), (ask.gpus * ask.nodes, "GPU")) if n]
    return listed(parts) + (f" on {printable(ask.partition)}" if ask.partition else "")


def verdict_of(advice: Advice) -> Verdict:
    return Verdict(headline(advice), paragraphs=evidence(advice), notes=advice.notes)


def headline(advice: Advice) -> str:
    if not advice.options:
        return f"Nothing can be predicted there for {printable(advice.name)}."
    best = advice.options[0]
    if not meets(best, advice.deadline_s):
        return (
            f"No option is sure to finish within {show_duration(advice.deadline_s)}. The soonest "
            f"is {place(best.ask)}."
        )
    within = f" within {show_duration(advice.deadline_s)}" if advice.deadline_s else ""
    return (
        f"For {_GOALS[advice.goal]}{within}, run {printable(advice.name)} with {place(best.ask)}."
    )


def evidence(advice: Advice) -> list[str]:
    if not advice.options:
        return []
    best = advice.options[0]
    wait = f", after a wait of up to {show_duration(best.wait_s)}" if best.wait_s else ""
    cost = f", and cost {Cost(best.cost, advice.cost_unit)}" if best.cost else ""
    lines = [f"It should take {show_time(best)}{wait}{cost}. This rests on {_basis(best)}."]
    if (cheaper := advice.cheaper) and cheaper.cost and best.cost:
        longer = show_percent(result_s(cheaper) / result_s(best) - 1)
        less = show_percent(1 - cheaper.cost / best.cost)
        queue = " with the wait" if best.wait_s or cheaper.wait_s else ""
        lines.append(
            f"With {place(cheaper.ask)} it would take {longer} longer{queue}, and cost {less} less."
        )
    return lines


def show_time(option: Option) -> str:
    low, high = map(show_duration, option.time.range)
    return f"{show_duration(option.time.value)} (80% range: {low} to {high})"


def table(advice: Advice) -> Table:
    def in_time(option: Option) -> str:
        if not advice.deadline_s:
            return "–"
        return "yes" if meets(option, advice.deadline_s) else "no"

    more = len(advice.options) - _MOST_ROWS
    least = min(filter(None, (option.cost for option in advice.options)), default=None)
    scale = scale_for(least, advice.cost_unit, "runs")
    columns: Columns[Option] = {
        "Partition": lambda o: o.ask.partition or "–",
        "Nodes": lambda o: show_count(o.shape.nodes),
        "CPUs": lambda o: show_count(o.shape.cpus),
        "GPUs": lambda o: show_count(o.shape.gpus) if o.shape.gpus else "–",
        "Time": lambda o: show_duration(o.time.value),
        "80% range": lambda o: " – ".join(map(show_duration, o.time.range)),
        "Queue wait": lambda o: "none" if o.wait_s == 0 else show_duration(o.wait_s),
        scale.heading: lambda o: scale.cell(o.cost),
        "Energy": lambda o: show_energy(o.energy_j),
        "In time": in_time,
        "From": _basis,
    }
    remark = f"`--json` lists {more:,} more." if more > 0 else ""
    shown = advice.options[:_MOST_ROWS]
    return table_of("Options, the best first", shown, columns, remark, {UNKNOWN, "–"})


def closing(advice: Advice) -> list[str]:
    """The request, what was left out, and what to run next."""
    lines = []
    if advice.options:
        wanted = advice.options[0].ask.options
        others = rivals([each[2:].partition("=")[0] for each in wanted])
        others = [f"--{name}" for name in others if advice.options[0].ask.gpus or "gpu" not in name]
        lines += ["For the job script:", *(f"  #SBATCH {each}" for each in wanted)]
        if others:
            lines.append(request_remark([], others))
        lines.append("")
    lines += [f"Partition {name} is left out: {why}." for name, why in advice.left_out.items()]
    if step := advice.next_run:
        cost = f", for about {Cost(step.cost, advice.cost_unit)}" if step.cost else ""
        reason = _REASONS[step.reason].format(partition=step.ask.partition)
        lines += [f"{reason} {place(step.ask)}{cost}:", f"  {' '.join(step.ask.options)}"]
    return [printable(line) for line in lines]


def how_to_verify(advice: Advice) -> str:
    command = printable(f"profjob advise {shlex.quote(advice.name)}")
    verify = f"To check the best with a real run: {command} --verify"
    if not choice.worth_probing(advice):
        return verify
    return f"To try the open options for two minutes each: {command} --probe 2m\n{verify}"


def outcome(option: Option, time_s: float) -> str:
    low, high = option.time.range
    if low <= time_s <= high:
        where = "within"
    elif time_s < low:
        where = "below"
    else:
        where = "above"
    error = time_s / option.time.value - 1
    return (
        f"It took {show_duration(time_s)}: {show_percent(abs(error))} "
        f"{'more' if error > 0 else 'less'} "
        f"than predicted, and {where} the range."
    )


def _basis(option: Option) -> str:
    return listed([_BASES.get(basis) or counted(option.runs, "run") for basis in option.basis])
