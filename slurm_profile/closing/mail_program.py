"""The process that sends the wrapper's mail, and prints `sent` or why not.

Its arguments are the job's folder, its attempt, `drawn` or nothing, and the addresses.
"""

import sys

from slurm_profile.mail.own_mail import NotSent, send
from slurm_profile.query.jobs.owners import own_folders
from slurm_profile.query.jobs.recorded import RecordedJobs
from slurm_profile.settings.loading import load_settings
from slurm_profile.store.user_folders import UserFolder
from slurm_profile.system.launcher import find_libraries
from slurm_profile.system.retrying import attempts

_OTHER_NODES_S = 3


def _send(key: str, attempt: int, drawn: bool, addresses: list[str]) -> None:
    find_libraries()
    from slurm_profile.report.failure_log import with_cause
    from slurm_profile.report.render.job_mail import job_mail, with_own_last_lines
    from slurm_profile.report.render.mail import as_message

    settings = load_settings(tolerant=True)
    for _ in attempts(_OTHER_NODES_S, 0.2):
        # Slurm is not asked: to it the job still runs, since this process is a part of the job.
        jobs = RecordedJobs([UserFolder(settings.store)]).load([key])
        job = next(job for job in jobs if job.attempt == attempt)
        if not (job.running or job.unmeasured):
            break
    job = with_cause(RecordedJobs(own_folders(settings)).with_other_runs([job])[0], settings)
    mail = with_own_last_lines(job_mail(job, settings, drawn), job, settings)
    send(as_message(mail), addresses, settings)


if __name__ == "__main__":
    try:
        _send(sys.argv[1], int(sys.argv[2]), bool(sys.argv[3]), sys.argv[4:])
        print("sent")
    except Exception as error:  # noqa: BLE001 - the wrapper makes its one warning of it
        print((error.reason if isinstance(error, NotSent) else str(error)).replace("\n", ". "))
