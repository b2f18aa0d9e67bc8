"""A real cluster, and an ordinary user who has installed a wheel outside the checkout."""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import stand_in
from campus import AS_USER, User, start_campus, start_cluster
from support import PROGRAMS, ROOT, require


@pytest.fixture(scope="session")
def cluster():
    """The variables that lead Slurm commands to the cluster."""
    if started := os.environ.get("PROFJOB_TEST_CLUSTER"):
        yield {"SLURM_CONF": f"{started}/slurm.conf"}
        return
    yield from start_cluster()


@pytest.fixture(scope="session")
def installed(cluster):
    """A folder that every user can read, with a virtual environment and the examples.

    `tests/run-all` names one for several of its parts, and the first to need it fills it.
    """
    with tempfile.TemporaryDirectory(prefix="profjob-test-", dir="/tmp") as own:
        root = Path(os.environ.get("PROFJOB_TEST_INSTALL", own))
        with (root / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (root / "jobscripts").exists():
                _install(root)
        yield root


def _install(root):
    root.chmod(0o755)
    ignored = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__", "profjob-demo")
    source = shutil.copytree(ROOT, root / "source", symlinks=True, ignore=ignored)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "-w", root, source], check=True)
    subprocess.run([_python_for_all(), "-m", "venv", "--without-pip", root / "venv"], check=True)
    target = ["--python", root / "venv/bin/python"]
    subprocess.run([*pip, *target, "install", "--no-compile", *root.glob("*.whl")], check=True)
    # pip would also compile the libraries' own tests, which takes twice as long.
    compile_all = ["-m", "compileall", "-q", "-x", "/tests/", root / "venv/lib"]
    subprocess.run([root / "venv/bin/python", *compile_all], check=True)
    shutil.rmtree(source)
    shutil.copytree(PROGRAMS, root / "programs")
    shutil.copytree(ROOT / "jobscripts", root / "jobscripts")


def _python_for_all():
    for path in (os.path.realpath(sys.executable), "/usr/bin/python3"):
        try:
            check = "import sys; assert sys.version_info >= (3, 11)"
            subprocess.run([path, "-c", check], check=True, cwd="/", **AS_USER)
        except (OSError, subprocess.CalledProcessError):
            continue
        return path
    return require(False, "no Python 3.11 that an ordinary user can run")


@pytest.fixture
def user(installed, cluster):
    return User(installed, cluster)


@pytest.fixture
def gpus(user, driver):
    """The cards of the `gpu` partition, as the user's jobs see them."""
    node = stand_in.Node(user.home / "gpus", driver)
    user.env |= node.env
    return node


@pytest.fixture(scope="module")
def other_user(installed, cluster):
    return User(installed, cluster)


@pytest.fixture(scope="module")
def campus(installed):
    yield from start_campus(installed)
