"""Find out srun's `--wait` from its command line and Slurm's settings. A task is not told it."""

import math
import os
import time

from slurm_profile.collectors.kernel_files import read_bytes, read_text
from slurm_profile.collectors.processes.process import read_command, read_environment
from slurm_profile.record.children import Children
from slurm_profile.record.waiting import readable
from slurm_profile.record.wrapper.options import Options
from slurm_profile.slurm import task
from slurm_profile.slurm.calls import queries
from slurm_profile.slurm.config.wait_time import site_wait_time_s, wait_limit_s
from slurm_profile.system.files import list_folder

_ANSWER_S = 1.0
_LISTENING = "0A"


def read_wait_limit(options: Options) -> float | None:
    """The limit in seconds, or infinity if there is none. None if this node does not show it."""
    if options.srun_wait_s is not None:
        return _as_limit(options.srun_wait_s)
    srun = local_srun()
    if srun is None:
        return None
    return _as_limit(wait_limit_s(read_command(srun)[1:], read_environment(srun)))


def ask_wait_limit(children: Children) -> float | None:
    """Ask Slurm's daemons for the limit, for when srun or slurm.conf is on another host."""
    if srun := local_srun():
        words = read_command(srun)
    else:
        step = f"{os.environ.get('SLURM_JOB_ID')}.{task.step_name()}"
        words = _output(["sacct", "-nP", "-j", step, "-o", "SubmitLine"], children).split()
    if not words:
        return None
    wait_s = wait_limit_s(words[1:], os.environ)
    if wait_s is None:
        wait_s = site_wait_time_s(_output(["scontrol", "show", "config"], children))
    return _as_limit(wait_s)


def _as_limit(wait_s: int | None) -> float | None:
    return math.inf if wait_s == 0 else wait_s


def local_srun() -> int | None:
    """The process of our step's srun, if it runs on this node. It is known by its port."""
    pids = filter(str.isdecimal, list_folder("/proc"))
    sruns = [pid for pid in pids if read_bytes(f"/proc/{pid}/comm") == b"srun\n"]
    sockets = _listening_sockets(os.environ.get("SLURM_SRUN_COMM_PORT", "")) if sruns else set()
    for pid in sruns:
        for descriptor in list_folder(f"/proc/{pid}/fd"):
            try:
                if os.readlink(f"/proc/{pid}/fd/{descriptor}") in sockets:
                    return int(pid)
            except OSError:
                continue
    return None


def _listening_sockets(port: str) -> set[str]:
    if not port.isdecimal():
        return set()
    lines = [
        line for name in ("tcp", "tcp6") for line in read_text(f"/proc/net/{name}").split("\n")
    ]
    rows = (line.split() for line in lines if f":{int(port):04X} " in line)
    return {f"socket:[{row[9]}]" for row in rows if row[3] == _LISTENING}


def _output(command: list[str], children: Children) -> str:
    """A command's output. It is empty if the command fails, or does not end in time."""
    receive, send = os.pipe()
    pid = children.spawn_helper(command, queries.command_environment(), stdout=send)
    os.close(send)
    deadline = time.monotonic() + _ANSWER_S
    output = b""
    try:
        while pid and readable([receive], deadline):
            chunk = os.read(receive, 1 << 16)
            if not chunk:
                return output.decode("utf-8", "replace")
            output += chunk
    finally:
        os.close(receive)
    if pid:
        children.kill_helper(pid)
    return ""
