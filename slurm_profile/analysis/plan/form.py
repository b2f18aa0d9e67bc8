"""Put advice in the form in which the job asked, since sbatch refuses a mix of two forms.

The planner speaks of `nodes`, `ntasks`, `cpus-per-task`, `gpus`, `mem` (on a node) and `time`.
"""

import math
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from slurm_profile.model.job import Job
from slurm_profile.text.durations import parse_time_limit
from slurm_profile.text.units import parse_count, parse_slurm_memory, slurm_memory
from slurm_profile.text.words import listed

Options = Mapping[str, str]

ORDER = ("nodes", "ntasks", "cpus-per-task", "gpus", "mem", "time")
# The ways to ask for one thing. sbatch takes only one of each.
MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")
CPUS = ("cpus-per-task", "cpus-per-gpu")
GPUS = ("gpus", "gres", "gpus-per-node", "gpus-per-task", "gpus-per-socket")
TASKS = ("ntasks", "ntasks-per-node", "ntasks-per-gpu")
_SHAPE = frozenset(ORDER[:4])
# A job whose peak is above this share of its memory has none to spare.
_TIGHT_SHARE = 0.8
_IN_GRES = re.compile(r"(^|,)((?:gres[:/])?gpu(?::(?!\d+(?:,|$))[^:,]+)?)(?::\d+)?(?=,|$)")


class Line(NamedTuple):
    """An option to set, or to remove if `value` is None. `causes` are the changes that need it."""

    name: str
    value: str | None
    causes: frozenset[str] = frozenset()


class Size(NamedTuple):
    nodes: int
    tasks: int
    cpus_per_task: int
    gpus: int


def recorded_form(job: Job) -> dict[str, str]:
    """The options in which the job asked for its resources.

    `ntasks` is among them if it is known: Slurm does not say whether it was written or followed
    from the rest.
    """
    words = (word.partition("=") for word in (job.request.form or "").split())
    tasks = {"ntasks": str(job.request.tasks or 1)} if has_known_layout(job) else {}
    return tasks | {name: value for name, _, value in words}


def has_known_layout(job: Job) -> bool:
    """Whether its tasks are known. Accounting has only those that its steps started."""
    return bool(job.request.cpus_per_task) or (job.request.tasks or 1) >= (job.nodes or 1)


def cpus_for(job: Job, node_tasks: int, cpus_per_task: int) -> int:
    """The CPUs that Slurm gives on one node for that request, rounded up to whole cores."""
    threads = job.threads_per_core
    return math.ceil(node_tasks * cpus_per_task * job.request.spare_threads / threads) * threads


def asked_cpus(job: Job) -> int:
    """The most CPUs that the job's tasks and CPUs per task add up to."""
    now = present_size(job)
    return now.nodes * cpus_for(
        job, math.ceil(now.tasks / now.nodes), job.request.cpus_per_task or 1
    )


def translated(job: Job, changes: Options, kept: Options, form: Options) -> list[Line]:
    """The lines that make the `changes`, in a request of that `form`, and repeat what is `kept`."""
    now = present_size(job)
    new = changed_size(job, changes)
    shape = _SHAPE.intersection(changes)
    gpus = _gpus(now, new, changes, kept, form)
    if changes.get("gpus") == "0":
        gpus = _without_gpus(form)
    lines = [
        *_nodes(now, new, form),
        *_tasks(now, new, changes, form),
        *_cpus(new, changes, kept, form),
        *gpus,
        *_memory(job, now, new, changes, kept, form),
    ]
    if (
        shape - {"gpus"}
        and new.nodes == now.nodes
        and _node_cpus(job, new) * new.nodes < (job.cpus or 0)
    ):
        lines += [Line(name, None, shape) for name in ("exclusive", "mincpus") if name in form]
    if limit := changes.get("time") or kept.get("time"):
        lines.append(Line("time", limit, frozenset({"time"} & changes.keys())))
        if _limit_s(form.get("time-min", "")) > _limit_s(limit):
            lines.append(Line("time-min", None, frozenset({"time"})))
    return lines


def _limit_s(text: str) -> float:
    return parse_time_limit(text) or 0


def flags_for(job: Job, own: Options, every: Options | None = None) -> str:
    """Put one finding's changes (`own`) into words, given the changes of `every` finding."""
    asked = recorded_form(job)
    lines = translated(job, {**(every or {}), **own}, {}, asked)
    causes = set(own)
    # A figure per CPU or per GPU holds only together with the changes that led to it.
    for line in lines:
        if line.name in MEMORY[1:] + CPUS[1:] and line.causes & causes:
            causes |= line.causes
    lines = [line for line in lines if line.causes & causes and _matters(line, job)]
    # Slurm does not say whether the job asked for the site's default itself.
    unsure = job.request.form is not None and asked.keys().isdisjoint(MEMORY)
    unsure = unsure and any(line.name == "mem" for line in lines)
    if unsure:
        return _in_words(lines) + " in place of any `--mem-per-cpu`"
    return _in_words(lines)


