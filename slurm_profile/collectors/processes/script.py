"""Follow the commands of a job's script, with no help from the script.

A command is a child of a shell or a launcher. When one ends, the kernel hands its use to its
parent, so what the job's total has gained beyond the live commands is that one's last part.
"""

import math
import time
from collections.abc import Callable

from slurm_profile.collectors.base import Reading
from slurm_profile.collectors.processes import labels
from slurm_profile.collectors.processes.command import IO, Amounts, Command, amounts_of
from slurm_profile.collectors.processes.process import open_handle, read_command
from slurm_profile.collectors.processes.tree import Member
from slurm_profile.model.command_run import SHORT, CommandRun, at_most, side_by_side_as_one

MOST_ROWS, _MOST_WATCHED = 200, 32
# Commands may ask for so many samples in a row. The last half are for those that ran this long.
_SAMPLES_IN_A_ROW, _LONG_S = 48, 5
# After a command's end the next is looked for this soon, and again as its age has tripled.
_SOON_S, _FOLLOW_UP_S, _LAST_FOLLOW_UP_S = 0.005, 0.06, 8
# CPU time that no command explains is listed from this many cores, and this many seconds.
_SHORT_CORES, _SHORT_S = 0.05, 0.04
_PAUSE_S = 1.0


class _Starter:
    """A shell or a launcher, as it was last seen."""

    def __init__(self, member: Member, words: list[str], seen_s: float) -> None:
        self.name, self.judged_cpu_s = member.stat.name, member.cpu_s
        self.is_shell = labels.is_shell(self.name, words)
        self.is_wrapper = labels.is_wrapper(self.name, words)
        self.cpu_s, self.busy_s, self.has_children = 0.0, seen_s, False


