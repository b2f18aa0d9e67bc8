"""What the wrapper does when its command has failed: note its logs, and keep the cause."""

from slurm_profile.model.recording import ERRORS, OUTPUT, Recording
from slurm_profile.record.wrapper.wait_sources import local_srun
from slurm_profile.settings.loading import Settings
from slurm_profile.slurm import task
from slurm_profile.store import layout
from slurm_profile.system.files import Streams, streams_of


def stream_files(own: Streams) -> dict[str, str]:
    """The files in which the wrapper's `own` output and errors end up, maybe through srun."""
    if not all(own) and task.in_srun() and (srun := local_srun()):
        own = own.or_else(streams_of(srun))
    return {name: path for name, path in ((OUTPUT, own.output), (ERRORS, own.errors)) if path}


def keep_cause(recording: Recording, own: Streams, settings: Settings) -> None:
    """Read the logs that the command wrote itself. What goes through srun may not be there yet."""
    runs = recording.command_runs
    if not own.errors and not any(run.errors for run in runs):
        return
    from slurm_profile.record.failure_log import logs_of, read_cause
    from slurm_profile.settings.failures import rules_of
    from slurm_profile.store.causes import cause_path

    logs = logs_of(recording.header, runs, recording.status.exit_code, [own.errors, own.output])
    if logs.paths:
        layout.put(
            settings.store,
            cause_path(recording.path),
            read_cause(logs, rules_of(settings.failures)),
        )
