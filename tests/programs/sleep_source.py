"""A small source of wall time: how long each process was asleep, and how long it was not.

Run as a program, it declares itself and is then the `profjob` command.
"""

import runpy
from collections import Counter

from slurm_profile.model.profile import WALL, TimeUse
from slurm_profile.record.profile.source import SOURCES, Source


class SleepSource(Source):
    def __init__(self, job):
        self._members = job.members
        self._seconds = Counter()
        self._age_s = 0.0

    def update(self, age_s):
        for pid, member in self._members.items():
            if member.stat.name == "broken":
                raise RuntimeError("the source has broken")
            kind = "sleep" if member.stat.state == b"S" else "compute"
            self._seconds[pid, kind, member.stat.name] += age_s - self._age_s
        self._age_s = age_s

    def times(self):
        return [
            TimeUse("states", WALL, seconds, pid, kind, function=name)
            for (pid, kind, name), seconds in self._seconds.items()
        ]


def start(job):
    return SleepSource(job)


if __name__ == "__main__":
    SOURCES.append("sleep_source")
    runpy.run_module("slurm_profile", run_name="__main__")
