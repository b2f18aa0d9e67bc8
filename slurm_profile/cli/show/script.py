"""`profjob show JOB --script FILE`: print the job script with the next request in it."""

import sys

from slurm_profile.analysis.array import is_known_whole, review
from slurm_profile.analysis.findings import findings_of
from slurm_profile.analysis.plan.request import Wishes, script_lines, wishes_of
from slurm_profile.errors import ProfjobError
from slurm_profile.model.job import Job
from slurm_profile.query.jobs.activity import read_activity
from slurm_profile.query.jobs.finder import Finder
from slurm_profile.query.jobs.unstarted import unstarted_tasks
from slurm_profile.slurm.script.job_script import BadScript, JobScript
from slurm_profile.text.words import listed, printable

# Slurm's own limit on the size of a job script, unless a site raises it.
MAX_BYTES = 4 << 20


def print_corrected(path: str, label: str, attempt: int | None, finder: Finder) -> None:
    with open(0 if path == "-" else path, "rb") as file:
        data = file.read(MAX_BYTES + 1)
    # Bytes that are not UTF-8 go out as they came. A byte order mark and Windows line endings are
    # removed, since sbatch refuses them.
    saved = data.decode("utf-8", "surrogateescape")
    text = saved.removeprefix("\ufeff").replace("\r\n" if "\n" in saved else "\r", "\n")
    try:
        if len(data) > MAX_BYTES or "\0" in text:
            raise BadScript("it is not a job script: those are plain text, of up to 4 MiB")
        script = JobScript(text)
    except BadScript as error:
        hint = "\nIf it is one, save it as UTF-8." if "\0" in text else ""
        raise ProfjobError(f"can't correct {printable(path)}: {error}{hint}") from None
    job, wishes = _wishes(label, attempt, finder)
    lines = script_lines(job, wishes, script.options)
    changes = {
        line.name: line.value for line in lines if script.options.get(line.name) != line.value
    }
    sys.stdout.buffer.write(script.changed(changes).encode("utf-8", "surrogateescape"))
    sys.stdout.flush()
    said = [
        f"set --{name}={value}" if value else f"removed --{name}" for name, value in changes.items()
    ]
    if text != saved:
        said.append("removed Windows line endings and marks")
    _say(listed(said, 20) if said else "nothing in the request needs changing")
    for finding in findings_of(job, finder.settings, read_activity):
        if finding.is_only_to_try:
            _say(f"left for you to try: {finding.fix}")
    if outside := [
        f"--{line.name}" for line in lines if not line.value and line.name not in script.options
    ]:
        _say(f"leave {listed(outside)} off sbatch's command line too")


def _wishes(label: str, attempt: int | None, finder: Finder) -> tuple[Job, Wishes]:
    """Find the job and its next request.

    All tasks of an array share one script, so the request must be enough for every one.
    """
    parts = finder.with_parts(label) if label.isdecimal() and attempt is None else []
    job = parts[0] if len(parts) > 1 else finder.one(label, attempt)
    array, is_task, _ = job.label.partition("_")
    tasks = finder.with_parts(array) if is_task and len(parts) < 2 else parts
    if any(each.running for each in (job, *tasks)):
        raise ProfjobError(f"job {printable(label)} is still running\nAsk again when it has ended.")
    if is_task:
        tasks = finder.array_tasks(array) or [job]
        may_cut = is_known_whole([task.state for task in tasks], len(unstarted_tasks(tasks)))
        if not may_cut:
            _say("nothing is cut, since tasks that have not run to their end may need more")
        if len(tasks) > 1 or not may_cut:
            return job, review(tasks, finder.settings, read_activity, may_cut).wishes
    return job, wishes_of(job, findings_of(job, finder.settings, read_activity))


def _say(text: str) -> None:
    print(f"profjob: {printable(text)}", file=sys.stderr)
