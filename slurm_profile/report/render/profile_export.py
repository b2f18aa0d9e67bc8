"""A job's profile, as a file for speedscope or for flame graph tools."""

import json
from typing import BinaryIO

from slurm_profile.errors import ProfjobError
from slurm_profile.model.job import Job
from slurm_profile.model.job_profile import Frame
from slurm_profile.query.jobs.profiles import full_profile_of
from slurm_profile.report.views.job.stacks import Stacks, frame_name, native_stacks
from slurm_profile.text.words import printable
from slurm_profile.version import __version__

_PYTHON, _NATIVE = "Python", "Native code"


def stacks_of(job: Job) -> dict[str, Stacks]:
    """The job's Python stacks and its native ones. Python's are first if they have most time."""
    full, found = full_profile_of(job), dict[str, Stacks]()
    if job.profile:
        python_s = sum(full.stacks.values())
        rest_s = max(job.profile.cpu_s - python_s, 0)
        python = full.stacks | {(Frame("[other processes]", "", 0),): rest_s} if python_s else {}
        native = native_stacks(full, job.profile) if job.profile.shares else {}
        order = [(_PYTHON, python), (_NATIVE, native)]
        if python_s <= rest_s:
            order.reverse()
        found = {name: stacks for name, stacks in order if stacks}
    if not found:
        hint = (
            " ".join(job.notes)
            or "A job that runs under `profjob --` for a second or more has one."
        )
        raise ProfjobError(f"job {printable(job.label)} has no profile\n{hint}")
    return found


def write_folded(views: dict[str, Stacks], name: str, file: BinaryIO) -> None:
    """A line for each stack, with its milliseconds."""
    for stack, cpu_s in sorted(next(iter(views.values())).items()):
        if count := round(1000 * cpu_s):
            frames = ";".join(printable(frame_name(frame)).replace(";", ",") for frame in stack)
            file.write(f"{frames} {count}\n".encode())


def write_speedscope(views: dict[str, Stacks], name: str, file: BinaryIO) -> None:
    frames = dict.fromkeys(f for stacks in views.values() for stack in stacks for f in stack)
    places = {frame: place for place, frame in enumerate(frames)}
    profiles = [
        {
            "type": "sampled",
            "name": title,
            "unit": "seconds",
            "startValue": 0,
            "endValue": sum(stacks.values()),
            "samples": [[places[frame] for frame in stack] for stack in stacks],
            "weights": list(stacks.values()),
        }
        for title, stacks in views.items()
    ]
    shared = [{k: v for k, v in zip(("name", "file", "line"), f, strict=True) if v} for f in frames]
    document = {
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "name": name,
        "exporter": f"profjob {__version__}",
        "activeProfileIndex": 0,
        "shared": {"frames": shared},
        "profiles": profiles,
    }
    file.write(json.dumps(document).encode() + b"\n")


PROFILE_WRITERS = {"speedscope": write_speedscope, "folded": write_folded}
