"""The throwaway Slurm clusters on which the cases run."""

import contextlib
import subprocess
import sys

from casebook import ROOT

SETTINGS = {
    "plain": [],
    "binding": ["TaskPlugin=task/affinity"],
    # Without cgroups, this is how Slurm enforces --mem.
    "killing": ["JobAcctGatherParams=OverMemoryKill", "JobAcctGatherFrequency=task=1"],
    "sliced": [],
}
# Further options of `with-slurm`.
OPTIONS = {"sliced": ["--gpu-type=a100_3g.20gb"]}
# Slurm keeps times in whole seconds. This notes when each task, the batch script too, starts and
# ends, so that a run is timed finely and without profjob.
CLOCK = """#!/bin/sh
date +%s.%N >>"$SLURM_SUBMIT_DIR/clock/$SLURM_JOB_ID.${SLURM_RESTART_COUNT:-0}"
"""


@contextlib.contextmanager
def cluster(name, folder):
    """Start a cluster with accounting, and give the path of its slurm.conf."""
    clock = folder / "clock.sh"
    clock.write_text(CLOCK)
    clock.chmod(0o755)
    lines = [*SETTINGS[name], f"TaskProlog={clock}", f"TaskEpilog={clock}"]
    command = [sys.executable, ROOT / "tests/with-slurm", "--accounting", *OPTIONS.get(name, [])]
    command += [f"--conf={line}" for line in lines]
    command += ["sh", "-c", 'echo "$SLURM_CONF"; cat']
    with subprocess.Popen(command, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as up:
        conf = up.stdout.readline().strip()
        if not conf:
            sys.exit("The test cluster did not start.")
        yield conf
