"""Findings about GPUs."""

import statistics
from collections import Counter
from collections.abc import Sequence

from slurm_profile.analysis.findings.base import REQUEST, SHORTEST_ACCOUNTED_S, Case, Finding
from slurm_profile.analysis.findings.python_time import straggler
from slurm_profile.analysis.plan.form import recorded_form
from slurm_profile.analysis.plan.needs import Needs
from slurm_profile.model.job import Job, JobGpu
from slurm_profile.model.recording import MIG, MPS
from slurm_profile.system.gpu_vendors import AMD, vendor_named
from slurm_profile.system.secrets import MASK
from slurm_profile.text.amounts import show_amount
from slurm_profile.text.units import show_bytes, show_duration, show_number, show_percent
from slurm_profile.text.words import counted, listed, printable

# A card that works for this share of the time counts as fully busy.
_FULL_SHARE = 0.8
# A card at its power limit is just working hard, unless its clock falls below this share.
_SLOW_CLOCK_SHARE = 0.75
# More copies of a program than this on one card get in each other's way.
_MOST_COPIES = 4
_COPY_WORDS = ("copy", "transfer")
_WAITING = ("gpu_imbalance", "gpu_starved", "gpu_underfilled")
_REASONS = {
    "throttled_by_heat": "it was too hot",
    "throttled_by_hardware": "its hardware braked it, as for a weak power supply",
    "throttled_by_power": "it met its power limit",
    "throttled_by_setting": "its clock is set low",
}
# These slow a card down whatever its clock shows. The other reasons count only if it is low.
_FAULTS = ("throttled_by_heat", "throttled_by_hardware")


def gpu_unused(case: Case) -> Finding | None:
    job = case.job
    least = case.thresholds.gpu_unused_share
    if not (case.is_whole_run and case.can_judge_request) or job.gpu_utilization is None:
        return None
    working = [gpu for gpu in job.gpu_uses if (gpu.use.own_utilization or 0) >= least]
    held = len(job.gpu_uses) or job.gpus or 0
    idle = held - len(working)
    needs = Needs()
    # Slurm's figure is a sum over the cards, so it tells only if all were idle.
    unsure = job.gpu_utilization * held >= least or job.recorded_s < SHORTEST_ACCOUNTED_S
    if not idle or (unsure and not job.recordings):
        return None
    summary = f"{idle:,} of your {held:,} GPUs sat idle"
    fix = f"Request {REQUEST}, or tell the program to use them all"
    otherwise = f"Tell the program to use them all, or request {counted(held - idle, 'GPU')}"
    # Each node gets as many as the one that used the most.
    count = (job.nodes or 1) * max(Counter(gpu.node for gpu in working).values(), default=held)
    whole = job.request.whole_nodes or "exclusive" in recorded_form(job)
    if count < held and job.on_slurm and not whole:
        needs = Needs(gpus=count)
    explains: tuple[str, ...] = _WAITING
    if idle == held:
        summary = f"the job did not use its {gpus_in_words(job)}"
        otherwise = "Check that the program is built for a GPU and told to use it, or request none"
        explains += ("gpu_contention", "gpu_throttled")
    unused = f"{show_amount(case.hours(idle), 'GPU-hours')} went unused."
    return Finding(
        summary,
        f"{'It' if idle == 1 else 'Each'} worked for the job under "
        f"{show_percent(least)} of its {show_duration(job.recorded_s)}.",
        f"{fix}: {unused}",
        needs,
        f"{otherwise}: {unused}",
        gpu_hours=case.hours(idle),
        explains=explains,
    )


def gpu_contention(case: Case) -> Finding | None:
    job = case.job
    taken = [(_others_share(gpu), gpu) for gpu in job.gpu_uses if gpu.use.other_processes]
    taken = [(share, gpu) for share, gpu in taken if share > case.thresholds.gpu_contention_share]
    if not taken:
        return None
    share, gpu = max(taken, key=lambda pair: pair[0])
    others = counted(gpu.use.other_processes or 0, "process", "es")
    split = f"kept it busy {show_percent(share)} of the time"
    if gpu.use.own_utilization is None:
        split = f"may have had {show_percent(share)} of its time: the driver can't say"
    vendor = vendor_named(gpu.gpu.vendor)
    fix = f"Choose a free card with `{vendor.visible_variable}`: "
    fix += f"`{vendor.lists_processes}` shows which."
    if job.on_slurm:
        fix = "Request a whole card: `--gres=gpu:1` in place of `shard` or `mps`. If you did, tell "
        fix += f"your admin, and meanwhile add `--exclude={printable(gpu.node)}`."
    return Finding(
        f"another job was using {'its GPU' if job.gpus == 1 else 'one of its GPUs'}",
        f"On {printable(gpu.node)}, {others} of another job {split}.",
        fix,
        gpu_hours=case.hours(sum(share for share, _ in taken)),
        explains=("gpu_transfer_bound", *_WAITING),
    )


