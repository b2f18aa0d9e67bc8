"""Find why a job failed, in the last lines of its logs.

A log is read from its end. A cause counts only if nothing after it shows that the job went on.
"""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from slurm_profile.model.failure_cause import OTHER_RANK, FailureCause, LogEnd
from slurm_profile.settings import failures
from slurm_profile.settings.failures import Rule, Rules
from slurm_profile.store.last_lines import MOST_LINES, read_last_lines
from slurm_profile.system.program_names import is_housekeeping
from slurm_profile.system.secrets import masked_name

# A file's time comes from a coarse clock, which may be that of a file server.
_CLOCK_SLACK_S = 0.25
# A file that was last written this long before another has no part in the job's end.
_OLDER_S = 5
# Other ranks may print this many lines between one rank's error and their own end.
_OTHER_RANKS_LINES = 10
# Colours, and the rank that `srun --label` or PyTorch puts before a line.
_DECORATION = r"\x1b\[[0-9;]*m|^ {0,4}\d{1,5}: |^\[rank\d+\]: ?"
_PYTHON_ERROR = r"[\w.]*(?:Error|Exception)\b"
# Python's buffer has 8 KiB, and another task's may come with it.
_BUFFERED_CHARACTERS = 20_000
_MOST_READ_LINES = 2000
_FAILED_VERDICT = r"profjob: [\w ]+ of job .*\) failed after "
_TIDYING_ERROR = r"(?:cp|mv|rm|rmdir|cat|ls|tar|gzip|rsync|grep|head|tail|wc|chmod|du): "
_SIZE = r"[\d.]{1,12} ?[A-Za-z]{1,5}"
_NAME = r"[A-Za-z_][\w.:+/-]{0,39}"
# A key or a password has a long run of characters, or often changes between letters and digits.
_LIKE_A_KEY = r"[A-Za-z\d]{20}|\d[A-Za-z]+\d+[A-Za-z]+\d"


class Logs(NamedTuple):
    """A job's log files, and the times between which its failure was written to them.

    `command` is the one that failed, if that is known.
    """

    job: str
    command: str | None
    paths: list[str]
    since_time: float
    until_time: float = float("inf")
    # How many recorded steps failed after that command, and because of it.
    later_failures: int = 0


class Match(NamedTuple):
    """What the logs say, with the file and the lines that say it. Those may hold secrets."""

    end: LogEnd = LogEnd()
    path: str = ""
    lines: tuple[str, ...] = ()


def read_logs(logs: Logs, rules: Rules) -> Match:
    """Read those of the logs that belong to the caller, and were last written at the failure."""
    times = _times_of(logs)
    newest_time = max(times.values(), default=0)
    recent = [path for path, time in times.items() if time >= newest_time - _OLDER_S]
    found = [
        _match_own(lines, logs, rules)._replace(path=path)
        for path, lines in read_last_lines(recent, _MOST_READ_LINES).items()
    ]
    return min(found, key=_doubt, default=Match())


def _match_own(lines: list[str], logs: Logs, rules: Rules) -> Match:
    """Match a log, without the errors of what only failed for lack of the command's results."""
    verdicts = [i for i, line in enumerate(lines) if re.match(_FAILED_VERDICT, line)]
    if logs.later_failures:
        if len(verdicts) <= logs.later_failures:
            return Match()
        lines = lines[: verdicts[-1 - logs.later_failures]]
    if logs.command and not is_housekeeping(logs.command.split()):
        own = [line for line in lines if not re.match(_TIDYING_ERROR, line)]
        if (found := match_lines(own, logs.job, rules, logs.command)).end != LogEnd():
            return found
    return match_lines(lines, logs.job, rules, logs.command)


def tells_of_memory_kill(paths: Iterable[str], job_id: str) -> bool:
    """Whether Slurm has said in these logs that it killed a step of this job for its memory."""
    step = rf"(?:Job |Step |step |StepId=){re.escape(job_id)}\b\S*"
    message = rf"{step} exceeded memory limit|oom.kill event\S* in {step}"
    logs = read_last_lines(paths, MOST_LINES).values()
    return any(re.search(message, line) for lines in logs for line in lines)


