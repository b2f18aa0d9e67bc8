"""What a Python has of profjob. `site check` runs this in the Python that the hooks name."""

import importlib
import importlib.util
import json
import os
from pathlib import Path
from typing import NamedTuple

from slurm_profile.version import __version__

_PACKAGE = Path(__file__).parent.parent
_EXTRA = ("duckdb", "prometheus_client")


class Installed(NamedTuple):
    """`changed_time` is when its code was last replaced. It is `lacking` these of the extra."""

    folder: str
    version: str
    changed_time: float
    lacking: list[str]


def parse(output: str) -> Installed:
    return Installed(*json.loads(output.splitlines()[-1]))


def changed_time() -> float:
    """When our own code was last replaced. Not by the files' dates, which a copy may keep."""
    return max(os.stat(path).st_ctime for path in _PACKAGE.rglob("*.py"))


def _describe() -> Installed:
    for program in ("agent", "mailer.program"):
        importlib.import_module(f"slurm_profile.site.{program}")
    lacking = [name for name in _EXTRA if importlib.util.find_spec(name) is None]
    return Installed(str(_PACKAGE), __version__, changed_time(), lacking)


if __name__ == "__main__":
    print(json.dumps(_describe()))
