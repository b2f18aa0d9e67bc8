"""Record a running workload: sample it, write to the spool, and publish to the store."""

import math
import os
import time
from typing import TYPE_CHECKING

from slurm_profile.collectors.base import Target
from slurm_profile.collectors.cgroup import step_cgroup
from slurm_profile.collectors.client_files import ClientFiles
from slurm_profile.collectors.kernel_files import has_seccomp_filter, read_vmstat
from slurm_profile.collectors.machine import read_machine
from slurm_profile.collectors.node import Node
from slurm_profile.collectors.processes.process import session_of
from slurm_profile.model.command_run import CommandRun
from slurm_profile.model.metrics import HARDWARE_COUNTERS
from slurm_profile.model.pace import (
    UNSAVED_S,
    default_interval_s,
    gpu_interval_s,
    publish_interval_s,
)
from slurm_profile.model.recording import (
    BESIDE_DOUBT,
    LEFT_DOUBT,
    LOCAL_CLUSTER,
    RATE_PROBLEM,
    SCOPE_STEP,
    STREAM,
    Recording,
    Work,
)
from slurm_profile.record.background import Background
from slurm_profile.record.identity import surroundings
from slurm_profile.record.profile.start import start_profiler
from slurm_profile.record.session import NO_ANSWER, Session
from slurm_profile.record.timeline import Timeline
from slurm_profile.record.usage import JobUsage
from slurm_profile.record.waiting import Wakeup, readable
from slurm_profile.record.wrapper.command_text import why_command_leaves_no_room
from slurm_profile.record.wrapper.ending import Ending, name_ending
from slurm_profile.record.wrapper.identity import describe
from slurm_profile.record.wrapper.inbox import Inbox
from slurm_profile.record.wrapper.launched import unseen_command, with_launched_command
from slurm_profile.record.wrapper.options import Options
from slurm_profile.record.wrapper.processes import WorkloadProcesses
from slurm_profile.record.wrapper.progress import Progress
from slurm_profile.record.wrapper.siblings import Siblings
from slurm_profile.record.wrapper.workload import Workload
from slurm_profile.settings.loading import Settings
from slurm_profile.slurm import states, task
from slurm_profile.slurm.environment import Request
from slurm_profile.store import layout, spool
from slurm_profile.store.publisher import Publisher
from slurm_profile.store.reader import recording_from
from slurm_profile.store.writer import Writer
from slurm_profile.system.secrets import Masked

if TYPE_CHECKING:
    from slurm_profile.record.profile.head_start import HeadStart
    from slurm_profile.record.profile.profiler import Profiler
# The most that a short job's end waits for the controller.
SQUEUE_WAIT_S = 1.0
# A wake-up that is `_LATE_S` late may mean that the job was suspended. The workload is then given
# `_RESUMING_S` to be resumed too.
_LATE_S = 0.5
_RESUMING_S = 0.05
# Marks may ask for `MARK_SAMPLES` extra samples in a row, and then for one in each
# `MARK_INTERVAL_S`.
MARK_SAMPLES = 16
MARK_INTERVAL_S = 2.0
# Messages that come faster than this are read together.
_GATHER_S = 0.005
# When the wrapper first looks for other work in its script.
_FIRST_LOOK_S = 1.0


