"""The names of a batch job's output files, from the patterns that `--output` takes."""

import os
import re
from collections.abc import Mapping

_FIELD = re.compile(r"%(\d*)(.?)")
# What Slurm puts for `%a` outside an array.
_NO_TASK = "4294967294"
_MOST_DIGITS = 10


def output_name(pattern: str, workdir: str, job_id: str, label: str, **named: str) -> str | None:
    """The path that an output pattern gives, or None if it can't be known.

    `named` has `x`, the job's name, and `u`, its user.
    """
    array, is_task, task = label.partition("_")
    if is_task and pattern == os.path.join(workdir, f"slurm-{job_id}.out"):
        pattern = "slurm-%A_%a.out"  # Older releases of squeue give a plain job's default.
    numbers = {"j": job_id, "J": job_id, "A": array if is_task else job_id, "a": task or _NO_TASK}
    try:
        name = _filled(pattern, numbers | {"n": "0", "t": "0"}, named | {"s": "batch", "%": "%"})
    except KeyError:
        return None
    path = os.path.join(workdir, name)
    return path if name and path.startswith("/") and not path.startswith("/dev/") else None


def _filled(pattern: str, numbers: Mapping[str, str], words: Mapping[str, str]) -> str:
    if "\\" in pattern:
        return pattern.replace("\\", "")

    def field(found: re.Match[str]) -> str:
        width = min(int(found[1][:3] or 0), _MOST_DIGITS)
        return numbers[found[2]].zfill(width) if found[2] in numbers else words[found[2]]

    return _FIELD.sub(field, pattern)
