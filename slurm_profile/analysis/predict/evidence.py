"""The runs from which a workload is predicted, brought to the same amount of work."""

import functools
import math
import re
import statistics
from dataclasses import dataclass
from typing import NamedTuple

from slurm_profile.analysis.compare.keys import DEVICE, parameters_of, uses_gpu, value_of, varying
from slurm_profile.analysis.plan import parts, sizing
from slurm_profile.analysis.plan.identity import are_apart
from slurm_profile.analysis.predict.curve import Curve
from slurm_profile.errors import ProfjobError
from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.job import Job
from slurm_profile.model.recording import EXCLUSIVE
from slurm_profile.settings.thresholds import Thresholds
from slurm_profile.slurm import states
from slurm_profile.text.units import show_precise
from slurm_profile.text.words import counted, listed, printable

# Times that differ by more than this factor are taken to be of different work.
_OTHER_WORK = 1.2
# A program that keeps its one core less busy than this has no use for a second.
_BUSY_SHARE = 0.6


class Shape(NamedTuple):
    """The nodes, CPUs and GPUs of a whole job. `cpus` counts the usable ones, if known."""

    nodes: int
    cpus: int | None
    gpus: int


class Point(NamedTuple):
    """A run. Its `shape` has only the nodes and the GPUs that it used."""

    partition: str | None
    shape: Shape
    time_s: float
    run: Job


@dataclass(frozen=True)
class Family:
    """A workload's runs on the CPU, or its runs on GPUs. Neither predicts the other.

    `measure` names the field of `Shape` that counts as the size. Cores beyond the `ceiling` stay
    idle. A size above the largest so far is offered only if the program `can_use_more`.
    """

    points: list[Point]
    measure: str
    ceiling: int | None
    can_use_more: bool = True

    def size(self, shape: Shape) -> float:
        size: int = getattr(shape, self.measure)
        return min(size, self.ceiling or size)

    @functools.cached_property
    def curves(self) -> dict[str | None, Curve]:
        return {
            partition: {
                size: [point.time_s for point in same]
                for size, same in grouped(points, lambda point: self.size(point.shape)).items()
            }
            for partition, points in grouped(self.points, lambda point: point.partition).items()
        }


class Planned(NamedTuple):
    """The next request that `show` gives: where, in what shape, and with how much of the rest."""

    partition: str | None
    shape: Shape
    mem_bytes: int | None
    time_s: float | None


@dataclass(frozen=True)
class Evidence:
    """A workload's runs so far.

    `latest` is the run whose work is predicted, and `unfinished` those that did not complete.
    The option in the `planned` place and shape gets that memory and time.
    """

    families: list[Family]
    latest: Job
    work: float | None
    unfinished: list[Job]
    notes: list[str]
    planned: Planned | None = None


