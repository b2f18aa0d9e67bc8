"""A recording's own time, which stands still while its job is suspended, as Slurm's does."""

# Only the latest pauses are kept, since readings and marks are placed within moments.
_PAUSES_KEPT = 64


class Timeline:
    """A job's own time, without its pauses.

    Its arguments are on the monotonic clock, which no change of the date moves.
    """

    def __init__(self, started_s: float) -> None:
        self.started_s = started_s
        self.suspended_s = 0.0
        self._pauses: list[tuple[float, float]] = []

    def suspend(self, from_s: float, to_s: float) -> None:
        """Leave out a pause. Pauses must be given in order of time."""
        if self._pauses:
            from_s = max(from_s, self._pauses[-1][1])
        if to_s > from_s:
            self.suspended_s += to_s - from_s
            self._pauses = [*self._pauses[-_PAUSES_KEPT:], (from_s, to_s)]

    def at(self, clock_s: float) -> float:
        """How long the job had run by then."""
        later_s = sum(max(to_s - max(from_s, clock_s), 0) for from_s, to_s in self._pauses)
        return clock_s - self.started_s - (self.suspended_s - later_s)
