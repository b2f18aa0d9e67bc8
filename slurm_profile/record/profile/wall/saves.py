"""Notice when a job writes its checkpoints."""

from slurm_profile.text.units import KIB

_LEAST_BYTES = 4 * KIB


class Saves:
    """A brief save falls between two samples. So a burst of writing counts as one too, if it is at
    least half as large as the smallest that was seen with a checkpoint's stack.
    """

    def __init__(self) -> None:
        self.count = 0
        self.last_s: float | None = None
        self._written_bytes = 0.0
        self._least_bytes: float | None = None

    def update(self, age_s: float, written_bytes: float, is_saving: bool) -> None:
        """`is_saving` if a checkpoint's stack was sampled since the last call."""
        burst_bytes = written_bytes - self._written_bytes
        self._written_bytes = written_bytes
        if is_saving and burst_bytes >= _LEAST_BYTES:
            self._least_bytes = min(self._least_bytes or burst_bytes, burst_bytes)
        if is_saving or (self.count and burst_bytes >= (self._least_bytes or _LEAST_BYTES) / 2):
            self.last_s = age_s