def gather(
    runs: list[Job],
    thresholds: Thresholds,
    chosen: dict[str, str] | None = None,
    will_probe: bool = False,
) -> Evidence:
    """Collect the evidence for a prediction from runs of one name, the latest last.

    `chosen` are labels that a run must have. If the caller `will_probe`, a second core stays an
    option even where it is unlikely to help.
    """
    name = printable(runs[0].name)
    for key, value in (chosen or {}).items():
        if not (matching := [run for run in runs if value_of(run, key) == value]):
            values = listed(list({f"`{value_of(run, key)}`": None for run in runs}), 8)
            raise ProfjobError(
                printable(f"no run of `{name}` has {key}={value}") + f"\nThey have {values}."
            )
        runs = matching
    done = [r for r in runs if r.has_result and (r.elapsed_s or (r.rate and not r.projection))]
    if all(run.projection for run in done):
        done = [run._replace(mem_doubt="it was only probed") for run in done]
    if not done and runs[-1].state == states.PROBED:
        raise ProfjobError(
            f"the probes of `{name}` do not tell how long a whole run takes\n"
            "Probe it again, and give its number of steps with `--work`."
        )
    if not done and any(run.has_result for run in runs):
        raise ProfjobError(
            f"the runs of `{name}` took under a second, which is too short to predict from\n"
            "Run it on a larger input."
        )
    if not done:
        raise ProfjobError(
            f"no run of `{name}` has completed, so there is nothing to predict from\n"
            f"`profjob show {printable(runs[-1].label)}` says what to request for one that does."
        )
    notes: list[str] = []
    done = _with_earlier_parts(done, runs, notes)
    latest = done[-1]
    if apart := [run for run in runs if are_apart(run, latest)]:
        key = "stage" if latest.stage else "program"
        notes.append(
            printable(
                f"This is for `{value_of(latest, key)}`, as in the latest run, and leaves out "
                f"{counted(len(apart), 'run')} of other work. `--set {key}=NAME` chooses another."
            )
        )
        runs = [r for r in runs if not are_apart(r, latest)]
        done = [r for r in done if not are_apart(r, latest)]
    alone = [run for run in done if run.parameters.get("sharing", EXCLUSIVE) == EXCLUSIVE]
    points, work = _points(alone or done, thresholds, notes)
    points = _of_one_problem(points, notes, work is not None)
    by_device = grouped(points, lambda point: bool(point.shape.gpus))
    families = [_family(same, will_probe) for same in by_device.values()]
    if work is None and any(map(_mixes_commands, families)):
        notes.append(
            "The runs' commands differ, and are taken to do the same work. "
            "Give another problem a `--name` of its own."
        )
    unfinished = [run for run in runs if run.state not in (states.COMPLETED, states.PROBED)]
    return Evidence(families, points[-1].run, work, unfinished, notes)


def _with_earlier_parts(done: list[Job], runs: list[Job], notes: list[str]) -> list[Job]:
    """The completed runs, each with the time of its attempts and of the runs that it resumed."""
    whole = []
    resumed = []
    for run in done:
        if run.elapsed_s and (earlier_s := parts.earlier_parts_s(run, runs)):
            resumed.append(printable(run.label))
            run = run._replace(elapsed_s=run.elapsed_s + earlier_s)
        whole.append(run)
    if resumed:
        notes.append(
            f"Job {listed(resumed)} went on from earlier attempts or runs, whose time counts too."
        )
    return whole


def shape_of(run: Job, thresholds: Thresholds) -> Shape:
    busy = run.gpu_utilization
    used = uses_gpu(run) and (busy is None or busy >= thresholds.gpu_unused_share)
    nodes = sizing.used_nodes(run)
    share = nodes / (run.nodes or 1)
    cpus = math.ceil(share * (run.usable_cpus or 0))
    return Shape(nodes, cpus or None, math.ceil(share * (run.gpus or 1)) if used else 0)


def _points(
    runs: list[Job], thresholds: Thresholds, notes: list[str]
) -> tuple[list[Point], float | None]:
    """Turn runs into points, and return the amount of work that they are timed for.

    If the runs did different amounts of work, each is timed for the latest run's amount.
    """
    amounts = {run.throughput and run.throughput.amount for run in runs} - {None}
    work = None
    times_s = [run.elapsed_s for run in runs]
    probes = [run for run in runs if run.projection]
    if len(amounts) > 1 or not all(times_s):
        rated = [run for run in runs if run.rate and run.throughput]
        runs = [run for run in rated if run.unit == rated[-1].unit] or runs
    if runs[-1].throughput and (len(amounts) > 1 or not all(times_s)):
        latest = runs[-1]
        work = runs[-1].throughput.amount or (latest.rate or 1) * (latest.elapsed_s or 0) or 1
        times_s = [time_for(run, work) for run in runs]
        shown = f"{show_precise(work, 4)} {printable(latest.unit or 'units')}"
        notes.append(f"Times are for {shown} of work, from each run's rate.")
        for probe in probes:
            if (found := probe.projection) and found.unit == latest.unit:
                runs = [*runs, probe]
                times_s.append(found.start_s + work / found.rate)
    pairs = zip(runs, times_s, strict=True)
    return [Point(r.partition, shape_of(r, thresholds), t, r) for r, t in pairs if t], work


