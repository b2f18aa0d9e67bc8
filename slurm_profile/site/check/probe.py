"""Submit a small job, and see that it arrives in the store with the right figures."""

import os
import pwd

from slurm_profile.model.job import Job
from slurm_profile.query.jobs.recorded import RecordedJobs
from slurm_profile.settings.loading import Settings
from slurm_profile.site.check.links import BROKEN, OK, Link
from slurm_profile.site.install.paths import Paths
from slurm_profile.slurm import states
from slurm_profile.slurm.calls import client
from slurm_profile.store import layout
from slurm_profile.store.user_folders import folders_of
from slurm_profile.system.privilege import ChildFailed, Identity, call_in_child
from slurm_profile.system.programs import run_bounded
from slurm_profile.system.retrying import attempts
from slurm_profile.text.units import show_duration
from slurm_profile.version import __version__

_BUSY_S = 2
_PUBLISHING_S = 20
# The job stops at a limit of CPU time, so its use is known however crowded the node is.
_SCRIPT = f"sh -c 'ulimit -t {_BUSY_S}; while :; do :; done' 2>/dev/null; true"


def probe(
    paths: Paths,
    settings: Settings,
    user: pwd.struct_passwd,
    options: list[str],
    timeout_s: float,
) -> Link:
    """Submit the probe job as `user` with these sbatch `options`, and check its recording."""
    who = Identity(user.pw_uid, user.pw_gid, user.pw_name)
    command = ["sbatch", "--parsable", "--job-name=profjob-probe", "--time=2", "--chdir=/"]
    command += ["--output=/dev/null", "--no-requeue", *options, f"--wrap={_SCRIPT}"]
    try:
        job_id = call_in_child(lambda: _submit(command), who, 60).decode()
    except ChildFailed as error:
        return Link("probe job", BROKEN, f"sbatch failed: {error}", "Try --partition, or --user.")
    try:
        state = _wait_for_end(job_id, timeout_s)
    except KeyboardInterrupt:
        client.run(["scancel", job_id])
        raise
    if state != states.COMPLETED:
        client.run(["scancel", job_id])
        cause = f"job {job_id} is {state} after {show_duration(timeout_s)} at most"
        return Link("probe job", BROKEN, cause, "See `sinfo -R`, or try --partition or --timeout.")
    job = _wait_for_recording(settings.site.store or "", who, job_id)
    on_node = f"Run `{paths.command('check')}` on the job's node."
    if job is None:
        return Link("probe job", BROKEN, f"job {job_id} left no finished recording", on_node)
    version = job.recordings[0].header.profjob_version
    if version != __version__:
        cause = f"the agent on {job.node_uses[0].name} is profjob {version}, and not {__version__}"
        return Link("probe job", BROKEN, cause, "Upgrade that node, and restart its agent.")
    used = (
        f"job {job_id} used {_BUSY_S} s of CPU time, and {show_duration(job.cpu_s)} were recorded"
    )
    if job.cpu_s is None or abs(job.cpu_s / _BUSY_S - 1) > 0.25:
        return Link("probe job", BROKEN, used, on_node)
    source = job.recordings[0].named("source").get("cpu")
    return Link("probe job", OK, f"{used} on {job.node_uses[0].name}, from the {source}")


def _submit(command: list[str]) -> bytes:
    done = run_bounded(command, 50, {k: v for k, v in os.environ.items() if "SBATCH" not in k})
    if done is None or done.status:
        raise OSError(done.errors.strip().rpartition("\n")[2] if done else "it does not answer")
    return done.output.strip().partition(";")[0].encode()


def _wait_for_end(job_id: str, timeout_s: float) -> str:
    state = "unknown"
    for _ in attempts(timeout_s, 1):
        state = next((job.state for job in client.ask_controller([job_id]) or []), state)
        if state in states.FINAL:
            break
    return state


def _wait_for_recording(root: str, user: Identity, job_id: str) -> Job | None:
    for _ in attempts(_PUBLISHING_S, 0.3):
        for user_folder in folders_of(root, user.uid, user.name):
            jobs = RecordedJobs([user_folder]).load(layout.job_keys(user_folder.path, job_id))
            if jobs and not jobs[0].running:
                return jobs[0]
    return None
