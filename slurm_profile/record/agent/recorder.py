"""Record one job on this node, from its prolog to its epilog."""

import os
import time
from typing import NamedTuple

from slurm_profile.collectors.base import Target
from slurm_profile.collectors.client_files import read_client_files
from slurm_profile.model import public
from slurm_profile.model.command_run import failed_commands, last_commands, output_files
from slurm_profile.model.metrics import HARDWARE_COUNTERS
from slurm_profile.model.recording import (
    Header,
    StepUse,
)
from slurm_profile.record.agent import identity, pace, resume
from slurm_profile.record.agent.node import SharedNode
from slurm_profile.record.agent.processes import StepProcesses
from slurm_profile.record.agent.registry import Registration
from slurm_profile.record.agent.step_scan import Stepd
from slurm_profile.record.failure_log import logs_of, read_cause
from slurm_profile.record.identity import surroundings
from slurm_profile.record.profile.start import start_profiler
from slurm_profile.record.session import Session
from slurm_profile.record.timeline import Timeline
from slurm_profile.record.usage import JobUsage
from slurm_profile.settings.failures import rules_of
from slurm_profile.slurm import states
from slurm_profile.slurm.environment import Request, SlurmJob
from slurm_profile.slurm.script.running_script import read_running_script, settings_in
from slurm_profile.store import layout
from slurm_profile.store.writer import Writer

# A sample that is later than this means that the agent was away.
LATE_S = 1.0
# The spool is at most this far behind. After a restart, unsaved steps count as missed.
_UNSAVED_S = 1.0
# In the long run, the ends of a job's commands get one sample in this time.
_SCRIPT_PACE_S = 16


class ChosenStep(NamedTuple):
    """A step that asks to be recorded in a job that did not, and when its first task began."""

    stepd: Stepd
    start_time: float


