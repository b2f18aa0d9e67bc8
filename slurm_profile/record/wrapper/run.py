"""Run a command and record it.

The main thread only runs the workload. All that can fail or hang (imports, /proc, SQLite, the
store) happens on a second thread, which the job's end waits for only so long.
"""

import gc
import math
import os
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

from slurm_profile.errors import ProfjobError, cause
from slurm_profile.record.children import Children
from slurm_profile.record.waiting import Wakeup
from slurm_profile.record.wrapper.command import become, say
from slurm_profile.record.wrapper.inbox import Inbox
from slurm_profile.record.wrapper.options import Options
from slurm_profile.record.wrapper.siblings import Siblings
from slurm_profile.record.wrapper.wait_limit import WaitLimit
from slurm_profile.record.wrapper.workload import Workload
from slurm_profile.slurm import task
from slurm_profile.system.files import streams_of
from slurm_profile.text.words import printable

if TYPE_CHECKING:
    from slurm_profile.model.recording import Recording
    from slurm_profile.record.guard.server import Guard
    from slurm_profile.record.profile.head_start import HeadStart
    from slurm_profile.record.wrapper.rate.tap import Tap
    from slurm_profile.settings.loading import Settings

# These write the closing verdict, and send the mail or say why not. They are passed in, because
# the recording path may not import the code that reads recordings.
Verdict = Callable[["Recording", "Settings"], str]
Mailer = Callable[["Recording", list[str], Children], str | None]

# The most that the job's end is delayed: by the store, and in all.
STORE_WAIT_S = 3.5
CLOSING_WAIT_S = 4.5
_SIBLING_POLL_S = 0.2
_GUARDING_POLL_S = 0.02
# How long the guard waits for the processes that a trial has left running.
_LEFTOVERS_S = 4
# The same wait for a probe: its shell ends at once, while its program may write a checkpoint.
_PROBES_LEFTOVERS_S = 25
# Tasks that end within this time of each other have ended together.
_TOGETHER_S = 0.25
# The recorder stops at this share of the limit of CPU time. At the limit the kernel would kill it,
# and the job would end with it.
_CPU_LIMIT_SHARE = 0.7
_FAILED = 1 << 8  # The wait status of exit code 1.


def wrap(
    command: list[str],
    environment: dict[bytes, bytes],
    options: Options,
    verdict: Verdict,
    mailer: Mailer,
) -> NoReturn:
    """Run and record the command, and then end this process with the workload's status."""
    try:
        run = _Run(command, environment, options, verdict)
    except Exception as error:  # noqa: BLE001 - the job must run whatever is wrong with us
        say(f"profjob: warning: this job is not recorded: {printable(cause(error))}")
        os._exit(become(command, environment, options))
    workload, tap = run.workload, run.tap
    try:
        if run.guard:
            run.guard.start()
        if tap:
            workload.children.helpers.add(tap.pid)
            run.inbox.add(tap.reports)
            tap.step_aside()
        workload.step_aside(task.is_batch_script())
        threading.Thread(target=run.record, daemon=True).start()
    except Exception as error:  # noqa: BLE001 - as above
        run.give_up(error)
    workload.wait(run.hurry)
    try:
        run.close()
        if options.mail and task.is_first_rank():
            run.mail(mailer)
    except Exception as error:  # noqa: BLE001 - as above
        run.give_up(error)
    if run.warnings:
        say(f"profjob: warning: {printable('; '.join(run.warnings))}")
    if run.verdict_text:
        say(run.verdict_text)
    workload.exit_alike()


def _guard() -> "Guard":
    from slurm_profile.record.guard.server import Guard

    return Guard()


def _tap(pattern: str) -> tuple["Tap | None", list[str]]:
    try:
        from slurm_profile.record.wrapper.rate.tap import Tap

        return Tap(pattern), []
    except Exception as error:  # noqa: BLE001 - the job must run, and can be recorded without it
        return None, [f"no rate: {cause(error)}"]


