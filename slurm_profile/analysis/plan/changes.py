"""Whether the last change to a workload's request has helped."""

from typing import NamedTuple

from slurm_profile.model.totals import Shape

HELPED, FASTER, NO_HELP, NO_DIFFERENCE, UNMEASURED = range(5)
# A change below this share means nothing, since runs differ that much for other reasons.
_NOTABLE = 0.2
# What may change, and the waste that tells whether it helped.
_WASTES = {
    "gpus": "wasted_gpu_hours",
    "cores": "wasted_core_hours",
    "nodes": "wasted_core_hours",
    "mem_bytes": "wasted_gb_hours",
    "partition": "wasted_core_hours",
}


class Change(NamedTuple):
    """A change of a workload's request, and its result.

    `changed` names the fields of the shapes that differ. `waste` names the field by which the
    result was judged, or is None if it was judged by failures.
    """

    name: str
    before: Shape
    after: Shape
    changed: list[str]
    waste: str | None
    result: int


def last_change(name: str, shapes: list[Shape], since: float) -> Change | None:
    """The latest change of a workload's request, if its first result came after `since`.

    Two requests that are in use side by side are not a change.
    """
    *_, before, after = sorted(shapes, key=lambda shape: shape.last_time)
    pairs = {field: (getattr(before, field), getattr(after, field)) for field in _WASTES}
    changed = [
        field for field, (old, new) in pairs.items() if None not in (old, new) and old != new
    ]
    if not changed or after.first_end_time < since or before.last_time >= after.first_time:
        return None
    gain = after.completed / after.runs - before.completed / before.runs
    if abs(gain) > _NOTABLE or not after.completed:
        return Change(name, before, after, changed, None, HELPED if gain > 0 else NO_HELP)
    if before.gpus == 0:
        before = before._replace(wasted_gpu_hours=0)
    if after.gpus == 0:
        after = after._replace(wasted_gpu_hours=0)
    waste = _WASTES[changed[0]]
    old = getattr(before, waste)
    new = getattr(after, waste)
    is_faster = (after.elapsed_s or 0) < (1 - _NOTABLE) * (before.elapsed_s or 0)
    if old is None or new is None:
        result = UNMEASURED
    elif new < (1 - _NOTABLE) * old:
        result = HELPED
    elif is_faster:
        result = FASTER
    else:
        result = NO_HELP if new > (1 + _NOTABLE) * old else NO_DIFFERENCE
    return Change(name, before, after, changed, waste, result)
