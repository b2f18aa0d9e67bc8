"""Trials on this computer, one at a time."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable

from slurm_profile.collectors.processes.process import read_stat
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
        self._journal, self._tick = journal, tick

    def start(self, trial: Trial) -> None:
        """Runs it to its end. If we are interrupted, so is it."""
        journal, spec = self._journal, self._journal.spec
        size, every_cpu = Size.of(trial.values), os.sched_getaffinity(0)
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
                trial.state, trial.reason, trial.ended = REFUSED, cause(error), True
                return
            finally:
                os.sched_setaffinity(0, every_cpu)
        trial.job, trial.pid, trial.state = local_job_id(process.pid), process.pid, states.RUNNING
        try:
            journal.save(trial)
            trial.state, trial.ended = self._wait(process, spec.time_s.get("")), True
        finally:
            _stop(process)
        trial.job = local_job_of(journal, trial) or trial.job

    def update(self, trials: list[Trial]) -> bool:
        """One that has not ended was interrupted, and runs again."""
        for trial in trials:
            _stop_leftover(trial)
            trial.state, trial.job, trial.pid = PLANNED, None, None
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
        for name in (
            (vendor.visible_variable for vendor in VENDORS) if "gpus" in trial.values else ()
        ):
            count = Size.of(trial.values).gpus
            visible = env.get(name, ",".join(map(str, range(count))))
            env[name] = ",".join(visible.split(",")[:count])
        return env


def _stop_leftover(trial: Trial) -> None:
    """A run that has outlived its sweep must be gone before the next uses its folder."""

    def is_running() -> bool:
        stat = read_stat(trial.pid) if trial.pid else None
        return bool(stat and stat.state != b"Z" and local_job_id(trial.pid or 0) == trial.job)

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
