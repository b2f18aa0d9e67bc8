"""Stacks and wall time, as `stacks --json` and `show --json` print them."""

from collections.abc import Iterable
from typing import Any

from slurm_profile.analysis.evidence.waits import last_stall
from slurm_profile.model.job import Job
from slurm_profile.model.job_wall import seconds_of
from slurm_profile.model.stacks import StackGroup
from slurm_profile.model.wall import WALL_KINDS
from slurm_profile.report.views.job.wall import waits_of

_MOST_WAITS = 24


def stacks_summary(groups: Iterable[StackGroup]) -> list[dict[str, Any]]:
    return [
        {
            "ranks": list(group.ranks),
            "pids": list(group.pids),
            "nodes": list(group.nodes),
            "program": group.program,
            "leading": group.leading,
            "is_thread": group.is_thread,
            "state": group.state,
            "kind": group.kind,
            "frames": [frame._asdict() | {"line": frame.line or None} for frame in group.frames],
        }
        for group in groups
    ]


def wall_summary(job: Job) -> dict[str, Any]:
    wall, stall = job.wall, last_stall(job)
    lines = [
        {"function": each.function, "file": each.file, "line": each.line, "bytes": each.mem_bytes}
        for each in job.memory_lines
    ]
    summary = {
        "wall_shares": None,
        "rank_wall_shares": None,
        "python_waits": None,
        "memory_hotspots": lines or None,
        "stall_stacks": stacks_summary(stall.groups) if stall else None,
    }
    if wall is None:
        return summary
    ranks = []
    for rank, uses in wall.ranks.items():
        total_s = seconds_of(uses, *WALL_KINDS) or 1
        ranks.append({"rank": rank} | {k: seconds_of(uses, k) / total_s for k in WALL_KINDS})
    waits = [
        {key: getattr(use, key) for key in ("function", "file", "line", "call", "kind")}
        | {"share": use.seconds / wall.total_s}
        for use in waits_of(wall)[:_MOST_WAITS]
    ]
    return summary | {
        "wall_shares": wall.shares,
        "rank_wall_shares": ranks or None,
        "python_waits": waits if any(use.state for use in wall.uses) else None,
    }
