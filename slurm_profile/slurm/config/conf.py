"""The few settings of Slurm's that an install must know, from slurm.conf or from the controller."""

import os
import re
import shutil
from typing import NamedTuple

from slurm_profile.slurm.calls import client
from slurm_profile.slurm.config.conf_files import find_slurm_conf, read_lines

# With any of these, the prolog runs on every node of a job, even one that gets no step.
_ALLOC_FLAGS = {"alloc", "contain", "x11", "runinjob"}


class Conf(NamedTuple):
    """Slurm's settings. Each key is in lower case, and has every value that it was given."""

    file: str
    values: dict[str, list[str]]

    def last(self, key: str) -> str | None:
        return self.values.get(key.lower(), [None])[-1]

    def paths(self, key: str) -> list[str]:
        """The paths that a key names, made absolute.

        Only its last line counts, except for Prolog and Epilog since Slurm 24.11.
        """
        values = self.values.get(key.lower(), [])
        several = key in ("Prolog", "Epilog") and version() >= (24, 11)
        folder = os.path.dirname(self.file)
        return [os.path.join(folder, value) for value in (values if several else values[-1:])]

    @property
    def slurm_user(self) -> str:
        return (self.last("SlurmUser") or "root").partition("(")[0]

    @property
    def plugstack(self) -> str:
        default = os.path.join(os.path.dirname(self.file), "plugstack.conf")
        return (self.paths("PlugStackConfig") or [default])[0]

    @property
    def prolog_flags(self) -> list[str]:
        return list(filter(None, (self.last("PrologFlags") or "").split(",")))

    @property
    def prolog_on_every_node(self) -> bool:
        return any(flag.lower() in _ALLOC_FLAGS for flag in self.prolog_flags)


def version() -> tuple[int, ...]:
    found = re.search(r"(\d+)\.(\d+)", client.run(["sinfo", "--version"]) or "")
    return tuple(map(int, found.groups())) if found else ()


def commands_folder() -> str | None:
    path = shutil.which("squeue")
    return os.path.dirname(os.path.abspath(path)) if path else None


def running_conf() -> Conf | None:
    """What the controller has loaded. None if it does not answer."""
    values: dict[str, list[str]] = {}
    for line in (client.run(["scontrol", "show", "config"]) or "").splitlines():
        if (found := re.fullmatch(r"(\w+)(?:\[\d+\])? += (.+)", line)) and found[2] != "(null)":
            values.setdefault(found[1].lower(), []).append(found[2].strip())
    return Conf(values.get("slurm_conf", [""])[0], values) if values else None


def written_conf() -> Conf | None:
    """What slurm.conf says now. None if it can't be found."""
    file = find_slurm_conf()
    if file is None and (running := running_conf()):
        file = running.file
        if not os.path.isfile(file):
            return running
    if file is None:
        return None
    conf = Conf(os.path.abspath(file), {})
    for key, value in (pair for line in read_lines(conf.file) for pair in line):
        conf.values.setdefault(key, []).append(value)
    return conf
