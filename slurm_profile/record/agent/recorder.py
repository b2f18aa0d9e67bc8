"""Record one job on this node, from its prolog to its epilog."""

import os
import time

from slurm_profile.collectors.kernel_files import Reading
from slurm_profile.model.recording import (
    GPU_PROBLEM,
    CommandUse,
    CoreUse,
    Demand,
    Detail,
    GpuUse,
    Header,
    ProcessUse,
    Status,
    StepUse,
    Usage,
    details_of,
)
from slurm_profile.record.agent import identity, pace, resume
from slurm_profile.record.agent.node import SharedNode
from slurm_profile.record.agent.processes import JobUsage
from slurm_profile.record.agent.registry import Registration
from slurm_profile.record.agent.step_scan import Stepd
from slurm_profile.record.helper.client import GpuWatch
from slurm_profile.record.identity import surroundings
from slurm_profile.record.sampler import Sampler
from slurm_profile.record.tables import core_uses, write_gpus
from slurm_profile.record.timeline import Timeline
from slurm_profile.slurm import states
from slurm_profile.slurm.environment import Request
from slurm_profile.slurm.queries import SlurmJob
from slurm_profile.store import layout
from slurm_profile.store.writer import Writer
from slurm_profile.system.privilege import Identity

# A sample that is later than this means that the agent was away.
LATE_S = 1.0
# After a restart, the steps that were not saved can't be told from those that were missed.
_UNSAVED_S = 1.0
_GPU_VARIABLES = ("SLURM_JOB_GPUS", "CUDA_VISIBLE_DEVICES", "SLURM_JOB_ID", "SLURM_JOB_UID")
_SHARING_VARIABLES = ("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "SLURM_SHARDS_ON_NODE")


class JobRecorder:
    """It goes on from the last of `earlier`. One that joins `late` leaves out all before now."""

    def __init__(
        self,
        job: Registration,
        node: SharedNode,
        stepds: list[Stepd],
        earlier: resume.Leftover | None = None,
        late: bool = False,
    ) -> None:
        self.job, self._shared_node = job, node
        self.slurm_job: SlurmJob | None = None
        self.due_s = 0.0
        self.user = Identity(job.uid, job.gid, job.variables.get("SLURM_JOB_USER", str(job.uid)))
        self._earlier = earlier.recording if earlier else None
        self.start_time = time.time() if late else job.start_time
        self.start_time = self._earlier.end_time if self._earlier else self.start_time
        since_time = self._earlier.heard_time if self._earlier else self.start_time
        self._started_s = time.monotonic() - max(time.time() - since_time, 0)
        self._timeline = Timeline(self._started_s)
        self.usage = JobUsage(job.job_id, earlier.counted if earlier else {})
        for stepd in stepds:
            self.usage.add(stepd)
        if late:
            self.usage.read(0)
            self.usage.start_from_now()
        self._allocation, self._introduced = identity.allocation_of(job, {}), False
        self._first_node = dict(node.read_node())
        self._first_cores = node.read_cores()
        self._sampled_s = self._clock_s = self._planned_s = self._started_s
        self._commit_at_s, self._first_cost_s = 0.0, node.cost_s
        self._publish_at_s = self._started_s + pace.FIRST_PUBLICATION_S
        self._surroundings: list[Detail] = []
        sources = {"the job": self._read_job, "the node": self._read_node}
        self._sampler = Sampler(sources, self._timeline)
        self._status = Status(states.RUNNING, 0.0)
        if self._earlier or time.monotonic() - self._started_s > LATE_S:
            self._status = self._status._replace(steps_lost=self._lost_steps())
        self.header, self.request = self._describe()
        file = f"{job.name}.{self.header.pid}{layout.SUFFIX}"
        self._writer = Writer(os.path.join(node.registry.recordings, file))
        self._writer.replace(Header, [self.header])
        self._writer.replace(Request, [self.request])
        self.gpus = self._watch_gpus() if self.request.node_gpus else None

    def sample(self, end_time: float | None = None) -> None:
        """With an `end_time`, it is the last."""
        # Only a short span is taken from the date, which may have been set since the job began.
        ago_s = 0 if end_time is None else max(time.time() - end_time, 0)
        self._clock_s = clock_s = max(time.monotonic() - ago_s, self._sampled_s)
        unseen = self.usage.ended_unseen
        dt_s, usage = self._sampler.sample(clock_s)
        t_s, self._sampled_s = self._sampler.elapsed_s, clock_s
        if not self.usage.stood_still:
            self._writer.add_sample(t_s, dt_s, usage)
        lost = self.usage.ended_unseen - unseen
        if lost or clock_s - self._planned_s > LATE_S:
            self._status = self._status._replace(
                unwatched_s=self._status.unwatched_s + dt_s,
                steps_lost=self._status.steps_lost + lost,
            )
        if self.gpus and end_time is None:
            self.gpus.ask()
        elif self.gpus:
            self.gpus.ask_last(t_s)
        if end_time is None and clock_s >= self._commit_at_s:
            self._save(clock_s)
        age_s, jobs = clock_s - self._started_s, self._shared_node.recorded_jobs
        self.due_s = self._planned_s = pace.next_sample_s(age_s, jobs)

    def finish(self, state: str, exit_code: int | None = None) -> None:
        """Hand the recording over. It may be done again, when Slurm has told how the job ended."""
        self._status = self._status._replace(state=state, exit_code=exit_code)
        self._write_all()
        self._shared_node.publisher.keep(self.user, self.header, self._writer.snapshot())

    def save(self) -> None:
        """Write to the spool all that another agent would need to go on."""
        self._write_all()
        self._writer.commit()

    def close(self) -> None:
        self.usage.close()
        if self.gpus:
            self.gpus.close()
        self._writer.close(published=True)

    def _save(self, clock_s: float) -> None:
        self._commit_at_s = clock_s + _UNSAVED_S
        if clock_s < self._publish_at_s:
            self._write_totals()
            self._writer.commit()
            return
        age_s, jobs = clock_s - self._started_s, self._shared_node.recorded_jobs
        self._publish_at_s = pace.next_publication_s(age_s, jobs)
        self.save()
        self._shared_node.publisher.offer(self.user, self.header, self._writer.snapshot)

    def _read_job(self) -> Reading:
        reading = self.usage.read(self._timeline.at(self._clock_s))
        if self.usage.stood_still:
            self._timeline.suspend(self._sampled_s, self._clock_s)
        return reading

    def _read_node(self) -> Reading:
        reading = self._shared_node.read_node()
        first = self._first_node | {"node_load": 0}
        return {name: value - first.get(name, 0) for name, value in reading.items()}

    def _lost_steps(self) -> int:
        """Whether any step has ended while no agent watched, as far as can be told."""
        live = {step.key for step in self.usage.steps}
        known = {key for key in self.usage.counted if not key.startswith(("cgroup:", "daemon:"))}
        seen = {step.stepd.step for step in self.usage.steps}
        seen |= {use.step for use in self._earlier.steps} if self._earlier else set()
        numbers = [int(step) for step in seen if step.isdecimal()]
        skipped = numbers and max(numbers) >= len(numbers) and not self._earlier
        return int(bool(known - live or not live or skipped))

    def _describe(self) -> tuple[Header, Request]:
        if self.usage.environment and not self._introduced:
            self._allocation = identity.allocation_of(self.job, self.usage.environment)
            self._introduced = True
        header, request = identity.describe(
            self.job, self._allocation, self.slurm_job, self.usage.command, self.usage.most_tasks
        )
        pid = self._earlier.header.pid + 1 if self._earlier else header.pid
        return header._replace(pid=pid, start_time=self.start_time), request

    def _watch_gpus(self) -> GpuWatch:
        from_prolog = self.job.variables
        environment = {
            n: from_prolog[n] for n in (*_GPU_VARIABLES, *_SHARING_VARIABLES) if n in from_prolog
        }

        def add(uses: list[GpuUse]) -> None:
            for use in uses:
                self._writer.add_gpu_sample(use)

        children = self._shared_node.children
        return GpuWatch(children, self._timeline, [], add, dict(os.environ) | environment)

    def _write_totals(self) -> None:
        writer, usage = self._writer, self.usage
        status = self._status._replace(
            elapsed_s=self._sampler.elapsed_s,
            suspended_s=self._timeline.suspended_s,
            saved_time=time.time() - (time.monotonic() - self._sampled_s),
            recorder_cpu_s=self._shared_node.cost_s - self._first_cost_s or None,
        )
        writer.replace(Status, [status])
        peak_bytes = usage.levels.peak_bytes or None
        writer.replace(Usage, [self._sampler.totals()._replace(mem_bytes=peak_bytes)])
        problems = dict(self._sampler.problems)
        if self.gpus:
            write_gpus(writer, self.gpus)
            problems |= {GPU_PROBLEM: self.gpus.report.problem} if self.gpus.report.problem else {}
        details = self._surroundings + details_of({"source": usage.sources, "problem": problems})
        if status.state == states.RUNNING:
            details.append(resume.resume_detail(usage.counted))
        writer.replace(Detail, details)

    def _write_all(self) -> None:
        writer, usage = self._writer, self.usage
        self.header, self.request = self._describe()
        self._surroundings = details_of(
            surroundings(self._shared_node.machine, usage.environment, usage.command)
        )
        self._write_totals()
        writer.replace(Header, [self.header])
        writer.replace(Request, [self.request])
        cores = self._shared_node.read_cores()
        writer.replace(CoreUse, core_uses(self._first_cores, cores, usage.cores, self._timeline))
        writer.replace(StepUse, list(usage.step_uses.values()))
        writer.replace(Demand, self._sampler.demand())
        writer.replace(CommandUse, usage.commands.busiest())
        writer.replace(ProcessUse, usage.commands.busiest_processes())
