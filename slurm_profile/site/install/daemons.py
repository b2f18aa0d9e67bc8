"""Find this host's agent and mailer, and start them anew after an upgrade.

Either goes on with the code that it began with, mixed with any that it loads later.
"""

import contextlib
import os
import pwd
import signal
import subprocess
import time
from typing import NamedTuple

from slurm_profile.collectors.processes.process import read_command, read_environment, read_stat
from slurm_profile.settings.loading import Site
from slurm_profile.site.install.paths import Paths
from slurm_profile.system.files import list_folder
from slurm_profile.system.retrying import attempts

AGENT, MAILER = "agent", "mailer"
# The mailer first finishes the mail that it is making.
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
        """Than that Python has, whose profjob was last replaced at that time."""
        return self.words[0] != python or self.start_time < changed_time


def running(site: Site, name: str) -> Daemon | None:
    """The AGENT or the MAILER. Its children have the same command line, so it is the oldest."""
    folder = site.spool if name == AGENT else os.path.join(site.spool, "mail")
    found = []
    for pid in map(int, filter(str.isdigit, list_folder("/proc"))):
        words = read_command(pid)
        if f"slurm_profile.site.{name}" not in words or folder not in words:
            continue
        with contextlib.suppress(OSError):
            uid, stat = os.stat(f"/proc/{pid}").st_uid, read_stat(pid)
            if stat and uid == os.stat(folder).st_uid:
                found.append(Daemon(name, pid, uid, words, time.time() - stat.age_s()))
    return min(found, key=lambda daemon: daemon.start_time, default=None)


def restart(daemon: Daemon, paths: Paths) -> None:
    """End it, and run its hook as Slurm would, so that work which waits is taken up at once."""
    environment = read_environment(daemon.pid)
    with contextlib.suppress(ProcessLookupError):
        os.kill(daemon.pid, signal.SIGTERM)
    for _ in attempts(_ENDING_S, 0.1):
        if read_command(daemon.pid) != daemon.words:
            break
    if "--stay" in daemon.words:  # Its service manager does the rest.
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
