"""Find a job's leading processes: those whose wall time is the job's.

They are neither shells and launchers, which only wait for them, nor their own workers, nor a
monitor that runs beside them.
"""

import os
import signal
from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from slurm_profile.collectors.kernel_files import field_after, read_bytes
from slurm_profile.collectors.processes import labels
from slurm_profile.collectors.processes.process import read_command, read_environment
from slurm_profile.collectors.processes.tree import Member
from slurm_profile.collectors.stacks.ranks import rank_in
from slurm_profile.model.arithmetic import grouped
from slurm_profile.system.program_names import LAUNCHERS, MPI_DAEMONS

# Labels of programs that start the job's own, beside those that `labels` knows.
_STARTERS = (
    "torchrun",
    "python -m torch.distributed",
    "accelerate",
    "deepspeed",
    "python -m deepspeed.launcher",
    "horovodrun",
    "conda",
    "mamba",
    "micromamba",
    "poetry",
    "pipenv",
    "parallel",
    "unshare",
    "bwrap",
    "starter",
    "appinit",
    "sinit",
)
# These serve another process, or work for the job on other nodes.
_SERVERS = ("squashfuse", "fuse-overlayfs", "fuse2fs", "tee", *LAUNCHERS, *MPI_DAEMONS)
# A monitor keeps fewer cores busy than this. These may run in front, and only watch the job's work.
_MONITOR_CORES = 0.25
_WATCHERS = ("sleep", "tail", "watch", "top", "nvidia-smi", "rocm-smi")
# Of more children than this, only the busiest are looked at.
_MOST_CHILDREN = 256


class Leader(NamedTuple):
    member: Member
    rank: int | None


class _Role(NamedTuple):
    """What a process is, while it has this `name`."""

    name: str
    label: str
    is_starter: bool
    is_server: bool
    is_wrapper: bool
    is_ours: bool


class Leaders:
    def __init__(self) -> None:
        self._roles: dict[Member, _Role] = {}
        self._ranks: dict[Member, int | None] = {}
        self._members: Mapping[int, Member] = {}
        self._children: dict[int, list[Member]] = {}

    def find(self, members: Mapping[int, Member], spawners: Container[int]) -> list[Leader]:
        """`spawners` wait in `torch.multiprocessing.spawn`, and so are launchers too."""
        live = [member for member in members.values() if member.stat.state != b"Z"]
        self._members = members
        self._children = grouped(live, lambda member: member.stat.parent)
        if len(self._roles) > 2 * len(members):
            self._roles = {each: self._roles[each] for each in live if each in self._roles}
            self._ranks = {each: self._ranks[each] for each in live if each in self._ranks}
        tops = [member for member in live if member.stat.parent not in members]
        found = []
        for same_rank in grouped(self._below(tops, spawners), lambda each: each.rank).values():
            label = self._role(self._main(same_rank).member).label
            found += [each for each in same_rank if self._role(each.member).label == label]
        if any(each.rank is not None for each in found):
            return [each for each in found if each.rank is not None]
        return found

    def is_ours(self, member: Member) -> bool:
        """Whether it is a wrapper, or one of a wrapper's helpers."""
        return self._role(member).is_ours

    def label(self, member: Member) -> str:
        return self._role(member).label

    def _main(self, some: list[Leader]) -> Leader:
        """The busiest, unless that is a light one which a script has put in the background."""
        if len(some) == 1:
            return some[0]
        busiest = max(some, key=self._cores)
        if self._cores(busiest) >= _MONITOR_CORES or not _is_in_background(busiest.member):
            return busiest
        working = (each for each in some if each.member.stat.name not in _WATCHERS)
        in_front = [each for each in working if not _is_in_background(each.member)]
        return max(in_front, key=self._cores, default=busiest)

    def _below(self, some: list[Member], spawners: Container[int]) -> Iterator[Leader]:
        if len(some) > _MOST_CHILDREN:
            some = sorted(some, key=lambda member: -member.cpu_s)[:_MOST_CHILDREN]
        for member in some:
            role = self._role(member)
            children = self._children.get(member.pid, [])
            if children and member.pid in spawners:
                yield from _numbered(list(self._below(children, spawners)))
            elif children and role.is_starter:
                yield from self._below(children, spawners)
            elif not (role.is_server or role.is_ours):
                yield from self._with_fellow_ranks(member, children)

    def _with_fellow_ranks(self, member: Member, children: list[Member]) -> list[Leader]:
        """Lightning's first rank starts the others, by running its own script again."""
        rank, label = self._rank(member), self._role(member).label
        fellows = []
        if label.startswith("python") and rank is None:
            started = (child for child in children[:_MOST_CHILDREN] if not child.stat.forked)
            again = [child for child in started if self._role(child).label == label]
            fellows = [Leader(child, self._rank(child)) for child in again if self._rank(child)]
        return [Leader(member, 0), *fellows] if fellows else [Leader(member, rank)]

    def _cores(self, leader: Leader) -> float:
        """How busy a process and its descendants have been in its life."""
        family = [leader.member]
        for member in family:
            family += self._children.get(member.pid, [])
        cpu_s = sum(m.cpu_s + m.stat.children_user_s + m.stat.children_system_s for m in family)
        return cpu_s / max(leader.member.stat.age_s(), 1)

    def _rank(self, member: Member) -> int | None:
        if member not in self._ranks:
            environment = read_environment(member.pid)
            if not environment:  # It is in an exec.
                return None
            found = rank_in(environment)
            self._ranks[member] = found.rank if found else None
        return self._ranks[member]

    def _role(self, member: Member) -> _Role:
        name = member.stat.name
        role = self._roles.get(member)
        if role is None or role.name != name:
            words = read_command(member.pid)
            parent = self._members.get(member.stat.parent)
            role = _role_of(name, words, bool(parent and self._role(parent).is_wrapper))
            self._ranks.pop(member, None)
            if words:
                self._roles[member] = role
        return role


