"""How long srun lets a step's other tasks run once its first has ended: its `--wait`.

A node's first task outlives the others to record them. Under such a limit it must not, or srun
would start to count too late. Slurm does not tell a task of the limit, so we go to its sources.
"""

import math
import os
import time

from slurm_profile.collectors.kernel_files import read_bytes, read_text
from slurm_profile.collectors.processes.process import read_command
from slurm_profile.record.children import Children
from slurm_profile.record.waiting import readable
from slurm_profile.record.wrapper.options import NO_WAIT_OPTION, Options
from slurm_profile.slurm import conf_files, queries, task
from slurm_profile.slurm.srun_options import wait_option
from slurm_profile.system.files import list_folder

_ANSWER_S = 1.0
_LISTENING = "0A"


def read_wait_limit(options: Options) -> float | None:
    """In seconds, and infinite if there is none. None if this node does not show it."""
    if options.srun_wait is None:
        arguments = _local_srun()
        return None if arguments is None else _limit(wait_option(arguments), _written_wait_time())
    given = None if options.srun_wait == NO_WAIT_OPTION else int(options.srun_wait)
    return _limit(given, _written_wait_time())


def ask_wait_limit(options: Options, children: Children) -> float | None:
    """The same from Slurm's daemons, for when srun or slurm.conf is on another host."""
    if options.srun_wait not in (None, NO_WAIT_OPTION):
        return read_wait_limit(options)
    arguments = [] if options.srun_wait else _local_srun()
    if arguments is None:
        step = f"{os.environ.get('SLURM_JOB_ID')}.{task.step_name()}"
        arguments = _output(["sacct", "-nP", "-j", step, "-o", "SubmitLine"], children).split()
        if not arguments:
            return None
    wait_time = _written_wait_time()
    if wait_time is None:
        for line in _output(["scontrol", "show", "config"], children).splitlines():
            words = line.split()  # WaitTime = 0 sec
            if words[:2] == ["WaitTime", "="] and words[2].isdecimal():
                wait_time = int(words[2])
    return _limit(wait_option(arguments), wait_time)


def _limit(given: int | None, wait_time: int | None) -> float | None:
    """srun's option comes first, then its variable, and then the site's `WaitTime`."""
    variable = os.environ.get("SLURM_WAIT", "")
    if given is None:
        given = int(variable) if variable.isdecimal() else wait_time
    if given == 0:
        return math.inf
    return given


def _written_wait_time() -> int | None:
    path = conf_files.find_slurm_conf()
    if path is None:
        return None
    try:
        lines = conf_files.read_lines(path)
    except OSError:
        return None
    values = [value for line in lines for key, value in line if key == "waittime"]
    if not values:
        return 0
    return int(values[-1]) if values[-1].isdecimal() else None


def _local_srun() -> list[str] | None:
    """The arguments of our step's srun, if it runs on this node. It is known by its port."""
    pids = filter(str.isdecimal, list_folder("/proc"))
    sruns = [pid for pid in pids if read_bytes(f"/proc/{pid}/comm") == b"srun\n"]
    sockets = _listening_sockets(os.environ.get("SLURM_SRUN_COMM_PORT", "")) if sruns else set()
    for pid in sruns:
        for descriptor in list_folder(f"/proc/{pid}/fd"):
            try:
                if os.readlink(f"/proc/{pid}/fd/{descriptor}") in sockets:
                    return read_command(int(pid))[1:]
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
    """Empty if it fails, or does not end in time."""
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
