import functools
import shutil
import subprocess

import pytest

from slurm_profile.collectors.perf_events import why_forbidden
from support import PROGRAMS, require


@pytest.fixture(autouse=True)
def _may_sample():
    require(why_forbidden() is None, "this machine does not allow sampling")


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """Compiles one of `tests/programs` with these flags, and returns its path."""

    @functools.cache
    def build(flags="-O2 -g", source="profiled.c", compiler="gcc", name="app"):
        require(shutil.which(compiler), f"{compiler} is not installed")
        path = tmp_path_factory.mktemp("built") / name
        command = [compiler, PROGRAMS / source, "-o", path, "-pthread", "-ldl", *flags.split()]
        subprocess.run(command, check=True, capture_output=True)
        return str(path)

    return build
