"""Every way to run a workload that can be predicted, with its time, cost and energy."""

import contextlib
import math
from dataclasses import dataclass, field, replace

from slurm_profile.analysis.compare.groups import median
from slurm_profile.analysis.compare.keys import varying
from slurm_profile.analysis.cost import CORE_HOURS, GPU_HOURS, hourly_price
from slurm_profile.analysis.plan import sizing
from slurm_profile.analysis.predict import curve, shapes
from slurm_profile.analysis.predict.curve import Estimate
from slurm_profile.analysis.predict.evidence import Evidence, Family, Planned, Shape, gather
from slurm_profile.analysis.predict.shapes import Ask
from slurm_profile.analysis.predict.shares import fixed_share
from slurm_profile.analysis.predict.transfer import Bridges
from slurm_profile.errors import ProfjobError
from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.calibration import THIS_COMPUTER, Calibration
from slurm_profile.model.job import Job
from slurm_profile.settings.loading import Settings
from slurm_profile.slurm import states
from slurm_profile.slurm.config.partitions import Partition
from slurm_profile.text.units import HOUR_S

MEASURED = "measured"
SCALED = "scaling"
ONE_NODE = "one_node"
PROBED = "probe"
NODE_HOURS = "node-hours"
NOTHING_KNOWN = "nothing tells how fast the workload would be there"
# The doubt that is added to a run on several nodes, if all earlier runs had one.
_NETWORK_DOUBT = 0.15


@dataclass(frozen=True)
class Option:
    """One way to run a workload.

    `basis` names what the prediction rests on, and `runs` counts the runs with exactly this
    setting.
    """

    ask: Ask
    shape: Shape
    time: Estimate
    basis: tuple[str, ...]
    runs: int
    watts: float | None
    hourly: float | None = None
    wait_s: float | None = None

    @property
    def cost(self) -> float | None:
        return self.hourly and self.hourly * self.time.value / HOUR_S

    @property
    def energy_j(self) -> float | None:
        return self.watts and self.watts * self.time.value


@dataclass(frozen=True)
class Outlook:
    """The predicted options on all partitions.

    `left_out` says why a partition has no option. `untried` has the runs that would give such
    partitions one.
    """

    options: list[Option]
    cost_unit: str
    left_out: dict[str, str] = field(default_factory=dict)
    untried: list[Ask] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Cluster:
    """What is known of the partitions.

    `limits` are Slurm's, if it could be asked. `node_cpus` is the most seen on a node.
    """

    limits: dict[str, Partition]
    node_cpus: dict[str | None, int | None]
    bridges: Bridges
    settings: Settings
    threads: dict[str | None, int] = field(default_factory=dict)

    def threads_on(self, name: str | None) -> int:
        """How many of a partition's CPUs make a core."""
        limit = self.limits.get(name or "")
        known = limit.threads_per_core if limit and limit.kinds else self.threads.get(name, 1)
        return self.settings.threads_per_core.get(name or "", known)


def cluster_of(
    own: list[Job],
    others: list[Job],
    limits: dict[str, Partition],
    calibration: Calibration,
    settings: Settings,
) -> Cluster:
    """Collect what is known of the partitions.

    `own` are the workload's runs and `others` those of other workloads, each with the latest last.
    """
    node_cpus: dict[str | None, int | None] = {}
    placed = [*own, *(run for run in others if run.partition)]
    for name, runs in grouped(placed, lambda run: run.partition).items():
        sizes = [math.ceil(run.cpus / (run.nodes or 1)) for run in runs if run.cpus]
        node_cpus[name] = (
            max([*sizes, *(sizing.node_fact(run, "cpus") or 0 for run in runs)]) or None
        )
    for name, rates in calibration.items():
        if name != THIS_COMPUTER and name not in node_cpus:
            node_cpus[name] = int(rates.cpus or 0) or None
    families = []
    for runs in grouped(others, lambda run: run.name).values():
        if varying(runs, ["partition"]):
            with contextlib.suppress(ProfjobError):  # No run of that name has completed.
                families += gather(runs, settings.thresholds).families
    threads = {run.partition: run.threads_per_core for run in placed}
    return Cluster(limits, node_cpus, Bridges(calibration, families), settings, threads)


