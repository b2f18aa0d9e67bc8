"""From rows back to whole jobs."""

from collections.abc import Iterator

from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.job import Job
from slurm_profile.model.row import JobRow, row_of
from slurm_profile.query.jobs.finder import Finder
from slurm_profile.query.jobs.loader import jobs_from, read_folders
from slurm_profile.query.jobs.owners import folders_of_user, own_folders
from slurm_profile.query.jobs.unrecorded import from_history, imported_job, job_from_row
from slurm_profile.query.tables.same_job import is_same
from slurm_profile.store import history, imports, packs
from slurm_profile.system.privilege import own_name

# The findings of a whole list are judged beside this many runs that it does not list.
_MOST_OTHER_RUNS = 100


def whole_jobs(rows: list[JobRow], finder: Finder, ask_slurm: bool = False) -> list[Job]:
    """The job of each row, from its recordings or its import if those are still there."""
    settings = finder.settings
    skip = finder.skip
    found: list[Job] = []
    threads = settings.threads_per_core
    for user, same in grouped((row for row in rows if row.recorded), lambda row: row.user).items():
        others = folders_of_user(settings.site.store, user) if user and user != own_name() else []
        folders = others or own_folders(settings)
        keys = {
            k for f in folders for row in same for k in packs.job_keys(f.path, row.job_id or "")
        }
        found += jobs_from(read_folders(folders, sorted(keys), skip), ask_slurm)
    if wanted := {row.label for row in rows if not row.recorded}:
        entries = history.with_labels(settings.store, skip, sorted(wanted))
        found += from_history(entries, found, threads)
        found += [
            imported_job(r) for r in imports.read_runs(settings.store, skip) if r.job in wanted
        ]
    by_label = grouped(found, lambda job: job.label)
    return [
        next((job for job in by_label.get(row.label, ()) if is_same(row, row_of(job))), None)
        or job_from_row(row, threads)
        for row in rows
    ]


def with_own_runs(jobs: list[Job], finder: Finder) -> Iterator[Job]:
    """The jobs, with the other runs of those that belong to the finder's user."""
    folders = tuple(folder.path for folder in finder.user_folders())
    own = [not j.recordings or j.recordings[0].path.startswith(folders) for j in jobs]
    known = [job for job, is_own in zip(jobs, own, strict=True) if is_own]
    completed = iter(finder.with_other_runs(known, _MOST_OTHER_RUNS))
    return (next(completed) if is_own else job for job, is_own in zip(jobs, own, strict=True))
