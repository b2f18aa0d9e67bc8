"""Decide whose use it is that a job's total has gained beyond its live commands.

When a process ends, the kernel adds its counts to its parent's. What several commands used
between the last sample and their ends is therefore known only as one sum. That sum goes to a
command only if nothing else can have used it. It is never divided by guesswork.
"""

from typing import NamedTuple

from slurm_profile.text.units import KIB

# A command that ran for less than this is itself one of a script's short commands.
_BRIEF_S = 0.5
# A command's figure is called a lower bound if it may lack more than this share of itself, and
# more than these amounts.
_NOTABLE_SHARE = 0.02
_NOTABLE_CPU_S = 0.02
_NOTABLE_BYTES = 64 * KIB


class Amounts(NamedTuple):
    cpu_s: float = 0.0
    read_bytes: float = 0.0
    written_bytes: float = 0.0
    disk_written_bytes: float = 0.0

    def plus(self, other: "Amounts") -> "Amounts":
        return Amounts._make([own + more for own, more in zip(self, other, strict=True)])

    def beyond(self, other: "Amounts") -> "Amounts":
        """By how much each amount exceeds the other's, or 0."""
        return Amounts._make([max(own - less, 0.0) for own, less in zip(self, other, strict=True)])

    def scaled(self, factor: float) -> "Amounts":
        return Amounts._make([amount * factor for amount in self])

    @property
    def streamed_bytes(self) -> float:
        """What was written, but to no disk."""
        return max(self.written_bytes - self.disk_written_bytes, 0)


NOTHING = Amounts()


class Ended(NamedTuple):
    """A command that has ended since the last sample.

    `most_cpu_s` is the most that its threads can have used since they were last seen. If it
    `was_watched`, its end woke the recorder, so a command after it has had only moments to run.
    """

    label: str
    elapsed_s: float
    most_cpu_s: float
    was_watched: bool


class Remainder(NamedTuple):
    """What a job used between two samples beyond its live commands, and who may have used it.

    `may_hide_commands` is false if it is certain that no command came and went unseen.
    `had_short_commands` is whether unseen commands were at work up to the earlier sample.
    """

    amounts: Amounts
    ended: list[Ended]
    may_hide_commands: bool
    had_short_commands: bool


class Attribution(NamedTuple):
    """A remainder, divided. `given` has the part of each ended command, in their order.

    `unseen` was used by the shell, or by commands that no sample saw. `disputed` may be theirs or
    any ended command's. If `is_of_short_commands`, all who may have used it were short commands.
    """

    given: list[Amounts]
    unseen: Amounts
    disputed: Amounts
    is_of_short_commands: bool


def attribute(remainder: Remainder) -> Attribution:
    amounts, ended = remainder.amounts, remainder.ended
    if not ended:
        return Attribution([], amounts, NOTHING, is_of_short_commands=False)
    most_cpu_s = sum(command.most_cpu_s for command in ended)
    unseen = Amounts(cpu_s=max(amounts.cpu_s - most_cpu_s, 0.0))
    owned = _owned(remainder, most_cpu_s)
    are_brief = all(command.elapsed_s < _BRIEF_S for command in ended)
    return Attribution(
        # Only copies of one command are ever given anything, and those become one row.
        given=[owned.scaled(command.most_cpu_s / most_cpu_s) for command in ended],
        unseen=unseen,
        disputed=amounts.beyond(owned.plus(unseen)),
        is_of_short_commands=are_brief and remainder.may_hide_commands,
    )


def _owned(remainder: Remainder, most_cpu_s: float) -> Amounts:
    """The part of a remainder that can only be that of its ended commands' one program."""
    amounts, ended = remainder.amounts, remainder.ended
    if remainder.had_short_commands or len({command.label for command in ended}) > 1:
        return NOTHING
    if not remainder.may_hide_commands and amounts.cpu_s <= most_cpu_s:
        return amounts
    # In a moment, a command that follows can move many bytes, but use little CPU time.
    if not remainder.may_hide_commands or all(command.was_watched for command in ended):
        return Amounts(cpu_s=min(amounts.cpu_s, most_cpu_s))
    return NOTHING


def written_to_files(used: Amounts, seen_bytes: float, has_uncounted_files: bool) -> float:
    """The bytes that were written to files, by the rule that gives the job's total.

    Looks at descriptors have shown `seen_bytes` go to files. If the job `has_uncounted_files`, the
    kernel's count of writes to disks may lack any of the rest.
    """
    if has_uncounted_files:
        return used.written_bytes
    return min(max(used.disk_written_bytes, seen_bytes), used.written_bytes)


def with_disk_ahead(rest: Amounts, earlier: list[Amounts]) -> Amounts:
    """Add to `rest` the writes to disks that ended commands' `earlier` use had counted ahead.

    The kernel counts those during a call, and the call's bytes only at its end. `cp` can copy a
    whole file in one call.
    """
    ahead_bytes = sum(max(used.disk_written_bytes - used.written_bytes, 0) for used in earlier)
    return rest.plus(Amounts(disk_written_bytes=ahead_bytes))


def lacks_cpu_time(used: Amounts, disputed: Amounts) -> bool:
    """Whether a command's CPU time is only a lower bound."""
    return disputed.cpu_s > max(_NOTABLE_SHARE * used.cpu_s, _NOTABLE_CPU_S)


def lacks_bytes(used: Amounts, disputed: Amounts) -> bool:
    """Whether the bytes that a command read and wrote are only lower bounds."""
    pairs = ((used.read_bytes, disputed.read_bytes), (used.written_bytes, disputed.written_bytes))
    return any(more > max(_NOTABLE_SHARE * own, _NOTABLE_BYTES) for own, more in pairs)
