"""A job's work and phases, from those of its tasks and steps."""

from typing import NamedTuple

from slurm_profile.model.arithmetic import grouped, sum_of_all, union_s
from slurm_profile.model.job import Job, Step, Throughput
from slurm_profile.model.recording import (
    FROM_KERNEL,
    FROM_OPTION,
    FROM_OUTPUT,
    RATE_PROBLEM,
    Phase,
    Recording,
    Work,
)
from slurm_profile.slurm import states

# The phase whose time is that of computing alone, without staging and transfers.
COMPUTE = "compute"
# Processes ran side by side if all were running for this much of the longest one's time.
SIDE_BY_SIDE = 0.75


class Piece(NamedTuple):
    start_time: float
    elapsed_s: float
    throughput: Throughput


def throughput_of(steps: list[Step]) -> Throughput | None:
    """The job's work. A wrapper around a script speaks for those inside, if it knows of any."""
    for nested in (False, True):
        pieces = [
            Piece(step.start_time, step.elapsed_s, found)
            for step in steps
            if step.nested == nested and (found := _of_step(step))
        ]
        if pieces:
            return joined(pieces)
    return None


def joined(pieces: list[Piece]) -> Throughput | None:
    """The work of several pieces as one.

    Rates of pieces that ran side by side add up. Otherwise each is weighted by its time.
    """
    first = pieces[0].throughput
    if len(pieces) == 1:
        return first
    if len({piece.throughput.unit for piece in pieces}) > 1:
        return None
    covered_s = union_s(piece[:2] for piece in pieces)
    together = side_by_side(pieces) or not covered_s

    def total(name: str) -> float | None:
        pairs = ((getattr(piece.throughput, name), piece.elapsed_s) for piece in pieces)
        return sum_of_all(r if together or not r else r * time_s / covered_s for r, time_s in pairs)

    parts = [rate for *_, each in pieces for rate in each.parts or [each.rate or 0.0]]
    return first._replace(
        rate=total("rate"),
        amount=sum_of_all(piece.throughput.amount for piece in pieces),
        compute_rate=total("compute_rate"),
        end_to_end_rate=total("end_to_end_rate"),
        parts=tuple(parts) if (together or _common_s(pieces) > 0) and total("rate") else (),
    )


def side_by_side(pieces: list[Piece]) -> bool:
    return _common_s(pieces) >= SIDE_BY_SIDE * max(piece.elapsed_s for piece in pieces)


def compute_s(job: Job) -> float | None:
    """The time in the phase `compute`."""
    steps = [step for step in job.steps if not step.nested and _compute_s(step)]
    summed_s = sum(step.elapsed_s for step in steps)
    if not summed_s:
        return None
    once = union_s((step.start_time, step.elapsed_s) for step in steps) / summed_s
    return once * sum(_compute_s(step) or 0 for step in steps)


def merge_phases(recordings: list[Recording]) -> list[Phase]:
    """The phases of one step. Its nodes go through each together, so the slowest sets its time."""
    merged = []
    for name, same in grouped((p for r in recordings for p in r.phases), lambda p: p.name).items():
        phase = Phase(name, max(p.times for p in same), max(p.elapsed_s for p in same))
        if len(same) == len(recordings):
            sums = {f: sum_of_all(getattr(p, f) for p in same) for f in Phase._fields[3:]}
            sums["gpu_utilization"] = (busy := sums["gpu_utilization"]) and busy / len(same)
            whole = {f: v and round(v) for f, v in sums.items() if f.endswith("bytes")}
            phase = phase._replace(**sums | whole)  # type: ignore[arg-type]
        merged.append(phase)
    return merged


def _common_s(pieces: list[Piece]) -> float:
    """The time during which all were running."""
    all_begun = max(piece.start_time for piece in pieces)
    return min(piece.start_time + piece.elapsed_s for piece in pieces) - all_begun


def _compute_s(step: Step) -> float | None:
    return next((p.elapsed_s for p in step.phases if (p.name or "").lower() == COMPUTE), None)


def _of_step(step: Step) -> Throughput | None:
    found = grouped(((r, w) for r in step.recordings for w in r.work), lambda pair: pair[1].source)
    # Every task is given the same `--work`. A run that stopped early has not done it.
    stated = found[FROM_OPTION][0][1] if FROM_OPTION in found else None
    amount = stated.amount if stated and step.state == states.COMPLETED else None
    overall = amount / step.elapsed_s if amount and step.elapsed_s else None
    printed = [work for _, work in found.get(FROM_OUTPUT, [])]
    # Without one task's rate, the sum of the others' would mislead.
    if printed and not any(RATE_PROBLEM in r.named("problem") for r in step.recordings):
        rates = tuple(work.rate or 0.0 for work in sorted(printed, key=lambda work: work.task))
        parts = rates if len(rates) > 1 else ()
        return Throughput(FROM_OUTPUT, printed[0].unit, sum(rates), amount, None, overall, parts)
    if stated:
        alone = amount / time_s if amount and (time_s := _compute_s(step)) else None
        return Throughput(FROM_OPTION, stated.unit, overall, amount, alone, overall)
    kernels = [_of_kernel(recording, work) for recording, work in found.get(FROM_KERNEL, [])]
    return joined(kernels) if kernels else None


def _of_kernel(recording: Recording, work: Work) -> Piece:
    overall = None
    if work.amount and work.rate and work.transfer_s is not None:
        overall = work.amount / (work.amount / work.rate + work.transfer_s)
    start_s = work.start_s or 0
    return Piece(
        recording.header.start_time + start_s,
        max((work.end_s or 0) - start_s, 0),
        Throughput(FROM_KERNEL, work.unit, work.rate, work.amount, work.rate, overall),
    )
