"""Where a job's wall time and its memory went, and where it stood still, in words and tables."""

from collections.abc import Mapping

from slurm_profile.analysis.evidence.waits import (
    by_line,
    call_place,
    last_stall,
    peak_sentence,
    stall_sentence,
    where_is,
    who_is,
)
from slurm_profile.analysis.findings import Finding
from slurm_profile.model.job import Job
from slurm_profile.model.job_wall import Wall, seconds_of
from slurm_profile.model.wall import (
    COMPUTE,
    FROZEN,
    IDLE,
    OTHER_RANKS,
    START_UP,
    TIME_LIMIT,
    WALL_KINDS,
    WallUse,
)
from slurm_profile.report.views.job.time_use import file_and_line
from slurm_profile.report.views.parts import Facts, Share, Split, Table, table_of
from slurm_profile.text.units import MIB, show_bytes, show_duration, show_percent
from slurm_profile.text.words import listed, shortened

# Each kind that is shown has a colour of its own, and one more colour is left for the rest.
_MOST_KINDS = 5
_LEAST_SHARE = 0.015
_SAID_SHARE = 0.05
_SAID_KINDS = 3
_NOTABLE_WAIT_SHARE = 0.2
_MOST_LINES = 8
_MOST_RANKS = 16
_MOST_CHARACTERS = 60
# The lines of a peak are said without a finding if the first has this much, and this share of it.
_NOTABLE_BYTES = 512 * MIB
_NOTABLE_PEAK_SHARE = 0.5


def wall_kinds(wall: Wall) -> list[str]:
    """The kinds to show, the largest first. A kind's index is its colour all over a page."""
    shares = wall.shares
    kinds = sorted(shares, key=lambda kind: -shares[kind])
    return [kind for kind in kinds[:_MOST_KINDS] if shares[kind] >= _LEAST_SHARE]


def wall_split(job: Job) -> Split | None:
    if (wall := job.wall) is None:
        return None
    shares, kinds = wall.shares, wall_kinds(wall)
    said = [kind for kind in kinds[:_SAID_KINDS] if shares[kind] >= _SAID_SHARE]
    words = listed([f"{show_percent(shares[kind])} {WALL_KINDS[kind]}" for kind in said])
    who = f"its {len(wall.ranks):,} ranks spent on average" if len(wall.ranks) > 1 else "it spent"
    return Split(f"Of its {show_duration(job.recorded_s)}, {who} {words}.", _shares(shares, kinds))


def waits_of(wall: Wall) -> list[WallUse]:
    """The lines at which Python did anything else than compute, the longest first."""
    return [use for use in by_line(wall.uses) if use.kind != COMPUTE]


def longest_wait(job: Job) -> list[str]:
    waits = [use for use in waits_of(job.wall) if use.kind != START_UP] if job.wall else []
    if not (job.wall and waits) or waits[0].seconds < _NOTABLE_WAIT_SHARE * job.wall.total_s:
        return []
    return [f"It waited longest {call_place(waits[0])}."]


def unsaid_places(job: Job, findings: list[Finding]) -> str:
    """Sentences on the job's last stall and on its peak, unless a finding has said them."""
    said = " ".join(finding.evidence for finding in findings)
    sentences = []
    stall = last_stall(job)
    places = stall_sentence(stall)
    if stall and stall.reason == TIME_LIMIT and places and "When its time ran out" not in said:
        sentences.append(f"When its time ran out, {places[0].lower()}{places[1:]}")
    is_said = any("memory" in f.id and "gain" in f.evidence for f in findings)
    if has_notable_line(job) and not is_said:
        sentences.append(peak_sentence(job))
    return " ".join(sentences)


def has_notable_line(job: Job) -> bool:
    """Whether one line has gained most of a large peak."""
    top_bytes = job.memory_lines[0].mem_bytes if job.memory_lines else 0
    return top_bytes >= max(_NOTABLE_BYTES, _NOTABLE_PEAK_SHARE * (job.node_peak_bytes or 0))


