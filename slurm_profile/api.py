"""The Python API. Import these names from `slurm_profile` itself."""

import warnings
from typing import TYPE_CHECKING, Any

from slurm_profile.errors import ProfjobError
from slurm_profile.model.job import Job
from slurm_profile.model.usage import GPUS
from slurm_profile.query.jobs.finder import Finder
from slurm_profile.query.jobs.samples import samples_of
from slurm_profile.report.render.export import data_frame
from slurm_profile.report.render.json.job import job_summary
from slurm_profile.settings.loading import load_settings

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Job", "ProfjobError", "gpu_samples", "list_jobs", "load_job", "samples", "summary"]


def load_job(job: str | int = "last") -> Job:
    """The job with this id. Raises `ProfjobError` if neither profjob nor Slurm knows it."""
    return _finder().one(str(job))


def list_jobs(name: str | None = None, limit: int | None = None) -> list[Job]:
    """Recorded jobs, the newest first."""
    finder = _finder()
    return finder.with_other_runs(finder.recent(limit, name))


def samples(job: Job | str | int = "last") -> "pd.DataFrame":
    """A row for each sample of each step and node. What was not measured is NaN."""
    return data_frame(samples_of(_loaded(job)))


def gpu_samples(job: Job | str | int = "last") -> "pd.DataFrame":
    """A row for each sample of each of its GPUs."""
    return data_frame(samples_of(_loaded(job), GPUS))


def summary(job: Job | str | int = "last") -> dict[str, Any]:
    """What `profjob show --json` prints."""
    return job_summary(_loaded(job), load_settings())


def _loaded(job: Job | str | int) -> Job:
    return job if isinstance(job, Job) else load_job(job)


def _finder() -> Finder:
    return Finder(load_settings(), lambda message: warnings.warn(message, stacklevel=2))
