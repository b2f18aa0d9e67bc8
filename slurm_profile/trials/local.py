"""Trials on this computer, one at a time."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable

import psutil

from slurm_profile.errors import cause
from slurm_profile.record.wrapper.identity import local_job_id
from slurm_profile.slurm import states
from slurm_profile.slurm.calls.submit import outside_any_job
from slurm_profile.system.gpu_vendors import VENDORS
from slurm_profile.system.retrying import attempts
from slurm_profile.trials import launch
from slurm_profile.trials.journal import PLANNED, REFUSED, Journal, Trial
from slurm_profile.trials.orders import command_of, local_job_of
from slurm_profile.trials.spec import Size

# A trial that is stopped has this long to end by itself.
_DYING_S = 6


class Local:
    """Runs trials on this computer. `tick` is called now and then while one runs."""

    def __init__(self, journal: Journal, tick: Callable[[], None]) -> None:
        self._journal = journal
        self._tick = tick

    def start(self, trial: Trial) -> None:
        """Run a trial to its end. If this process is interrupted, so is the trial."""
        journal = self._journal
        spec = self._journal.spec
        size = Size.of(trial.values)
        every_cpu = os.sched_getaffinity(0)
        cpus = sorted(every_cpu)[: size.cpus if "cpus" in trial.values else None]
        with open(journal.path(trial, "log"), "wb") as log:
            try:
                os.sched_setaffinity(0, cpus)
                process = subprocess.Popen(
                    command_of(journal, trial),
                    env=self._environment(trial),
                    cwd=spec.workdir,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    process_group=0,
                )
            except OSError as error:
                trial.state = REFUSED
                trial.reason = cause(error)
                trial.ended = True
                return
            finally:
                os.sched_setaffinity(0, every_cpu)
        trial.job = local_job_id(process.pid)
        trial.pid = process.pid
        trial.state = states.RUNNING
        try:
            journal.save(trial)
            trial.state = self._wait(process, spec.time_s.get(""))
            trial.ended = True
        finally:
            _stop(process)
        trial.job = local_job_of(journal, trial) or trial.job

    def update(self, trials: list[Trial]) -> bool:
        """Plan these trials again: a local trial that has not ended must have been interrupted."""
        for trial in trials:
            _stop_leftover(trial)
            trial.state = PLANNED
            trial.job = trial.pid = None
        return True

    def _wait(self, process: "subprocess.Popen[bytes]", limit_s: float | None) -> str:
        started_s = time.monotonic()
        while not self._journal.has("cancelled"):
            self._tick()
            with contextlib.suppress(subprocess.TimeoutExpired):
                return states.FAILED if process.wait(0.5) else states.COMPLETED
            if limit_s and time.monotonic() - started_s > limit_s:
                return states.TIMEOUT
        return states.CANCELLED

    def _environment(self, trial: Trial) -> dict[str, str]:
        env = outside_any_job() | launch.thread_variables(self._journal.spec, trial.values)
        if "gpus" not in trial.values:
            return env
        count = Size.of(trial.values).gpus
        for vendor in VENDORS:
            visible = env.get(vendor.visible_variable, ",".join(map(str, range(count))))
            env[vendor.visible_variable] = ",".join(visible.split(",")[:count])
        return env


def _stop_leftover(trial: Trial) -> None:
    """End a run that has outlived its sweep, before the next one uses its folder."""

    def is_running() -> bool:
        if not trial.pid:
            return False
        try:
            is_zombie = psutil.Process(trial.pid).status() == psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False
        return not is_zombie and local_job_id(trial.pid) == trial.job

    for number in (signal.SIGTERM, signal.SIGKILL):
        if trial.pid and is_running():
            with contextlib.suppress(OSError):
                os.killpg(trial.pid, number)
            for _ in attempts(_DYING_S, 0.05):
                if not is_running():
                    return


def _stop(process: "subprocess.Popen[bytes]") -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        if process.poll() is None:
            os.killpg(process.pid, number)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_DYING_S)
