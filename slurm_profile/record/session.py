"""One recording, from its first sample to its last. The wrapper and the agent each drive one."""

import importlib
import math
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

from slurm_profile.collectors.base import Collector, InHelper, Reading, Target
from slurm_profile.collectors.node import Node
from slurm_profile.errors import cause
from slurm_profile.model.command_run import CommandRun
from slurm_profile.model.metrics import HARDWARE_COUNTERS, LATE_COLLECTORS, METRICS
from slurm_profile.model.pace import IDLE_CORES
from slurm_profile.model.profile import PROFILE
from slurm_profile.model.recording import (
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
    from slurm_profile.record.helper.client import Helper
    from slurm_profile.record.labelled import LabelledSampler
    from slurm_profile.record.profile.profiler import Profiler
    from slurm_profile.system.privilege import Identity

NO_ANSWER = "the driver does not answer"
_LABELS = {m.collector: m.label and m.label.name for m in METRICS if m.collector}


class Session:
    """Samples a job with every collector, and writes the recording.

    Its driver says when, waits for the `helpers`, and keeps `status` and `details` up to date.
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
        self.writer, self.usage, self.timeline = writer, usage, timeline
        self.status = Status(states.RUNNING, 0.0)
        self.details: dict[str, dict[str, str]] = {}
        self.sampled_s, self._thorough = timeline.started_s, False
        self.is_idle = False
        self.helpers: list[Helper | Profiler] = []
        self.profiler: Profiler | None = None
        self.script: Script | None = None
        # If an earlier recording has the job up to some moment, that moment.
        self.resumed_s = -math.inf
        self._script_pace_s = script_pace_s
        self._children = children
        self._node, self._first_node, self._first_cores = node, node.read(), node.read_cores()
        self._ended_s: float | None = None
        self._sources: dict[str, Callable[[], Any]] = {
            "the workload": lambda: usage.read(self.sampled_s, self._thorough),
            "the commands": self._follow_script,
            node.subject: self._read_node,
        }
        self.sampler = Sampler(self._sources, timeline)
        self._collectors: list[Collector | Helper] = []
        self._labelled: dict[object, LabelledSampler] = {}
        self._job, self._late = job, dict(LATE_COLLECTORS)
        for name in _LABELS:
            if name not in (*LATE_COLLECTORS, HARDWARE_COUNTERS):
                self.start_collector(name)
        self.phases = Phases(any(each.table is GPUS for each in self._labelled.values()))

    def start_collector(self, name: str) -> None:
        try:
            self._start(name, _LABELS[name], self._job, self._children)
        except Exception as error:  # noqa: BLE001 - the other collectors must go on
            self.sampler.problems[f"the metrics of `{name}`"] = cause(error)

    def start_profile(
        self,
        request: Callable[[], Request],
        user: "Identity | None" = None,
        scripts: Sequence[bytes] = (),
    ) -> None:
        """From the next sample on. Root must name the `user` for whom it does so."""
        try:
            from slurm_profile.record.profile.profiler import Profiler

            members, used = self.usage.processes.members, self.sampler.totals
            self.profiler = Profiler(
                members, self.timeline, self._children, used, request, user, scripts
            )
            self.helpers.append(self.profiler)
        except Exception as error:  # noqa: BLE001 - the recording must go on without it
            self.sampler.problems["the profile"] = cause(error)

    def sample(self, clock_s: float, thorough: bool = False, last: bool = False) -> float:
        """Take the sample that ends at `clock_s`, and return how long its span is."""
        self.sampled_s, self._thorough = clock_s, thorough
        if self._late and not last:
            self._start_late(clock_s - self.timeline.started_s)
        for helper in self.helpers:
            if helper is not self.profiler:
                helper.ask(last)
        for collector in self._collectors if last else ():
            if collector not in self.helpers:
                cast(Collector, collector).before_last()
        dt_s, usage = self.sampler.sample(clock_s)
        if self.profiler:  # It follows the processes that have just been found.
            self.profiler.ask(last)
        t_s = self.sampler.elapsed_s
        self.is_idle = usage.cpu_s is not None and usage.cpu_s < IDLE_CORES * dt_s
        self._ended_s = t_s if last else None
        if not self.usage.processes.stood_still:
            self.writer.add_sample(t_s, dt_s, usage)
        self.phases.add_sample(t_s, dt_s, usage)
        return dt_s

    def endings(self) -> list[int]:
        """Each can be read once a command has ended, and a sample is then due."""
        return self.script.descriptors() if self.script else []

    def next_due_s(self, planned_s: float) -> float:
        return min(planned_s, self.script.due_s) if self.script else planned_s

    def update_status(self, **changes: Any) -> None:
        self.status = self.status._replace(**changes)

    def awaited(self) -> dict[int, "Helper | Profiler"]:
        """The helpers that have more to say, by the descriptor to wait for."""
        for helper in self.helpers:
            if self._ended_s is not None and time.monotonic() >= helper.deadline_s:
                helper.stop(NO_ANSWER)
        return {helper.descriptor: helper for helper in self.helpers if not helper.is_over}

    def receive(self, helper: "Helper | Profiler") -> None:
        for clock_s, reading in helper.receive():
            if helper in self._labelled:
                self._add_labelled(helper, clock_s, reading)
            else:  # The next sample takes it.
                self._sources[helper.subject] = reading.copy

    def problems(self) -> dict[str, str]:
        """What could not be read, and why."""
        reported = {each.subject: each.problem() for each in self._collectors}
        reported |= {self.profiler.subject: self.profiler.problem()} if self.profiler else {}
        return self.sampler.problems | {what: why for what, why in reported.items() if why}

    def write_totals(self) -> None:
        """All that changes with each sample. It is on the spool once the writer commits."""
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
            PROFILE: self.profiler.gaps() if self.profiler else {},
        }
        writer.replace(Detail, details_of(self.details) + details_of(own))
        for sampler in self._labelled.values():
            writer.replace(sampler.table.row, sampler.totals(self._ended_s))
        for collector in self._collectors:
            for row_type, rows in collector.tables().items():
                writer.replace(row_type, rows)

    def command_runs(self) -> list[CommandRun]:
        return self.script.rows() if self.script else []

    def write_all(
        self, header: Header, request: Request, runs: list[CommandRun], processes: list[ProcessUse]
    ) -> None:
        """Also what is only worth working out for a reader. The driver may have reduced some."""
        self.write_totals()
        writer, commands, first = self.writer, self.usage.commands, self._first_cores
        # How busy our cores were is unknown once others have had them.
        cores = {} if self.timeline.suspended_s else self._node.read_cores()
        ours = sorted(self.usage.cores & cores.keys() & first.keys())
        writer.replace(CoreUse, [CoreUse(n, max(cores[n] - first[n], 0.0)) for n in ours])
        writer.replace(Header, [header])
        writer.replace(Request, [request])
        writer.replace(Mark, self.phases.marks)
        writer.replace(Demand, self.sampler.demand())
        writer.replace(CommandUse, commands.busiest())
        writer.replace(CommandRun, runs)
        writer.replace(ProcessUse, processes)
        for row_type, rows in self.profiler.tables().items() if self.profiler else ():
            writer.replace(row_type, rows)

    def close(self, published: bool) -> None:
        for each in dict.fromkeys([*self.helpers, *self._collectors]):
            each.close()
        if self.script:
            self.script.close()
        self.usage.close()
        self.writer.close(published)

    def _start_late(self, age_s: float) -> None:
        for name in [name for name, from_s in self._late.items() if age_s >= from_s]:
            del self._late[name]
            self.start_collector(name)

    def _start(self, name: str, label: str | None, job: Target, children: Children) -> None:
        """Helpers and labels cost imports, which only the jobs that have them pay for."""
        collector = importlib.import_module(f"slurm_profile.collectors.{name}").start(job)
        if collector is None:
            return
        if isinstance(collector, InHelper):
            from slurm_profile.record.helper.client import Helper

            self.helpers.append(collector := Helper(collector, job, children))
        elif label:
            read = collector.read
            self._sources[collector.subject] = lambda: self._add_labelled(
                collector, self.sampled_s, read()
            )
        else:
            self._sources[collector.subject] = collector.read
        self._collectors.append(collector)
        if label:
            from slurm_profile.record.labelled import LabelledSampler

            self._labelled[collector] = LabelledSampler(LABELLED[label], self.timeline, self.writer)

    def _add_labelled(self, collector: object, clock_s: float, found: Any) -> Reading:
        """They have a table of their own, so nothing is left for the job's sample."""
        sampler = self._labelled[collector]
        if (uses := sampler.add(clock_s, found, self._ended_s)) and sampler.table is GPUS:
            self.phases.add_gpu_samples(uses)
        return {}

    def _follow_script(self) -> Reading:
        """A command that has ended by its first sample is spared the import."""
        found, members = self.usage.found, self.usage.processes.members
        if members and self.script is None:
            from slurm_profile.collectors.processes.script import Script

            self.script = Script(self.timeline.at, self._script_pace_s, self.resumed_s)
        if self.script and found.amounts:
            try:
                self.script.update(self.sampled_s, found.amounts, members, *found[1:3])
            except Exception:
                self.script.close()  # Or an ended command would wake the driver for ever.
                self.script, self._sources["the commands"] = None, dict
                raise
        return {}

    def _read_node(self) -> Reading:
        """Other jobs may have begun to read it before this one."""
        reading, first = dict(self._node.read()), self._first_node
        for name in NODE_AMOUNTS.intersection(first, reading):
            reading[name] -= first[name]
        return reading