def gpu_throttled(case: Case) -> Finding | None:
    job = case.job
    slowed = []
    for gpu in job.gpu_uses:
        top_hz = gpu.gpu.max_sm_clock_hz
        clock_hz = gpu.use.sm_clock_hz
        pace = clock_hz / top_hz if clock_hz and top_hz else None
        # A card that waits lowers its clock by itself.
        slow = pace and pace < _SLOW_CLOCK_SHARE and (gpu.use.utilization or 0) > _FULL_SHARE
        for reason in _REASONS if slow else _FAULTS:
            if (share := getattr(gpu.use, reason) or 0) > case.thresholds.gpu_throttled_share:
                slowed.append((share, reason, pace, gpu))
                break
    if not slowed:
        return None
    share, reason, pace, gpu = max(slowed, key=lambda each: each[0])
    evidence = (
        f"On {printable(gpu.node)} {_REASONS[reason]}, for {show_percent(share)} of the time."
    )
    if pace:
        evidence += f" Its clock ran at {show_percent(pace)} of full speed."
    if gpu.use.temperature_c:
        evidence += f" It reached {gpu.use.temperature_c} °C."
    fix = (
        f"Check the card's cooling and limits, with `{vendor_named(gpu.gpu.vendor).lists_limits}`."
    )
    if job.on_slurm:
        fix = "This is no fault of the job's. Tell your admin, and meanwhile add "
        fix += f"`--exclude={printable(gpu.node)}`."
    return Finding(
        f"{'its GPU' if job.gpus == 1 else 'one of its GPUs'} was slowed down",
        evidence,
        fix,
        explains=("gpu_imbalance", "gpu_underfilled"),
    ).with_stake(job, min(share, 1 - pace) if pace and pace < 1 else share)


def gpu_transfer_bound(case: Case) -> Finding | None:
    job = case.job
    thresholds = case.thresholds
    own = _own_cards(case.job)
    phases = [phase for step in job.steps if not step.nested for phase in step.phases]
    copy_s = sum(p.elapsed_s for p in phases if (p.name or "").lower().startswith(_COPY_WORDS))
    moved = [(g.use.pcie_received_bytes or 0) + (g.use.pcie_sent_bytes or 0) for g in own]
    bytes_per_s = sum(moved) / (sum(gpu.use.dt_s for gpu in own) or 1)
    filled = _mean([_filled(gpu) for gpu in own])
    if job.recorded_s and copy_s > thresholds.gpu_transfer_share * job.recorded_s:
        share = min(copy_s / job.recorded_s, 1)
        evidence = f"Its phases of copying took {show_percent(share)} of the run."
    elif (
        bytes_per_s > thresholds.gpu_transfer_gb_per_s * 1e9 and filled is not None and filled < 0.5
    ):
        share = 1 - filled
        evidence = f"{show_bytes(bytes_per_s)} a second went to and from each card, which "
        evidence += f"computed at {show_percent(filled)} of what it can."
    else:
        return None
    return Finding(
        f"copies to and from its {gpus_in_words(job)} held the job back",
        evidence,
        "Set the program to keep its data on the GPU, and to write results less often. "
        f"A faster GPU will not help. To see if one pays at all: {_sweep(job, '--gpus 0,1')}",
        gpu_hours=case.hours(share * (job.gpus or 1)),
        explains=_WAITING,
    )


