"""A node with profjob's real hooks and agent, and no Slurm.

A job's task runs under a shell that has slurmstepd's name and title. The `squeue` on the path only
notes that it was called.
"""

import os
import pwd
import shutil
import signal
import subprocess
import time

from measure import BIN, environment

from slurm_profile.collectors.processes.process import cpu_clock_s, read_memory, read_stat
from slurm_profile.settings.loading import load_site_settings
from slurm_profile.site.install import daemons

_SQUEUE = """#!/bin/sh
echo >>{calls}
while [ "$1" != -j ]; do shift; done
echo "$2|$2|COMPLETED|0:0|small||1:00:00|||||cpu=1,node=1|0|1|1|"
"""


def counting_squeue(folder):
    """An environment, and the file that has a line for each call."""
    (folder / "bin").mkdir()
    calls, env = folder / "calls", environment(folder)
    calls.touch()
    for name in ("squeue", "scontrol", "sacct"):
        script = _SQUEUE.format(calls=calls) if name == "squeue" else ""
        (folder / "bin" / name).write_text(script)
        (folder / "bin" / name).chmod(0o755)
    return env | {"PATH": f"{folder}/bin:{env['PATH']}"}, calls


class Node:
    """Run by root, its jobs belong to up to 16 users. Each user's publishing costs a process."""

    def __init__(self, folder):
        folder.chmod(0o755)
        self._folder, self._steps = folder, {}
        self.env, self.calls = counting_squeue(folder)
        install = [BIN / "profjob", "site", "install", "--prefix", folder / "site"]
        subprocess.run(install, env=self.env, check=True, stdout=subprocess.DEVNULL)
        self.settings = load_site_settings(folder / "site/etc/profjob.toml")
        self._users = pwd.getpwall()[:16] if os.getuid() == 0 else [pwd.getpwuid(os.getuid())]
        shutil.copy("/bin/sh", folder / "slurmstepd")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for job in list(self._steps):
            self.end_task(job)
        (self._folder / "site/libexec/profjob/agent").unlink()  # Or it would start another.
        if agent := daemons.running(self.settings.site, daemons.AGENT):
            os.kill(agent.pid, signal.SIGTERM)
        while daemons.running(self.settings.site, daemons.AGENT):
            time.sleep(0.1)

    def hook(self, name, job):
        """Returns how long it took."""
        user = self._users[job % len(self._users)]
        told = {"SLURM_JOB_UID": user.pw_uid, "SLURM_JOB_GID": user.pw_gid, "SLURM_JOB_ID": job}
        told |= {"SLURM_JOB_USER": user.pw_name, "SLURMD_NODENAME": "n1"}
        told |= {"SLURM_CONF": self.env["SLURM_CONF"], "SLURM_JOB_CPUS_PER_NODE": 1}
        env, began = {key: str(value) for key, value in told.items()}, time.perf_counter()
        subprocess.run([self._folder / "site/libexec/profjob" / name], env=env, capture_output=True)
        return time.perf_counter() - began

    def start_task(self, job):
        """It wakes four times a second, so it has run before each sample."""
        task = "bash -c 'until read -t 0.25; [ $? -lt 128 ]; do :; done'; sleep 0.2"
        self._steps[job] = subprocess.Popen(
            [f"slurmstepd: [{job}.batch]", "-c", task],
            executable=self._folder / "slurmstepd",
            stdin=subprocess.PIPE,
        )

    def end_task(self, *jobs):
        for job in jobs:
            self._steps[job].stdin.close()
        for job in jobs:
            self._steps.pop(job).wait()

    def agent_use(self):
        """The time, its CPU time so far with that of its children, and its peak memory."""
        agent = daemons.running(self.settings.site, daemons.AGENT).pid
        stat = read_stat(agent)
        cpu_s = cpu_clock_s(agent) + stat.children_user_s + stat.children_system_s
        return time.monotonic(), cpu_s, read_memory(agent).peak_bytes