def predict_all(
    evidence: Evidence, cluster: Cluster, only: list[str] | None, nodes: int | None
) -> Outlook:
    """Predict every option, limited to the partitions in `only` and to `nodes` if given."""
    ran_on = [point.partition for family in evidence.families for point in family.points]
    names: list[str | None] = [*only] if only else [*ran_on, *cluster.limits, *cluster.node_cpus]
    options: list[Option] = []
    left_out = {}
    untried = []
    for name in dict.fromkeys(names):
        limit = cluster.limits.get(name or "")
        # Sites keep their GPU nodes for jobs that use them.
        unwelcome = limit and limit.gpus and not (only or nodes or name in ran_on)
        found: list[Option | str] = []
        for family in evidence.families:
            if unwelcome and family.measure != "gpus":
                found.append("it is for GPU jobs, and this workload has not used a GPU")
            else:
                found += _on_partition(evidence, family, name, nodes, cluster)
        usable = [each for each in found if isinstance(each, Option)]
        options += usable
        if not usable and name and (limit or only):
            reasons = [each for each in found if isinstance(each, str)]
            left_out[name] = NOTHING_KNOWN if NOTHING_KNOWN in reasons else reasons[0]
        if name and left_out.get(name) == NOTHING_KNOWN:
            untried += _first_run(evidence, name, limit)
    unit, rates = _hourly(options, cluster)
    priced = [replace(option, hourly=rate) for option, rate in zip(options, rates, strict=True)]
    return Outlook(priced, unit, left_out, untried)


def _on_partition(
    evidence: Evidence, family: Family, name: str | None, nodes: int | None, cluster: Cluster
) -> list[Option | str]:
    """An option for each size, or why there is none."""
    curves = family.curves
    limit = cluster.limits.get(name or "")
    if limit and family.measure == "gpus" and not limit.gpus:
        return ["it has no GPUs"]
    sources = [name] if name in curves else sorted(curves, key=lambda each: -len(curves[each]))
    linked = [s for s in sources if s == name or _linked(family, s, name, cluster.bridges)]
    if not linked:
        return [NOTHING_KNOWN]
    node_cpus = max(kind.cpus for kind in limit.kinds) if limit and limit.kinds else None
    node_cpus = node_cpus or cluster.node_cpus.get(name)
    if node_cpus and (used := shapes.used_threads(family)):
        node_cpus = node_cpus * used // max(cluster.threads_on(name), used)
    wanted = shapes.shapes_on(family, linked[0], node_cpus)
    if limit and not nodes and all(shape.nodes < limit.min_nodes for shape in wanted):
        nodes = limit.min_nodes
    if nodes:
        wanted = [shape for shape in wanted if shape.nodes == nodes]
        wanted = wanted or [shapes.shape_at_nodes(family, linked[0], nodes, node_cpus)]
    found: list[Option | str] = []
    for shape in wanted:
        option = _option(evidence, family, name, shape, linked, cluster.bridges)
        ask = option.ask
        if refusal := ask.refusal(limit, option.time.value):
            found.append(f"it {refusal}")
        elif limit and limit.max_time_s and (ask.time_s or 0) > limit.max_time_s:
            found.append(replace(option, ask=ask._replace(time_s=limit.max_time_s)))
        else:
            found.append(option)
    return found or ["none of its sizes fits there"]


def _linked(family: Family, source: str | None, target: str | None, bridges: Bridges) -> bool:
    known = next(point for point in family.points if point.partition == source)
    return bridges.factor(family, known, target, known.shape) is not None


