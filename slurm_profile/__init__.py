"""Profile Slurm jobs. From Python: read recorded jobs, and mark the phases of a running one."""

from slurm_profile.version import __version__ as __version__

__all__ = [
    "Job",
    "ProfjobError",
    "gpu_samples",
    "list_jobs",
    "load_job",
    "mark",
    "phase",
    "samples",
    "summary",
]

# Every wrapped task imports this file, so the API (and pandas) loads on first use.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from slurm_profile.api import (
        Job,
        ProfjobError,
        gpu_samples,
        list_jobs,
        load_job,
        samples,
        summary,
    )
    from slurm_profile.marks import mark, phase
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        import importlib

        module = "marks" if name in ("mark", "phase") else "api"
        return getattr(importlib.import_module(f"{__name__}.{module}"), name)
