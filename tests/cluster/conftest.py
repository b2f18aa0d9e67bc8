"""A real cluster, and an ordinary user who has installed a wheel outside the checkout."""

import json
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import stand_in
from support import PROGRAMS, ROOT, require, wait_for

NOBODY = pwd.getpwnam("nobody")
AS_USER = {"user": NOBODY.pw_uid, "group": NOBODY.pw_gid, "extra_groups": []}
AS_USER = AS_USER if os.geteuid() == 0 else {}


@pytest.fixture(scope="session")
def cluster():
    """The variables that lead Slurm commands to the cluster."""
    if started := os.environ.get("PROFJOB_TEST_CLUSTER"):
        yield {"SLURM_CONF": f"{started}/slurm.conf"}
        return
    command = [ROOT / "tests/with-slurm", "sh", "-c", 'echo "$SLURM_CONF"; cat']
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, *command], text=True, **pipes) as holder:
        conf = holder.stdout.readline().strip()
        require(conf, "" if conf else holder.stderr.read().strip())
        yield {"SLURM_CONF": conf}


@pytest.fixture(scope="session")
def installed(cluster):
    """A folder that every user can read, with a virtual environment and the examples."""
    with tempfile.TemporaryDirectory(prefix="profjob-test-", dir="/tmp") as name:
        root = Path(name)
        root.chmod(0o755)
        ignored = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__", "profjob-demo")
        source = shutil.copytree(ROOT, root / "source", symlinks=True, ignore=ignored)
        pip = [sys.executable, "-m", "pip", "--quiet"]
        subprocess.run([*pip, "wheel", "--no-deps", "-w", root, source], check=True)
        subprocess.run(
            [_python_for_all(), "-m", "venv", "--without-pip", root / "venv"], check=True
        )
        target = ["--python", root / "venv/bin/python"]
        subprocess.run([*pip, *target, "install", *root.glob("*.whl")], check=True)
        shutil.rmtree(source)
        shutil.copytree(PROGRAMS, root / "programs")
        shutil.copytree(ROOT / "jobscripts", root / "jobscripts")
        yield root


def _python_for_all():
    for path in (os.path.realpath(sys.executable), "/usr/bin/python3"):
        try:
            check = "import sys; assert sys.version_info >= (3, 11)"
            subprocess.run([path, "-c", check], check=True, cwd="/", **AS_USER)
        except (OSError, subprocess.CalledProcessError):
            continue
        return path
    return require(False, "no Python 3.11 that an ordinary user can run")


class User:
    """Types shell commands in a home of their own."""

    def __init__(self, installed, cluster):
        self.home = Path(tempfile.mkdtemp(dir=installed))
        self.programs, self.jobscripts = installed / "programs", installed / "jobscripts"
        (self.home / "settings.toml").write_text(f'spool = "{self.home}/spool"\n')
        if AS_USER:
            os.chown(self.home, NOBODY.pw_uid, NOBODY.pw_gid)
        self.env = cluster | {
            "HOME": str(self.home),
            "PATH": f"{installed}/venv/bin:/usr/bin:/bin",
            "PROFJOB_CONFIG": str(self.home / "settings.toml"),
            "OPENBLAS_NUM_THREADS": "1",
            "LANG": "C.UTF-8",
        }

    def start(self, line):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {"env": self.env, "cwd": self.home, "text": True, **pipes, **AS_USER}
        return subprocess.Popen(["timeout", "-k", "5", "120", "bash", "-c", line], **options)

    def run(self, line, status=0):
        with self.start(line) as process:
            stdout, stderr = process.communicate()
        assert process.returncode == status, stderr
        return subprocess.CompletedProcess(line, status, stdout, stderr)

    def json(self, line):
        return json.loads(self.run(f"profjob {line} --json").stdout)

    def submit(self, options, script):
        (self.home / "job.sh").write_text(f"#!/bin/bash\n{script}\n")
        return self.run(f"sbatch --parsable -o log {options} job.sh").stdout.strip()

    def wait_for_end(self, job):
        wait_for(lambda: not self.run(f"squeue -h -j {job}; sleep 0.2").stdout, 150)

    def wait_for_recordings(self, count):
        wait_for(lambda: len(self.recordings()) >= count)

    def recordings(self):
        return list(self.home.glob(".local/share/profjob/recordings/*/*/*.sqlite"))

    def log(self):
        return (self.home / "log").read_text() if (self.home / "log").exists() else ""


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
