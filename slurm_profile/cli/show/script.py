"""`profjob show JOB --script FILE`: print the job script with the next request in it."""

import sys
from collections.abc import Mapping

from slurm_profile.analysis.findings import Judgement, judgement_of
from slurm_profile.analysis.plan.parts import STOPPED, why_only_a_part
from slurm_profile.analysis.plan.request import script_lines
from slurm_profile.errors import ProfjobError
from slurm_profile.model.job import Job
from slurm_profile.query.jobs.activity import read_activity
from slurm_profile.query.jobs.finder import Finder
from slurm_profile.report.failure_log import with_cause
from slurm_profile.report.peers import with_peers
from slurm_profile.slurm.environment import Request
from slurm_profile.slurm.script.job_script import BadScript, JobScript, with_srun_cpus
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
    job = _ended_job(label, attempt, finder)
    # The job may have run with no recorder to read its script.
    job = job._replace(request=job.request.updated(Request(warning_s=script.warning_s)))
    judgement = judgement_of(job, finder.settings, read_activity)
    if (why := why_only_a_part(job)) not in (None, STOPPED):
        _say(f"nothing is cut, since {why}")
    lines = script_lines(job, judgement.wishes, script.options)
    changes = {
        line.name: line.value for line in lines if script.options.get(line.name) != line.value
    }
    corrected = script.changed(changes, judgement.step_mem_factor)
    with_cpus = with_srun_cpus(corrected) if judgement.needs_srun_cpus else corrected
    sys.stdout.buffer.write(with_cpus.encode("utf-8", "surrogateescape"))
    sys.stdout.flush()
    said = [
        f"set --{name}={value}" if value else f"removed --{name}" for name, value in changes.items()
    ]
    if corrected != script.changed(changes):
        said.append("raised srun's own memory")
    if with_cpus != corrected:
        said.append("gave srun the job's CPUs for each task")
    if text != saved:
        said.append("removed Windows line endings and marks")
    _say(listed(said, 20) if said else "nothing in the request needs changing")
    _say_what_is_left(script, judgement, changes)
    if outside := [
        f"--{line.name}" for line in lines if not line.value and line.name not in script.options
    ]:
        _say(f"leave {listed(outside)} off sbatch's command line too")


def _say_what_is_left(
    script: JobScript, judgement: Judgement, changes: Mapping[str, str | None]
) -> None:
    if ignored := [str(number) for number in script.ignored_lines]:
        _say(
            f"sbatch ignores line {listed(ignored)}: a directive counts only above the first "
            "command, so move it there if you mean it"
        )
    if script.foreign_size_lines and changes.keys() - {"time"}:
        foreign = listed([str(number) for number in script.foreign_size_lines])
        _say(f"line {foreign} sizes the job too, and outranks #SBATCH: take it out")
    for finding in judgement.findings:
        needs = finding.needs
        if finding.is_only_to_try:
            _say(f"left for you to try: {finding.fix}")
        elif needs.workers or needs.threads or needs.heap_bytes:
            _say(f"left for you to change in the program: {finding.fix}")


def _ended_job(label: str, attempt: int | None, finder: Finder) -> Job:
    """Find the job. All tasks of an array share one script, so it knows of the others."""
    parts = finder.with_parts(label) if label.isdecimal() and attempt is None else []
    job = parts[0] if len(parts) > 1 else finder.one(label, attempt)
    job = with_peers(with_cause(job, finder.settings), finder)
    if any(each.running for each in (job, *parts, *(job.peers or ()))):
        raise ProfjobError(f"job {printable(label)} is still running\nAsk again when it has ended.")
    return job


def _say(text: str) -> None:
    print(f"profjob: {printable(text)}", file=sys.stderr)
