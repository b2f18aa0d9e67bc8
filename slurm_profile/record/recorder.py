"""Record a running workload: sample it, write to the spool, and publish to the store."""

import os
import time

from slurm_profile.config import Settings
from slurm_profile.counters.cgroup import step_cgroup
from slurm_profile.counters.node import Node, read_cores, read_oom_kills
from slurm_profile.counters.process import read_memory
from slurm_profile.record import identity
from slurm_profile.record.ending import Ending, name_ending
from slurm_profile.record.inquiry import Inquiry
from slurm_profile.record.options import Options
from slurm_profile.record.sampler import Sampler
from slurm_profile.record.siblings import Siblings
from slurm_profile.record.usage import WorkloadUsage
from slurm_profile.record.workload import Workload
from slurm_profile.slurm import states, task
from slurm_profile.slurm.environment import Request
from slurm_profile.store import layout, spool
from slurm_profile.store.format import (
    LOCAL_CLUSTER,
    SCOPE_STEP,
    CommandUse,
    CoreUse,
    Demand,
    Detail,
    Header,
    Recording,
    Status,
    Usage,
)
from slurm_profile.store.publisher import Publisher, publish_interval_s
from slurm_profile.store.reader import recording_from
from slurm_profile.store.writer import Writer

# The most that a short job's end waits for the controller.
INQUIRY_WAIT_S = 1.0
COMMIT_INTERVAL_S = 1.0


class Recorder:
    def __init__(
        self,
        workload: Workload,
        siblings: Siblings,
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
        self._writer.add_sample(t_s, *self.sampler.sample(t_s))
        if self._hear_controller(0) or urgent or t_s >= self._publish_at_s:
            self._publish()
            self._publish_at_s = t_s + publish_interval_s(t_s)
        elif t_s >= self._commit_at_s:
            self._write_totals()
            self._writer.commit()
            self._commit_at_s = t_s + COMMIT_INTERVAL_S

    def finish(self, ending: Ending, deadline: float) -> tuple[Recording, str | None]:
        """Close the recording. Also returns why it is not in the store, if it is not."""
        t_s = max(ending.elapsed_s, self.sampler.elapsed_s)
        self._writer.add_sample(t_s, *self.sampler.sample(t_s))
        # Slurm kills what is left of a cancelled step without waiting for us.
        self._hear_controller(0 if ending.terminated_by_slurm else INQUIRY_WAIT_S)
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

    def _hear_controller(self, timeout_s: float) -> bool:
        answer = self._inquiry.answer(timeout_s) if self._inquiry else None
        if answer:
            self._request = self._request.updated(answer)
            self._writer.replace(Request, [self._request])
        return answer is not None

    def _write_totals(self) -> None:
        status = self._status._replace(
            elapsed_s=self.sampler.elapsed_s,
            sruns=self._usage.commands.sruns,
            recorder_cpu_s=self._usage.own_cpu_s(),
            recorder_mem_bytes=read_memory(os.getpid()).peak_bytes or None,
        )
        self._writer.replace(Status, [status])
        totals = self.sampler.totals()._replace(mem_bytes=self._usage.mem_peak_bytes())
        self._writer.replace(Usage, [totals])

    def _publish(self) -> None:
        self._write_totals()
        ours = self._usage.cores or os.sched_getaffinity(0)
        cores = [
            CoreUse(core, max(busy_s - self._first_cores[core], 0.0))
            for core, busy_s in read_cores().items()
            if core in ours and core in self._first_cores
        ]
        sources = [Detail("source", *pair) for pair in self._usage.sources.items()]
        self._writer.replace(CoreUse, cores)
        self._writer.replace(Detail, self._details + sources)
        self._writer.replace(Demand, self.sampler.demand())
        self._writer.replace(CommandUse, self._usage.commands.busiest())
        self._publisher.submit(self._writer.snapshot())
