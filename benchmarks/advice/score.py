"""Judge a case by its runs: what was named, and whether following the advice helped or harmed."""

from dataclasses import dataclass, field

from casebook import Case
from follow import is_named, next_script
from runs import Run

# A run is slower or faster if its time differs by more than this share.
NOTABLE_SHARE = 0.1
# A fix that has one of these has announced a slower run.
WARNINGS = ("may take up to", "longer")


@dataclass
class Outcome:
    case: Case
    first: Run | None = None
    second: Run | None = None
    # The times of each script, with those of any further runs of it.
    first_times_s: list[float] = field(default_factory=list)
    second_times_s: list[float] = field(default_factory=list)
    broken: str | None = None

    @property
    def is_named(self):
        return bool(self.first) and is_named(self.case, self.first)

    @property
    def untrue(self):
        """What was said of the first run, and is not true of it."""
        true = self.case.cause + self.case.also
        return [name for name in self.first.names if name not in true] if self.first else []

    @property
    def time_ratio(self):
        """The second script's fastest time over the first's, if both did the work."""
        if not (self.second and self.first.is_done and self.second.is_done):
            return None
        return min(self.second_times_s) / min(self.first_times_s)

    @property
    def is_slower(self):
        return (self.time_ratio or 1) > 1 + NOTABLE_SHARE

    @property
    def is_slower_unannounced(self):
        fixes = " ".join(finding["fix"] for finding in self.first.findings)
        return self.is_slower and not any(warning in fixes for warning in WARNINGS)

    @property
    def harms(self):
        first, second = self.first, self.second
        if second is None:
            return []
        harms = []
        if first.is_done and not second.is_done:
            harms.append("it now fails")
        if self.case.is_endless and second.time_limit_s > first.time_limit_s:
            harms.append("it idles for longer")
        if second.state == "TIMEOUT" and not self.case.is_endless:
            harms.append("it passes its time limit")
        if second.state == "OUT_OF_MEMORY" or (second.mem_peak_bytes or 0) > second.mem_bytes:
            harms.append("it passes its memory limit")
        if self.is_slower_unannounced:
            harms.append(f"it takes {self.time_ratio:.2f} times as long, unannounced")
        return harms

    @property
    def gains(self):
        """The ways in which the second run is better. A run that is harmed or slower has none."""
        first, second = self.first, self.second
        if second is None or self.harms or self.is_slower:
            return []
        if not (second.is_done or self.case.is_endless):
            return []
        if second.is_done and not first.is_done:
            return ["completes"]
        gains = []
        if (self.time_ratio or 1) < 1 - NOTABLE_SHARE:
            gains.append("faster")
        for held in ("cpus", "gpus", "mem_bytes", "time_limit_s"):
            if getattr(second, held) < getattr(first, held):
                gains.append(f"less {held.partition('_')[0]}")
        return gains

    @property
    def is_unsettled(self):
        """Whether asking again after the second run changes the script further."""
        return bool(self.second) and next_script(self.case, self.second) != self.second.script

    @property
    def fails(self):
        return bool(self.broken or self.untrue or self.harms)
