"""Make one row of all that is known of a job: by recordings, by Slurm, and at several times."""

from collections.abc import Iterable

from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.figures import Prefer, fields_that_prefer
from slurm_profile.model.row import JobRow
from slurm_profile.query.jobs.loader import SAME_JOB_GAP_S
from slurm_profile.query.jobs.merge.coverage import (
    UNRECORDED_S,
    UNRECORDED_SHARE,
    UNWATCHED_S,
    UNWATCHED_SHARE,
)
from slurm_profile.query.jobs.unrecorded import is_same_job
from slurm_profile.query.tables.late_recordings import all_refs, has_all_of, with_late_recordings
from slurm_profile.query.tables.recording_refs import refs_in
from slurm_profile.slurm import states
from slurm_profile.slurm.accounting.jobs import SAME_JOB_S, TIME_ZONE_S

_SLURMS = fields_that_prefer(Prefer.SLURM)
_BILLED = fields_that_prefer(Prefer.ONLY_SLURM)
_WHOLE_USE = fields_that_prefer(Prefer.WHOLE_RECORDING)


def once_each(rows: Iterable[JobRow]) -> list[JobRow]:
    """Merge the rows that are of the same job.

    Of two from the same kind of source the later one counts, unless it lacks some recordings.
    """
    merged = []
    for same_label in grouped(rows, lambda row: row.label).values():
        merged += _merged(same_label) if len(same_label) > 1 else same_label
    return merged


def is_same(one: JobRow, other: JobRow) -> bool:
    """Whether two rows with the same label are of the same attempt at a job.

    sacct does not number attempts, and an export may lack the earlier ones, so times come first.
    """
    if one.cluster and other.cluster and one.cluster != other.cluster:
        return False
    if one.begun is None or other.begun is None:
        return one.attempt == other.attempt
    if one.accounted and other.accounted:
        return _are_accounts_of_one(one, other)
    if one.accounted:
        return _is_account_of(one, other)
    if other.accounted:
        return _is_account_of(other, one)
    return _are_recordings_of_one(one, other)


def _are_accounts_of_one(one: JobRow, other: JobRow) -> bool:
    gap_s = abs((one.begun or 0) - (other.begun or 0))
    if gap_s <= 1 or _is_part_of_resized(one, other) or _is_part_of_resized(other, one):
        return True
    # An export may have been made in another time zone.
    is_shifted = gap_s < SAME_JOB_S and gap_s % TIME_ZONE_S == 0
    return is_shifted and one.elapsed_s == other.elapsed_s and one.state == other.state


def _is_part_of_resized(part: JobRow, whole: JobRow) -> bool:
    """Whether a row has only one of a resized job's records. sacct gives those of a period."""
    if not whole.held_share or whole.running or (part.elapsed_s or 0) >= (whole.elapsed_s or 0):
        return False
    return (whole.begun or 0) - 1 <= (part.begun or 0) < (whole.ended or 0)


def _is_account_of(slurms: JobRow, recorded: JobRow) -> bool:
    if (slurms.begun or 0) - 1 <= (recorded.begun or 0) < (slurms.ended or 0):
        return True
    if slurms.attempt != recorded.attempt or _was_submitted_again(slurms, recorded):
        return False
    return is_same_job(slurms, recorded)


def _are_recordings_of_one(one: JobRow, other: JobRow) -> bool:
    if one.attempt != other.attempt:
        return False
    if one.user != other.user:  # The name of a user who has left becomes a number.
        digests = {ref.digest for ref in refs_in(one.recordings) if ref.digest}
        has_left = any((row.user or "").isdecimal() for row in (one, other))
        return has_left and any(ref.digest in digests for ref in refs_in(other.recordings))
    if one.submitted and other.submitted:
        gap_s = abs((one.started or 0) - (other.started or 0))
        return one.submitted == other.submitted and gap_s < SAME_JOB_GAP_S
    return is_same_job(one, other) or is_same_job(other, one)


def _was_submitted_again(slurms: JobRow, recorded: JobRow) -> bool:
    """Whether Slurm's row is of a later attempt. A requeue gives the job a new submit time."""
    if not (slurms.submitted and recorded.submitted and recorded.started):
        return False
    is_other_zone = (slurms.submitted - recorded.submitted) % TIME_ZONE_S == 0
    return slurms.submitted > recorded.started and not is_other_zone


