"""The agent's one thread: look for new jobs and steps, sample what is due, and sleep."""

import contextlib
import functools
import logging
import math
import os
import select
import time
from collections.abc import Callable

from slurm_profile.errors import ProfjobError, cause
from slurm_profile.record.agent import pace
from slurm_profile.record.agent.job import NodeJob
from slurm_profile.record.agent.node import SharedNode
from slurm_profile.record.agent.registry import News
from slurm_profile.record.agent.step_scan import Stepd, StepScan
from slurm_profile.settings.loading import Site, load_site_settings

# Started by a prolog, the agent ends when it has had nothing to do for this long.
IDLE_S = 300

log = logging.getLogger(__name__)


class Agent:
    """Records a node's jobs.

    Only an agent that `has_lock` takes on new jobs. It can lose it when the spool is wiped.
    """

    def __init__(
        self, settings_file: str, site: Site, spool: str, has_lock: Callable[[], bool]
    ) -> None:
        self.stopping = False
        self._has_lock = has_lock
        self.node = SharedNode(spool, site.store or "")
        self._file = settings_file
        self._site = site
        self.node.profiles = site.profile
        self.node.counts = site.counters
        self.node.keeps_arguments = site.keep_arguments
        self._step_scan = StepScan()
        self._jobs: dict[str, NodeJob] = {}
        self._unclaimed: set[Stepd] = set()
        self._claimed: dict[Stepd, NodeJob] = {}
        self._scan_at_s = self._scan_cost_s = self._due_s = 0.0
        # For each descriptor that is waited for: its job, and what to do once it can be read.
        self._awaited: dict[int, tuple[NodeJob, Callable[[NodeJob], None]]] = {}
        self._watch = select.epoll()

    def stop(self) -> None:
        self.stopping = True

    def run(self, stay: bool) -> None:
        """Returns when told to stop, or unless it is to `stay`, when there is nothing to do."""
        busy_s = time.monotonic()
        while not self.stopping and (stay or time.monotonic() - busy_s < IDLE_S):
            if time.monotonic() >= self._scan_at_s:
                self._scan()
            if time.monotonic() >= self._due_s:
                self._update_jobs()
            publisher, children = self.node.publisher, self.node.children
            if publisher.is_busy or children.helpers:
                publisher.update(children.reap())
            if self._jobs or publisher.is_busy:
                busy_s = time.monotonic()
            self._wait()
        for job in list(self._jobs.values()):
            self._guarded(job, _save)

    def _scan(self) -> None:
        began_s = time.thread_time()
        # Steps are scanned first. A step's prolog has run before it, so its job is then sure to be
        # registered.
        news = self._step_scan.scan()
        self._scan_cost_s += (time.thread_time() - began_s - self._scan_cost_s) / 8
        started, ended, lost = self._registry_news()
        if started:
            self._reload()
        for name in lost & self._jobs.keys():
            self._jobs[name].lose_epilog()
        for registration in (each for each in started if each.name not in self._jobs):
            partition = registration.variables.get("SLURM_JOB_PARTITION")
            wanted = self._site.records(partition, registration.opted_in)
            self._jobs[registration.name] = NodeJob(registration, self.node, wanted)
        for name in ended.keys() & self._jobs.keys():
            self._jobs[name].end(ended[name])
        if news or self._unclaimed:
            self._assign_steps(news)
        if news or started or ended or lost:
            self._due_s = 0
        self._scan_at_s = pace.next_scan_s(self._scan_cost_s, len(self._jobs))

    def _registry_news(self) -> News:
        registry = self.node.registry
        with contextlib.suppress(OSError):
            if self._has_lock():
                return registry.news()
        return registry.forget()

    def _assign_steps(self, news: set[Stepd]) -> None:
        live = self._step_scan.stepds
        self._claimed = {stepd: job for stepd, job in self._claimed.items() if stepd.pid in live}
        waiting = news | self._unclaimed
        self._unclaimed = set()
        for stepd in (stepd for stepd in waiting if stepd.pid in live):
            if job := self._claimed.get(stepd) or self._job_of(stepd):
                self._claimed[stepd] = job
                job.add_step(stepd)
            else:
                self._unclaimed.add(stepd)

    def _job_of(self, stepd: Stepd) -> NodeJob | None:
        running = [job.registration for job in self._jobs.values() if job.end_time is None]
        registration = self._step_scan.job_of(stepd, running)
        return self._jobs[registration.name] if registration else None

    def _update_jobs(self) -> None:
        """Update the jobs that are due, and gather the descriptors to wait for next."""
        self.node.share_out_cost()
        now_s = time.monotonic()
        for job in [job for job in self._jobs.values() if job.due_s <= now_s]:
            self._guarded(job, self._update)
        jobs = self._jobs.values()
        self._due_s = min((job.due_s for job in jobs), default=math.inf)
        self._awaited = {d: (job, NodeJob.hurry) for job in jobs for d in job.descriptors()}
        for job in jobs:
            # A sample sees only the processes that a scan has found.
            if job.recorder and (script := job.recorder.session.script) and script.awaits_next:
                self._scan_at_s = min(self._scan_at_s, job.due_s)
            if job.recorder and (session := job.recorder.session).background:
                for descriptor in session.awaited():
                    self._awaited[descriptor] = job, functools.partial(_receive, descriptor)
        # A new epoll object, since a closed descriptor's number may have been reused.
        self._watch.close()
        self._watch = select.epoll()
        for descriptor in self._awaited:
            self._watch.register(descriptor, select.EPOLLIN)

    def _update(self, job: NodeJob) -> None:
        job.update(self._step_scan.stepds)
        if job.is_over:
            self._drop(job)

    def _drop(self, job: NodeJob) -> None:
        self._jobs.pop(job.registration.name, None)
        self.node.registry.remove(job.registration.name)
        job.close()

    def _guarded(self, job: NodeJob, work: Callable[[NodeJob], None]) -> None:
        try:
            work(job)
        except Exception as error:  # noqa: BLE001 - one job's fault must not cost the others
            log.warning("job %s is not fully recorded: %s", job.registration.job_id, cause(error))
            if job.registration.name in self._jobs:
                self._guarded(job, self._drop)

    def _wait(self) -> None:
        wait_s = max(min(self._scan_at_s, self._due_s) - time.monotonic(), 0)
        for descriptor, _ in self._watch.poll(wait_s):
            job, work = self._awaited[descriptor]
            if job.registration.name in self._jobs:
                self._guarded(job, work)
            self._due_s = 0

    def _reload(self) -> None:
        """Read the settings again, since the store and the jobs to record may have changed."""
        try:
            settings = load_site_settings(self._file)
        except ProfjobError as error:
            if os.path.exists(self._file):
                log.warning("%s; going on with the earlier settings", error)
            return
        if (site := settings.site).store:
            self._site = site
            self.node.publisher.root = site.store
            self.node.profiles = site.profile
            self.node.counts = site.counters
            self.node.keeps_arguments = site.keep_arguments
            self.node.output_lines = settings.mail.output_lines
            self.node.failures = settings.failures


def _save(job: NodeJob) -> None:
    if job.recorder:
        job.recorder.save()


def _receive(descriptor: int, job: NodeJob) -> None:
    if job.recorder and (helper := job.recorder.session.awaited().get(descriptor)):
        job.recorder.session.receive(helper)