class _Run:
    """One wrapped command, as both threads know it. Making it starts the workload."""

    def __init__(
        self,
        command: list[str],
        environment: dict[bytes, bytes],
        options: Options,
        verdict: Verdict,
    ) -> None:
        self._command = command
        self._options = options
        self._verdict = verdict
        self.verdict_text = ""
        self._done = threading.Event()
        self._ended_s: float | None = None
        self._recording: Recording | None = None  # Once it is in the store.
        self._siblings = Siblings(task.other_local_tasks())
        self._wait_limit = WaitLimit()
        self._left_others = False
        self._head_start: HeadStart | None = None
        self._wakeup = Wakeup()
        self._streams = streams_of(os.getpid())
        self.inbox = Inbox()
        self.tap, self.warnings = _tap(options.rate) if options.rate else (None, [])
        before_exec = self.tap.divert if self.tap else None
        self.guard = _guard() if options.confined else None
        self.workload = Workload(command, environment, options, before_exec)

    def hurry(self) -> None:
        """Ask the recorder to sample and publish now, as when SIGKILL may come next."""
        self._wakeup.set()

    def give_up(self, error: Exception) -> None:
        lost = "no verdict" if self._recording else "this job is not fully recorded"
        self.warnings.append(f"{lost}: {cause(error)}")
        self._done.set()

    def close(self) -> None:
        """Finish the recording. It runs on the main thread, once our own command has ended."""
        # After a failure Slurm must hear of it at once: the other ranks may be waiting for ours.
        if self._siblings.count:
            self.hurry()  # Tasks tend to end together, and an ended one's I/O can't be read.
            if self.workload.status == 0:
                self._outlive_siblings()
        # The program could not see that writing its output failed, so the job must fail for it.
        if self.tap and self.tap.drain() and self.workload.status == 0:
            self.workload.status = _FAILED
        self._ended_s = time.monotonic()
        self._wakeup.set()
        closing_s = self._wait_limit.closing_s(CLOSING_WAIT_S)
        is_saved = self._done.wait(closing_s) or self._recording
        # Ending early for srun's `--wait` is no fault. The next command publishes the rest.
        if not is_saved and closing_s == CLOSING_WAIT_S:
            self.warnings.append("gave up waiting for the recording to be saved")
        if self.guard:
            self._end_guard(self.guard, self._ended_s)
        self.workload.children.reap()  # Or Slurm's accounting would lack our last helpers' time.

    def _outlive_siblings(self) -> None:
        """Wait for the node's other tasks, unless srun is to end them some time after the first."""
        self._wait_for_siblings(time.monotonic() + _TOGETHER_S)
        if not self._siblings.running():
            return
        if self._wait_limit.is_absent(self.workload.children, CLOSING_WAIT_S):
            self._wait_for_siblings(math.inf)
        else:
            self._left_others = self._siblings.running()

    def _wait_for_siblings(self, until_s: float) -> None:
        pause_s = 0.005
        while time.monotonic() < until_s and not self._done.is_set() and self._siblings.running():
            self.workload.idle(pause_s)
            pause_s = min(pause_s * 1.2, _SIBLING_POLL_S)

    def _end_guard(self, guard: "Guard", ended_s: float) -> None:
        """Keep the guard running for the trial's remaining processes, which need it to write."""
        # What a trial leaves behind, as mpirun does its srun, gets a moment to end by itself.
        is_stopped_probe = self._options.is_probe and self.workload.was_asked_to_end
        moment_s = _PROBES_LEFTOVERS_S if is_stopped_probe else _LEFTOVERS_S
        until_s = ended_s + self._wait_limit.closing_s(moment_s)
        while guard.is_needed and not self._siblings.running() and time.monotonic() < until_s:
            self.workload.idle(_GUARDING_POLL_S)
        if self._siblings.running():
            guard.go_on_in_child(self._siblings.running)

    def mail(self, mailer: Mailer) -> None:
        problem = "the job is not recorded"
        if not self._wait_limit.leaves_time_for_mail:
            problem = "srun's --wait leaves no time for it; use `profjob report --mail`"
        elif self._recording:
            problem = mailer(self._recording, self._options.mail, self.workload.children) or ""
        if problem:
            self.warnings.append(f"no mail was sent: {problem}")

    def record(self) -> None:
        try:
            self._record()
        except Exception as error:  # noqa: BLE001 - a fault of ours costs one line, never the job
            self.give_up(error)
        if self._head_start:
            self._head_start.close()
        self._done.set()
        self._wait_limit.stop_reading()
        # The thread must never end, or its I/O would count as that of the workload's processes.
        threading.Event().wait()

    def _start_sampling(self) -> None:
        from slurm_profile.record.profile.early_samples import can_sample_early, sample_early
        from slurm_profile.record.wrapper.command_text import why_command_leaves_no_room

        pid = self.workload.pid
        if can_sample_early(pid) and not why_command_leaves_no_room(*self._command):
            self._head_start = sample_early(pid)

    def _record(self) -> None:
        from slurm_profile.collectors.client_files import read_client_files

        # These steps come first, since the other imports take a while. The workload is already at
        # work, and the main thread may be waiting for the limit.
        workload, options = self.workload, self._options
        client_files = read_client_files()
        self._wait_limit.read(options)

        from slurm_profile.settings.loading import load_settings

        settings = load_settings(tolerant=True)
        ran = workload.wait_for_exec()
        if options.wants_profile(settings.profile):
            self._start_sampling()

        import resource

        from slurm_profile.record.wrapper.ending import Ending
        from slurm_profile.record.wrapper.recorder import Recorder
        from slurm_profile.slurm import states

        speaks = task.is_first_rank()
        if speaks:
            self.warnings += settings.warnings
        recorder = Recorder(
            workload,
            self._siblings,
            self.inbox,
            self._command,
            options,
            settings,
            client_files,
            self._head_start,
        )
        cpu_limit_s = resource.getrlimit(resource.RLIMIT_CPU)[0]
        gc.freeze()
        gc.enable()
        urgent = False
        while self._ended_s is None:
            if 0 < cpu_limit_s * _CPU_LIMIT_SHARE < time.process_time():
                raise ProfjobError("the recorder has reached the limit of CPU time (ulimit -t)")
            recorder.sample(urgent)
            urgent = recorder.wait(self._wakeup)
        statuses = [workload.status, *self._siblings.statuses()]
        closing_s = self._wait_limit.closing_s(CLOSING_WAIT_S)
        is_hurried = workload.terminated_by_slurm or closing_s < CLOSING_WAIT_S / 2
        ending = Ending(
            statuses,
            workload.terminated_by_slurm,
            self._ended_s,
            is_hurried,
            self._left_others,
            self._streams,
        )
        recording, problem = recorder.finish(ending, self._ended_s + STORE_WAIT_S)
        self._recording = None if problem else recording
        if problem:
            self.warnings.append(f"could not save the recording in {settings.store}: {problem}")
        self.warnings += [f"could not read {k}: {v}" for k, v in recording.named("problem").items()]
        if not problem and recording.status.state == states.FAILED:
            from slurm_profile.record.wrapper.failure import keep_cause

            try:
                keep_cause(recording, self._streams, settings)
            except OSError as error:
                self.warnings.append(f"could not save why it failed: {cause(error)}")
        if not problem and ran and speaks and not (options.quiet or recording.header.within_pid):
            self.verdict_text = self._verdict(recording, settings)