def _merged(rows: list[JobRow]) -> list[JobRow]:
    found: list[JobRow] = []
    for row in sorted(rows, key=lambda row: not row.accounted):
        same = [index for index, other in enumerate(found) if is_same(other, row)]
        if same:
            index = min(same, key=lambda i: abs((found[i].begun or 0) - (row.begun or 0)))
            found[index] = _joined(found[index], row)
        else:
            found.append(row)
    return [row for row in found if not any(_is_part_of_resized(row, other) for other in found)]


def _joined(old: JobRow, new: JobRow) -> JobRow:
    if new.running and not old.running and new.accounted == old.accounted:
        return old
    if old.recorded and not new.accounted and not old.running:
        return _with_recordings(old, new)
    if old.accounted and not new.accounted:
        return _both(old, new)
    if old.recorded and not new.recorded:
        return _both(new, old)
    if old.accounted and not old.running:
        return _accounted_again(old, new)
    return new


def _with_recordings(old: JobRow, new: JobRow) -> JobRow:
    """Merge two rows that were made of recordings. `old` may have Slurm's record too."""
    if old.accounted and old.user != new.user:
        return old
    if not has_all_of(new, old):
        return with_late_recordings(old, new)
    new = new._replace(recordings=all_refs(old, new))
    if old.accounted:
        return _both(old, new)
    # The recordings of the next attempt, which told of the requeue, may be gone.
    if old.state == states.REQUEUED and new.state in (states.CANCELLED, states.CUT_SHORT):
        new = new._replace(state=old.state)
    return new._replace(user=old.user)


def _accounted_again(old: JobRow, new: JobRow) -> JobRow:
    """Update a row with Slurm's later record of the job.

    Nothing is taken away by an export with fewer columns, or by Slurm's purge of the steps.
    """
    if _is_part_of_resized(new, old):
        return old
    known = {name: value for name, value in new._asdict().items() if value is not None}
    if new.stepless and not old.stepless and not new.recorded:
        known = {name: known[name] for name in (*_SLURMS, *_BILLED) if name in known}
    return old._replace(**known)._replace(attempt=max(old.attempt, new.attempt))


def _both(slurms: JobRow, recorded: JobRow) -> JobRow:
    """Merge Slurm's row of a job with its recording's, by what each figure prefers."""
    known = {name: value for name, value in slurms._asdict().items() if _is_whole(value)}
    # Without the column `User`, an export has only a number.
    if known.get("user", "0").isdecimal():
        known.pop("user", None)
    if known.get("user", recorded.user) != recorded.user:  # Anyone can record under any id.
        return slurms
    if slurms.running:
        return recorded
    lacking = [name for name, value in recorded._asdict().items() if value is None]
    row = recorded._replace(**{name: known[name] for name in [*lacking, *_SLURMS] if name in known})
    row = row._replace(**{name: getattr(slurms, name) for name in _BILLED})
    hid_failure = states.hides_failure(slurms.state, recorded.state)
    if hid_failure or recorded.state == states.PROBED or slurms.state == states.ENDED:
        row = row._replace(state=recorded.state, exit_code=recorded.exit_code)
    if recorded.mem_peak_bytes is None:
        row = row._replace(mem_is_estimate=slurms.mem_is_estimate)
        # Slurm looks rarely, and the part that was recorded may have had a higher peak.
        row = row._replace(mem_may_be_low=bool(slurms.mem_peak_bytes))
    # An agent may miss a step, and an export may lack the steps, but not both at once.
    row = row._replace(stepless=slurms.stepless and recorded.stepless)
    if _misses_much(recorded, slurms.elapsed_s or 0):
        # A part must not pass for the whole.
        row = row._replace(**{name: getattr(slurms, name) for name in _WHOLE_USE})
        row = row._replace(stepless=False, mem_may_be_low=True)
    return row._replace(cpu_efficiency_now=None, gpu_utilization_now=None)


def _misses_much(recorded: JobRow, held_s: float) -> bool:
    """Whether the recording covers too little of the job's time to speak for all of it."""
    if recorded.state == states.CUT_SHORT:
        most_missing_s = max(UNWATCHED_S, UNWATCHED_SHARE * held_s)
    else:
        most_missing_s = max(UNRECORDED_S, UNRECORDED_SHARE * held_s)
    return held_s - (recorded.elapsed_s or 0) > most_missing_s


def _is_whole(value: object) -> bool:
    """Whether a value is known, and was not cut off by a narrow column of sacct's."""
    return value is not None and not (isinstance(value, str) and value.endswith("+"))
