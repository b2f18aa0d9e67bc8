"""What the end of a failed job's log said, kept beside its recording. No line of it is kept."""

import json
import re

from slurm_profile.model.failure_cause import FailureCause, LogEnd
from slurm_profile.model.recording import Recording
from slurm_profile.store.layout import SUFFIX
from slurm_profile.store.reader import read_owned

_KIND = r"[\w-]{1,40}"
_MOST_CHARACTERS = 40


def cause_path(recording: str) -> str:
    return recording.removesuffix(SUFFIX) + ".cause"


def cause_bytes(end: LogEnd) -> bytes:
    cause = end.cause._asdict() if end.cause else {}
    return json.dumps(cause | {"has_unknown_error": end.has_unknown_error}).encode()


def kept_log_end(recording: Recording) -> LogEnd | None:
    """None if no log has been read for this recording, or if the file is damaged."""
    try:
        found = json.loads(read_owned(cause_path(recording.path), recording.owner))
        kind, detail = found.get("kind"), found.get("detail")
        if kind is None or not re.fullmatch(_KIND, kind, re.ASCII):
            return LogEnd(None, bool(found.get("has_unknown_error")))
    except (OSError, ValueError, TypeError, AttributeError, RecursionError):
        return None
    return LogEnd(FailureCause(kind, detail[:_MOST_CHARACTERS] if type(detail) is str else None))