def _role_of(name: str, words: list[str], is_wrappers_child: bool) -> _Role:
    label = labels.label_of(name, words)
    program, _, script = label.partition(" ")
    if program.startswith("python"):
        label = f"python {script}".strip()
    # A script that is run as a program can change its name, as PyTorch does.
    names = (label, script) if label.startswith("python") else (label,)
    is_wrapper = labels.is_wrapper(name, words)
    code = " ".join(words[1:6]) if program.startswith("python") else ""
    is_starter = (
        labels.only_starts_commands(name, words)
        or any(f"{each} ".startswith((f"{s} ", f"{s}.")) for each in names for s in _STARTERS)
        or "-m torch.distributed" in code
        or "multiprocessing.forkserver" in code
    )
    is_server = os.path.basename(program).startswith(_SERVERS[:3]) or program in _SERVERS
    return _Role(
        name=name,
        label=label,
        is_starter=is_starter,
        is_server=is_server or "multiprocessing.resource_tracker" in code,
        is_wrapper=is_wrapper,
        is_ours=is_wrapper or (not is_starter and labels.is_helper(name, words, is_wrappers_child)),
    )


def _is_in_background(member: Member) -> bool:
    """A script's shell has what it starts with `&` ignore Ctrl-C."""
    ignored = field_after(read_bytes(f"/proc/{member.pid}/status"), b"\nSigIgn:")
    return bool(int(ignored or b"0", 16) >> (signal.SIGINT - 1) & 1)


def _numbered(spawned: list[Leader]) -> list[Leader]:
    """`spawn` numbers its processes in the order in which it starts them.

    If each of several tasks spawns, their ranks can't be told, and they keep that of their task.
    """
    if len(spawned) < 2 or any(each.rank is not None for each in spawned):
        return spawned
    spawned.sort(key=lambda each: (each.member.stat.start_ticks, each.member.pid))
    return [Leader(each.member, rank) for rank, each in enumerate(spawned)]