def time_for(run: Job, work: float | None) -> float | None:
    """What the run would have taken for that much work. Its start-up stays the same."""
    if work is None or run.throughput is None:
        return run.elapsed_s
    rate = run.throughput.end_to_end_rate or run.rate
    amount = run.throughput.amount
    if not rate:
        return None
    return work / rate + (max(run.elapsed_s - amount / rate, 0) if amount and run.elapsed_s else 0)


def _of_one_problem(points: list[Point], notes: list[str], by_rate: bool) -> list[Point]:
    """Keep only the points that solve the same problem as the latest run.

    A label that changes the time at the same partition and shape marks another problem or method.
    """
    for key in parameters_of([point.run for point in points]):
        runs = [point.run for point in points]
        if key in (DEVICE, "gpus") or not varying(runs, [key]):
            continue
        places = list(grouped(points, lambda point: point[:2]).values())
        spreads = [_spread(same, key) for same in places if varying([p.run for p in same], [key])]
        value = value_of(runs[-1], key)
        count = len(points)
        if spreads and statistics.median(spreads) > _OTHER_WORK:
            points = [point for point in points if value_of(point.run, key) == value]
            notes.append(
                printable(
                    f"This is for `{key}={value}`, as in the latest run, and leaves out "
                    f"{counted(count - len(points), 'run')}. `--set {key}=VALUE` chooses another."
                )
            )
        elif not (spreads or by_rate or _counts_resources(points, key)):
            notes.append(
                printable(f"The runs also differ in `{key}`, and are taken to do the same work.")
            )
    return points


def _spread(points: list[Point], key: str) -> float:
    by_value = grouped(points, lambda point: value_of(point.run, key)).values()
    times_s = [statistics.median(point.time_s for point in same) for same in by_value]
    return max(times_s) / min(times_s)


def _counts_resources(points: list[Point], key: str) -> bool:
    counts = ((*p.shape, (p.shape.cpus or 0) // p.shape.nodes, p.partition) for p in points)
    return all(
        value_of(p.run, key) in map(str, each) for p, each in zip(points, counts, strict=True)
    )


def _mixes_commands(family: Family) -> bool:
    """Whether the runs' commands differ, apart from numbers.

    Numbers in a command mostly follow the size, or name an output file.
    """
    commands = (point.run.command for point in family.points if point.run.command)
    return len({re.sub(r"\d+", "", command) for command in commands}) > 1


def _family(points: list[Point], will_probe: bool) -> Family:
    if points[0].shape.gpus:
        return Family(points, "gpus", None)
    if not all(point.shape.cpus for point in points):
        return Family(points, "nodes", None)
    most = max(point.shape.cpus or 0 for point in points)
    is_idle = most == 1 and all((p.run.cpu_efficiency or 1) < _BUSY_SHARE for p in points)
    if is_idle and not will_probe:
        return Family(points, "cpus", 1)
    needs = [(sizing.needed_shape(p.run), p.run) for p in points if p.shape.cpus == most]
    ceiling = max(need.cpus // run.request.spare_threads if need else most for need, run in needs)
    # Measured times overrule this: a program may gain from cores that it does not keep busy.
    beyond = [point for point in points if (point.shape.cpus or 0) >= ceiling]
    flat = all(
        _spread(same, "cpus") < _OTHER_WORK
        for same in grouped(beyond, lambda p: p.partition).values()
    )
    can_use_more = will_probe or any(_can_use_more(run) for _, run in needs)
    return Family(
        points, "cpus", ceiling if flat and ceiling <= 0.75 * most else None, can_use_more
    )


def _can_use_more(run: Job) -> bool:
    """Whether a run had work for several cores, and for all that it held. True if unmeasured."""
    if run.cpu_s is None or not run.recorded_s:
        return True
    if sizing.is_held_by_gil(run):
        return False
    wanted = (run.cpu_s + (run.usage.cpu_wait_s or 0)) / run.recorded_s
    if not run.recordings:
        return wanted >= max(_BUSY_SHARE * (run.cores or 1), sizing.SERIAL_CORES[1])
    return wanted >= sizing.SERIAL_CORES[1] and run.cores_needed > 0.75 * (run.cores or 1)
