"""Record a running workload: sample it, write to the spool, and publish to the store."""

import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from slurm_profile.collectors.cgroup import step_cgroup
from slurm_profile.collectors.gpu import may_use_gpus
from slurm_profile.collectors.node import Node, read_cores, read_oom_kills
from slurm_profile.model.recording import (
    FROM_OUTPUT,
    GPU_PROBLEM,
    LOCAL_CLUSTER,
    RATE_PROBLEM,
    SCOPE_STEP,
    CommandUse,
    CoreUse,
    Demand,
    Detail,
    GpuUse,
    Header,
    Mark,
    Phase,
    ProcessUse,
    Recording,
    Status,
    Usage,
    Work,
    details_of,
)
from slurm_profile.record import identity
from slurm_profile.record.sampler import UNSAVED_S, Sampler, default_interval_s
from slurm_profile.record.squeue_call import SqueueCall
from slurm_profile.record.tables import core_uses, write_gpus
from slurm_profile.record.timeline import Timeline
from slurm_profile.record.waiting import Wakeup, readable
from slurm_profile.record.wrapper.ending import Ending, name_ending
from slurm_profile.record.wrapper.inbox import Inbox
from slurm_profile.record.wrapper.options import Options
from slurm_profile.record.wrapper.processes import WorkloadUsage
from slurm_profile.record.wrapper.progress import Progress
from slurm_profile.record.wrapper.siblings import Siblings
from slurm_profile.record.wrapper.workload import Workload
from slurm_profile.settings.loading import Settings
from slurm_profile.slurm import states, task
from slurm_profile.slurm.environment import Request
from slurm_profile.store import layout, spool
from slurm_profile.store.publisher import Publisher, publish_interval_s
from slurm_profile.store.reader import recording_from
from slurm_profile.store.writer import Writer

if TYPE_CHECKING:
    from slurm_profile.record.helper.client import GpuWatch

# The most that a short job's end waits for the controller.
SQUEUE_WAIT_S = 1.0
# Waking this late may mean that we were stopped. The workload is then resumed a moment apart.
_LATE_S, _RESUMING_S = 0.5, 0.05
# Marks may ask for this many samples in a row, and then for one in each interval.
MARK_SAMPLES, MARK_INTERVAL_S = 16, 2.0
# Messages that come faster than this are read together.
_GATHER_S = 0.005