def _matters(line: Line, job: Job) -> bool:
    """Whether a line is worth naming.

    A `--mem` that only keeps the site's default is not, if the job's peak fits without it.
    """
    if line.name != "mem" or "mem" in line.causes:
        return True
    least_bytes = (job.node_limit_bytes or 0) * (job.nodes or 1) / (job.cpus or 1)
    return job.request.form is not None and 1.25 * (job.node_peak_bytes or math.inf) > least_bytes


def _in_words(lines: list[Line]) -> str:
    """Write lines as a phrase, such as "`--ntasks=1` without `--exclusive`"."""
    flags = " ".join(f"--{line.name}={line.value}" for line in lines if line.value)
    gone = [f"`--{line.name}`" for line in lines if line.value is None]
    if not flags:
        return f"the same without {listed(gone)}"
    return f"`{flags}`" + (f" without {listed(gone)}" if gone else "")


def rivals(names: list[str]) -> list[str]:
    """The options that sbatch refuses beside those in `names`, or that would undo them."""
    groups = (group for group in (TASKS, CPUS, GPUS, MEMORY) if set(group) & set(names))
    return [name for group in groups for name in group if name not in names]


def present_size(job: Job) -> Size:
    nodes = job.nodes or 1
    tasks = max(job.request.tasks or 1, nodes)
    per_task = job.request.cpus_per_task or 1
    if "cpus-per-gpu" in (job.request.form or "") or not job.request.cpus_per_task:
        per_task = max((job.usable_cpus or 1) // tasks, 1)
    return Size(nodes, tasks, per_task, job.gpus or 0)


def changed_size(job: Job, changes: Options) -> Size:
    now = present_size(job)
    nodes, tasks, cpus, gpus = (parse_count(changes.get(name)) for name in ORDER[:4])
    share = (nodes or now.nodes) / now.nodes
    return Size(
        nodes or now.nodes,
        tasks or math.ceil(now.tasks * share),
        cpus or now.cpus_per_task,
        math.ceil(now.gpus * share) if gpus is None else gpus,
    )


def _node_cpus(job: Job, size: Size) -> int:
    """The CPUs on the node with the fewest tasks."""
    return cpus_for(job, max(size.tasks // size.nodes, 1), size.cpus_per_task)


def _nodes(now: Size, new: Size, form: Options) -> Iterator[Line]:
    if new.nodes != now.nodes:
        yield Line("nodes", str(new.nodes), frozenset({"nodes"}))
        if "nodelist" in form:
            yield Line("nodelist", None, frozenset({"nodes"}))


def _tasks(now: Size, new: Size, changes: Options, form: Options) -> Iterator[Line]:
    causes = _SHAPE.intersection(changes)
    per_node = str(math.ceil(new.tasks / new.nodes))
    by_gpu = "ntasks-per-gpu" in form and (new.tasks, new.gpus) != (now.tasks, now.gpus)
    # Smaller tasks could be packed onto fewer nodes, where their memory would not fit.
    may_move = new.nodes > 1 and "cpus-per-task" in changes and "mem-per-cpu" not in form
    if by_gpu:
        yield Line("ntasks-per-gpu", None, causes)
    if new.tasks != now.tasks or by_gpu:
        follows = "ntasks-per-node" in form and int(per_node) * new.nodes == new.tasks
        if "ntasks" in form or not (follows or (new.tasks == new.nodes and not by_gpu)):
            yield Line("ntasks", str(new.tasks), causes - {"cpus-per-task"})
    if "ntasks-per-node" in form:
        if new.tasks != now.tasks and form["ntasks-per-node"] != per_node:
            yield Line("ntasks-per-node", per_node, causes)
    elif may_move and (by_gpu or "ntasks-per-gpu" not in form):
        yield Line("ntasks-per-node", per_node, causes)


def _cpus(new: Size, changes: Options, kept: Options, form: Options) -> Iterator[Line]:
    causes = _SHAPE.intersection(changes)
    if "cpus-per-gpu" in form and changes.get("gpus") == "0":
        yield Line("cpus-per-gpu", None, causes)
        yield Line("cpus-per-task", str(new.cpus_per_task), causes)
    elif "cpus-per-gpu" in form and "cpus-per-task" not in form and new.gpus:
        cpus = new.tasks * new.cpus_per_task
        if not causes:
            if kept:
                yield Line("cpus-per-gpu", form["cpus-per-gpu"])
        elif cpus % new.gpus == 0:
            yield Line("cpus-per-gpu", str(cpus // new.gpus), causes)
        else:
            yield Line("cpus-per-gpu", None, causes)
            yield Line("cpus-per-task", str(new.cpus_per_task), causes)
    elif count := changes.get("cpus-per-task") or kept.get("cpus-per-task"):
        yield Line("cpus-per-task", count, causes & {"cpus-per-task"})


def _gpus(now: Size, new: Size, changes: Options, kept: Options, form: Options) -> Iterator[Line]:
    causes = frozenset({"nodes", "ntasks", "gpus"} & changes.keys())
    names = _gpu_options(form)
    if not names:
        count = str(new.gpus) if new.gpus != now.gpus else kept.get("gpus")
        if count:
            yield Line("gpus", count, causes)
    if new.gpus == now.gpus and (new.tasks == now.tasks or "gpus-per-task" not in names):
        return
    per_node = math.ceil(new.gpus / new.nodes)
    count_of = {"gpus": new.gpus, "gpus-per-node": per_node}
    if new.gpus % new.tasks == 0:
        count_of["gpus-per-task"] = new.gpus // new.tasks
    for name in names:
        kind, colon, _ = form[name].rpartition(":")
        if name == "gres":
            value = _IN_GRES.sub(rf"\1\2:{per_node}", form[name], count=1)
        elif name in count_of:
            value = f"{kind}{colon}{count_of[name]}"
        else:
            yield Line(name, None, causes)
            if len(names) == 1:
                yield Line("gpus-per-node", f"{kind}{colon}{per_node}", causes)
            continue
        if value != form[name]:
            yield Line(name, value, causes)


def _gpu_options(form: Options) -> list[str]:
    return [n for n in GPUS if n in form and (n != "gres" or _IN_GRES.search(form[n]))]


def _without_gpus(form: Options) -> Iterator[Line]:
    """Remove the options that ask for GPUs. If it is unknown which those are, name the usual."""
    causes = frozenset({"gpus"})
    for name in _gpu_options(form) or ("gres", "gpus"):
        others = _IN_GRES.sub("", form.get(name, "")).strip(",") if name == "gres" else ""
        yield Line(name, others or None, causes)


def _needs_their_memory(job: Job, now: Size, new: Size) -> bool:
    """Whether it gets more CPUs, and must not be held to the memory that it has."""
    is_tight = (job.node_peak_bytes or 0) > _TIGHT_SHARE * (job.node_limit_bytes or math.inf)
    return is_tight and _node_cpus(job, new) > _node_cpus(job, now)


def _memory(
    job: Job, now: Size, new: Size, changes: Options, kept: Options, form: Options
) -> Iterator[Line]:
    """The line for memory.

    If the job asks for memory by the CPU or the GPU, giving up some of those would give up memory
    too, so a change of shape needs a new line as well.
    """
    name = next((name for name in reversed(MEMORY) if name in form), None)
    limit_bytes = job.node_limit_bytes
    if name == "mem-per-gpu" and not new.gpus:
        if now.gpus:
            yield Line(name, None, frozenset({"gpus"}))
        name = None
    # The changes of shape that alter how much memory the job gets.
    shape: frozenset[str]
    if name == "mem" or not limit_bytes:
        shape = frozenset()
    elif name == "mem-per-gpu":
        shape = _SHAPE.intersection(changes) & {"gpus"}
    else:
        shape = _SHAPE.intersection(changes) - {"gpus"}
    causes = shape | ({"mem"} & changes.keys())
    size = parse_slurm_memory(changes.get("mem") or kept.get("mem") or "")
    if shape and not size and (name == "mem-per-gpu" or not _needs_their_memory(job, now, new)):
        size = limit_bytes
    if not size:
        return
    if name in (None, "mem"):
        yield Line("mem", slurm_memory(size), frozenset({"mem"} & causes or causes))
    elif not causes:
        yield Line(str(name), form[str(name)])
    elif name == "mem-per-gpu":
        yield Line(name, slurm_memory(size / max(new.gpus // new.nodes, 1)), causes)
    else:
        held = min((n.cpus for n in job.node_uses if n.cpus), default=(job.cpus or 1) // now.nodes)
        cpus = _node_cpus(job, new) if shape - {"nodes"} else held
        # Slurm counts only the threads that the job may use.
        yield Line("mem-per-cpu", slurm_memory(size * job.request.spare_threads / cpus), causes)
