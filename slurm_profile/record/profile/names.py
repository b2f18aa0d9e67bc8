"""Look up the names of sampled functions in a helper process, while their files still exist."""

import functools
import json
import sys

from slurm_profile.collectors.profile.code import CodeFile
from slurm_profile.collectors.profile.processes import SampledProcesses
from slurm_profile.record.profile.calls import Call, Calls
from slurm_profile.text.units import MIB

LIMIT_S = 20
MOST_BYTES = 512 * MIB
# The helper is started once this share of the sampled time, and these seconds, have no name.
_UNNAMED_SHARE = 0.03
_LEAST_S = 0.3
# Naming may cost this much, and this share of the time that is sampled.
_ALLOWANCE_S = 0.5
_COST_SHARE = 0.0002
_USUAL_COST_S = 0.1
# Source lines and instructions cost more, so they are looked up at the job's end. A long job may be
# killed before that, so it also gets them at this age, and whenever that has quadrupled.
_FIRST_DETAILS_S = 240
_DETAILS_GROWTH = 4
# A request must fit in a pipe.
_MOST_OFFSETS = 3000
_MOST_FILES = 40
_MOST_FAILURES = 3
_LEAST_BYTES = 24 * MIB
_DETAILS_BYTES = 48 * MIB


class Names:
    def __init__(self, processes: SampledProcesses, calls: Calls) -> None:
        self._call: Call | None = None
        self.problem: str | None = None
        self._processes = processes
        self._calls = calls
        self._cost_s = 0.0
        self._failures = 0
        self._details_at_s = float(_FIRST_DETAILS_S)
        # The time that had no name at the last request.
        self._unnamed_s = 0.0

    @property
    def is_asking(self) -> bool:
        return self._call is not None

    @property
    def may_come(self) -> bool:
        """Whether it is worth waiting for names."""
        affordable = self._cost_s < _ALLOWANCE_S + _COST_SHARE * self._processes.sampled_s
        return self.is_asking or (affordable and self._failures < _MOST_FAILURES)

    def ask_if_due(self, age_s: float, room_bytes: float, wanted: bool) -> None:
        """Start the helper if enough lacks a name. `room_bytes` is the memory the job can spare."""
        if self.is_asking or not self.may_come:
            return
        unnamed_s = self._processes.unnamed_s - self._unnamed_s
        wanted = wanted or unnamed_s > _UNNAMED_SHARE * self._processes.sampled_s
        if details := age_s >= self._details_at_s:
            self._details_at_s = age_s * _DETAILS_GROWTH
        if details or (wanted and unnamed_s > _LEAST_S):
            self.ask(room_bytes, details)

    def ask(self, room_bytes: float, details: bool) -> None:
        processes = self._processes
        self._unnamed_s = self._processes.unnamed_s
        if room_bytes < _LEAST_BYTES:
            self.problem = "the job had too little memory to spare"
            return
        details = details and room_bytes >= _DETAILS_BYTES
        places = _places_to_name(processes, details)
        times: dict[CodeFile, list[int]] = {}
        for file, offset, cpu_s in places:
            if file in times or len(times) < _MOST_FILES:
                times.setdefault(file, []).extend([offset, round(1000 * cpu_s)])
        if not times or self._failures >= _MOST_FAILURES:
            return
        request = {
            "files": [[f.path, f.inode, f.pid, f.seen_time, each] for f, each in times.items()],
            "total_s": processes.sampled_s if details else 0,
            "limit_s": LIMIT_S,
            "limit_bytes": int(min(room_bytes / 2 + _LEAST_BYTES / 2, MOST_BYTES)),
        }
        command = [sys.executable, "-P", "-m", "slurm_profile.collectors.profile.naming"]
        data = json.dumps(request, separators=(",", ":")).encode()
        learn = functools.partial(self._learn, list(times))
        self._call = self._calls.start(command, data, LIMIT_S, learn)

    def stop(self) -> None:
        """End a request that is still running, and keep the names that it has found."""
        if self._call:
            self._calls.kill(self._call)

    def _learn(self, files: list[CodeFile], output: bytes) -> None:
        self._call = None
        cost_s, named = _USUAL_COST_S, 0
        for line in output.split(b"\n")[:-1]:
            if not line.startswith(b'["'):  # A `sitecustomize` may print.
                continue
            word, index, value = json.loads(line)
            if word == "ranges":
                named += 1
            if word == "cost":
                cost_s = float(value)
            elif word == "narrow":
                files[index].narrow[value[0]] = float(value[1][0]), float(value[1][1])
            elif word == "sources":
                files[index].sources[value[0]] = str(value[1][0]), int(value[1][1])
            elif value is None:
                files[index].give_up()
            else:
                files[index].learn(value)
        self._cost_s += cost_s
        self._failures = 0 if named == len(files) else self._failures + 1
        self.problem = "the process that reads them did not finish" if self._failures else None


def _places_to_name(
    processes: SampledProcesses, details: bool
) -> list[tuple[CodeFile, int, float]]:
    """Offsets with their CPU time: the hottest, and then as many more, the unnamed ones first."""
    places = []
    for file in processes.files.values():
        times = file.unnamed | file.offsets if details else file.unnamed
        places += [(file, offset, cpu_s) for offset, cpu_s in times.items()]
    places.sort(key=lambda place: -place[2])
    half = _MOST_OFFSETS // 2
    colder = sorted(places[half:], key=lambda place: place[1] not in place[0].unnamed)
    return places[:half] + colder[:half]
