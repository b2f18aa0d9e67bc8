"""Where each of a job's processes on this node is, at one moment."""

from collections.abc import Mapping
from typing import NamedTuple

from slurm_profile.collectors.processes.tree import Member
from slurm_profile.collectors.stacks.leaders import Leader, Leaders
from slurm_profile.collectors.stacks.states import process_state
from slurm_profile.model.job_profile import Frame
from slurm_profile.model.stacks import StackGroup, folded, short_name, state_in_words
from slurm_profile.model.wall import COMPUTE

_MOST_PROCESSES = 1000


class Found(NamedTuple):
    """A Python process's main thread. `letter` is its state as `ps` shows it."""

    letter: str
    kind: str
    call: str | None
    frames: tuple[Frame, ...]


def groups_of(
    members: Mapping[int, Member],
    finder: Leaders,
    leaders: Mapping[int, Leader],
    stacks: Mapping[int, Found],
    node: str,
) -> list[StackGroup]:
    """The processes, folded. Those without one of the `stacks` have only their state."""
    groups = []
    for member in sorted(members.values(), key=lambda m: m.pid not in leaders)[:_MOST_PROCESSES]:
        found = stacks.get(member.pid) or _by_state(member)
        if found is None or finder.is_ours(member):
            continue
        leader = leaders.get(member.pid)
        group = StackGroup(
            ranks=(leader.rank,) if leader and leader.rank is not None else (),
            pids=(member.pid,),
            nodes=(node,),
            program=finder.label(member),
            leading=leader is not None,
            state=state_in_words(found.letter),
            kind=found.kind,
            call=found.call,
            frames=tuple(f._replace(function=short_name(f.function)) for f in found.frames),
        )
        groups.append(group)
    return folded(groups)


def _by_state(member: Member) -> Found | None:
    if (state := process_state(member)) is None:
        return None
    return Found("R" if state.kind == COMPUTE else state.letter, state.kind, None, ())
