"""Follow the commands of a job's script, with no help from the script.

A command is a child of a shell or a launcher, which are called starters here. What the job's total
gains beyond its live commands is divided by `attribution.commands`.
"""

import math
import os
import time
from collections.abc import Callable, Collection

from slurm_profile.collectors.attribution.commands import (
    NOTHING,
    Amounts,
    Remainder,
    attribute,
    with_disk_ahead,
    written_to_files,
)
from slurm_profile.collectors.base import Reading
from slurm_profile.collectors.kernel_files import read_last_pid
from slurm_profile.collectors.processes import labels
from slurm_profile.collectors.processes.command import Command, used_as_shell
from slurm_profile.collectors.processes.generators import Generators
from slurm_profile.collectors.processes.process import IO_FIELDS, open_handle, read_command, read_io
from slurm_profile.collectors.processes.short_commands import ShortCommands
from slurm_profile.collectors.processes.tree import Member
from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.command_run import CommandRun, Unattributed, at_most, side_by_side_as_one
from slurm_profile.system.files import Streams, streams_of
from slurm_profile.system.program_names import SLEEPERS

MOST_ROWS = 200
_MOST_WATCHED = 32
# Commands may ask for this many extra samples in a row. The last half are kept for long commands.
_SAMPLES_IN_A_ROW = 48
_LONG_S = 5
# After a command of `_NOTABLE_S` has ended, the next one is looked for after `_SOON_S`. A new
# command is sampled each time its age has tripled, at intervals from `_FOLLOW_UP_S` on.
_NOTABLE_S = 1.0
_SOON_S = 0.005
_FOLLOW_UP_S = 0.06
_LAST_FOLLOW_UP_S = 8
# The end of a command that is not watched is exact enough between samples this close together.
_EXACT_S = 0.2
# A total that falls by more than this lacks a process that ended while it was being read.
_DIP = 0.05


class _Starter:
    """A shell or a launcher, as it was last seen."""

    def __init__(self, member: Member, words: list[str], seen_s: float) -> None:
        self.name = member.stat.name
        self.judged_cpu_s = member.cpu_s
        self.is_shell = labels.is_shell(self.name, words)
        self.is_wrapper = labels.is_wrapper(self.name, words)
        is_launcher = labels.is_launcher(self.name, words)
        # The files to which a launcher, this one or one above it, passes on its tasks' output.
        self.streams = streams_of(member.pid) if is_launcher else Streams()
        self.cpu_s = 0.0
        # The I/O of a shell itself, without its children's.
        self.io: tuple[int, ...] = (0,) * len(IO_FIELDS)
        self.busy_s = seen_s
        self.has_children = False
        # How often it has been put on a CPU.
        self.wakeups = 0


