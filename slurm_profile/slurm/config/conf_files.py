"""Slurm's own settings files, as lines of keys and values. Nothing here asks the controller."""

import os
import re
from collections.abc import Iterator, Mapping

_USUAL_FILES = ("/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf")
_MOST_INCLUDES = 10
# Each key is in lower case.
Line = list[tuple[str, str]]


def find_slurm_conf(environment: Mapping[str, str] = os.environ) -> str | None:
    named = environment.get("SLURM_CONF")
    return next(filter(os.path.isfile, [named] if named else _USUAL_FILES), None)


def read_lines(path: str) -> list[Line]:
    """The lines of a settings file and of the files that it includes. Raises OSError."""
    lines: list[Line] = []
    for line in _lines(path, os.path.dirname(path), lines, 0):
        lines.append(line)
    return lines


def _lines(path: str, folder: str, before: list[Line], depth: int) -> Iterator[Line]:
    with open(path, encoding="utf-8", errors="surrogateescape") as file:
        text = re.sub(r"(?<!\\)#.*", "", file.read())
    for line in re.sub(r"\\ *\n", "", text).splitlines():
        words = line.split()
        if len(words) == 2 and words[0].lower() == "include" and depth < _MOST_INCLUDES:
            import glob

            cluster = {key: value for each in before for key, value in each}.get("clustername", "")
            for each in sorted(glob.glob(os.path.join(folder, words[1].replace("%c", cluster)))):
                yield from _lines(each, folder, before, depth + 1)
        elif pairs := re.findall(r'(\w+)\s*=[ \t]*(?:"([^"]*)"|(\S*))', line):
            values = ((key.lower(), quoted or plain) for key, quoted, plain in pairs)
            yield [(key, value.replace("\\#", "#")) for key, value in values if value]
