import os

import pytest

from site_install import Site


@pytest.fixture
def site(home):
    """Not yet installed. Slurm's settings are in the file that SLURM_CONF names."""
    found = Site(home / "site")
    yield found
    found.stop()


@pytest.fixture
def script(home):
    def write(name, text):
        path = home / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)
        return path

    return write


@pytest.fixture
def slurm_conf(home):
    return home / os.environ["SLURM_CONF"]