class Script:
    """The commands so far. `at` turns the monotonic clock into the recording's time.

    Its driver samples when one of `descriptors` can be read, and at `due_s`. In the long run it
    asks for one such sample in each `pace_s`. An earlier recording has all use up to `resumed_s`.
    `helpers` is kept up to date with the process ids that the recorder has lately taken itself.
    """

    def __init__(
        self,
        at: Callable[[float], float],
        pace_s: float,
        helpers: Collection[int],
        resumed_s: float = -math.inf,
    ) -> None:
        self._helpers = helpers
        self._resumed_s = resumed_s
        self.due_s = math.inf
        self.awaits_next = False
        # Whether the job may write to files that the kernel keeps no count of. Its driver sets it.
        self.has_uncounted_files = False
        self.generators = Generators()
        self._at = at
        self._pace_s = pace_s
        self._owners: dict[Member, Command] = {}
        self._starters: dict[Member, _Starter] = {}
        self._live: list[Command] = []
        # The commands that the last sample found ended. Their last use may reach the totals late.
        self._just_ended: list[Command] = []
        self._rows: list[CommandRun] = []
        self._short = ShortCommands()
        self._counted = self._disputed = NOTHING
        self._has_io = True
        self._has_dipped = self._may_have_hidden = False
        # Evidence of unseen commands: the node's last process id, and the starters' wakeups.
        self._last_pid: int | None = None
        self._wakeups = 0.0
        # How many wakeups the last sample's ended commands had yet to give their starters.
        self._owed_wakeups = 0.0
        self._now_s = self._changed_s = self._spent_s = self._notable_ended_s = -math.inf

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
        """Take in a sample. `tasks` are those of `changed` that the job began with."""
        ended = [command for command in self._live if _has_ended(command.leader, members)]
        was_asked = now_s >= self.due_s or any(command.handle is not None for command in ended)
        if ended:
            self._changed_s = now_s
        if any(now_s - command.start_s > _NOTABLE_S for command in ended):
            self._notable_ended_s = now_s
        self._wakeups = 0
        known_count = len(self._live)
        unknown = [member for member in changed if member not in self._starters]
        touched = self._place(now_s, members, changed, set(tasks))
        has_new_shell = any(m in self._starters and self._starters[m].is_shell for m in unknown)
        self._follow_loop(self._live[known_count:], ended, has_new_shell)
        late = self._late_commands(members)
        expected_wakeups = len(ended) + min(self._owed_wakeups, len(late))
        may_hide = self._may_hide_commands(members, expected_wakeups)
        self._owed_wakeups = max(len(ended) - self._wakeups, 0)
        for command in self._live:
            if command.start_s < self._resumed_s < now_s:
                command.leave_out(self._resumed_s, now_s)
            more = command.read(now_s, command in touched, command in ended)
            if more is not NOTHING:
                self._counted = self._counted.plus(more)
        for command in ended:
            self._end(command, now_s)
        self._divide_remainder(now_s, total, ended, late, may_hide)
        for command in self._just_ended:
            self._keep(command)
        self._just_ended = ended
        self._now_s = now_s
        self._plan_next_sample(now_s, was_asked)

    def rows(self) -> list[CommandRun]:
        rows = list(self._rows)
        for command in self._just_ended:
            command.learn_exit_code()
        for command in (*self._just_ended, *self._live):
            end_s = self._now_s if command.members else command.end_s
            if command.label:
                rows.append(self._row(command, end_s))
        if self._short.row:
            rows.append(self._short.row)
        return side_by_side_as_one(rows)

    def unattributed(self) -> Unattributed:
        amounts = self._disputed.plus(self._short.unlisted)
        if not self._has_io:
            return Unattributed(amounts.cpu_s)
        return Unattributed(amounts.cpu_s, amounts.read_bytes, amounts.written_bytes)

    def close(self) -> None:
        for command in (*self._live, *self._just_ended):
            command.stop_watching()

    def _place(
        self, now_s: float, members: dict[int, Member], changed: list[Member], tasks: set[Member]
    ) -> set[Command]:
        """Sort new processes into commands and starters. Returns the commands that changed."""
        touched, count = set(), len(self._live)
        for member in changed:
            parent, command = members.get(member.stat.parent), self._owners.get(member)
            if command and command.leader is member and command.name != member.stat.name:
                self._name(command, parent)
            elif command is None and parent and self._was_left_by_shell(member, parent, count):
                command = self._judge(member, parent, now_s)
            elif command is None and parent in self._owners:
                command = self._owners[member] = self._owners[parent]
                command.members.append(member)
            elif command is None and (parent in self._starters or member in tasks):
                command = self._judge(member, parent, now_s)
            if command:
                touched.add(command)
        for command in touched:
            self._drop_gone_members(command, members)
        if len(self._live) > count:
            self._link_pipelines()
        return touched

    def _was_left_by_shell(self, member: Member, parent: Member, known_count: int) -> bool:
        """Whether its parent began it as a shell, with `&`, and has only just become a command.

        A script's shell has what it starts in the background ignore SIGINT and SIGQUIT.
        """
        if not member.stat.ignores_interrupts or parent.stat.ignores_interrupts:
            return False
        return any(command.leader is parent for command in self._live[known_count:])

    def _follow_loop(self, new: list[Command], ended: list[Command], has_new_shell: bool) -> None:
        live = {c for c in self._live if c.label and c.name not in SLEEPERS}.difference(ended)
        self.generators.add_sample(
            [command.names_generator for command in new if command in live],
            [command.names_generator for command in live],
            has_new_shell,
            has_known_command=any(self.generators.knows(command.name) for command in live),
        )

    def _drop_gone_members(self, command: Command, members: dict[int, Member]) -> None:
        gone = [member for member in command.members if members.get(member.pid) is not member]
        if gone:
            command.members = [m for m in command.members if members.get(m.pid) is m]
        for member in gone:
            del self._owners[member]

    def _link_pipelines(self) -> None:
        readers = grouped([c for c in self._live if c.input_pipe], lambda c: c.input_pipe)
        for source in self._live:
            for command in readers.get(source.output_pipe, []):
                if source.label and source is not command:
                    command.add_source(source)

    def _judge(self, member: Member, parent: Member | None, now_s: float) -> Command | None:
        """Make a process a starter or a command. A shell may become the last command it runs."""
        old = self._starters.get(member)
        # A script may have the same name as the program that it becomes.
        same = old and old.name == member.stat.name and member.cpu_s < 2 * old.judged_cpu_s + 0.05
        words = [] if same else read_command(member.pid)
        if parent in self._starters:
            self._starters[parent].has_children = True
        if old and not words:
            self._follow_starter(member, old, now_s)
            return None
        if labels.only_starts_commands(member.stat.name, words):
            new = self._starters[member] = _Starter(member, words, now_s)
            new.streams = new.streams.or_else(self._launchers_streams(parent))
            if old:
                new.cpu_s = old.cpu_s
                new.has_children = old.has_children
                new.wakeups = old.wakeups
            self._follow_starter(member, new, now_s)
            return None
        start_s, before = min(time.monotonic() - member.stat.age_s(), now_s), NOTHING
        if old and old.has_children:
            before = used_as_shell(member, old.cpu_s, old.io)
            start_s = max(self._changed_s, old.busy_s)
            self._wakeups = math.inf
        self._starters.pop(member, None)
        command = self._owners[member] = Command(member, start_s, before)
        self._live.append(command)
        self._name(command, parent, words)
        return command

    def _follow_starter(self, member: Member, starter: _Starter, now_s: float) -> None:
        if not starter.is_shell:  # A launcher's own work is no command's.
            self._counted = self._counted.plus(Amounts(max(member.cpu_s - starter.cpu_s, 0)))
        _, wakeups = member.schedule
        self._wakeups += wakeups - starter.wakeups if wakeups else math.inf
        starter.cpu_s = member.cpu_s
        starter.io = read_io(f"/proc/{member.pid}/task/{member.pid}") or starter.io
        starter.busy_s = now_s
        starter.wakeups = wakeups
        starter.has_children |= member.stat.children_faults > 0

    def _late_commands(self, members: dict[int, Member]) -> list[Command]:
        """The commands that the last sample found ended, but whose last use only this total has."""
        late = []
        for command in self._just_ended:
            is_reaped = members.get(command.leader.pid) is not command.leader
            if self._has_dipped or (is_reaped and command.has_unread_io):
                late.append(command)
            if is_reaped:
                command.has_unread_io = False
        return late

    def _may_hide_commands(self, members: dict[int, Member], expected_wakeups: float) -> bool:
        """Whether a command may have come and gone since the last sample.

        It would have woken its starter, and it would have taken a process id that is free again.
        """
        if not (self._starters or self._wakeups):
            return False
        gone = [member for member in self._starters if members.get(member.pid) is not member]
        for member in gone:
            del self._starters[member]
        before, last = self._last_pid, read_last_pid()
        self._last_pid = last
        if not gone and self._wakeups <= expected_wakeups:
            return False
        if before is None or last is None or last < before:
            return True
        helpers = set(self._helpers)
        issued = range(before + 1, last + 1)
        others = (pid for pid in issued if pid not in members and pid not in helpers)
        return not all(os.path.exists(f"/proc/{pid}") for pid in others)

    def _name(
        self, command: Command, parent: Member | None, words: list[str] | None = None
    ) -> None:
        """Label a command by its program. One of profjob's helpers gets no label, and so no row."""
        name = command.name = command.leader.stat.name
        words = read_command(command.leader.pid) if words is None else words
        starter = self._starters.get(parent) if parent else None
        if labels.is_helper(name, words, is_wrappers_child=bool(starter and starter.is_wrapper)):
            command.label = ""
        elif words or not command.label:
            command.label = labels.label_of(name, words)
            command.look_at_streams(self._launchers_streams(parent))
            is_first = not self.generators.knows(name)
            command.names_generator = self.generators.named_by(name, words)
            if is_first and command.names_generator:
                self._doubt_reads_of(name)

    def _doubt_reads_of(self, name: str) -> None:
        """Take a program's earlier runs, whose words were never seen, to have read a generator."""
        for command in (*self._live, *self._just_ended):
            if command.name == name:
                command.names_generator = True
        for place, row in enumerate(self._rows):
            if row.name == name and row.read_bytes:
                self._disputed = self._disputed.plus(Amounts(read_bytes=row.read_bytes))
                self._rows[place] = row.without_reads(row.read_bytes)

    def _launchers_streams(self, parent: Member | None) -> Streams:
        """Where the output of this parent's child is passed on to, if a launcher started it.

        Slurm's tasks have no parent among the members. Theirs is known if all sruns agree.
        """
        if parent:
            return self._starters[parent].streams if parent in self._starters else Streams()
        sruns = {each.streams for each in self._starters.values() if each.name == "srun"}
        return sruns.pop() if len(sruns) == 1 else Streams()

    def _end(self, command: Command, now_s: float) -> None:
        for member in command.members:
            if member is not command.leader:
                del self._owners[member]
                # A process that it leaves running becomes a command of its own when it next runs.
                left = self._starters[member] = _Starter(member, [], now_s)
                left.name = ""
                left.cpu_s = member.cpu_s
                left.has_children = True
        command.end(now_s, is_exact=command.handle is not None or now_s - self._now_s < _EXACT_S)
        self._live.remove(command)

    def _divide_remainder(
        self,
        now_s: float,
        total: Reading,
        ended: list[Command],
        late: list[Command],
        may_hide: bool,
    ) -> None:
        """Book what the job's total has gained beyond its live commands."""
        self._has_io = "read_bytes" in total
        cpu_s = total["cpu_user_s"] + total["cpu_system_s"]
        used = Amounts(cpu_s, *[total.get(name, 0) for name in Amounts._fields[1:]])
        amounts = used.beyond(self._counted)
        if late or self._has_dipped:
            may_hide = may_hide or self._may_have_hidden
        self._has_dipped = max(self._counted.beyond(used)) > _DIP
        self._may_have_hidden = may_hide
        self._counted = self._counted.plus(amounts)

        candidates = [command for command in (*ended, *late) if command.name not in SLEEPERS]
        short = self._short.row
        had_short = short is not None and short.end_s >= self._at(self._now_s)
        found = attribute(
            Remainder(amounts, [c.as_ended() for c in candidates], may_hide, had_short)
        )
        for command, given in zip(candidates, found.given, strict=True):
            command.add_last(given, found.disputed)
        if unsure_bytes := found.unseen.plus(found.disputed).streamed_bytes:
            for command in (*self._live, *candidates):
                command.add_unsure_input(unsure_bytes)
        unseen = found.unseen
        if found.is_of_short_commands:
            unseen = unseen.plus(found.disputed)
        else:
            self._disputed = self._disputed.plus(found.disputed)
        # Unseen commands may have read a device too.
        if doubted_bytes := self.generators.doubted_bytes(unseen.read_bytes):
            earlier_bytes = self._short.take_reads(doubted_bytes - unseen.read_bytes)
            self._disputed = self._disputed.plus(
                Amounts(read_bytes=earlier_bytes + unseen.read_bytes)
            )
            unseen = unseen._replace(read_bytes=0.0)
        self._add_short(unseen, now_s, ended)

    def _add_short(self, used: Amounts, now_s: float, ended: list[Command]) -> None:
        last_end_s = max([command.end_s for command in ended], default=None)
        last_start_s = max([c.start_s for c in self._live if c.label], default=None)
        used = with_disk_ahead(used, [command.used for command in ended])
        written_bytes = written_to_files(used, 0, self.has_uncounted_files)
        complete = self._short.add(
            used._replace(written_bytes=written_bytes),
            now_s=max(self._at(now_s), 0),
            after_s=0 if last_end_s is None else self._at(last_end_s),
            before_s=0 if last_start_s is None else self._at(last_start_s),
            has_io=self._has_io,
        )
        if complete:
            self._store(complete)

    def _keep(self, command: Command) -> None:
        self._owners.pop(command.leader, None)
        command.learn_exit_code()
        command.stop_watching()
        if command.label:
            self._store(self._row(command, command.end_s))

    def _row(self, command: Command, end_s: float) -> CommandRun:
        return command.row(self._at, end_s, self._has_io, self.has_uncounted_files)

    def _store(self, row: CommandRun) -> None:
        self._rows.append(row)
        if len(self._rows) > MOST_ROWS:
            self._rows = at_most(side_by_side_as_one(self._rows), MOST_ROWS // 2)

    def _plan_next_sample(self, now_s: float, was_asked: bool) -> None:
        """Choose the commands to watch, and when to look again, within the allowance of samples.

        A sample at a command's end makes its figures exact, but a loop could ask for them for ever.
        """
        self._spent_s = max(self._spent_s, now_s - _SAMPLES_IN_A_ROW * self._pace_s)
        if was_asked:
            self._spent_s += self._pace_s
        samples_left = (now_s - self._spent_s) / self._pace_s
        has_plenty = samples_left > _SAMPLES_IN_A_ROW / 2
        listed = [command for command in self._live if command.label]
        for command in listed[:_MOST_WATCHED]:
            if samples_left < 1 or not (has_plenty or now_s - command.start_s > _LONG_S):
                command.stop_watching()
            elif command.handle is None:
                command.handle = open_handle(command.leader.pid)
        after_long = any(c.end_s - c.start_s > _LONG_S for c in self._just_ended)
        # A program that fails at once is gone in moments, and is the one that its user asks about.
        is_awaited = not listed and now_s - self._notable_ended_s < _FOLLOW_UP_S
        wait_s = 2 * (now_s - self._changed_s)
        # A command's peak memory is gone with it, so one that grows is looked at more often.
        if any(command.is_growing for command in listed):
            wait_s /= 4
        wait_s = max(wait_s, _SOON_S if is_awaited else _FOLLOW_UP_S)
        wanted = wait_s < _LAST_FOLLOW_UP_S and (has_plenty or (after_long and samples_left >= 1))
        self.due_s = now_s + wait_s if wanted else math.inf
        self.awaits_next = wanted and is_awaited


def _has_ended(member: Member, members: dict[int, Member]) -> bool:
    if members.get(member.pid) is not member:
        return True
    # A process whose first thread has ended looks like a zombie while its other threads go on.
    return member.stat.state == b"Z" and member.stat.threads <= 1
