import os
import shutil

import pytest
from hypothesis import settings

from support import require

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Every test has its own store, spool and settings, and is outside any Slurm job."""
    root = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith(("SLURM", "PMI", "OMPI", "PROFJOB_CONFIG", "NO_COLOR", "FORCE_COLOR")):
            monkeypatch.delenv(name)
    (root / "settings.toml").write_text(f'spool = "{root}/spool"\n')
    (root / "empty.conf").touch()
    monkeypatch.setenv("HOME", str(root))
    monkeypatch.setenv("PROFJOB_HOME", str(root / "store"))
    monkeypatch.setenv("PROFJOB_CONFIG", str(root / "settings.toml"))
    monkeypatch.setenv("MPLCONFIGDIR", str(tmp_path_factory.getbasetemp() / "matplotlib"))
    # With this, Slurm's commands fail at once and reach no real cluster.
    monkeypatch.setenv("SLURM_CONF", str(root / "empty.conf"))
    monkeypatch.chdir(root)
    return root


@pytest.fixture
def store(home):
    return home / "store"


@pytest.fixture(scope="session")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    require(path, "Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=path, args=flags)
