"""Where a job's CPU time went, in words and tables."""

import os
from collections.abc import Mapping

from slurm_profile.model.job import Job
from slurm_profile.model.job_profile import Profile
from slurm_profile.model.profile import KERNEL, KINDS, NO_NAMES, NO_SAMPLES, NO_STACKS, PROFILE
from slurm_profile.report.views.job.ending import main_shares
from slurm_profile.report.views.parts import Facts, Share, Split, Table, table_of
from slurm_profile.text.units import show_duration, show_percent
from slurm_profile.text.words import listed, shortened

# Each kind that is shown has a colour of its own, and one more colour is left for the rest.
_MOST_KINDS = 5
_LEAST_SHARE = 0.015
_MOST_RANKS = 16
_MOST_FUNCTIONS = 10
_MOST_CHARACTERS = 90
# From this share of an MPI job's time on, the kernel's may change what its reader concludes.
_NOTABLE_KERNEL_SHARE = 0.1
_BY_WRAPPER = "With `profjob --` before the command, your own `profjob report` has it."
_UNSAMPLED = "Processes that live for only moments, or have other rights, can't be sampled."


def shown_kinds(*profiles: Profile) -> list[str]:
    """The kinds to show, the largest first. A kind's index is its colour all over a page."""
    shares = {
        kind: max(each.share(kind) for each in profiles) for p in profiles for kind in p.shares
    }
    kinds = sorted(shares, key=lambda kind: -shares[kind])
    return [kind for kind in kinds[:_MOST_KINDS] if shares[kind] >= _LEAST_SHARE]


def split_of(job: Job, kinds: list[str] | None = None) -> Split | None:
    if not (job.profile and job.profile.shares):
        return None
    parts = [f"{show_percent(share)} to {name}" for name, share in main_shares(job.profile.shares)]
    sentence = f"Of its CPU time, {listed(parts).replace(' to ', ' went to ', 1)}."
    has_torch_ranks = job.wall and job.wall.sampling.uses_collectives
    has_mpi_ranks = job.profile.ranks and not has_torch_ranks
    if has_mpi_ranks and job.profile.share(KERNEL) >= _NOTABLE_KERNEL_SHARE:
        sentence += " The kernel's share may be MPI's too, since it copies large messages."
    return Split(sentence, _shares(job.profile.shares, kinds or shown_kinds(job.profile)))


def remarks(job: Job) -> list[str]:
    """What the profile lacks."""
    profile, said = job.profile, []
    gaps = {k: v for r in (*job.recordings, *job.profiled) for k, v in r.named(PROFILE).items()}
    if profile and profile.shares and profile.unsampled:
        share = show_percent(profile.unsampled)
        said.append(
            f"{share} of the CPU time was not sampled, and counts as other code. {_UNSAMPLED}"
        )
    if NO_NAMES in gaps:
        said.append(f"Some functions have no names: {gaps[NO_NAMES]}.")
    if NO_STACKS in gaps:
        said.append(f"Python's stacks are unknown: {gaps[NO_STACKS]}.")
    return said


def why_unknown(job: Job) -> str:
    """Why a recorded job has no shares of time."""
    if any(NO_SAMPLES in r.named(PROFILE) for r in job.recordings) or job.unmeasured:
        return "The note above says why."
    if job.profile or (job.cpu_s or 0) < 1:
        return f"Too little was sampled to say. It takes a few seconds of CPU time. {_UNSAMPLED}"
    if job.by_agent:
        return f"The site's agent did not sample it. {_BY_WRAPPER}"
    return "It was not sampled. Record the next run with `profjob --profile`."


def efficiency_facts(profile: Profile) -> Facts:
    if (found := profile.efficiency) is None:
        return []
    return [
        (
            "Parallel efficiency",
            f"{show_percent(found.parallel)}: how much of the run a rank worked",
        ),
        (
            "Load balance",
            f"{show_percent(found.load_balance)}: a rank's work against the busiest's",
        ),
        (
            "Communication efficiency",
            f"{show_percent(found.communication)}: how much of it the busiest worked",
        ),
    ]


def rank_splits(profile: Profile) -> tuple[list[Split], str]:
    """A bar for each rank, and a remark. Of many ranks, only the least and most busy are shown."""
    ranks = sorted(profile.ranks, key=lambda each: each.rank.useful_s)
    shown, remark = ranks, ""
    if len(ranks) > _MOST_RANKS:
        half = _MOST_RANKS // 2
        shown = ranks[:half] + ranks[-half:]
        remark = f"The {half} least and the {half} most busy of {len(ranks):,} ranks."
    most_s = max((sum(each.by_kind.values()) for each in shown), default=0) or 1
    has_several_nodes = len({each.node for each in ranks}) > 1
    splits = []
    for node, rank, by_kind in sorted(shown, key=lambda each: each.rank.rank):
        name = f"Rank {rank.rank} on {node}" if has_several_nodes else f"Rank {rank.rank}"
        shares = {kind: time_s / most_s for kind, time_s in by_kind.items()}
        title = f"{name}: {show_duration(rank.useful_s)} outside MPI"
        splits.append(Split(title, _shares(shares, shown_kinds(profile))))
    return splits, remark


def function_tables(profile: Profile, most: int = _MOST_FUNCTIONS) -> list[Table]:
    def hot(cpu_s: float) -> bool:
        return cpu_s >= 0.01 * profile.cpu_s

    python = table_of(
        "Hottest Python functions",
        [each for each in profile.python_hotspots[:most] if hot(each.cpu_s)],
        {
            "Function": lambda each: shortened(each.function, _MOST_CHARACTERS),
            "Where": lambda each: file_and_line(each.file, each.line),
            "Share": lambda each: show_percent(each.cpu_s / profile.cpu_s),
        },
        "Each with its comprehensions, and the native code that it calls.",
    )
    native = table_of(
        "Hottest functions",
        [each for each in profile.hotspots[:most] if hot(each.cpu_s)],
        {
            "Function": lambda h: (
                "(no name)" if h.function == h.library else shortened(h.function, _MOST_CHARACTERS)
            ),
            "Library": lambda each: each.library,
            "Where": lambda each: file_and_line(each.file, each.line),
            "Share": lambda each: show_percent(each.cpu_s / profile.cpu_s),
        },
        empty={""},
    )
    return [table for table in (python, native) if table.rows]


def method_facts(job: Job) -> Facts:
    if not (job.profile and job.profile.samples):
        return []
    text = f"From {job.profile.samples:,} samples of where its threads were, taken by the kernel's "
    text += "clock. The kernel's own time is from its counters, and counts for MPI or for waiting "
    return [("Where the time went", text + "threads where those poll.")]


def _shares(shares: Mapping[str, float], kinds: list[str]) -> list[Share]:
    found = [
        Share(KINDS[kind].removeprefix("the "), shares[kind], n)
        for n, kind in enumerate(kinds)
        if shares.get(kind)
    ]
    rest = sum(share for kind, share in shares.items() if kind not in kinds)
    if rest > 0.005:
        found.append(Share("the rest", rest, _MOST_KINDS))
    return found


def file_and_line(file: str | None, line: int | None) -> str:
    return os.path.basename(file or "") + (f":{line}" if line else "")
