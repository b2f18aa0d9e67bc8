"""One recording, from its first sample to its last. The wrapper and the agent each drive one."""

import importlib
import math
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from slurm_profile.collectors.base import Collector, InHelper, Reading, Target
from slurm_profile.collectors.node import Node
from slurm_profile.errors import cause
from slurm_profile.model.command_run import CommandRun, Unattributed
from slurm_profile.model.metrics import HARDWARE_COUNTERS, LATE_COLLECTORS, METRICS
from slurm_profile.model.pace import IDLE_CORES
from slurm_profile.model.recording import (
    OWN_SETTING,
    SHARED_MEMORY,
    CommandUse,
    CoreUse,
    Demand,
    Detail,
    Header,
    Mark,
    Phase,
    ProcessUse,
    Status,
    details_of,
)
from slurm_profile.model.usage import GPUS, LABELLED, Usage
from slurm_profile.record.background import Background
from slurm_profile.record.children import Children
from slurm_profile.record.phases import Phases
from slurm_profile.record.sampler import NODE_AMOUNTS, Sampler
from slurm_profile.record.timeline import Timeline
from slurm_profile.record.usage import JobUsage
from slurm_profile.slurm import states
from slurm_profile.slurm.environment import Request
from slurm_profile.store.writer import Writer

if TYPE_CHECKING:
    from slurm_profile.collectors.processes.script import Script
    from slurm_profile.record.labelled import LabelledSampler

NO_ANSWER = "the driver does not answer"
_LABELS = {m.collector: m.label and m.label.name for m in METRICS if m.collector}


