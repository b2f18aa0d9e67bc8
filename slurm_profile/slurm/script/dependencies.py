"""`--dependency`, as users write it and as Slurm repeats it."""

import functools
import re
from typing import NamedTuple

AFTER_START = "after"
SAME_TASK = "aftercorr"
SINGLETON = "singleton"


class Dependency(NamedTuple):
    """One dependency. `job` is an id such as `12` or `12_3`, and is empty for a singleton."""

    kind: str
    job: str


@functools.lru_cache(4096)
def parse_dependencies(text: str) -> tuple[Dependency, ...]:
    found = []
    for item in re.split("[,?]", re.sub(r"\(\w*\)|\+\d+|_\*", "", text.lower())):
        kind, *jobs = item.strip().split(":")
        if kind.isdecimal():  # The old form.
            jobs = [kind, *jobs]
            kind = "afterany"
        found += [Dependency(kind, job) for job in ([""] if kind == SINGLETON else jobs)]
    return tuple(found)


def is_any_enough(text: str) -> bool:
    return "?" in text


def dependency_in(submit_line: str) -> str | None:
    """The dependency in a job's submit line.

    Without one, it is empty if the line gives another reason to start late, and else None.
    """
    options = submit_line.partition("--wrap")[0]
    if found := re.search(
        r"\s(?:--dep\w*[= ]|-d ?)['\"]?((?:after|singleton|\d)[\w:,?+*]*)", options
    ):
        return found[1]
    return "" if re.search(r"\s(?:--begin|--hold|-H|-b)\b", options) else None
