import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

import stand_in
from support import require

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

_FOREIGN = ("SLURM", "PMI", "OMPI", "CUDA_", "PROFJOB_CONFIG", "NO_COLOR", "FORCE_COLOR")

# `nohup` and a shell's `&` ignore these for us, and our children would inherit that. They don't
# inherit a handler.
signal.signal(signal.SIGINT, signal.default_int_handler)
for _number in (signal.SIGHUP, signal.SIGQUIT):
    if signal.getsignal(_number) is signal.SIG_IGN:
        signal.signal(_number, lambda *_: None)


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Every test has its own store, spool and settings, no GPU, and no Slurm job around it."""
    root = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith(_FOREIGN):
            monkeypatch.delenv(name)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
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
def driver():
    """The folder of the stand-in GPU driver. Every user can read it."""
    with tempfile.TemporaryDirectory(prefix="profjob-driver-", dir="/tmp") as name:
        Path(name).chmod(0o755)
        yield stand_in.compile_driver(Path(name))


@pytest.fixture
def gpu_node(driver, home, monkeypatch):
    """Makes this machine a node with these cards, and `variables` in its environment."""

    def make(cards=(0, 1, 2, 3), **variables):
        node = stand_in.Node(tempfile.mkdtemp(dir=home), driver, cards)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        for name, value in (node.env | variables).items():
            monkeypatch.setenv(name, value)
        return node

    return make


@pytest.fixture(scope="session")
def browser():
    # The headless shell has the same engine, and needs half the CPU time.
    names = ("chromium-headless-shell", "chromium", "chromium-browser")
    path = next(filter(None, map(shutil.which, names)), None)
    require(path, "Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=path, args=flags)
