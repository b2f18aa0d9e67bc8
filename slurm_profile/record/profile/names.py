"""Have sampled code named while its files exist, as seldom as will do."""

import functools
import json
import sys

from slurm_profile.collectors.profile.code import CodeFile
from slurm_profile.collectors.profile.processes import SampledProcesses
from slurm_profile.record.profile.calls import Call, Calls
from slurm_profile.text.units import MIB

LIMIT_S, MOST_BYTES = 20, 512 * MIB
# Names are worth a process once this share of the time lacks them, and this much.
_UNNAMED_SHARE, _LEAST_S = 0.03, 0.3
# Naming may cost this much, and this share of the time that is sampled.
_ALLOWANCE_S, _COST_SHARE, _USUAL_COST_S = 0.5, 0.0002, 0.1
# Lines and instructions take more, so they wait for the end. A long job may never see that.
_FIRST_DETAILS_S, _DETAILS_GROWTH = 240, 4
# A request must fit in a pipe.
_MOST_OFFSETS, _MOST_FILES, _MOST_FAILURES = 3000, 40, 3
_LEAST_BYTES, _DETAILS_BYTES = 24 * MIB, 48 * MIB


class Names:
    def __init__(self, processes: SampledProcesses, calls: Calls) -> None:
        self._call: Call | None = None
        self.problem: str | None = None
        self._processes, self._calls = processes, calls
        self._cost_s, self._failures, self._details_at_s = 0.0, 0, float(_FIRST_DETAILS_S)
        self._unnamed_s = 0.0  # When it last asked.

    @property
    def is_asking(self) -> bool:
        return self._call is not None

    @property
    def may_come(self) -> bool:
        """Whether it is worth waiting for names."""
        affordable = self._cost_s < _ALLOWANCE_S + _COST_SHARE * self._processes.sampled_s
        return self.is_asking or (affordable and self._failures < _MOST_FAILURES)

    def ask_if_due(self, age_s: float, room_bytes: float, wanted: bool) -> None:
        """`room_bytes` is how much memory the job can spare."""
        if self.is_asking or not self.may_come:
            return
        unnamed_s = self._processes.unnamed_s - self._unnamed_s
        wanted = wanted or unnamed_s > _UNNAMED_SHARE * self._processes.sampled_s
        if details := age_s >= self._details_at_s:
            self._details_at_s = age_s * _DETAILS_GROWTH
        if details or (wanted and unnamed_s > _LEAST_S):
            self.ask(room_bytes, details)

    def ask(self, room_bytes: float, details: bool) -> None:
        processes, self._unnamed_s = self._processes, self._processes.unnamed_s
        if room_bytes < _LEAST_BYTES:
            self.problem = "the job had too little memory to spare"
            return
        details = details and room_bytes >= _DETAILS_BYTES
        # What has no name yet comes first, however cold.
        places = [
            (offset in file.unnamed, cpu_s, offset, file)
            for file in processes.files.values()
            for offset, cpu_s in (file.unnamed | (file.offsets if details else {})).items()
        ]
        hottest = sorted(places, key=lambda place: -place[1])
        places = hottest[: _MOST_OFFSETS // 2]
        places += sorted(hottest[len(places) :], key=lambda place: not place[0])[: len(places)]
        times: dict[CodeFile, list[int]] = {}
        for _, cpu_s, offset, file in places:
            if file in times or len(times) < _MOST_FILES:
                times.setdefault(file, []).extend([offset, round(1000 * cpu_s)])
        if not times or self._failures >= _MOST_FAILURES:
            return
        request = {
            "files": [[f.path, f.inode, f.pid, f.seen_time, each] for f, each in times.items()],
            "total_s": processes.sampled_s * details,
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
            named += word == "ranges"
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
