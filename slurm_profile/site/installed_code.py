"""What a Python has of profjob. `site check` runs this in the Python that the hooks name."""

import importlib
import importlib.util
import json
import os
from pathlib import Path
from typing import NamedTuple

from slurm_profile.version import __version__

_EXTRA = ("duckdb", "prometheus_client")


class Installed(NamedTuple):
    """`changed_time` is when its code was last replaced. It is `lacking` these of the extra."""

    folder: str
    version: str
    changed_time: float
    lacking: list[str]


def parse(output: str) -> Installed:
    return Installed(*json.loads(output.splitlines()[-1]))


def _describe() -> Installed:
    for program in ("agent", "mailer"):
        importlib.import_module(f"slurm_profile.site.{program}")
    package = Path(__file__).parent.parent
    # Not the files' own dates, which a copy may keep.
    changed_time = max(os.stat(path).st_ctime for path in package.rglob("*.py"))
    lacking = [name for name in _EXTRA if importlib.util.find_spec(name) is None]
    return Installed(str(package), __version__, changed_time, lacking)


if __name__ == "__main__":
    print(json.dumps(_describe()))