def _option(
    evidence: Evidence,
    family: Family,
    name: str | None,
    shape: Shape,
    sources: list[str | None],
    bridges: Bridges,
) -> Option:
    curves = family.curves
    used = shape
    lone = shape.nodes > 1 and not shapes.spans_nodes(family)
    if lone:  # The workload would use only the first node.
        used = Shape(1, shape.cpus and shape.cpus // shape.nodes, shape.gpus // shape.nodes)
    same = [p.time_s for p in family.points if (p.partition, p.shape) == (name, shape)]
    guesses: list[tuple[Estimate, tuple[str, ...]]] = []
    for source in sources:
        others = [each for partition, each in curves.items() if partition != source]
        fixed = fixed_share(shapes.nearest(family, source, used).run) if not used.gpus else None
        time = curve.predict(curves[source], family.size(used), others, fixed)
        if used.nodes > 1 and all(point.shape.nodes == 1 for point in family.points):
            time = time.times(Estimate(1, _NETWORK_DOUBT))
        if source == name and lone:
            guesses.append((time, (ONE_NODE,)))
        elif source == name:
            guesses.append((time, (MEASURED if same else SCALED,)))
        elif factor := bridges.factor(family, shapes.nearest(family, source, used), name, used):
            guesses.append((time.times(factor.estimate), factor.sources))
    time, basis = min(guesses, key=lambda guess: guess[0].doubt)
    # Use only the runs of this very shape, since another layout of the same size may differ.
    if same and not family.ceiling:
        time = curve.measured(same, curve.noise_of(list(curves.values())))
    probes = [p.run.projection for p in family.points if (p.partition, p.shape) == (name, shape)]
    if probes and all(probes):
        doubt = min(each.doubt for each in probes if each)
        time = time._replace(doubt=max(time.doubt, doubt))
        basis = (PROBED,)
    ran_out_s = [
        run.allocated_s
        for run in evidence.unfinished
        if run.state == states.TIMEOUT
        and (run.partition, run.nodes, run.usable_cpus) == (name, *shape[:2])
    ]
    if ran_out_s and not same:
        time = time._replace(value=max(time.value, *ran_out_s))
    ask = shapes.ask_for(family, name, shape, evidence.unfinished)
    longest_s = max(time.range[1], *same, *ran_out_s, 0)
    limit_s = sizing.with_time_headroom(longest_s, family.points[-1].run)
    own = [point for point in family.points if point.partition == name]
    each_w = median(
        p.run.energy_j / p.run.elapsed_s / getattr(p.shape, family.measure)
        for p in own
        if p.run.energy_j and p.run.elapsed_s
    )
    watts = each_w and each_w * getattr(shape, family.measure)
    ask = _as_planned(ask._replace(time_s=limit_s), shape, evidence.planned)
    return Option(ask, shape, time, basis, len(same), watts)


def _as_planned(ask: Ask, shape: Shape, planned: Planned | None) -> Ask:
    if planned is None or (planned.partition, planned.shape) != (ask.partition, shape):
        return ask
    return ask._replace(
        mem_bytes=planned.mem_bytes or ask.mem_bytes, time_s=planned.time_s or ask.time_s
    )


def _first_run(evidence: Evidence, name: str, limit: Partition | None) -> list[Ask]:
    """The request for a first run on a partition: the cheapest run so far that fits there."""
    asks = []
    for family in evidence.families:
        for point in family.points:
            shape = (
                point.shape._replace(cpus=int(family.size(point.shape)))
                if family.ceiling
                else point.shape
            )
            ask = shapes.ask_for(family, name, shape, evidence.unfinished)
            time_s = sizing.with_time_headroom(2 * point.time_s, point.run)
            ask = ask._replace(time_s=min(time_s, (limit and limit.max_time_s) or math.inf))
            if not ask.refusal(limit, point.time_s):
                asks.append((point.time_s * getattr(shape, family.measure), ask))
    return [min(asks, key=lambda pair: pair[0])[1]] if asks else []


def _hourly(options: list[Option], cluster: Cluster) -> tuple[str, list[float | None]]:
    """Return a unit in which all options can be priced, and what an hour of each costs."""
    held = []
    for option in options:
        limit = cluster.limits.get(option.ask.partition or "")
        shape = option.shape
        whole = limit and (limit.whole_nodes or shape.cpus is None)
        threads = cluster.threads_on(option.ask.partition)
        used = min(option.ask.used_threads or threads, threads)
        cores = shape.cpus and math.ceil(shape.cpus / shape.nodes / used) * shape.nodes
        if threads == 1:
            cores = shape.cpus
        most_bytes = limit.max_mem_per_cpu_bytes if limit else None
        if cores and most_bytes and option.ask.mem_bytes:  # Slurm adds CPUs until the memory fits.
            cores = max(cores, math.ceil(option.ask.mem_bytes / most_bytes / used) * shape.nodes)
        held.append(
            shape._replace(cpus=limit.cpus // threads * shape.nodes if limit and whole else cores)
        )
    prices = [cluster.settings.prices.get(option.ask.partition or "") for option in options]
    money: list[float | None] = []
    for price, shape, option in zip(prices, held, options, strict=True):
        mem_bytes = option.ask.mem_bytes and option.ask.mem_bytes * shape.nodes
        money.append(hourly_price(price, *shape, mem_bytes) if price else None)
    own = [
        amount
        for amount, option in zip(money, options, strict=True)
        if option.basis[0] in (MEASURED, SCALED, ONE_NODE, PROBED)
    ]
    if options and None not in (own or money):
        return cluster.settings.currency, list(money)
    if held and all(shape.gpus for shape in held):
        return GPU_HOURS, [shape.gpus for shape in held]
    if all(shape.cpus for shape in held):
        return CORE_HOURS, [shape.cpus for shape in held]
    return NODE_HOURS, [shape.nodes for shape in held]
