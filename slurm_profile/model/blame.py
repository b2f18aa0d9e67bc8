"""Which of a script's commands made it fail, and where and when that was written down."""

from collections.abc import Sequence
from typing import NamedTuple

from slurm_profile.model.command_run import SHORT, CommandRun, failed_commands, last_commands
from slurm_profile.system.program_names import SLEEPERS, is_housekeeping

# A shell's own exit codes, for a command that it could not start.
NOT_STARTED = {126: "could not be run", 127: "was not found"}
# So many commands fail with these that a match with the script's exit code proves nothing.
_COMMON_CODES = (1, 2)
# A program may take this long to end after its last error: a fixed time, and a share of its run.
_EXIT_S = 2.0
_EXIT_SHARE = 0.1
_MOST_EXIT_S = 120.0


class Blame(NamedTuple):
    """`run` made the script fail, which is a guess unless `is_sure`.

    `after` is the last command that was seen, if that is not to blame. `earlier` are other commands
    that failed, the last first.
    """

    run: CommandRun | None = None
    is_sure: bool = False
    after: CommandRun | None = None
    earlier: Sequence[CommandRun] = ()

    @property
    def said_after_s(self) -> float:
        """The earliest time at which the reason for the failure can have been printed."""
        if self.run is None:
            return self.after.end_s if self.after else 0.0
        exit_s = min(_EXIT_S + _EXIT_SHARE * self.run.elapsed_s, _MOST_EXIT_S)
        return max(self.run.start_s, self.run.end_s - exit_s)


def _is_small(run: CommandRun) -> bool:
    return is_housekeeping(run.command.split())


def blame(runs: Sequence[CommandRun], exit_code: int | None) -> Blame:
    """Find the command that made a script fail with this exit code."""
    found = _blame_by_end(runs, exit_code)
    work = [run for run in runs if run.command != SHORT and not _is_small(run)]
    last_work = max(work, key=lambda run: run.end_s, default=None)
    # A trap that saves a program's results fails too, when there are none.
    if found.run and _is_small(found.run) and last_work in failed_commands(runs):
        return Blame(last_work, after=found.run)
    return found


def _blame_by_end(runs: Sequence[CommandRun], exit_code: int | None) -> Blame:
    """If the kernel has not said how the commands ended, the last one is blamed."""
    last = last_commands(runs)
    if not last:
        return Blame()
    failed = failed_commands(runs)
    same = [run for run in failed if run.exit_code == exit_code]
    went_on = any(run.command == SHORT and run.end_s > last[0].end_s + 1 for run in runs)
    if same and exit_code not in _COMMON_CODES:
        return Blame(same[0], is_sure=True)
    if not went_on and (at_end := [run for run in (*same, *failed) if run in last]):
        return Blame(at_end[0], is_sure=True)
    is_unknown = last[0].exit_code is None and last[0].program not in SLEEPERS
    has_same_code = last[0].exit_code == exit_code and exit_code not in _COMMON_CODES
    if (is_unknown or has_same_code) and not (went_on or exit_code in NOT_STARTED):
        return Blame(last[0], earlier=failed)
    # What follows a failure that ends a script is only its cleaning up, and so is the shorter.
    end_s = max(run.end_s for run in runs)
    if failed and end_s - failed[0].end_s <= failed[0].elapsed_s and exit_code not in NOT_STARTED:
        return Blame(failed[0], after=last[0], earlier=failed[1:])
    return Blame(after=last[0], earlier=failed)
