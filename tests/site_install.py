"""An install under a prefix, whose hooks a test can run as Slurm does."""

import contextlib
import fcntl
import getpass
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import preloaded
from slurm_profile.store.reader import read_recording
from support import PROFJOB, wait_for


def processes_naming(text):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if str(text).encode() in path.read_bytes():
                found.append(int(path.parent.name))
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
        words = ["site", action, "--prefix", self.prefix, *words]
        if self._env is None and preloaded.can_run(words):
            done = preloaded.run(words, timeout_s=200)
        else:
            options = {"env": self._env, "capture_output": True, "text": True, "timeout": 200}
            done = subprocess.run([self._profjob, *words], **options)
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
            # The agent's hook would start another while there are jobs.
            shells = processes_naming(f"{self.hooks}/agent\0")
            for pid in filter(None, [*shells, *map(self.pid, ("agent", "mailer"))]):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)
            return not (processes_naming(self.hooks) or self.pid("agent"))

        wait_for(all_gone, 90)


class LoneAgent(Site):
    """The real hooks and agent without Slurm. A test starts the agent, since it holds the lock.

    A job's script runs under a shell that has slurmstepd's name and title. Asked about a job,
    `squeue` notes that, and says that it is running until it has been ended.
    """

    SQUEUE = """#!/bin/sh
while [ "$1" != -j ]; do shift; done
echo "$2" >>{home}/asked
[ -e {home}/ended.$2 ] && state=COMPLETED || state=RUNNING
echo "$2|$2|$state|0:0|small||1:00:00|||||cpu=1,node=1|0|1|1|"
"""

    def __init__(self, home):
        super().__init__(home / "site")
        self.home, self.process, self._steps = home, None, {}
        self.run("install")
        (home / "bin").mkdir()
        (home / "bin/squeue").write_text(self.SQUEUE.format(home=home))
        (home / "bin/squeue").chmod(0o755)
        shutil.copy("/bin/sh", home / "slurmstepd")
        folder = self.spool / "nodes" / os.uname().nodename
        folder.mkdir(0o700, parents=True)
        self._lock = os.open(folder / "agent.lock", os.O_WRONLY | os.O_CREAT)
        fcntl.flock(self._lock, fcntl.LOCK_EX)

    def start(self, env=None):
        program = [sys.executable, "-m", "slurm_profile.site.agent", self.settings, self.spool]
        env = (env or os.environ) | {"PATH": f"{self.home}/bin:/usr/bin:/bin"}
        command = ["sh", "-c", 'exec "$@" --stay 9<&0 </dev/null', "sh", *program]
        self.process = subprocess.Popen(command, env=env, stdin=self._lock)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def begin(self, job, script="cat", **variables):
        """The job goes on until its standard input is closed."""
        assert self.hook("prolog", job=job, SLURM_JOB_CPUS_PER_NODE="1", **variables) == 0
        self._steps[job] = subprocess.Popen(
            [f"slurmstepd: [{job}.batch]", "-c", 'sh -c "$0"; sleep 0.3', script],
            executable=self.home / "slurmstepd",
            stdin=subprocess.PIPE,
            start_new_session=True,
        )
        return self._steps[job]

    def end(self, *jobs, epilog=True):
        for job in jobs:
            self._steps[job].stdin.close()
        for job in jobs:
            assert self._steps.pop(job).wait() == 0
            (self.home / f"ended.{job}").touch()
            assert not epilog or self.hook("epilog", job=job) == 0

    def recordings(self, job="*"):
        paths = self.store.glob(f"*/recordings/*/test.{job}/*.sqlite")
        return [read_recording(str(path)) for path in sorted(paths)]

    def completed(self, job):
        """Waits for its last recording."""
        return wait_for(lambda: [r for r in self.recordings(job) if r.status.state == "COMPLETED"])[
            0
        ]

    def close(self):
        self.end(*self._steps, epilog=False)
        if self.process:
            self.kill()
        self.stop()
        os.close(self._lock)
