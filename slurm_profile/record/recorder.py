"""Record a running workload: sample it, write to the spool, and publish to the store."""

import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from slurm_profile.config import Settings
from slurm_profile.counters.cgroup import step_cgroup
from slurm_profile.counters.node import Node, read_cores, read_oom_kills
from slurm_profile.record import identity
from slurm_profile.record.ending import Ending, name_ending
from slurm_profile.record.gpu import may_use_gpus
from slurm_profile.record.inbox import Inbox
from slurm_profile.record.inquiry import Inquiry
from slurm_profile.record.options import Options
from slurm_profile.record.progress import Progress
from slurm_profile.record.sampler import Sampler
from slurm_profile.record.siblings import Siblings
from slurm_profile.record.tables import core_uses, write_gpus
from slurm_profile.record.usage import WorkloadUsage
from slurm_profile.record.waiting import Bell, readable
from slurm_profile.record.workload import Workload
from slurm_profile.slurm import states, task
from slurm_profile.slurm.environment import Request
from slurm_profile.store import layout, spool
from slurm_profile.store.format import (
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
)
from slurm_profile.store.publisher import Publisher, publish_interval_s
from slurm_profile.store.reader import recording_from
from slurm_profile.store.writer import Writer

if TYPE_CHECKING:
    from slurm_profile.record.gpu.watch import GpuWatch

# The most that a short job's end waits for the controller.
INQUIRY_WAIT_S = 1.0
COMMIT_INTERVAL_S = 1.0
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
        self.sampler = Sampler({"the workload": self._usage.read, "the node": node.read})
        self._first_cores, self._first_oom_kills = read_cores(), read_oom_kills()
        # Each part of a heterogeneous job is a job to the controller, and has no rank 0 of its own.
        asks = on_slurm and (task.is_first_rank() or "+" in self.header.job)
        self._inquiry = Inquiry(self.header.job_id, workload.children) if asks else None
        self._started_s, self._inbox = workload.started_s, inbox
        self._gpus = self._watch_gpus(workload, siblings) if may_use_gpus() else None
        self._progress = Progress(inbox, options, workload.started_s, self._gpus is not None)
        self._wants_rate = options.rate is not None and task.is_first_rank()
        self._mark_credit_s = 0.0
        self._details = identity.details(command, options)
        self._status = Status(states.RUNNING, 0.0)
        self._path = layout.recording_path(settings.store, self.header)
        self._writer = Writer(spool.spool_path(settings.spool, settings.store, self.header))
        self._writer.replace(Header, [self.header])
        self._writer.replace(Request, [self._request])
        self._publisher = Publisher(settings.store, self._path, settings.spool)
        self._commit_at_s = self._publish_at_s = 0.0

    def sample(self, t_s: float, urgent: bool = False) -> None:
        """Take a sample, and save and publish the recording if that is due or `urgent`."""
        self._progress.read()
        self._add_sample(t_s)
        if self._gpus:
            self._gpus.ask()
        if self._hear_controller(0) or urgent or t_s >= self._publish_at_s:
            self._publish()
            self._publish_at_s = t_s + publish_interval_s(t_s)
        elif t_s >= self._commit_at_s:
            self._write_totals()
            self._writer.commit()
            self._commit_at_s = t_s + COMMIT_INTERVAL_S

    def wait(self, bell: Bell, due_s: float) -> bool:
        """Attend to messages until a sample is due or a phase ends. True if the bell has rung."""
        while True:
            gpus = self._gpus if self._gpus and not self._gpus.report.last else None
            watched = [bell.descriptor, *self._inbox.descriptors()]
            ready = readable([*watched, gpus.reports] if gpus else watched, due_s)
            if bell.descriptor in ready:
                bell.clear()
                return True
            if gpus and gpus.reports in ready:
                gpus.receive()
            elif ready and self._progress.read() and self._can_afford_sample():
                return False
            elif ready:
                time.sleep(_GATHER_S)
            if time.monotonic() >= due_s:
                return False

    def finish(self, ending: Ending, deadline: float) -> tuple[Recording, str | None]:
        """Close the recording. Also returns why it is not in the store, if it is not."""
        t_s = max(ending.elapsed_s, self.sampler.elapsed_s)
        if self._gpus:
            self._gpus.ask_last(t_s)
        self._progress.read()
        self._add_sample(t_s)
        # Slurm kills what is left of a cancelled step without waiting for us.
        self._hear_controller(0 if ending.terminated_by_slurm else INQUIRY_WAIT_S)
        if self._gpus:
            self._gpus.finish(patient=not ending.terminated_by_slurm)
        if self._inquiry:
            self._inquiry.abandon()
        state, exit_code, number = name_ending(
            ending,
            self._request,
            self.header.start_time + t_s,
            self.sampler.totals().oom_kills,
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
        from slurm_profile.record.gpu.watch import GpuWatch  # Only jobs with a GPU pay for it.

        roots = [os.getpid(), siblings.parent] if siblings.count else [os.getpid()]
        add = self._add_gpu_samples
        return GpuWatch(workload.children, self._started_s, roots, add, dict(os.environ))

    def _add_sample(self, t_s: float) -> None:
        dt_s, usage = self.sampler.sample(t_s)
        self._writer.add_sample(t_s, dt_s, usage)
        self._progress.phases.add_sample(t_s, dt_s, usage)

    def _add_gpu_samples(self, uses: Sequence[GpuUse]) -> None:
        for use in uses:
            self._writer.add_gpu_sample(use)
        self._progress.phases.add_gpu_samples(uses)

    def _can_afford_sample(self) -> bool:
        """A sample at a phase's end makes its figures exact, but a loop may mark without end."""
        now_s = time.monotonic()
        if now_s - self._started_s - self.sampler.elapsed_s < _GATHER_S:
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
        return self.sampler.problems | {what: why for what, why in known.items() if why}

    def _hear_controller(self, timeout_s: float) -> bool:
        answer = self._inquiry.answer(timeout_s) if self._inquiry else None
        if answer:
            self._request = self._request.updated(answer.request)
            self._writer.replace(Request, [self._request])
        return answer is not None

    def _write_totals(self) -> None:
        status = self._status._replace(
            elapsed_s=self.sampler.elapsed_s,
            sruns=self._usage.commands.sruns,
            recorder_cpu_s=self._usage.own_cpu_s(),
            recorder_mem_bytes=self._usage.own_mem_bytes(),
        )
        self._writer.replace(Status, [status])
        totals = self.sampler.totals()._replace(mem_bytes=self._usage.mem_peak_bytes())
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
        found = [Detail(kind, *pair) for kind, named in kinds.items() for pair in named.items()]
        self._writer.replace(CoreUse, core_uses(self._first_cores, ours))
        self._writer.replace(Detail, found + self._details)
        self._writer.replace(Work, self._progress.work())
        self._writer.replace(Mark, self._progress.phases.marks)
        self._writer.replace(Demand, self.sampler.demand())
        self._writer.replace(CommandUse, self._usage.commands.busiest())
        self._writer.replace(ProcessUse, self._usage.commands.busiest_processes())
        self._publisher.submit(self._writer.snapshot())
