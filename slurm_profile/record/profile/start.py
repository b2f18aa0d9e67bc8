"""Add a profiler to a session. Only a job that is profiled pays for the imports."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from slurm_profile.errors import cause
from slurm_profile.record.session import Session
from slurm_profile.slurm.environment import Request

if TYPE_CHECKING:
    from slurm_profile.record.profile.head_start import HeadStart
    from slurm_profile.record.profile.profiler import Profiler
    from slurm_profile.system.privilege import Identity

SUBJECT = "the profile"


def start_profiler(
    session: Session,
    request: Callable[[], Request],
    user: "Identity | None" = None,
    why_no_room: str | None = None,
    head_start: "HeadStart | None" = None,
) -> "Profiler | None":
    """Profile the job from its next sample on. Root must name the `user` whose job it is."""
    try:
        from slurm_profile.record.profile.profiler import Profiler

        profiler = Profiler(SUBJECT, session, request, user, why_no_room, head_start)
    except Exception as error:  # noqa: BLE001 - the recording must go on without it
        session.sampler.problems[SUBJECT] = cause(error)
        return None
    finally:
        if head_start:
            head_start.close()
    session.attach(profiler)
    return profiler
