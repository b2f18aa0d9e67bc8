"""Describe the profjob that a Python has. `site check` runs this in the hooks' Python."""

import importlib
import importlib.util
import json
import os
from pathlib import Path
from typing import NamedTuple

from slurm_profile.version import __version__

_PACKAGE = Path(__file__).parent.parent
FOR_METRICS = "prometheus_client"
# An install may lack these: the first two on a rare processor, the last without the `site` extra.
_OPTIONAL = ("duckdb", "orjson", FOR_METRICS)


class Installed(NamedTuple):
    """An installed profjob.

    `changed_time` is when its code was last replaced, and `lacking` has the optional libraries that
    it lacks.
    """

    folder: str
    version: str
    changed_time: float
    lacking: list[str]


def parse(output: str) -> Installed:
    return Installed(*json.loads(output.splitlines()[-1]))


def changed_time() -> float:
    """When this package's code was last replaced: by ctime, since a copy may keep its mtime."""
    return max(os.stat(path).st_ctime for path in _PACKAGE.rglob("*.py"))


def _describe() -> Installed:
    for program in ("agent", "mailer.program"):
        importlib.import_module(f"slurm_profile.site.{program}")
    lacking = [name for name in _OPTIONAL if importlib.util.find_spec(name) is None]
    return Installed(str(_PACKAGE), __version__, changed_time(), lacking)


if __name__ == "__main__":
    print(json.dumps(_describe()))