class Session:
    """Samples a job with every collector, and writes the recording.

    Its driver says when to sample, waits for the descriptors of the `background` parts, and keeps
    `status` and `details` up to date.
    """

    def __init__(
        self,
        writer: Writer,
        usage: JobUsage,
        node: Node,
        job: Target,
        timeline: Timeline,
        children: Children,
        script_pace_s: float = 2.0,
    ) -> None:
        self.writer = writer
        self.usage = usage
        self.timeline = timeline
        self.status = Status(states.RUNNING, 0.0)
        self.details: dict[str, dict[str, str]] = {}
        self.sampled_s = timeline.started_s
        self._thorough = False
        self.is_idle = False
        # Of its busiest GPU in the latest sample, with the work of any neighbours on it.
        self.gpu_utilization: float | None = None
        self.background: list[Background] = []
        self.script: Script | None = None
        # The moment up to which an earlier recording covers the job, if there is one.
        self.resumed_s = -math.inf
        self._script_pace_s = script_pace_s
        self.children = children
        self._node = node
        self._first_node = node.read()
        self._first_cores = node.read_cores()
        self._ended_s: float | None = None
        self._sources: dict[str, Callable[[], Any]] = {
            "the workload": lambda: usage.read(self.sampled_s, self._thorough),
            "the commands": self._follow_script,
            node.subject: self._read_node,
        }
        self.sampler = Sampler(self._sources, timeline)
        self._collectors: list[Collector] = []
        self._labelled: dict[object, LabelledSampler] = {}
        self._job = job._replace(descriptors=usage.descriptors)
        self._late = dict(LATE_COLLECTORS)
        for name in _LABELS:
            if name not in (*LATE_COLLECTORS, HARDWARE_COUNTERS):
                self.start_collector(name)
        self.phases = Phases(self.has_gpus)

    def start_collector(self, name: str) -> None:
        try:
            self._start(name, _LABELS[name])
        except Exception as error:  # noqa: BLE001 - the other collectors must go on
            self.sampler.problems[f"the metrics of `{name}`"] = cause(error)

    def attach(self, part: Background) -> None:
        """Ask `part` from the next sample on, and store what it finds."""
        self.background.append(part)

    @property
    def has_gpus(self) -> bool:
        return any(sampler.table is GPUS for sampler in self._labelled.values())

    def sample(self, clock_s: float, thorough: bool = False, last: bool = False) -> float:
        """Take the sample that ends at `clock_s`, and return how long its span is."""
        self.sampled_s = clock_s
        self._thorough = thorough
        if self._late and not last:
            self._start_late(clock_s - self.timeline.started_s)
        if last:
            for collector in self._collectors:
                collector.before_last()
        dt_s, usage = self.sampler.sample(clock_s)
        # After the sample, so that they know of the processes that it has found.
        for part in self.background:
            part.ask(last)
        t_s = self.sampler.elapsed_s
        self.is_idle = usage.cpu_s is not None and usage.cpu_s < IDLE_CORES * dt_s
        self._ended_s = t_s if last else None
        if not self.usage.processes.stood_still:
            self.writer.add_sample(t_s, dt_s, usage)
        self.phases.add_sample(t_s, dt_s, usage)
        return dt_s

    def endings(self) -> list[int]:
        """Descriptors that become readable when a command ends. A sample is then due."""
        return self.script.descriptors() if self.script else []

    def next_due_s(self, planned_s: float) -> float:
        return min(planned_s, self.script.due_s) if self.script else planned_s

    def update_status(self, **changes: Any) -> None:
        self.status = self.status._replace(**changes)

    def awaited(self) -> dict[int, Background]:
        """The background parts that may still answer, by the descriptor to wait for."""
        for part in self.background:
            if self._ended_s is not None and time.monotonic() >= part.deadline_s:
                part.stop(NO_ANSWER)
        return {part.descriptor: part for part in self.background if not part.is_over}

    def receive(self, part: Background) -> None:
        for clock_s, reading in part.receive():
            if part in self._labelled:
                self._add_labelled(part, clock_s, reading)
            else:  # The next sample takes it.
                self._sources[part.subject] = reading.copy

    def problems(self) -> dict[str, str]:
        """What could not be read, and why."""
        reported = {each.subject: each.problem() for each in self._parts()}
        return self.sampler.problems | {what: why for what, why in reported.items() if why}

    def write_totals(self) -> None:
        """Write the tables that change with each sample. A commit puts them on the spool."""
        writer, elapsed_s = self.writer, self.sampler.elapsed_s
        self.update_status(
            elapsed_s=elapsed_s,
            suspended_s=self.timeline.suspended_s,
            cgroup_mem_bytes=self.usage.shared_cgroup_bytes,
            saved_time=time.time() - max(time.monotonic() - self.sampled_s, 0),
        )
        writer.replace(Status, [self.status])
        totals = self.sampler.totals()._replace(mem_bytes=self.usage.mem_peak_bytes())
        writer.replace(Usage, [totals])
        writer.replace(Phase, self.phases.until(elapsed_s))
        own = {
            "source": self.usage.sources,
            "problem": self.problems(),
            "doubt": self.usage.doubts(),
            SHARED_MEMORY: self.usage.shared_memory(),
            OWN_SETTING: {key: str(n) for key, n in self.usage.tally.own_settings.items()},
        }
        for part in self.background:
            own |= part.details()
        writer.replace(Detail, details_of(self.details) + details_of(own))
        for sampler in self._labelled.values():
            writer.replace(sampler.table.row, sampler.totals(self._ended_s))
        for each in self._parts():
            for row_type, rows in each.tables().items():
                writer.replace(row_type, rows)

    def command_runs(self) -> list[CommandRun]:
        return self.script.rows() if self.script else []

    def write_all(
        self, header: Header, request: Request, runs: list[CommandRun], processes: list[ProcessUse]
    ) -> None:
        """Write the totals, and the tables that are only needed when the recording is published.

        The driver passes in the rows from which it may have removed private arguments.
        """
        self.write_totals()
        writer, first = self.writer, self._first_cores
        # How busy our cores were is unknown once others have had them.
        cores = {} if self.timeline.suspended_s else self._node.read_cores()
        ours = sorted(self.usage.cores & cores.keys() & first.keys())
        writer.replace(CoreUse, [CoreUse(n, max(cores[n] - first[n], 0.0)) for n in ours])
        writer.replace(Header, [header])
        writer.replace(Request, [request])
        writer.replace(Mark, self.phases.marks)
        writer.replace(Demand, self.sampler.demand())
        writer.replace(CommandUse, self.usage.tally.busiest_names())
        if self.script:
            writer.replace(Unattributed, [self.script.unattributed()])
        writer.replace(CommandRun, runs)
        writer.replace(ProcessUse, processes)
        for part in self.background:
            for row_type, rows in part.published_tables().items():
                writer.replace(row_type, rows)

    def close(self, published: bool) -> None:
        for each in self._parts():
            each.close()
        if self.script:
            self.script.close()
        self.usage.close()
        self.writer.close(published)

    def _start_late(self, age_s: float) -> None:
        for name in [name for name, from_s in self._late.items() if age_s >= from_s]:
            del self._late[name]
            self.start_collector(name)
        if not self._late:  # They can be large, and an agent would keep them for each job.
            self._job = self._job._replace(client_files=None)

    def _parts(self) -> list[Collector | Background]:
        return [*self._collectors, *self.background]

    def _start(self, name: str, label: str | None) -> None:
        """Start one collector. Only jobs that need them import the code for helpers and labels."""
        collector = importlib.import_module(f"slurm_profile.collectors.{name}").start(self._job)
        if collector is None:
            return
        if isinstance(collector, InHelper):
            from slurm_profile.record.helper.client import Helper

            collector = Helper(collector, self._job, self.children)
            self.attach(collector)
        elif label:
            self._collectors.append(collector)
            self._sources[collector.subject] = lambda: self._add_labelled(
                collector, self.sampled_s, collector.read()
            )
        else:
            self._collectors.append(collector)
            self._sources[collector.subject] = collector.read
        if label:
            from slurm_profile.record.labelled import LabelledSampler

            self._labelled[collector] = LabelledSampler(LABELLED[label], self.timeline, self.writer)

    def _add_labelled(self, collector: object, clock_s: float, found: Any) -> Reading:
        """Store labelled readings in their own table. Returns an empty reading for the sample."""
        sampler = self._labelled[collector]
        if (uses := sampler.add(clock_s, found, self._ended_s)) and sampler.table is GPUS:
            self.phases.add_gpu_samples(uses)
            known = [use.utilization for use in uses if use.utilization is not None]
            self.gpu_utilization = max(known, default=None)
        return {}

    def _follow_script(self) -> Reading:
        """Follow the script's commands. A job that ends before any sample skips the import."""
        found, members = self.usage.found, self.usage.processes.members
        if members and self.script is None:
            from slurm_profile.collectors.processes.script import Script

            self.script = Script(
                self.timeline.at, self._script_pace_s, self.children.recent_helpers, self.resumed_s
            )
        if self.script and found.amounts:
            self.script.has_uncounted_files = self.usage.has_uncounted_files
            try:
                self.script.update(
                    self.sampled_s, found.amounts, members, found.changed, found.tasks
                )
            except Exception:
                self.script.close()  # Or an ended command would wake the driver for ever.
                self.script = None
                self._sources["the commands"] = dict
                self.usage.note_generator_loop(False)
                raise
            self.usage.note_generator_loop(self.script.generators.loop.is_running)
        return {}

    def _read_node(self) -> Reading:
        """The node's counters since this job began, as other jobs may share the same `Node`."""
        reading, first = dict(self._node.read()), self._first_node
        for name in NODE_AMOUNTS.intersection(first, reading):
            reading[name] -= first[name]
        return reading