class Recorder:
    def __init__(
        self,
        workload: Workload,
        siblings: Siblings,
        inbox: Inbox,
        command: list[str],
        options: Options,
        settings: Settings,
    ) -> None:
        self.header, self._request = identity.describe(command, options, workload.start_time)
        on_slurm = self.header.cluster != LOCAL_CLUSTER
        self._usage = WorkloadUsage(
            workload.children,
            stepd=siblings.parent if siblings.count else None,
            cgroup=step_cgroup(self.header.job_id, self.header.step) if on_slurm else None,
            whole_step=self.header.scope == SCOPE_STEP,
            started_s=workload.started_s,
        )
        node = Node()
        node.read()
        self._timeline, self._thorough = Timeline(workload.started_s), False
        sources = {"the workload": lambda: self._usage.read(self._thorough), "the node": node.read}
        self._sampler = Sampler(sources, self._timeline)
        self._first_cores, self._first_oom_kills = read_cores(), read_oom_kills()
        # Each part of a heterogeneous job is a job to the controller, and has no rank 0 of its own.
        asks = on_slurm and (task.is_first_rank() or "+" in self.header.job)
        self._squeue = SqueueCall(self.header.job_id, workload.children) if asks else None
        self._workload, self._inbox, self._interval_s = workload, inbox, options.interval_s
        self._gpus = self._watch_gpus(workload, siblings) if may_use_gpus() else None
        self._progress = Progress(inbox, options, self._timeline, self._gpus is not None)
        self._wants_rate = options.rate is not None and task.is_first_rank()
        self._mark_credit_s = 0.0
        self._details = identity.details(command, options)
        self._status = Status(states.RUNNING, 0.0)
        self._path = layout.recording_path(settings.store, self.header)
        self._writer = Writer(spool.spool_path(settings.spool, settings.store, self.header))
        self._writer.replace(Header, [self.header])
        self._writer.replace(Request, [self._request])
        self._publisher = Publisher(settings.store, self._path, settings.spool)
        self._sampled_s = self._saved_s = self._publish_at_s = self.due_s = time.monotonic()

    def sample(self, urgent: bool) -> None:
        """Take a sample, and save and publish the recording if that is due or `urgent`."""
        now_s = time.monotonic()
        age_s = now_s - self._timeline.started_s
        self.due_s = now_s + (self._interval_s or default_interval_s(age_s))
        self._add_sample(now_s, urgent)
        if self._gpus:
            self._gpus.ask()
        if self._hear_controller(0) or urgent or now_s >= self._publish_at_s:
            self._publish()
            self._publish_at_s = now_s + publish_interval_s(age_s)
        elif self.due_s > self._saved_s + UNSAVED_S:
            self._write_totals()
            self._writer.commit()

    def wait(self, wakeup: Wakeup) -> bool:
        """Attend to messages until a sample is due or a phase ends. True if the bell has rung."""
        while True:
            gpus = self._gpus if self._gpus and not self._gpus.report.last else None
            watched = [wakeup.descriptor, *self._inbox.descriptors()]
            ready = readable([*watched, gpus.reports] if gpus else watched, self.due_s)
            self._notice_suspension()
            if wakeup.descriptor in ready:
                wakeup.clear()
                return True
            if gpus and gpus.reports in ready:
                gpus.receive()
            elif ready and self._progress.read() and self._can_afford_sample():
                return False
            elif ready:
                time.sleep(_GATHER_S)
            if time.monotonic() >= self.due_s:
                return False

    def finish(self, ending: Ending, deadline: float) -> tuple[Recording, str | None]:
        """Close the recording. Also returns why it is not in the store, if it is not."""
        t_s = max(self._timeline.at(ending.clock_s), self._sampler.elapsed_s)
        if self._gpus:
            self._gpus.ask_last(t_s)
        self._add_sample(ending.clock_s, thorough=True)
        # Slurm kills what is left of a cancelled step without waiting for us.
        self._hear_controller(0 if ending.terminated_by_slurm else SQUEUE_WAIT_S)
        if self._gpus:
            self._gpus.finish(patient=not ending.terminated_by_slurm)
        if self._squeue:
            self._squeue.abandon()
        state, exit_code, number = name_ending(
            ending,
            self._request,
            self.header.start_time + t_s,
            self._sampler.totals().oom_kills,
            read_oom_kills() - self._first_oom_kills,
        )
        unseen = max(self.header.tasks - len(ending.statuses), 0)
        self._status = Status(state, t_s, exit_code, number, unseen)
        self._publish()
        recording = recording_from(self._writer.database, self._path)
        problem = self._publisher.wait(deadline - time.monotonic())
        self._writer.close(published=problem is None)
        return recording, problem

    def _watch_gpus(self, workload: Workload, siblings: Siblings) -> "GpuWatch":
        from slurm_profile.record.helper.client import GpuWatch  # Only jobs with a GPU pay for it.

        roots = [os.getpid(), siblings.parent] if siblings.count else [os.getpid()]
        add = self._add_gpu_samples
        return GpuWatch(workload.children, self._timeline, roots, add, dict(os.environ))

    def _notice_suspension(self) -> None:
        """We can't know when we were stopped, only that it was before this sample was due."""
        now_s = time.monotonic()
        if now_s > self.due_s + _LATE_S:
            time.sleep(_RESUMING_S)
            if self._workload.was_stopped():
                self._timeline.suspend(self.due_s, now_s)

    def _add_sample(self, clock_s: float, thorough: bool) -> None:
        self._progress.read()
        self._sampled_s, self._thorough = clock_s, thorough
        dt_s, usage = self._sampler.sample(clock_s)
        t_s = self._sampler.elapsed_s
        self._writer.add_sample(t_s, dt_s, usage)
        self._progress.phases.add_sample(t_s, dt_s, usage)

    def _add_gpu_samples(self, uses: Sequence[GpuUse]) -> None:
        for use in uses:
            self._writer.add_gpu_sample(use)
        self._progress.phases.add_gpu_samples(uses)

    def _can_afford_sample(self) -> bool:
        """A sample at a phase's end makes its figures exact, but a loop may mark without end."""
        now_s = time.monotonic()
        if now_s - self._sampled_s < _GATHER_S:
            return False
        spent_s = max(self._mark_credit_s, now_s - MARK_SAMPLES * MARK_INTERVAL_S) + MARK_INTERVAL_S
        if spent_s <= now_s:
            self._mark_credit_s = spent_s
        return spent_s <= now_s

    def _problems(self) -> dict[str, str]:
        rate = self._progress.problem
        found = any(work.source == FROM_OUTPUT for work in self._progress.work())
        if self._wants_rate and self._status.state == states.COMPLETED and not (rate or found):
            rate = "no line of the output matches --rate"
        known = {GPU_PROBLEM: self._gpus.report.problem if self._gpus else None, RATE_PROBLEM: rate}
        return self._sampler.problems | {what: why for what, why in known.items() if why}

    def _hear_controller(self, timeout_s: float) -> bool:
        answer = self._squeue.answer(timeout_s) if self._squeue else None
        if answer:
            self._request = self._request.updated(answer.request)
            self._writer.replace(Request, [self._request])
        return answer is not None

    def _write_totals(self) -> None:
        self._saved_s = self._sampled_s
        status = self._status._replace(
            elapsed_s=self._sampler.elapsed_s,
            suspended_s=self._timeline.suspended_s,
            saved_time=time.time(),
            sruns=self._usage.commands.sruns,
            recorder_cpu_s=self._usage.own_cpu_s(),
            recorder_mem_bytes=self._usage.own_mem_bytes(),
        )
        self._writer.replace(Status, [status])
        totals = self._sampler.totals()._replace(mem_bytes=self._usage.mem_peak_bytes())
        self._writer.replace(Usage, [totals])
        if phases := self._progress.phases.until(status.elapsed_s):
            self._writer.replace(Phase, phases)
        if self._gpus:
            write_gpus(self._writer, self._gpus)

    def _publish(self) -> None:
        self._write_totals()
        ours = self._usage.cores or os.sched_getaffinity(0)
        # What the user has set comes last, and so outranks what a kernel says.
        kinds = {"source": self._usage.sources, "problem": self._problems()}
        kinds["parameter"] = self._progress.parameters()
        cores = core_uses(self._first_cores, read_cores(), ours, self._timeline)
        self._writer.replace(CoreUse, cores)
        self._writer.replace(Detail, details_of(kinds) + self._details)
        self._writer.replace(Work, self._progress.work())
        self._writer.replace(Mark, self._progress.phases.marks)
        self._writer.replace(Demand, self._sampler.demand())
        self._writer.replace(CommandUse, self._usage.commands.busiest())
        self._writer.replace(ProcessUse, self._usage.commands.busiest_processes())
        self._publisher.submit(self._writer.snapshot())