class Recorder:
    """Drives the recording session of the wrapper's workload."""

    def __init__(
        self,
        workload: Workload,
        siblings: Siblings,
        inbox: Inbox,
        command: list[str],
        options: Options,
        settings: Settings,
        client_files: ClientFiles,
        head_start: "HeadStart | None" = None,
    ) -> None:
        masked = Masked(command, options.parameters)
        header, self._request = describe(command, masked, options, workload.start_time)
        on_slurm, children = header.cluster != LOCAL_CLUSTER, workload.children
        self._header = header
        self._timeline = Timeline(workload.started_s)
        self._processes = processes = WorkloadProcesses(
            children,
            stepd=siblings.parent if siblings.count else None,
            cgroup=step_cgroup(header.job_id, header.step) if on_slurm else None,
            whole_step=header.scope == SCOPE_STEP,
            started_s=workload.started_s,
        )
        self._first_oom_kills = read_vmstat("oom_kill")
        # Each part of a heterogeneous job is a job to the controller, and has no rank 0 of its own.
        asks = on_slurm and (task.is_first_rank() or "+" in header.job)
        self._squeue = None
        if asks and not header.outer_pid:
            from slurm_profile.record.squeue_call import SqueueCall

            self._squeue = SqueueCall(header.job_id, children)
        self._spool_path = spool.spool_path(settings.spool, settings.store, header)
        writer = Writer(self._spool_path)
        target = Target(
            os.environ, processes.roots, workload.started_s, processes.members, client_files
        )
        self._session = Session(
            writer, JobUsage(processes), Node(), target, self._timeline, children
        )
        self._profiler: Profiler | None = None
        self._is_to_profile = options.wants_profile(settings.profile)
        self._head_start = head_start
        if has_seccomp_filter() or options.profile:
            from slurm_profile.record.wrapper.permission import check_permission

            check_permission(
                children, bool(options.profile) and task.is_first_rank() and not header.outer_pid
            )
        if options.counters or settings.counters:
            self._session.start_collector(HARDWARE_COUNTERS)
        self._session.details |= surroundings(read_machine(), os.environ, command)
        self._workload = workload
        self._inbox = inbox
        self._options = options
        self._command = command
        self._labels = masked.labels
        self._progress = Progress(inbox, options, self._timeline, self._session.phases)
        self._path = layout.recording_path(settings.store, header)
        self._publisher = Publisher(settings.store, self._path, settings.spool)
        self._mark_credit_s = 0.0
        self._script: int | None = None
        looks = on_slurm and task.is_first_rank() and not (header.within_pid or header.outer_pid)
        self._look_at_s = _FIRST_LOOK_S if looks else math.inf
        self._saved_s = self._publish_at_s = self.due_s = time.monotonic()

    def sample(self, urgent: bool) -> None:
        """Take a sample, and save and publish the recording if that is due or `urgent`."""
        now_s = time.monotonic()
        age_s = now_s - self._timeline.started_s
        self._progress.read()
        self._session.sample(now_s, thorough=urgent)
        self._start_profile()
        self._look_beside(age_s)
        self.due_s = self._session.next_due_s(now_s + self._interval_s(age_s))
        if self._take_controllers_answer(0) or urgent or now_s >= self._publish_at_s:
            self._publish(urgent)
            self._publish_at_s = now_s + publish_interval_s(age_s)
        elif self.due_s > self._saved_s + UNSAVED_S:
            self._update_status()
            self._session.write_totals()
            self._session.writer.commit()

    def wait(self, wakeup: Wakeup) -> bool:
        """Wait until a sample is due, or a phase or a command ends. True if `wakeup` was set."""
        while True:
            helpers = self._session.awaited()
            until_s = min(self.due_s, self._profile_due_s())
            endings = self._session.endings()
            awaited = [wakeup.descriptor, *self._inbox.descriptors(), *helpers, *endings]
            ready = readable(awaited, until_s)
            self._notice_suspension()
            if wakeup.descriptor in ready:
                wakeup.clear()
                return True
            if ready.intersection(endings):
                time.sleep(_GATHER_S)  # Its parent takes over its use, and starts the next one.
                if not readable([wakeup.descriptor], 0):
                    return False
            elif answered := ready.intersection(helpers):
                self._receive(helpers[answered.pop()])
            elif ready and self._progress.read() and self._can_afford_sample():
                return False
            elif ready:
                time.sleep(_GATHER_S)
            if time.monotonic() >= self.due_s:
                return False
            if self._profiler and time.monotonic() >= until_s:
                self._profiler.ask(last=False)

    def finish(self, ending: Ending, deadline: float) -> tuple[Recording, str | None]:
        """Close the recording. Also returns why it is not in the store, if it is not."""
        session, patient = self._session, not ending.is_hurried
        self._progress.read()
        session.sample(ending.clock_s, thorough=True, last=True)
        # Slurm kills what is left of a cancelled step without waiting for us.
        if self._squeue and patient and self._request.script_session is None:
            self._find_script()
        self._take_controllers_answer(SQUEUE_WAIT_S if patient else 0)
        for part in session.background:
            until_s = part.deadline_s if patient else 0
            while not part.is_over and readable([part.descriptor], until_s):
                session.receive(part)
            part.stop(NO_ANSWER if patient else None)
        if self._squeue:
            self._squeue.abandon()
        state, exit_code, number = name_ending(
            ending,
            self._request,
            self._header.start_time + session.sampler.elapsed_s,
            session.sampler.totals().oom_kills,
            read_vmstat("oom_kill") - self._first_oom_kills,
        )
        was_stopped = self._workload.was_asked_to_end or ending.terminated_by_slurm
        if self._header.probe and (was_stopped or not exit_code):
            state = states.PROBED
            exit_code = 0
            number = None
        if ending.left_others:
            session.details.setdefault("doubt", {})[LEFT_DOUBT] = "wait"
            if state == states.COMPLETED:  # srun may yet kill the others.
                state = states.ENDED
        if state in states.WENT_WRONG:
            from slurm_profile.record.wrapper.failure import stream_files

            session.details[STREAM] = stream_files(ending.streams)
        unseen = max(self._header.tasks - len(ending.statuses), 0)
        session.update_status(state=state, exit_code=exit_code, signal=number, tasks_unseen=unseen)
        self._publish()
        recording = recording_from(session.writer.database, self._path)
        problem = self._publisher.wait(deadline - time.monotonic())
        session.close(published=problem is None)
        if problem and self._spool_path and spool.ends_with_job(self._spool_path):
            problem += "; it is lost, since Slurm removes the spool with the job"
        return recording, problem

    def _interval_s(self, age_s: float) -> float:
        if self._options.interval_s:
            return self._options.interval_s
        if self._session.has_gpus:
            return gpu_interval_s(age_s)
        return default_interval_s(age_s, self._session.is_idle)

    def _receive(self, part: Background) -> None:
        self._session.receive(part)
        if self._profiler and self._profiler.has_urgent_news():
            self._publish_at_s = self.due_s = time.monotonic()

    def _profile_due_s(self) -> float:
        """When the profiler is due by itself. A long --interval must not make it coarse."""
        if self._options.interval_s and self._profiler and not self._profiler.is_over:
            return self._profiler.due_s
        return math.inf

    def _start_profile(self) -> None:
        """Start the profiler, unless the command has already ended and so is spared its imports."""
        members = self._processes.members.values()
        if self._is_to_profile and any(member.stat.state != b"Z" for member in members):
            self._is_to_profile = False
            self._profiler = start_profiler(
                self._session,
                lambda: self._request,
                why_no_room=why_command_leaves_no_room(*self._command),
                head_start=self._head_start,
            )
            if self._profiler:
                self._profiler.ask(last=False)

    def _look_beside(self, age_s: float) -> None:
        """Look for unrecorded work in the script whenever the job's age has grown fourfold."""
        if age_s < self._look_at_s:
            return
        from slurm_profile.record.wrapper import neighbours

        if name := neighbours.working_beside(self._find_script()):
            self._session.details.setdefault("doubt", {})[BESIDE_DOUBT] = name
        self._look_at_s = math.inf if name else 4 * age_s

    def _find_script(self) -> int | None:
        """The process of the job's script. The jobs that it submits are known by its session."""
        if self._script is None:
            from slurm_profile.record.wrapper.neighbours import batch_script

            self._script = batch_script(self._header.job_id, self._header.step) or 0
            session = self._script and session_of(self._script)
            self._request = self._request.updated(Request(script_session=session or None))
        return self._script or None

    def _notice_suspension(self) -> None:
        """Record a pause if the job was stopped. It counts from when this sample was due."""
        now_s = time.monotonic()
        if now_s > self.due_s + _LATE_S:
            time.sleep(_RESUMING_S)
            if self._workload.was_stopped():
                self._timeline.suspend(self.due_s, now_s)

    def _can_afford_sample(self) -> bool:
        """Whether a phase's end may have a sample of its own, which makes its figures exact.

        The allowance keeps a loop of marks from being sampled without end.
        """
        now_s = time.monotonic()
        if now_s - self._session.sampled_s < _GATHER_S:
            return False
        spent_s = max(self._mark_credit_s, now_s - MARK_SAMPLES * MARK_INTERVAL_S) + MARK_INTERVAL_S
        if spent_s <= now_s:
            self._mark_credit_s = spent_s
        return spent_s <= now_s

    def _take_controllers_answer(self, timeout_s: float) -> bool:
        answer = self._squeue.answer(timeout_s) if self._squeue else None
        if answer:
            from slurm_profile.slurm.script import running_script
            from slurm_profile.slurm.script.request_form import completed_request

            node = self._header.node
            request = completed_request(self._request, answer, node, os.environ)
            text = running_script.read_running_script(answer.job_id, node)
            request = request.updated(running_script.settings_in(text, os.environ))
            self._request = request._replace(unwrapped_line=running_script.unwrapped_line(text))
        return answer is not None

    def _command_runs(self) -> list[CommandRun]:
        session, sampler = self._session, self._session.sampler
        names = session.usage.tally.busiest_names()
        if session.script:
            return with_launched_command(session.command_runs(), self._command, names)
        if self._processes.members:  # Following its commands has failed.
            return []
        return unseen_command(self._command, names, sampler.elapsed_s, sampler.totals())

    def _update_status(self) -> None:
        self._saved_s = self._session.sampled_s
        self._session.update_status(
            sruns=self._session.usage.tally.sruns,
            recorder_cpu_s=self._processes.own_cpu_s(),
            recorder_mem_bytes=self._processes.own_mem_bytes(),
        )

    def _publish(self, urgent: bool = True) -> None:
        session, progress = self._session, self._progress
        self._update_status()
        session.usage.cores = session.usage.cores or os.sched_getaffinity(0)
        session.details["parameter"] = progress.parameters() | self._labels
        if problem := progress.problem(session.status.state == states.COMPLETED):
            session.sampler.problems[RATE_PROBLEM] = problem
        session.writer.replace(Work, progress.work())
        processes = session.usage.tally.busiest_processes()
        session.write_all(self._header, self._request, self._command_runs(), processes)
        profile = self._profiler.full_profile(urgent) if self._profiler else None
        self._publisher.submit(session.writer.snapshot(), profile)
