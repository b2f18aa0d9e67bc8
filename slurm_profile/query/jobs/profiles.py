"""Read the full profiles of a job's recordings, as one."""

import contextlib
import math
from collections import defaultdict

from slurm_profile.model.job import Job
from slurm_profile.model.job_profile import Frame, FullProfile, TimeSpan, WallSpan
from slurm_profile.model.profile import Hotspot
from slurm_profile.query.jobs.merge.profile import merged_hotspots
from slurm_profile.query.jobs.merge.wall import weight_of
from slurm_profile.store.profiles import read_profile
from slurm_profile.store.reader import UnreadableRecording

# Of a job with more recordings than this, an evenly spread choice is read and scaled up.
MOST_READ = 64


def full_profile_of(job: Job) -> FullProfile:
    """A job's full profile, with times from its start. Missing or damaged files are left out."""
    functions: list[Hotspot] = []
    spans: list[TimeSpan] = []
    stacks = defaultdict[tuple[Frame, ...], float](float)
    step = math.ceil(len(job.profiled) / MOST_READ) or 1
    for recording in job.profiled[::step]:
        with contextlib.suppress(UnreadableRecording):
            part = read_profile(recording.path, recording.owner)
            offset_s = recording.header.start_time - job.start_time
            functions += [each._replace(cpu_s=each.cpu_s * step) for each in part.functions]
            spans += [s._replace(t_s=s.t_s + offset_s, cpu_s=s.cpu_s * step) for s in part.spans]
            for stack, cpu_s in part.stacks.items():
                stacks[stack] += cpu_s * step
    known = job.profile.hotspots if job.profile else []
    return FullProfile(merged_hotspots(functions) or known, dict(stacks), spans)


def wall_spans_of(job: Job) -> list[WallSpan]:
    """The wall time of all of a job's nodes over time, from its start."""
    spans = []
    for recording in job.walled[:: math.ceil(len(job.walled) / MOST_READ) or 1]:
        offset_s = recording.header.start_time - job.start_time
        weight = weight_of(recording, job)
        with contextlib.suppress(UnreadableRecording):
            for span in read_profile(recording.path, recording.owner).wall_spans:
                spans.append(span._replace(t_s=span.t_s + offset_s, seconds=weight * span.seconds))
    return spans
