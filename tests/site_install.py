"""An install under a prefix, whose hooks a test can run as Slurm does."""

import contextlib
import getpass
import json
import os
import signal
import subprocess
from pathlib import Path

from support import PROFJOB, wait_for


def processes_naming(text):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            found += [int(path.parent.name)] * (str(text).encode() in path.read_bytes())
    return found


class Site:
    def __init__(self, prefix, profjob=PROFJOB, env=None):
        self.prefix, self._profjob, self._env = prefix, profjob, env
        self.settings, self.hooks = prefix / "etc/profjob.toml", prefix / "libexec/profjob"
        self.store, self.spool = prefix / "var/lib/profjob", prefix / "var/spool/profjob"

    @property
    def node(self):
        return next(self.spool.glob("nodes/*"))

    def run(self, action, *words, status=0):
        command = [self._profjob, "site", action, "--prefix", self.prefix, *words]
        done = subprocess.run(command, env=self._env, capture_output=True, text=True, timeout=200)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def json(self, action, *words, status=0):
        return json.loads(self.run(action, *words, "--json", status=status).stdout)

    def hook(self, name, *words, job="7", **variables):
        """Returns its exit status, once its output is closed."""
        env = {"SLURM_JOB_ID": job, "SLURMD_NODENAME": "n1", "SLURM_CLUSTER_NAME": "test"}
        env |= {"SLURM_JOB_UID": str(os.getuid()), "SLURM_JOB_GID": str(os.getgid())}
        env |= {"SLURM_JOB_USER": getpass.getuser(), "SLURM_CONF": os.environ["SLURM_CONF"]}
        command = [self.hooks / name, *words]
        return subprocess.run(
            command, env=env | variables, capture_output=True, timeout=60
        ).returncode

    def pid(self, program):
        """Of the `agent` or the `mailer`, if it runs."""
        return min(processes_naming(f"slurm_profile.site.{program}\0{self.settings}"), default=None)

    def stop(self):
        """End the programs that this install's hooks have started."""

        def all_gone():
            for pid in filter(None, map(self.pid, ("agent", "mailer"))):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)
            return not processes_naming(self.hooks)

        wait_for(all_gone, 90)