class JobRecorder:
    """Drives the recording session of one job on this node.

    It goes on from where `earlier` stopped. One that begins with a `chosen` step leaves out what
    the job's other steps have used so far.
    """

    def __init__(
        self,
        job: Registration,
        node: SharedNode,
        stepds: list[Stepd],
        earlier: resume.Leftover | None = None,
        chosen: ChosenStep | None = None,
    ) -> None:
        self.job = job
        self._shared_node = node
        self.slurm_job: SlurmJob | None = None
        self.due_s = 0.0
        self._earlier = earlier.recording if earlier else None
        self.start_time = chosen.start_time if chosen else job.start_time
        since_time = self.start_time
        if self._earlier:
            self.start_time = self._earlier.end_time
            since_time = self._earlier.heard_time
        self._planned_s = started_s = time.monotonic() - max(time.time() - since_time, 0)
        timeline, counted = Timeline(started_s), earlier.counted if earlier else {}
        self.processes = StepProcesses(job.job_id, counted, timeline)
        usage = JobUsage(self.processes, counted)
        if earlier:
            usage.tally.leave_out(earlier.recording.processes)
        if chosen:
            self._leave_out([each for each in stepds if each is not chosen.stepd], usage, started_s)
        for stepd in stepds:
            self.processes.add(stepd)
        self._keeps_arguments = node.keeps_arguments
        self._allocation = identity.allocation_of(job, {})
        self._introduced = False
        self._of_script = Request()
        self._commit_at_s = 0.0
        self._first_cost_s = node.cost_s
        self._publish_at_s = started_s + pace.FIRST_PUBLICATION_S
        self.header, self.request = self._describe()
        file = f"{job.name}.{self.header.pid}{layout.SUFFIX}"
        writer = Writer(os.path.join(node.registry.recordings, file))
        variables = dict(os.environ) | job.variables | node.registry.hold_variables(job.name)
        target = Target(variables, [], started_s, self.processes.members, read_client_files())
        self.session = Session(
            writer, usage, node.counters, target, timeline, node.children, _SCRIPT_PACE_S
        )
        if earlier or chosen:
            self.session.resumed_s = started_s
        self._profiler = None
        if node.profiles:
            self._profiler = start_profiler(self.session, lambda: self.request, job.user)
        if node.counts:
            self.session.start_collector(HARDWARE_COUNTERS)
        if chosen:
            self._planned_s = time.monotonic()
        elif self._earlier or time.monotonic() - started_s > LATE_S:
            self.session.update_status(steps_lost=self._lost_steps())
        writer.replace(Header, [self.header])
        writer.replace(Request, [self.request])

    def sample(self, end_time: float | None = None) -> None:
        """Take a sample, and save or publish if that is due. With an `end_time`, it is the last."""
        session, unseen = self.session, self.processes.ended_unseen
        # Only a short span is taken from the date, which may have been set since the job began.
        ago_s = 0 if end_time is None else max(time.time() - end_time, 0)
        clock_s = max(time.monotonic() - ago_s, session.sampled_s)
        dt_s = session.sample(clock_s, last=end_time is not None)
        lost, status = self.processes.ended_unseen - unseen, session.status
        if lost or clock_s - self._planned_s > LATE_S:
            session.update_status(
                unwatched_s=status.unwatched_s + dt_s, steps_lost=status.steps_lost + lost
            )
        age_s, jobs = clock_s - session.timeline.started_s, self._shared_node.recorded_jobs
        if end_time is None and clock_s >= self._commit_at_s:
            self._commit_at_s = clock_s + _UNSAVED_S
            whole = clock_s >= self._publish_at_s
            self.save(whole)
            if whole:
                self._publish_at_s = pace.next_publication_s(age_s, jobs)
                publisher = self._shared_node.publisher
                publisher.offer(self.job.user, self.header, self._snapshot)
                self._offer_profile()
        self._planned_s = pace.next_sample_s(age_s, jobs)
        self.due_s = session.next_due_s(self._planned_s)

    def finish(self, state: str, exit_code: int | None = None) -> None:
        """Hand the recording over. It may be done again, when Slurm has said how the job ended."""
        self.session.update_status(state=state, exit_code=exit_code)
        self.save()
        self._shared_node.publisher.keep(self.job.user, self.header, self.session.writer.snapshot())
        self._offer_profile()
        if state == states.FAILED:
            self._offer_cause(exit_code)
        if state in states.WENT_WRONG and (count := self._shared_node.output_lines):
            runs = self.session.command_runs()
            paths = output_files(failed_commands(runs) or last_commands(runs), self.request)
            self._shared_node.publisher.offer_last_lines(self.job.user, self.header, paths, count)

    def save(self, whole: bool = True) -> None:
        """Write to the spool all that another agent would need to go on."""
        session, processes, node = self.session, self.processes, self._shared_node
        session.update_status(recorder_cpu_s=node.cost_s - self._first_cost_s or None)
        running = session.status.state == states.RUNNING
        session.details[resume.RESUME] = resume.details(processes.counted) if running else {}
        if whole:
            self.header, self.request = self._describe()
            session.details |= surroundings(node.machine, processes.environment, processes.command)
            self._write_all()
        else:
            session.write_totals()
        session.writer.commit()

    def close(self) -> None:
        self.processes.close()
        self.session.close(published=True)

    def _leave_out(self, stepds: list[Stepd], usage: JobUsage, clock_s: float) -> None:
        """Count these steps' use only from now on."""
        for stepd in stepds:
            self.processes.add(stepd)
        usage.read(clock_s)
        usage.start_from_now()
        self.processes.start_from_now()

    def _write_all(self) -> None:
        """Write every table. Others can read them, so arguments stay only if the site says so."""
        session, steps = self.session, list(self.processes.step_uses.values())
        runs, processes = session.command_runs(), session.usage.tally.busiest_processes()
        if self._keeps_arguments:
            kind, key, value = public.ARGUMENTS_KEPT
            session.details[kind][key] = value
        else:
            session.details["machine"] = public.public_machine(session.details["machine"])
            steps = [public.public_step(step) for step in steps]
            runs = [public.public_run(run) for run in runs]
            processes = [public.public_process(process) for process in processes]
        session.writer.replace(StepUse, steps)
        session.write_all(self.header, self.request, runs, processes)

    def _snapshot(self) -> bytes:
        """The recording's bytes, with totals that cover any samples since it was queued."""
        if self.session.status.elapsed_s != self.session.sampler.elapsed_s:
            self.save(whole=False)
        return self.session.writer.snapshot()

    def _offer_cause(self, exit_code: int | None) -> None:
        node, request = self._shared_node, self.request
        runs = self.session.command_runs()
        logs = logs_of(self.header, runs, exit_code, [request.errors, request.output])
        # The child that reads them has become the user, and may then be unable to load our files.
        rules = rules_of(node.failures)
        node.publisher.offer_cause(self.job.user, self.header, lambda: read_cause(logs, rules))

    def _offer_profile(self) -> None:
        if self._profiler and (data := self._profiler.full_profile(urgent=False)):
            self._shared_node.publisher.offer_profile(self.job.user, self.header, data)

    def _lost_steps(self) -> int:
        """1 if a step is likely to have ended while no agent watched, and else 0."""
        live = {step.key for step in self.processes.steps}
        known = {
            key for key in self.processes.counted if not key.startswith(("cgroup:", "daemon:"))
        }
        seen = {step.stepd.step for step in self.processes.steps}
        if self._earlier:
            seen |= {use.step for use in self._earlier.steps}
        numbers = [int(step) for step in seen if step.isdecimal()]
        skipped = numbers and max(numbers) >= len(numbers) and not self._earlier
        return int(bool(known - live or not live or skipped))

    def _describe(self) -> tuple[Header, Request]:
        if self.processes.environment and not self._introduced:
            self._allocation = identity.allocation_of(self.job, self.processes.environment)
            script = read_running_script(self.job.job_id, self.job.node)
            self._of_script = settings_in(script, self.processes.environment)
            self._introduced = True
        header, request = identity.describe(
            self.job,
            self._allocation,
            self.slurm_job,
            self.processes.command,
            self.processes.most_tasks,
            self.processes.environment,
        )
        if not self._keeps_arguments:
            header = header._replace(command=public.public_command(header.command))
        pid = self._earlier.header.pid + 1 if self._earlier else header.pid
        header = header._replace(pid=pid, start_time=self.start_time)
        request = request.updated(self._of_script)
        return header, request._replace(script_session=self.processes.script_session)
