"""One command of a job script, from its start to its end, or several as one."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from slurm_profile.model.arithmetic import grouped, overlapping, sum_of_all, union_s
from slurm_profile.slurm.environment import Request
from slurm_profile.system.program_names import COPIERS, SLEEPERS, runs_scripts

# What the shell did itself, with the commands that came and went between two samples.
SHORT = "(short commands)"
COMPUTE, COPY, IDLE = "compute", "copy", "idle"
# A command's start is known to a tick, so it may seem to begin before the last one has ended.
_SLACK_S = 0.05
# A shell's exit codes for SIGHUP, SIGINT, SIGPIPE and SIGTERM.
_STOPPED = (129, 130, 141, 143)
_QUESTIONS = {
    "grep",
    "egrep",
    "zgrep",
    "diff",
    "cmp",
    "test",
    "pgrep",
    "pkill",
    "ping",
    "which",
    "ls",
}
_IDLE_CORES, _IDLE_BYTES_PER_S = 0.05, 1e6


class CommandRun(NamedTuple):
    """`command` is such as `bwa mem`, and `name` is that of its process.

    A row may stand for several `runs`, and `elapsed_s` is then how long any of them ran.
    """

    command: str
    name: str
    start_s: float
    end_s: float
    elapsed_s: float
    cpu_s: float
    mem_bytes: int | None = None
    read_bytes: float | None = None
    written_bytes: float | None = None
    runs: int = 1
    pipeline: str | None = None
    pipe_wait_share: float | None = None
    # The files that its standard output and its standard error went to.
    output: str | None = None
    errors: str | None = None
    exit_code: int | None = None

    @property
    def program(self) -> str:
        """`bwa` of `bwa mem`, and `train.py` of `python train.py`."""
        first, _, rest = self.command.partition(" ")
        return rest if rest and runs_scripts(first) else first

    @property
    def kind(self) -> str:
        if self.program in COPIERS:
            return COPY
        return IDLE if self.program in SLEEPERS or self._only_waited else COMPUTE

    @property
    def _only_waited(self) -> bool:
        moved_bytes = (self.read_bytes or 0) + (self.written_bytes or 0)
        is_still = self.cores < _IDLE_CORES and moved_bytes < _IDLE_BYTES_PER_S * self.elapsed_s
        return is_still and self.elapsed_s >= 1 and not self.pipeline and self.command != SHORT

    @property
    def cores(self) -> float:
        return self.cpu_s / self.elapsed_s if self.elapsed_s else 0.0


def as_one(runs: Sequence[CommandRun]) -> CommandRun:
    """Under the first one's names."""
    if len(runs) == 1:
        return runs[0]
    changes = [
        pair
        for run in runs
        for size in [run.mem_bytes or 0]
        for pair in ((run.start_s, size), (max(run.end_s - _SLACK_S, run.start_s + 1e-6), -size))
    ]
    together = all(run.elapsed_s >= run.end_s - run.start_s - _SLACK_S for run in runs)
    sizes = itertools.accumulate(size for _, size in sorted(changes))
    sizes = sizes if together else (run.mem_bytes or 0 for run in runs)  # type: ignore[assignment]
    covered_s = union_s((run.start_s, run.end_s - run.start_s) for run in runs)
    waits = [(run.pipe_wait_share, run.elapsed_s) for run in runs if run.pipeline]
    codes = [run.exit_code for run in reversed(runs)]
    waits_s = sum_of_all(share and share * time_s for share, time_s in waits)
    return runs[0]._replace(
        start_s=min(run.start_s for run in runs),
        end_s=max(run.end_s for run in runs),
        elapsed_s=min(sum(run.elapsed_s for run in runs), covered_s),
        cpu_s=sum(run.cpu_s for run in runs),
        mem_bytes=max(sizes) or None,
        read_bytes=sum_of_all(run.read_bytes for run in runs),
        written_bytes=sum_of_all(run.written_bytes for run in runs),
        runs=sum(run.runs for run in runs),
        exit_code=next(filter(None, codes), None if None in codes else 0),
        pipe_wait_share=waits_s and waits_s / sum(time_s for _, time_s in waits),
    )


def side_by_side_as_one(runs: Iterable[CommandRun]) -> list[CommandRun]:
    """Copies of a command that ran together, such as MPI's ranks, become one row."""
    return [
        as_one(batch)
        for same in grouped(runs, lambda run: run.command).values()
        for batch in overlapping(same, lambda run: (run.start_s, run.end_s - _SLACK_S))
    ]


def at_most(runs: Sequence[CommandRun], most: int) -> list[CommandRun]:
    """The commands that ran most often become one row each, and then the shortest become one."""
    rows, spare = [], len(runs) - most
    for same in sorted(grouped(runs, lambda run: run.command).values(), key=len, reverse=True):
        rows += [as_one(same)] if spare > 0 else same
        spare -= len(same) - 1
    if len(rows) > most:
        rows.sort(key=lambda run: -max(run.elapsed_s, run.cpu_s))
        rows[most - 1 :] = [
            as_one(rows[most - 1 :])._replace(command=SHORT, name="", pipeline=None)
        ]
    return rows


def failed_commands(runs: Iterable[CommandRun]) -> list[CommandRun]:
    """Those known to have failed, the last first. To be stopped, or to answer no, is no failure."""
    failed = (run for run in runs if run.exit_code and run.exit_code not in _STOPPED)
    return sorted((r for r in failed if r.program not in _QUESTIONS), key=lambda run: -run.end_s)


def last_commands(runs: Iterable[CommandRun]) -> list[CommandRun]:
    """Those that ended last, the youngest first: an older one may have run in the background."""
    named = sorted((r for r in runs if r.command != SHORT), key=lambda run: -run.end_s)
    together = [run for run in named if run.end_s > named[0].end_s - _SLACK_S]
    return sorted(together, key=lambda run: (run.program in SLEEPERS, -run.start_s))


def output_files(last: Sequence[CommandRun], request: Request) -> list[str]:
    """Where a job's last words may be: in the files of its last command, or in Slurm's."""
    paths = [path for each in last[:1] for path in (each.errors, each.output)]
    return list(dict.fromkeys(filter(None, [*paths, request.errors, request.output])))
