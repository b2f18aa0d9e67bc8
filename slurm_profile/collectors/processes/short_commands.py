"""Keep the use of a script that belongs to none of the commands that were seen."""

from slurm_profile.collectors.attribution.commands import NOTHING, Amounts
from slurm_profile.model.command_run import SHORT, CommandRun

# Unseen commands get a row while they keep `_BUSY_CORES` busy, and once they have used `_LEAST_S`.
_BUSY_CORES = 0.05
_LEAST_S = 0.04
# After a pause of this long, they begin a new row.
_PAUSE_S = 1.0


class ShortCommands:
    """Rows for the stretches in which unseen commands were busy. Times are the recording's."""

    def __init__(self) -> None:
        # The row of the latest stretch, which may still grow.
        self.row: CommandRun | None = None
        self._unlisted = NOTHING
        self._pending = NOTHING
        self._pending_since_s = 0.0

    @property
    def unlisted(self) -> Amounts:
        """The use that was too slight or too scattered to have a row."""
        return self._unlisted.plus(self._pending)

    def add(
        self, used: Amounts, now_s: float, after_s: float, before_s: float, has_io: bool
    ) -> CommandRun | None:
        """Add a sample's use. Returns the row of an earlier stretch, if that is now complete.

        `after_s` is the latest end of a command that was seen, and `before_s` the latest start.
        """
        used, from_s = self._pending.plus(used), self._pending_since_s
        is_busy = used.cpu_s > _BUSY_CORES * (now_s - from_s)
        if is_busy and used.cpu_s < _LEAST_S:
            self._pending = used
            return None
        self._pending = NOTHING
        self._pending_since_s = now_s
        if not is_busy:
            self._unlisted = self._unlisted.plus(used)
            return None
        # They most likely ran between the command that has ended and the one that has begun.
        from_s, to_s = max(from_s, min(after_s, now_s - used.cpu_s)), now_s
        if before_s > from_s:
            to_s = min(max(before_s, from_s + used.cpu_s), now_s)
        return self._extend(from_s, to_s, used, has_io)

    def take_reads(self, size_bytes: float) -> float:
        """Take back up to this much of the latest reads, and return how much that was."""
        pending_bytes = min(size_bytes, self._pending.read_bytes)
        self._pending = self._pending.beyond(Amounts(read_bytes=pending_bytes))
        if not (self.row and self.row.read_bytes) or size_bytes <= pending_bytes:
            return pending_bytes
        row_bytes = min(round(size_bytes - pending_bytes), self.row.read_bytes)
        self.row = self.row.without_reads(row_bytes)
        return pending_bytes + row_bytes

    def _extend(self, from_s: float, to_s: float, used: Amounts, has_io: bool) -> CommandRun | None:
        row, complete = self.row, None
        if row is None or from_s > row.end_s + _PAUSE_S:
            row, complete = CommandRun(SHORT, "", from_s, from_s, 0.0, 0.0, runs=0), row
        row = row._replace(end_s=to_s, elapsed_s=to_s - row.start_s, cpu_s=row.cpu_s + used.cpu_s)
        if has_io:
            row = row._replace(
                read_bytes=round((row.read_bytes or 0) + used.read_bytes),
                written_bytes=round((row.written_bytes or 0) + used.written_bytes),
            )
        self.row = row
        return complete