def gpu_imbalance(case: Case) -> Finding | None:
    job = case.job
    if case.works_on_gpu and (late := straggler(case)):
        return late._replace(explains=(*late.explains, *_WAITING, "gpu_oversized", "imbalance"))
    if job.gpu_utilization is None or case.crashed or len(job.gpu_uses) < 2:
        return None
    shares = [gpu.use.own_utilization or 0 for gpu in job.gpu_uses]
    # While even the busiest waits more than it works, all are waiting for something else.
    if (most := max(shares)) < max(case.thresholds.gpu_starved_share, 0.01):
        return None
    if 1 - statistics.fmean(shares) / most <= case.thresholds.gpu_imbalance_share:
        return None
    enough = min(max(round(sum(shares) / most), 1), len(shares) - 1)
    return Finding(
        f"the work was spread unevenly over its {gpus_in_words(job)}",
        f"The busiest worked {show_percent(most)} of the time, and the least busy "
        f"{show_percent(min(shares))}.",
        "Give each GPU the same number of tasks, with `srun --gpus-per-task=1`, or try "
        f"{case.flags('gpus', enough)}.",
        gpu_hours=case.hours(sum(most - share for share in shares)),
        explains=_WAITING,
    )


def gpu_underfilled(case: Case) -> Finding | None:
    """Find a GPU that looks busy but is mostly empty.

    Utilization hides this, since it is the share of time in which any kernel ran, however small.
    """
    job = case.job
    own = _own_cards(case.job)
    busy = job.gpu_utilization
    filled = _mean([_filled(gpu) for gpu in own])
    if busy is None or filled is None or busy < case.thresholds.gpu_starved_share:
        return None
    if filled >= case.thresholds.gpu_underfilled_share * busy:
        return None
    use = own[0].use
    card = own[0].gpu
    signs = []
    if use.sm_activity is not None:
        signs.append(f"used {show_percent(use.sm_activity)} of its cores")
    if use.power_w and card.power_limit_w:
        signs.append(f"drew {show_number(use.power_w)} W of {show_number(card.power_limit_w)} W")
    copies = _MOST_COPIES
    each = ""
    if use.own_mem_bytes and card.mem_bytes:
        signs.append(f"held {show_bytes(use.own_mem_bytes)} of {show_bytes(card.mem_bytes)}")
        copies = min(copies, int(card.mem_bytes // use.own_mem_bytes))
        each = f": each needs its own {show_bytes(use.own_mem_bytes)}"
    fix = "Give it a larger problem or batch, or request a smaller GPU."
    if vendor_named(card.vendor) is AMD:  # It has no MPS.
        fix += " `rocprofv3 --kernel-trace --stats` shows how small its kernels are."
    elif copies > 1:
        more = "more" if card.sharing == MPS else "several"
        fix = f"Run {more} copies at once on the card under MPS, which can raise its throughput "
        fix += f"but saves no memory{each}. To measure the gain: "
        count = copies if card.sharing == MPS else 2
        fix += _sweep(job, f"--sharing exclusive,mps --copies {count} --cpus {count}")
    return Finding(
        f"the job's {gpus_in_words(job)} looked busy, but stood mostly empty",
        f"A card was in use {show_percent(busy)} of the time, yet {listed(signs)}.",
        fix,
        # Its power only hints at how full a card was.
        gpu_hours=case.hours((1 - filled) * len(own)) if use.sm_activity is not None else 0,
    )


def _own_cards(job: Job) -> Sequence[JobGpu]:
    """The job's cards, if every one's whole-card figures are the job's alone. Else empty."""
    whole = all(gpu.alone and gpu.gpu.sharing != MIG for gpu in job.gpu_uses)
    return job.gpu_uses if whole and not job.unmeasured else []


def _filled(gpu: JobGpu) -> float | None:
    """The share of a card's cores that worked, or if unknown the share of its power limit."""
    use = gpu.use
    limit_w = gpu.gpu.power_limit_w
    if use.sm_activity is not None:
        return use.sm_activity
    return use.power_w / limit_w if use.power_w and limit_w else None


def _others_share(gpu: JobGpu) -> float:
    use = gpu.use
    if use.own_utilization is not None:
        return (use.utilization or 0) - use.own_utilization
    others = use.other_processes or 0
    return (use.utilization or 0) * others / (others + (use.own_processes or 1))


def _mean(values: list[float | None]) -> float | None:
    return None if not values or None in values else sum(filter(None, values)) / len(values)


def gpus_in_words(job: Job) -> str:
    count = len(job.gpu_uses) or job.gpus
    return "GPU" if count == 1 else f"{count:,} GPUs"


def _sweep(job: Job, options: str) -> str:
    where = f"--partition {printable(job.partition)} " if job.partition else ""
    command = "COMMAND"
    is_whole = MASK not in job.command and "…" not in job.command
    if is_whole and 0 < len(job.command) < 80 and "`" not in job.command:
        command = printable(job.command)
    return f"`profjob sweep {where}{options} -- {command}`"
