"""The finding about a GPU that is larger than its job needs, where the cluster has a smaller."""

import math
import re
from typing import NamedTuple

from slurm_profile.analysis.evidence.io_time import io_share
from slurm_profile.analysis.findings.base import Case, Finding
from slurm_profile.analysis.plan import parts
from slurm_profile.analysis.plan.form import GPUS, recorded_form
from slurm_profile.model.job import Job, JobGpu
from slurm_profile.model.usage import GpuUse
from slurm_profile.slurm.config.gpu_offers import GpuOffer, offers_in
from slurm_profile.system.gpu_models import MODELS, GpuModel, mem_gb_in, model_in, slice_in
from slurm_profile.text.durations import parse_time_limit
from slurm_profile.text.units import GIB, show_bytes, show_percent
from slurm_profile.text.words import printable

# The smaller GPU must hold the highest sample of memory times this, and a driver's own needs.
_HEADROOM = 1.25
_DRIVER_BYTES = GIB // 2
# A card has at least this many bytes for each GB in its name.
_GB = 10**9
# A GPU is smaller if it has under this share of the memory, and is slower.
_SMALLER_SHARE = 0.8
# Below this share of the time, a kind of arithmetic counts as unused.
_UNUSED_SHARE = 0.001
# A GPU that mostly waits may be waiting for its input, if the job computes or does I/O for this
# share of the time.
_FEEDING_SHARE = 0.3
# The sizes in the names of slices are rounded, by up to this share.
_ROUNDING_SHARE = 0.1
# A slice with so many computing parts has one of these numbers of its card's parts of memory.
_MEMORY_PARTS = {1: (1, 2), 2: (2,), 3: (4,), 4: (4,), 7: (8,)}


class _Size(NamedTuple):
    """A card, or a `share` of one."""

    model: GpuModel
    share: float
    mem_bytes: int


class _Choice(NamedTuple):
    """A smaller GPU, and how many times as long the run can take on it."""

    offer: GpuOffer
    size: _Size
    slowdown: float


def gpu_oversized(case: Case) -> Finding | None:
    job = case.job
    busy = job.gpu_utilization
    if busy is None or not job.request.gpu_offers or not _shows_its_needs(case, busy):
        return None
    (gpu,) = job.gpu_uses
    use = gpu.use
    own = _own_size(gpu)
    held_bytes = max(use.own_mem_bytes or 0, use.mem_bytes or 0)
    if own is None or not held_bytes:
        return None
    # The slower run must fit the time limit, whether or not the next request is followed.
    limits_s = (job.time_limit_s, parse_time_limit(case.changes.get("time", "")))
    limit_s = min(filter(None, limits_s), default=math.inf)
    most_slowdown = min(1 + case.thresholds.gpu_oversized_slowdown, limit_s / job.allocated_s)
    choices = [
        choice
        for choice in _smaller(job, own, use, busy)
        if choice.slowdown <= most_slowdown
        and choice.size.mem_bytes >= _HEADROOM * held_bytes + _DRIVER_BYTES
    ]
    if not choices:
        return None
    best = min(choices, key=lambda c: (c.size.mem_bytes, c.offer.partition != job.partition))
    worked = f"worked {show_percent(busy)} of the time"
    if use.sm_activity is not None:
        worked = f"used {show_percent(use.sm_activity)} of its cores"
    return Finding(
        "a smaller GPU would do",
        f"Its {printable(gpu.name or 'GPU')} {worked}, and held {show_bytes(held_bytes)} of "
        f"{show_bytes(own.mem_bytes)}.",
        _fix(job, best),
        gpu_hours=case.hours(1 - _filled(use, busy)),
        explains=("gpu_underfilled",),
    )


def _shows_its_needs(case: Case, busy: float) -> bool:
    """Whether the run did all of its work on one GPU of its own, which nothing held back."""
    job = case.job
    if job.gpus != 1 or len(job.gpu_uses) != 1 or not job.gpu_uses[0].alone:
        return False
    # Other tasks of an array may need more, and a reservation holds only its own nodes.
    if job.shares_request or job.request.reservation or parts.why_only_a_part(job):
        return False
    if not (case.is_measured and case.can_judge_request and case.works_on_gpu):
        return False
    if any(finding.id.startswith("gpu_") for finding in case.found):
        return False
    if busy >= case.thresholds.gpu_starved_share:
        return True
    return max((job.cpu_s or 0) / job.recorded_s, io_share(job)) < _FEEDING_SHARE


def _own_size(gpu: JobGpu) -> _Size | None:
    model = model_in(gpu.gpu.model or "")
    if model is None or not gpu.gpu.mem_bytes:
        return None
    if gpu.gpu.mig_profile is None:
        return _Size(model, 1, gpu.gpu.mem_bytes)
    piece = slice_in(gpu.gpu.mig_profile)
    if piece is None or model.parts is None:
        return None
    return _Size(model, piece.parts / model.parts, gpu.gpu.mem_bytes)