class Script:
    """The commands so far. `at` turns the monotonic clock into the recording's time.

    Its driver samples when one of `descriptors` can be read, and at `due_s`. In the long run it
    asks for one such sample in each `pace_s`. An earlier recording has all use up to `resumed_s`.
    """

    def __init__(
        self, at: Callable[[float], float], pace_s: float, resumed_s: float = -math.inf
    ) -> None:
        self._resumed_s = resumed_s
        self.due_s, self.awaits_next = math.inf, False
        self._at, self._pace_s = at, pace_s
        self._owners: dict[Member, Command] = {}
        self._starters: dict[Member, _Starter] = {}
        self._live: list[Command] = []
        # Those that have ended, and may yet be given their last part, for two samples.
        self._ended: list[list[Command]] = [[], []]
        self._rows: list[CommandRun] = []
        self._short: CommandRun | None = None
        self._counted: Amounts = [0.0] * (1 + len(IO))
        self._has_io, self._has_dipped = True, False
        self._now_s = self._counted_s = self._changed_s = self._spent_s = -math.inf
        self._long_ended_s = -math.inf

    def descriptors(self) -> list[int]:
        return [command.handle for command in self._live if command.handle is not None]

    def update(
        self,
        now_s: float,
        total: Reading,
        members: dict[int, Member],
        changed: list[Member],
        tasks: list[Member],
    ) -> None:
        """`tasks` are those of `changed` that the job began with."""
        was_asked = now_s >= self.due_s
        over = [c for c in self._live if _has_ended(c.leader, members)]
        was_asked |= any(command.handle is not None for command in over)
        if over:
            self._changed_s = now_s
        if any(now_s - command.start_s > _PAUSE_S for command in over):
            self._long_ended_s = now_s
        touched = self._sort(now_s, members, changed, set(tasks))
        for command in self._live:
            if command.start_s < self._resumed_s < now_s:
                command.leave_out(self._resumed_s, now_s)
            self._count(command.read(now_s, command in touched, command in over))
        for command in over:
            self._end(command, now_s)
        self._share_out(now_s, total)
        for command in self._ended[0]:
            self._keep(command)
        self._ended, self._now_s = [self._ended[1], []], now_s
        self._plan(now_s, was_asked)

    def rows(self) -> list[CommandRun]:
        for command in self._ended[0]:
            command.learn_exit_code()
        ends = [(c, c.end_s) for c in self._ended[0]] + [(c, self._now_s) for c in self._live]
        rows = [c.row(self._at, end_s, self._has_io) for c, end_s in ends if c.label]
        return side_by_side_as_one([*self._rows, *rows, *filter(None, [self._short])])

    def close(self) -> None:
        for command in (*self._live, *self._ended[0], *self._ended[1]):
            command.stop_watching()

    def _sort(
        self, now_s: float, members: dict[int, Member], changed: list[Member], tasks: set[Member]
    ) -> set[Command]:
        """Give each new process its place. Returns the commands in which any has changed."""
        touched, count = set(), len(self._live)
        for member in changed:
            parent, command = members.get(member.stat.parent), self._owners.get(member)
            if command and command.leader is member and command.name != member.stat.name:
                self._name(command, parent)
            elif command is None and parent in self._owners:
                command = self._owners[member] = self._owners[parent]
                command.members.append(member)
            elif command is None and (parent in self._starters or member in tasks):
                command = self._judge(member, parent, now_s)
            touched |= {command} if command else set()
        for command in touched:
            gone = [m for m in command.members if members.get(m.pid) is not m]
            if gone:
                command.members = [m for m in command.members if members.get(m.pid) is m]
            for member in gone:
                del self._owners[member]
        if len(self._starters) > 2 * len(members) + 8:
            self._starters = {m: s for m, s in self._starters.items() if members.get(m.pid) is m}
        if len(self._live) > count:
            writers = {c.pipes[1]: c for c in self._live if c.pipes[1] and c.label}
            for command in self._live:
                if (source := writers.get(command.pipes[0] or "")) and source is not command:
                    command.source, source.sink = source, command
        return touched

    def _judge(self, member: Member, parent: Member | None, now_s: float) -> Command | None:
        """Make it a starter, or a command. A shell becomes the last command that it runs."""
        old = self._starters.get(member)
        # A script may have the same name as the program that it becomes.
        same = old and old.name == member.stat.name and member.cpu_s < 2 * old.judged_cpu_s + 0.05
        words = [] if same else read_command(member.pid)
        if parent in self._starters:
            self._starters[parent].has_children = True
        if old and (same or not words):
            self._follow_starter(member, old, now_s)
            return None
        if labels.only_starts_commands(member.stat.name, words):
            new = self._starters[member] = _Starter(member, words, now_s)
            new.cpu_s, new.has_children = (old.cpu_s, old.has_children) if old else (0.0, False)
            self._follow_starter(member, new, now_s)
            return None
        age_s = member.stat.age_s()
        start_s, before = min(time.monotonic() - age_s, now_s), [0.0] * len(self._counted)
        if old and old.has_children:
            before = amounts_of([member])
            before[0] -= member.cpu_s - old.cpu_s
            start_s = max(self._changed_s, old.busy_s)
        self._starters.pop(member, None)
        command = self._owners[member] = Command(member, start_s, before)
        self._live.append(command)
        self._name(command, parent, words)
        return command

    def _follow_starter(self, member: Member, starter: _Starter, now_s: float) -> None:
        if not starter.is_shell:  # A launcher's own work is no command's.
            self._counted[0] += max(member.cpu_s - starter.cpu_s, 0)
        starter.cpu_s, starter.busy_s = member.cpu_s, now_s
        starter.has_children |= member.stat.children_faults > 0

    def _name(
        self, command: Command, parent: Member | None, words: list[str] | None = None
    ) -> None:
        """One of profjob's own helpers gets no label, and so no row."""
        name = command.name = command.leader.stat.name
        words = read_command(command.leader.pid) if words is None else words
        starter = self._starters.get(parent) if parent else None
        if labels.is_helper(name, words, is_wrappers_child=bool(starter and starter.is_wrapper)):
            command.label = ""
        elif words or not command.label:
            command.label = labels.label_of(name, words)
            command.look_at_streams()

    def _end(self, command: Command, now_s: float) -> None:
        for member in command.members:
            if member is not command.leader:
                del self._owners[member]
                # Left running, it is a command of its own from here on.
                left = self._starters[member] = _Starter(member, [], now_s)
                left.name, left.cpu_s, left.has_children = "", member.cpu_s, True
        command.end(now_s, is_exact=command.handle is not None or now_s - self._now_s < 0.2)
        self._live.remove(command)
        self._ended[1].append(command)

    def _count(self, more: Amounts) -> None:
        self._counted = [old + new for old, new in zip(self._counted, more, strict=True)]

    def _share_out(self, now_s: float, total: Reading) -> None:
        """Give what is unexplained to the commands that have just ended, or else to short ones."""
        self._has_io = IO[0] in total
        now = [total["cpu_user_s"] + total["cpu_system_s"], *(total.get(name, 0) for name in IO)]
        rest = [max(new - old, 0) for new, old in zip(now, self._counted, strict=True)]
        # A command that ended in mid-reading is missing from that total, and is in the next.
        ended = self._ended[1] + (self._ended[0] if self._has_dipped else [])
        self._has_dipped = any(
            new < old - 0.05 for new, old in zip(now, self._counted, strict=True)
        )
        if ended := [command for command in ended if command.possible_s]:
            share = min(sum(c.possible_s for c in ended) / (rest[0] or 1e-9), 1)
            sums = [sum(column) for column in zip(*(c.likely for c in ended), strict=True)]
            for command in ended:
                parts = zip(rest, command.likely, sums, strict=True)
                command.add_last([share * amount * own / every for amount, own, every in parts])
            self._count([share * amount for amount in rest])
            rest = [(1 - share) * amount for amount in rest]
        from_s, to_s = max(self._at(max(self._counted_s, -1e9)), 0), max(self._at(now_s), 0)
        is_busy = rest[0] > _SHORT_CORES * (to_s - from_s)
        if is_busy and rest[0] < _SHORT_S:
            return
        self._count(rest)
        self._counted_s = now_s
        if is_busy:
            # They most likely took over from the command that has just ended.
            ends_s = [self._at(command.end_s) for command in self._ended[1]]
            from_s = max(from_s, min(max(ends_s, default=0), to_s - rest[0]))
            # And they most likely gave way to the one that has begun since.
            starts_s = [self._at(command.start_s) for command in self._live if command.label]
            if (next_s := max(starts_s, default=0)) > from_s:
                to_s = min(max(next_s, from_s + rest[0]), to_s)
            self._add_short(from_s, to_s, rest)

    def _add_short(self, from_s: float, to_s: float, used: Amounts) -> None:
        old = self._short
        if old is None or from_s > old.end_s + _PAUSE_S:
            self._store(*filter(None, [old]))
            old = CommandRun(SHORT, "", from_s, from_s, 0.0, 0.0, runs=0)
        sizes = (old.read_bytes or 0) + used[1], (old.written_bytes or 0) + used[2]
        self._short = old._replace(
            end_s=to_s,
            elapsed_s=to_s - old.start_s,
            cpu_s=old.cpu_s + used[0],
            read_bytes=round(sizes[0]) if self._has_io else None,
            written_bytes=round(sizes[1]) if self._has_io else None,
        )

    def _keep(self, command: Command) -> None:
        self._owners.pop(command.leader, None)
        command.learn_exit_code()
        command.stop_watching()
        if command.label:
            self._store(command.row(self._at, command.end_s, self._has_io))

    def _store(self, *rows: CommandRun) -> None:
        self._rows += rows
        if len(self._rows) > MOST_ROWS:
            self._rows = at_most(side_by_side_as_one(self._rows), MOST_ROWS // 2)

    def _plan(self, now_s: float, was_asked: bool) -> None:
        """A sample at a command's end makes its figures exact, but a loop may never stop."""
        self._spent_s = max(self._spent_s, now_s - _SAMPLES_IN_A_ROW * self._pace_s)
        self._spent_s += self._pace_s * was_asked
        left = (now_s - self._spent_s) / self._pace_s
        is_free = left > _SAMPLES_IN_A_ROW / 2
        listed = [command for command in self._live if command.label]
        for command in listed[:_MOST_WATCHED]:
            if left < 1 or not (is_free or now_s - command.start_s > _LONG_S):
                command.stop_watching()
            elif command.handle is None:
                command.handle = open_handle(command.leader.pid)
        after_long = any(c.end_s - c.start_s > _LONG_S for c in self._ended[0]) and left >= 1
        # A program that fails at once is gone in moments, and is the one that its user asks about.
        is_awaited = not listed and now_s - self._long_ended_s < _FOLLOW_UP_S
        wait_s = 2 * (now_s - self._changed_s)
        # A command's peak memory is gone with it, so one that grows is looked at more often.
        if any(command.is_growing for command in listed):
            wait_s /= 4
        wait_s = max(wait_s, _SOON_S if is_awaited else _FOLLOW_UP_S)
        wanted = wait_s < _LAST_FOLLOW_UP_S and (is_free or after_long)
        self.due_s = now_s + wait_s if wanted else math.inf
        self.awaits_next = wanted and is_awaited


def _has_ended(member: Member, members: dict[int, Member]) -> bool:
    """A process whose first thread has ended looks like a zombie, while its others go on."""
    return members.get(member.pid) is not member or (
        member.stat.state == b"Z" and member.stat.threads <= 1
    )
