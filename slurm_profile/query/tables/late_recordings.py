"""Two rows of one job that were made of different recordings, as when a step arrives late.

The earlier recordings may have been removed by then. Their row must not shrink, so the late ones
are added to its figures.
"""

from slurm_profile.model.arithmetic import sum_of_all, union_s
from slurm_profile.model.figures import Prefer, fields_that_prefer
from slurm_profile.model.row import JobRow
from slurm_profile.query.tables.recording_refs import RecordingRef, refs_in, refs_text

# Stands for the recordings of a row that does not name them, as those of release 0.1.0 don't.
_UNNAMED = "unnamed"
_ROUNDING_S = 1


def has_all_of(new: JobRow, old: JobRow) -> bool:
    """Whether `new` was made of every recording of `old`, or of later copies of them."""
    if not new.recordings:
        return True
    if not old.recordings:
        return _is_no_smaller(new, old)
    lengths_s: dict[str, int] = {}
    for ref in refs_in(new.recordings):
        lengths_s[ref.name] = max(ref.length_s, lengths_s.get(ref.name, 0))
    return all(ref.length_s <= lengths_s.get(ref.name, -1) for ref in refs_in(old.recordings))


def all_refs(old: JobRow, new: JobRow) -> str | None:
    return refs_text(refs_in(old.recordings) + refs_in(new.recordings)) or None


def with_late_recordings(old: JobRow, late: JobRow) -> JobRow:
    """Add `late` to `old`. If that could count a recording twice, `old` stays as it is."""
    old_refs = refs_in(old.recordings) or [_unnamed(old)]
    late_refs = refs_in(late.recordings)
    known = {ref.name for ref in old_refs}
    added = [ref for ref in late_refs if ref.name not in known]
    shared_s = _span_s(old_refs) + _span_s(added) - _span_s(old_refs + added)
    ran_together = shared_s > _ROUNDING_S
    row = old._replace(
        recordings=refs_text(old_refs + late_refs),
        mem_peak_bytes=_larger(old.mem_peak_bytes, late.mem_peak_bytes),
        mem_may_be_low=old.mem_may_be_low or ran_together,
        stepless=old.stepless and late.stepless,
        program=old.program or late.program,
    )
    if old.accounted:  # Its times are Slurm's, and its use is already that of the whole job.
        return row
    if added != late_refs or (ran_together and _UNNAMED in known):
        return old
    return _with_late_use(row, late, shared_s)


def _with_late_use(old: JobRow, late: JobRow, shared_s: float) -> JobRow:
    old_s = old.elapsed_s or 0
    late_s = late.elapsed_s or 0
    elapsed_s = max(old_s + late_s - shared_s, old_s, late_s)

    def over_both(old_share: float | None, late_share: float | None) -> float | None:
        if old_share is None or late_share is None or not elapsed_s:
            return None
        mean = (old_share * old_s + late_share * late_s) / elapsed_s
        return min(mean, max(old_share, late_share, 1.0))

    last = late if (late.ended or 0) > (old.ended or 0) else old
    # A figure of the whole job that has no rule here would show a part as the whole.
    unknown = dict.fromkeys(fields_that_prefer(Prefer.WHOLE_RECORDING))
    return old._replace(**unknown)._replace(
        state=last.state,
        exit_code=last.exit_code,
        started=min(filter(None, [old.started, late.started]), default=None),
        begun=min(filter(None, [old.begun, late.begun]), default=None),
        ended=last.ended,
        elapsed_s=elapsed_s,
        cpu_efficiency=over_both(old.cpu_efficiency, late.cpu_efficiency),
        gpu_utilization=over_both(old.gpu_utilization, late.gpu_utilization),
        mpi_share=None if shared_s else over_both(old.mpi_share, late.mpi_share),
        # Steps that share a node would each bring that node's energy.
        energy_j=None if shared_s else sum_of_all([old.energy_j, late.energy_j]),
        energy_of=old.energy_of,
        gpu_mem_peak_bytes=_larger(old.gpu_mem_peak_bytes, late.gpu_mem_peak_bytes),
        recorder_cpu_s=sum_of_all([old.recorder_cpu_s, late.recorder_cpu_s]),
    )


def _larger(one: float | None, other: float | None) -> float | None:
    return max((peak for peak in (one, other) if peak is not None), default=None)


def _is_no_smaller(new: JobRow, old: JobRow) -> bool:
    """Whether `new` has at least the time and the use of `old`, which names no recordings."""
    if (new.mem_peak_bytes or 0) < (old.mem_peak_bytes or 0):
        return False
    if old.cpu_efficiency is not None and new.cpu_efficiency is None:
        return False
    if (new.started or 0) > (old.started or 0) + _ROUNDING_S:
        return False
    return (new.elapsed_s or 0) >= (old.elapsed_s or 0) - _ROUNDING_S


def _unnamed(row: JobRow) -> RecordingRef:
    start_time = round(row.started or 0)
    end_time = round(max(row.ended or 0, row.end_time or 0))
    return RecordingRef(_UNNAMED, "", start_time, end_time - start_time)


def _span_s(refs: list[RecordingRef]) -> float:
    return union_s((ref.start_time, ref.length_s) for ref in refs)
