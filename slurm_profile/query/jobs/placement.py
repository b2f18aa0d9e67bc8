"""Where a job's threads ran, on the one node that is worth drawing."""

import contextlib

from slurm_profile.model.job import Job
from slurm_profile.model.recording import Core, ThreadPlace
from slurm_profile.store.reader import UnreadableRecording, read_table


def placement_of(job: Job) -> tuple[str, list[Core], list[ThreadPlace]] | None:
    """A node, its cores and the job's threads there.

    It is the node on which most threads shared a core, or else the busiest.
    """
    recording = max(
        job.recordings, key=lambda r: (round(r.totals.stacked_threads or 0), r.totals.cpu_s or 0)
    )
    with contextlib.suppress(UnreadableRecording):
        if threads := read_table(recording, ThreadPlace):
            return recording.header.node, read_table(recording, Core), threads
    return None
