"""Find this host's agent and mailer, and restart them after an upgrade.

Without a restart, each would go on with its old code, mixed with any new code that it loads later.
"""

import contextlib
import os
import pwd
import signal
import subprocess
import time
from typing import NamedTuple

import psutil

from slurm_profile.settings.loading import Site
from slurm_profile.site.install.paths import Paths
from slurm_profile.system.retrying import attempts

AGENT = "agent"
MAILER = "mailer"
# How long to wait for a daemon to end. The mailer first finishes the mail that it is making.
_ENDING_S = 120


class Daemon(NamedTuple):
    name: str
    pid: int
    uid: int
    words: list[str]
    start_time: float

    @property
    def title(self) -> str:
        return f"the {self.name}, process {self.pid}"

    def runs_other_code(self, python: str, changed_time: float) -> bool:
        """Whether it runs another Python, or began before profjob last changed at that time."""
        return self.words[0] != python or self.start_time < changed_time


def running(site: Site, name: str) -> Daemon | None:
    """The running AGENT or MAILER. Its children have the same command line, so it is the oldest."""
    folder = site.spool if name == AGENT else os.path.join(site.spool, "mail")
    found = []
    for pid in psutil.pids():
        words = _command_of(pid)
        if f"slurm_profile.site.{name}" not in words or folder not in words:
            continue
        with contextlib.suppress(OSError, psutil.Error):
            process = psutil.Process(pid)
            uid = process.uids().effective
            if uid == os.stat(folder).st_uid:
                found.append(Daemon(name, pid, uid, words, _start_time(process)))
    return min(found, key=lambda daemon: daemon.start_time, default=None)


def _command_of(pid: int) -> list[str]:
    """A process's command line, which is empty once it has ended."""
    try:
        return psutil.Process(pid).cmdline()
    except psutil.Error:
        return []


def _start_time(process: psutil.Process) -> float:
    """When a process began. psutil counts from a boot time in whole seconds, so that is mended."""
    since_boot_s = process.create_time() - psutil.boot_time()
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + since_boot_s


def restart(daemon: Daemon, paths: Paths) -> None:
    """End a daemon, and run its hook as Slurm would, so that waiting work is taken up at once."""
    try:
        environment = psutil.Process(daemon.pid).environ()
    except psutil.Error:
        environment = {}
    with contextlib.suppress(ProcessLookupError):
        os.kill(daemon.pid, signal.SIGTERM)
    for _ in attempts(_ENDING_S, 0.1):
        if _command_of(daemon.pid) != daemon.words:
            break
    if "--stay" in daemon.words:  # Its service manager starts it again.
        return
    time.sleep(0.3)  # For its shell to let go of the lock.
    command = [paths.program("agent")]
    if daemon.name == MAILER:
        command = [paths.program("mail"), "--work", ""]
    kept = {name: text for name, text in environment.items() if name in ("PATH", "SLURM_CONF")}
    _start(command, daemon.uid, kept)


def _start(command: list[str], uid: int, environment: dict[str, str]) -> None:
    account = pwd.getpwuid(uid)
    is_another = uid != os.geteuid()
    subprocess.Popen(
        command,
        env=environment,
        cwd="/",
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        user=uid if is_another else None,
        group=account.pw_gid if is_another else None,
        extra_groups=os.getgrouplist(account.pw_name, account.pw_gid) if is_another else None,
    )
