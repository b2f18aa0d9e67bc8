"""Spread the archive's backlog over a Slurm job array, in which each task reads a share."""

import os
import shlex

from slurm_profile.errors import ProfjobError
from slurm_profile.slurm.calls import client
from slurm_profile.slurm.calls.submit import outside_any_job
from slurm_profile.store.archive import Archive
from slurm_profile.system.files import list_folder, remove
from slurm_profile.system.programs import run_bounded


def run_array(
    archive: Archive, command: list[str], shares: int, partition: str | None
) -> list[str]:
    """Run `command` with `--share` in each task, wait, and return the tasks' warnings."""
    os.makedirs(folder := archive.path("tasks"), exist_ok=True)
    name = os.urandom(4).hex()
    script = f'exec {shlex.join(command)} --share "$SLURM_ARRAY_TASK_ID/{shares}" >/dev/null'
    options = [f"--array=0-{shares - 1}", "--job-name=profjob-archive", "--cpus-per-task=1"]
    if partition:
        options.append(f"--partition={partition}")
    options += [f"--output={folder.replace('%', '%%')}/{name}.%a", "--chdir=/", "--wait"]
    done = run_bounded(["sbatch", *options, f"--wrap={script}"], None, outside_any_job())
    if done is None or not done.output:
        why = client.last_error(done.errors) if done else "there is no sbatch"
        raise ProfjobError(f"the job array was not submitted: {why}")
    said = []
    for path in (os.path.join(folder, n) for n in sorted(list_folder(folder)) if n[:8] == name):
        with open(path, encoding="utf-8", errors="replace") as file:
            said += [line.strip().removeprefix("profjob: warning: ") for line in file]
        remove(path)
    if done.status:
        said.append("a task of the array failed, so its share is read here")
    return said