def match_lines(lines: Iterable[str], job: str, rules: Rules, command: str | None = None) -> Match:
    """What the end of one log says. `job` is the job's label, and `command` the one that failed."""
    own_lines = _of_last_run([re.sub(_DECORATION, "", line) for line in lines], job)
    if command and command.startswith("python"):
        own_lines = _without_buffered(own_lines)
    messages = _messages(own_lines[-MOST_LINES:], rules)
    causes = failures.cause_rules(rules)
    consequence = Match()
    plain_count = 0
    is_closed = False
    for message in reversed(messages):
        line = message.replace("\n", " ")
        if _search(rules[failures.IGNORED], line):
            continue
        is_warning = _search(rules[failures.WARNINGS], line) and "\n" not in message
        is_error = not is_warning and _search(rules[failures.ERRORS], line)
        rule, cause = (None, None) if is_warning else _cause_in(line, causes)
        found = Match(LogEnd(cause), lines=tuple(message.split("\n")))
        has_ranks = consequence.end.cause == FailureCause(OTHER_RANK)
        if rule and rule.is_consequence:
            consequence = consequence if plain_count or has_ranks else found
        elif rule:
            is_last = plain_count <= rule.lines_after and (is_error or not is_closed)
            is_first_rank = has_ranks and is_error and plain_count <= _OTHER_RANKS_LINES
            return found if is_last or is_first_rank else consequence
        elif _search(rules[failures.CLOSING], line):
            is_closed = True
        elif is_error:
            return _after_unknown_error(consequence, found)
        else:
            plain_count += 1
        if plain_count > max(_OTHER_RANKS_LINES, *(each.lines_after for each in causes)):
            break
    return consequence


def harmless(detail: str | None) -> str | None:
    """The detail if it is a size or a plain name. Anything else may be a secret."""
    if not detail or re.fullmatch(_SIZE, detail, re.ASCII):
        return detail or None
    is_name = re.fullmatch(_NAME, detail, re.ASCII) and not re.search(_LIKE_A_KEY, detail)
    return detail if is_name and masked_name(detail) == detail else None


def _times_of(logs: Logs) -> dict[str, float]:
    """When each log was last written. One that is of an earlier or a later run is left out."""
    times = {}
    for path in logs.paths:
        try:
            time = os.stat(path).st_mtime
        except (OSError, ValueError):
            continue
        slack_s = _CLOCK_SLACK_S + (1 if time.is_integer() else 0)  # Lustre keeps whole seconds.
        if logs.since_time - slack_s <= time <= logs.until_time:
            times[path] = time
    return times


def _without_buffered(lines: list[str]) -> list[str]:
    """Drop the output that Python held in its buffer, and that came out only after its last error.

    `python -m` always prints it so late. srun mixes it in, and then it is like the earlier output.
    """
    errors = [index for index, line in enumerate(lines) if re.match(_PYTHON_ERROR, line)]
    if not errors:
        return lines
    before, after = lines[: errors[-1] + 1], lines[errors[-1] + 1 :]
    if sum(map(len, after)) > _BUFFERED_CHARACTERS:
        return lines
    if any(line.endswith("in _run_module_as_main") for line in before):
        return before
    shapes = set(map(_shape, before))
    return before + [line for line in after if _shape(line) not in shapes]


def _shape(line: str) -> str:
    return re.sub(r"[\d\s.,+-]+", " ", line)


def _doubt(match: Match) -> int:
    """The key that sorts the logs' answers. An unknown error in one puts the others in doubt."""
    if match.end.has_unknown_error:
        return 0
    if match.end.cause is None:
        return 3
    return 2 if match.end.cause.kind == OTHER_RANK else 1


def _after_unknown_error(consequence: Match, error: Match) -> Match:
    """An abort stays one. That other ranks were stopped is no cause, if the first said why."""
    cause = consequence.end.cause
    if cause and cause.kind != OTHER_RANK:
        return consequence
    return error._replace(end=LogEnd(has_unknown_error=True))


def _of_last_run(lines: list[str], job: str) -> list[str]:
    """The lines after our last verdict on another job, or on a step that completed."""
    for index in reversed(range(len(lines))):
        verdict = re.match(r"profjob: (?:[\w ]+ of )?job (\S+) \(", lines[index])
        if verdict and (verdict[1] != job or ") completed in " in lines[index]):
            return lines[index + 1 :]
    return lines


def _messages(lines: list[str], rules: Rules) -> list[str]:
    """The lines, with those of one message as one."""
    text = "\n".join(lines)
    for pattern in rules[failures.BLOCKS].patterns:
        text = re.sub(pattern, lambda block: block[0].replace("\n", "\0"), text, flags=re.MULTILINE)
    return [message.replace("\0", "\n") for message in text.split("\n")]


def _search(rule: Rule, line: str) -> re.Match[str] | None:
    return next(filter(None, (re.search(pattern, line) for pattern in rule.patterns)), None)


def _cause_in(line: str, causes: list[Rule]) -> tuple[Rule | None, FailureCause | None]:
    for rule in causes:
        if found := _search(rule, line):
            return rule, FailureCause(
                rule.kind, harmless(rule.detail or found.groupdict().get("detail"))
            )
    return None, None