def _smaller(job: Job, own: _Size, use: GpuUse, busy: float) -> list[_Choice]:
    choices = []
    for offer in offers_in(job.request):
        size = _offered_size(offer, own)
        if size is None or size.mem_bytes >= _SMALLER_SHARE * own.mem_bytes:
            continue
        if (ratio := _speed_ratio(own, size, use)) > 1:
            choices.append(_Choice(offer, size, _slowdown(own, size, ratio, use, busy)))
    return choices


def _offered_size(offer: GpuOffer, own: _Size) -> _Size | None:
    """None if its name does not tell. A slice of no named card is taken for one of the job's."""
    piece = slice_in(offer.type)
    if piece is None:
        model = model_in(offer.type)
        # Other words of a name may mark a part of the card, as `a100_mig` and `a100_half` do.
        if model is None or not _is_plain_name(offer.type, model):
            return None
        return _Size(model, 1, (mem_gb_in(offer.type) or model.mem_gb) * _GB)
    model = MODELS.get(offer.model, own.model)
    if model.parts is None:
        return None
    size = _Size(model, piece.parts / model.parts, piece.mem_gb * _GB)
    if offer.model:
        return size
    part_gb = own.mem_bytes / GIB / model.parts
    sizes_gb = (count * part_gb for count in _MEMORY_PARTS.get(piece.parts, ()))
    fits_card = any(math.isclose(gb, piece.mem_gb, rel_tol=_ROUNDING_SHARE) for gb in sizes_gb)
    return size if own.share == 1 and fits_card else None


def _is_plain_name(name: str, model: GpuModel) -> bool:
    plain = rf"{model.name}|nvidia|tesla|pcie|sxm\d?|nvl|hbm\de?|\d+gb?"
    words = re.split(r"[._-]", name.lower())
    is_full_size = (mem_gb_in(name) or model.mem_gb) >= model.mem_gb
    return is_full_size and all(re.fullmatch(plain, word) for word in words)


def _speed_ratio(own: _Size, other: _Size, use: GpuUse) -> float:
    """How many times as long a kernel that fills the job's GPU can take on the other."""
    speeds = ["fp32", "mem_gb_per_s"]
    if _may_have_used(use.tensor_activity):
        speeds += ["tensor", "fp64"]  # Tensor cores do FP64 too, on the cards that are good at it.
    elif _may_have_used(use.fp64_activity):
        speeds.append("fp64")
    ratio: float = max(getattr(own.model, name) / getattr(other.model, name) for name in speeds)
    spread = 1 if other.model == own.model else other.model.spread
    return ratio * spread * own.share / other.share


def _may_have_used(activity: float | None) -> bool:
    return activity is None or activity >= _UNUSED_SHARE


def _slowdown(own: _Size, other: _Size, ratio: float, use: GpuUse, busy: float) -> float:
    """How many times as long the run can take.

    The worst case is that its kernels either fill the GPU, or are so small that only the speed of
    one core counts.
    """
    cores_share = other.model.sms * other.share / (own.model.sms * own.share)
    core_ratio = max(ratio * min(cores_share, 1), 1)
    filled = _filled(use, busy)
    return (1 - busy) + (busy - filled) * core_ratio + filled * ratio


def _filled(use: GpuUse, busy: float) -> float:
    """The share of the GPU that worked. Where that is unknown, every kernel may have filled it."""
    if use.sm_activity is None:
        return busy
    return min(max(use.sm_activity, use.mem_activity or 0), busy)


def _fix(job: Job, choice: _Choice) -> str:
    offer, size, slowdown = choice
    kind = "card" if size.share == 1 else "MIG slice"
    options = _gpu_option(job, offer.type)
    if offer.partition != job.partition:
        options = f"--partition={offer.partition} {options}"
    longer = show_percent(max(slowdown - 1, 0.01))
    proviso = "" if offer.model else f", if that is a slice of an {size.model.name.upper()} too"
    return (
        f"Try `{printable(options)}`: the {kind} `{printable(offer.type)}` in partition "
        f"`{printable(offer.partition)}`, which has {size.mem_bytes // _GB} GB. "
        f"The run may take up to {longer} longer{proviso}."
    )


def _gpu_option(job: Job, kind: str) -> str:
    """The option that asks for one GPU of that kind, in the form in which the job asked."""
    form = recorded_form(job)
    gres = [item for item in form.get("gres", "").split(",") if item]
    others = [item for item in gres if item.partition(":")[0] != "gpu"]
    name = next((name for name in GPUS if name in form and name != "gres"), None)
    if name:
        return f"--{name}={kind}:1"
    return "--gres=" + ",".join([f"gpu:{kind}:1", *others])
