"""Profile Slurm jobs. From Python: `load_job`, `list_jobs`, `samples` and `summary`."""

__version__ = "0.1.0"
__all__ = ["Job", "ProfjobError", "list_jobs", "load_job", "samples", "summary"]

# Every wrapped task imports this file, so the API (and pandas) loads on first use.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from slurm_profile.api import Job, ProfjobError, list_jobs, load_job, samples, summary
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from slurm_profile import api

        return getattr(api, name)
