"""Trials as Slurm jobs. A job is ours only if its script is one of the journal's."""

import contextlib
import os
import re

from slurm_profile.errors import ProfjobError
from slurm_profile.slurm import states
from slurm_profile.slurm.calls import client, submit
from slurm_profile.trials import launch
from slurm_profile.trials.journal import REFUSED, Journal, Trial
from slurm_profile.trials.orders import command_of

_LAST_STATES = states.FINAL - {states.REQUEUED}


class OnSlurm:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def start(self, trial: Trial) -> None:
        """Submit a trial. If Slurm refuses it only for now, it stays planned."""
        journal = self._journal
        spec = self._journal.spec
        script = journal.path(trial, "sh")
        log = journal.path(trial, "log")
        with open(script, "wb") as file:
            text = launch.batch_script(
                spec, trial.values, command_of(journal, trial), journal.path(trial, "claim")
            )
            file.write(os.fsencode(text))
        name = launch.job_name(spec)
        options = [*launch.sbatch_options(spec, trial.values), f"--job-name={name}"]
        log = log.replace("%", "%%")
        # Slurm opens these itself, so no option or variable of the user's may lead elsewhere.
        options += [f"--chdir={spec.workdir}", f"--output={log}", f"--error={log}"]
        problem = submit.submit(options, script, journal.path(trial, "job"), journal.lock)
        trial.job = self._written_id(trial)
        trial.reason = problem
        if trial.job:
            trial.state = states.PENDING
        elif not submit.is_passing(problem or ""):
            trial.state = REFUSED
            trial.ended = True

    def update(self, trials: list[Trial]) -> bool:
        """Bring their states up to date, with one question. False if Slurm does not answer."""
        if (queue := self._ours()) is None:
            return False
        forgotten = {}
        for trial in trials:
            jobs = queue.get(trial.number, [])
            trial.job = self._written_id(trial) or trial.job or next((j.job_id for j in jobs), None)
            if queued := next((job for job in jobs if job.job_id == trial.job), None):
                trial.state = queued.state
                trial.ended = queued.state in _LAST_STATES
                waits = queued.state == states.PENDING and queued.reason != "None"
                trial.reason = queued.reason if waits else None
            elif trial.job:
                forgotten[trial.job] = trial
        accounted = {job.job_id: job.state for job in client.ask_accounting(list(forgotten)) or []}
        for job_id, trial in forgotten.items():
            trial.state = (
                accounted[job_id] if accounted.get(job_id) in _LAST_STATES else states.ENDED
            )
            trial.ended = True
            trial.reason = None
        return True

    def cancel(self) -> int:
        """Cancel the experiment's jobs, and return how many there were."""
        queue = self._ours()
        live = [
            j.job_id for jobs in (queue or {}).values() for j in jobs if j.state not in _LAST_STATES
        ]
        if queue is None or (live and not submit.cancel(live)):
            raise ProfjobError(
                "Slurm does not answer, so its jobs are still queued\nTry again later."
            )
        return len(live)

    def _ours(self) -> dict[int, list[submit.Queued]] | None:
        if (queue := submit.own_queue()) is None:
            return None
        found: dict[int, list[submit.Queued]] = {}
        for job in queue:
            if own := re.search(rf"/sweeps/{self._journal.id}/(\d+)\.sh$", job.script):
                found.setdefault(int(own[1]), []).append(job)
        return found

    def _written_id(self, trial: Trial) -> str | None:
        for kind in ("claim", "job"):
            with contextlib.suppress(OSError), open(self._journal.path(trial, kind), "rb") as file:
                # A site's sbatch may print more than the id.
                if found := re.findall(rb"(?m)^(\d+)(?:;.*)?$", file.read(1 << 16)):
                    return str(int(found[-1]))
        return None
