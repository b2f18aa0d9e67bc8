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
# These programs answer a question with their exit code.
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
    "pip show",
    "pip3 show",
}
# A command that stays below both of these only waited.
_IDLE_CORES = 0.05
_IDLE_BYTES_PER_S = 1e6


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
    # 1 if some use near its end could not be told from other commands'. None in older recordings.
    cpu_is_lower_bound: int | None = None
    io_is_lower_bound: int | None = None
    # 1 if `io_is_lower_bound` is true of its reads alone.
    written_is_exact: int | None = None

    @property
    def written_is_lower_bound(self) -> bool:
        return bool(self.io_is_lower_bound and not self.written_is_exact)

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
        if self.cpu_is_lower_bound:
            return False
        moved_bytes = (self.read_bytes or 0) + (self.written_bytes or 0)
        is_still = self.cores < _IDLE_CORES and moved_bytes < _IDLE_BYTES_PER_S * self.elapsed_s
        return is_still and self.elapsed_s >= 1 and not self.pipeline and self.command != SHORT

    @property
    def cores(self) -> float:
        return self.cpu_s / self.elapsed_s if self.elapsed_s else 0.0

    def without_reads(self, unsure_bytes: float) -> "CommandRun":
        """The run without reads that may not be those of files. The rest are a lower bound."""
        return self._replace(
            read_bytes=max(int((self.read_bytes or 0) - unsure_bytes), 0),
            io_is_lower_bound=1,
            written_is_exact=int(not self.written_is_lower_bound),
        )


class Unattributed(NamedTuple):
    """The use of a script that belongs to none of its rows. The bytes include those of pipes."""

    cpu_s: float
    read_bytes: float | None = None
    written_bytes: float | None = None


def as_one(runs: Sequence[CommandRun]) -> CommandRun:
    """Merge several runs into one row, which has the names of the first."""
    if len(runs) == 1:
        return runs[0]
    covered_s = union_s((run.start_s, run.end_s - run.start_s) for run in runs)
    codes = [run.exit_code for run in reversed(runs)]
    return runs[0]._replace(
        start_s=min(run.start_s for run in runs),
        end_s=max(run.end_s for run in runs),
        elapsed_s=min(sum(run.elapsed_s for run in runs), covered_s),
        cpu_s=sum(run.cpu_s for run in runs),
        mem_bytes=_most_memory_at_once(runs) or None,
        read_bytes=sum_of_all(run.read_bytes for run in runs),
        written_bytes=sum_of_all(run.written_bytes for run in runs),
        runs=sum(run.runs for run in runs),
        exit_code=next(filter(None, codes), None if None in codes else 0),
        pipe_wait_share=_mean_pipe_wait_share(runs),
        cpu_is_lower_bound=_any_flag([run.cpu_is_lower_bound for run in runs]),
        io_is_lower_bound=_any_flag([run.io_is_lower_bound for run in runs]),
        written_is_exact=int(not any(run.written_is_lower_bound for run in runs)),
    )


def _any_flag(flags: list[int | None]) -> int | None:
    return max((flag for flag in flags if flag is not None), default=None)


def _most_memory_at_once(runs: Sequence[CommandRun]) -> int:
    # A row with pauses does not say when it ran, so it can't be said to overlap with another.
    if any(run.elapsed_s < run.end_s - run.start_s - _SLACK_S for run in runs):
        return max(run.mem_bytes or 0 for run in runs)
    changes = []
    for run in runs:
        size_bytes = run.mem_bytes or 0
        end_s = max(run.end_s - _SLACK_S, run.start_s + 1e-6)
        changes += [(run.start_s, size_bytes), (end_s, -size_bytes)]
    return max(itertools.accumulate(change for _, change in sorted(changes)))


def _mean_pipe_wait_share(runs: Sequence[CommandRun]) -> float | None:
    stages = [run for run in runs if run.pipeline]
    if not stages or any(run.pipe_wait_share is None for run in stages):
        return None
    waited_s = sum((run.pipe_wait_share or 0) * run.elapsed_s for run in stages)
    return waited_s / sum(run.elapsed_s for run in stages) if waited_s else 0.0


def side_by_side_as_one(runs: Iterable[CommandRun]) -> list[CommandRun]:
    """Copies of a command that ran together, such as MPI's ranks, become one row."""
    return [
        as_one(batch)
        for same in grouped(runs, lambda run: run.command).values()
        for batch in overlapping(same, lambda run: (run.start_s, run.end_s - _SLACK_S))
    ]


def at_most(runs: Sequence[CommandRun], most: int) -> list[CommandRun]:
    """Reduce the runs to `most` rows.

    First the runs of the most frequent commands become one row each. If that is not enough, the
    shortest rows become one.
    """
    rows, spare = [], len(runs) - most
    for same in sorted(grouped(runs, lambda run: run.command).values(), key=len, reverse=True):
        if spare > 0:
            rows.append(as_one(same))
        else:
            rows += same
        spare -= len(same) - 1
    if len(rows) > most:
        rows.sort(key=lambda run: -max(run.elapsed_s, run.cpu_s))
        rows[most - 1 :] = [
            as_one(rows[most - 1 :])._replace(command=SHORT, name="", pipeline=None)
        ]
    return rows


def failed_commands(runs: Iterable[CommandRun]) -> list[CommandRun]:
    """The runs that are known to have failed, the last first.

    It is no failure to be stopped by a signal, or to answer a question with no, as `grep` does.
    """
    failed = (run for run in runs if run.exit_code and run.exit_code not in _STOPPED)
    meant = (run for run in failed if _QUESTIONS.isdisjoint((run.program, run.command)))
    return sorted(meant, key=lambda run: -run.end_s)


def last_commands(runs: Iterable[CommandRun]) -> list[CommandRun]:
    """The runs that ended last. The youngest is first, as others may have run in the background."""
    named = sorted((r for r in runs if r.command != SHORT), key=lambda run: -run.end_s)
    together = [run for run in named if run.end_s > named[0].end_s - _SLACK_S]
    return sorted(together, key=lambda run: (run.program in SLEEPERS, -run.start_s))


def output_files(last: Sequence[CommandRun], request: Request) -> list[str]:
    """The files that may say why a job failed: those of its last command, and then Slurm's."""
    paths = [path for each in last[:1] for path in (each.errors, each.output)]
    return list(dict.fromkeys(filter(None, [*paths, request.errors, request.output])))
