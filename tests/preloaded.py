"""Run the commands that read jobs in forks of one process, which has loaded their libraries.

Loading is most of such a command's time, and the tests run about a thousand. Each still gets a new
process, with the test's environment and folder. Tests on Slurm always start the real program.
"""

import atexit
import functools
import gc
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

VERBS = (
    "advise",
    "cluster",
    "compare",
    "export",
    "import",
    "list",
    "query",
    "report",
    "show",
    "workflow",
)
SITE_ACTIONS = ("archive", "metrics", "notify", "prune", "statement")
_MODULES = (
    *(f"slurm_profile.cli.{verb}" for verb in (*VERBS, "site")),
    "slurm_profile.cli.support.dispatch",
    "slurm_profile.report.render.chart_png",
    "slurm_profile.report.render.json.job",
    "slurm_profile.report.render.terminal",
    "duckdb",
    "scipy.optimize",
    "scipy.special",
)
# These act as a program starts, so a test that changes one gets the real program.
_START_VARIABLES = ("PYTHON", "LD_", "LC_", "LANG")
_in_use = threading.Lock()


def _start_variables():
    return {name: value for name, value in os.environ.items() if name.startswith(_START_VARIABLES)}


_AT_FIRST = _start_variables()


def can_run(words):
    if _in_use.locked() or _start_variables() != _AT_FIRST:
        return False
    if words[:1] == ["site"]:
        return len(words) > 1 and words[1] in SITE_ACTIONS
    # `advise --verify` starts trials.
    return bool(words) and words[0] in VERBS and "--verify" not in words


def run(words, timeout_s):
    """Like `subprocess.run`, with the output captured as text."""
    with _in_use, tempfile.TemporaryDirectory(dir="/tmp") as folder:
        outputs = [f"{folder}/stdout", f"{folder}/stderr"]
        umask = Path("/proc/self/status").read_text().partition("Umask:")[2].split()[0]
        request = {
            "words": [os.fsdecode(word) for word in words],
            "environment": dict(os.environ),
            "folder": os.getcwd(),
            "umask": int(umask, 8),
            "outputs": outputs,
            "timeout_s": timeout_s,
        }
        server = _server()
        print(json.dumps(request), file=server.stdin, flush=True)
        status = int(server.stdout.readline())
        return subprocess.CompletedProcess(words, status, *(Path(p).read_text() for p in outputs))


@functools.cache
def _server():
    """It ends when its input closes, as this process ends."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-P", __file__], cwd="/", text=True, **pipes)


def _serve():
    for name in _MODULES:
        importlib.import_module(name)
    gc.freeze()
    for line in sys.stdin:
        pid = os.fork()
        if pid == 0:
            _become_command(**json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)


def _become_command(words, environment, folder, umask, outputs, timeout_s):
    from slurm_profile.cli import main

    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    tempfile.tempdir = None
    os.chdir(folder)
    os.umask(umask)
    signal.alarm(timeout_s)
    sys.argv[1:] = words
    status = main()
    # Python's own exit would take long to unload all the libraries.
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(status)


if __name__ == "__main__":
    _serve()