def wait_table(job: Job, most: int = _MOST_LINES) -> Table:
    total_s = job.wall.total_s if job.wall else 1
    waits = waits_of(job.wall)[:most] if job.wall else []
    return table_of(
        "Where Python waited",
        [use for use in waits if use.seconds >= 0.01 * total_s],
        {
            "Line": lambda use: _line(use.function, use.file, use.line),
            "In": lambda use: shortened(use.call or "", _MOST_CHARACTERS),
            "What": lambda use: WALL_KINDS[use.kind],
            "Share": lambda use: show_percent(use.seconds / total_s),
        },
        "Shares of the wall time, by the line of your own code.",
        empty={""},
    )


def memory_table(job: Job, most: int = _MOST_LINES) -> Table:
    return table_of(
        "Where its peak was gained",
        job.memory_lines[:most],
        {
            "Line": lambda each: _line(each.function, each.file, each.line),
            "Memory": lambda each: f"about {show_bytes(each.mem_bytes)}",
        },
        "Sampled: a process's growth counts for the line that it was on, while it is still held.",
    )


def stall_table(job: Job) -> Table:
    stall = last_stall(job)
    if stall is None or not any(group.frames for group in stall.groups):
        return Table("", [], [])
    title = "Where it was when its time ran out"
    if stall.reason == FROZEN:
        title = f"Where it stood still, for {show_duration(stall.length_s)}"
    elif stall.reason == IDLE:
        title = f"Where it waited, in {show_duration(stall.length_s)} with next to no CPU time"
    return table_of(
        title,
        [group for group in stall.groups if group.frames or group.leading][:_MOST_LINES],
        {
            "Processes": lambda group: who_is(group).replace("`", ""),
            "Where": lambda group: where_is(group).replace("`", ""),
            "What": lambda group: WALL_KINDS[group.kind],
        },
        f"`profjob show {job.label} --json` has the whole stacks, in `stall_stacks`.",
    )


def wall_rank_splits(wall: Wall) -> tuple[list[Split], str]:
    """A bar for each rank, and a remark. Of many, those that waited least and most are shown."""
    if len(wall.ranks) < 2:
        return [], ""
    ranks = sorted(wall.ranks, key=lambda rank: seconds_of(wall.ranks[rank], OTHER_RANKS))
    remark = ""
    if len(ranks) > _MOST_RANKS:
        half = _MOST_RANKS // 2
        remark = f"Of {len(ranks):,} ranks, the {half} that waited least and most for the others."
        ranks = ranks[:half] + ranks[-half:]
    longest_s = max(sum(use.seconds for use in uses) for uses in wall.ranks.values()) or 1
    splits = []
    for rank in sorted(ranks):
        uses = wall.ranks[rank]
        shares = {kind: seconds_of(uses, kind) / longest_s for kind in WALL_KINDS}
        lines = [use for use in by_line(uses) if use.kind != START_UP]
        where = f": longest {call_place(lines[0])}".replace("`", "") if lines else ""
        splits.append(Split(f"Rank {rank}{where}", _shares(shares, wall_kinds(wall))))
    return splits, remark


def wall_method(job: Job) -> Facts:
    if job.wall is None:
        return []
    what = "Python's stacks and threads' states" if job.wall.has_stacks else "threads' states"
    text = f"From {job.wall.sampling.samples:,} samples of {what}. It is the time of the main "
    return [("Wall time", f"{text}threads, without shells, launchers and workers.")]


def _shares(shares: Mapping[str, float], kinds: list[str]) -> list[Share]:
    found = [Share(WALL_KINDS[k], shares[k], n) for n, k in enumerate(kinds) if shares[k]]
    rest = sum(share for kind, share in shares.items() if kind not in kinds)
    if rest > 0.005:
        found.append(Share("the rest", rest, _MOST_KINDS))
    return found


def _line(function: str | None, file: str | None, line: int | None) -> str:
    where = file_and_line(file, line)
    if function in (None, "<module>"):
        return where
    return f"{shortened(function or '', _MOST_CHARACTERS)} ({where})"
