"""Drive the sources of a job's profile on one node, and gather their rows."""

import contextlib
import importlib
import math
import select
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from slurm_profile.errors import cause
from slurm_profile.model.job_profile import FullProfile
from slurm_profile.model.pace import default_interval_s
from slurm_profile.model.profile import PROFILE, TimeUse
from slurm_profile.record.background import Background
from slurm_profile.record.profile.calls import Calls
from slurm_profile.record.profile.head_start import HeadStart
from slurm_profile.record.profile.source import SOURCES, Hints, ProfiledJob, Source
from slurm_profile.record.session import Session
from slurm_profile.slurm.environment import Request
from slurm_profile.store.profiles import profile_bytes
from slurm_profile.system.privilege import Identity

# The job's end waits this long for the sources' calls. A long job waits up to twice as long.
LAST_WAIT_S = 1.0
_LONGEST_PUBLISH_INTERVAL_S = 1800


class Profiler(Background):
    """Runs every source of `SOURCES`. A fault in one ends that source, and costs nothing else."""

    def __init__(
        self,
        subject: str,
        session: Session,
        request: Callable[[], Request],
        user: Identity | None,
        why_no_room: str | None,
        head_start: HeadStart | None,
    ) -> None:
        self._waiter = head_start.waiter if head_start else select.epoll()
        self.subject = subject
        self.descriptor = self._waiter.fileno()
        self.is_over = False
        self.due_s = self.deadline_s = 0.0
        self._timeline = session.timeline
        self._calls = Calls(self._waiter, session.children, user)
        self._problem: str | None = None
        self._is_ending = False
        self._publish_at_s = 0.0
        job = ProfiledJob(
            members=session.usage.processes.members,
            timeline=session.timeline,
            used=session.sampler.totals,
            request=request,
            gpu_utilization=lambda: session.gpu_utilization,
            user=user,
            why_no_room=why_no_room,
            waiter=self._waiter,
            calls=self._calls,
            hints=Hints(),
            head_start=head_start,
        )
        self._sources: list[Source] = []
        for module in SOURCES:
            with self._guarded():
                self._sources.append(importlib.import_module(module).start(job))
        # A source that has failed is no longer updated, but keeps what it has measured.
        self._running = list(self._sources)

    def ask(self, last: bool) -> None:
        now_s = time.monotonic()
        age_s = self._timeline.at(now_s)
        interval_s = default_interval_s(age_s)
        if self.is_over or (now_s < self.due_s - interval_s / 2 and not last):
            return
        self.due_s = now_s + interval_s
        if last:
            self.deadline_s = now_s + LAST_WAIT_S + min(age_s / 100, LAST_WAIT_S)
            self._is_ending = True
            self._tell_sources(lambda source: source.finish(age_s))
            self._stop_if_done()
            return
        with self._guarded():
            self._calls.stop(now_s)
        self._tell_sources(lambda source: source.update(age_s))

    def receive(self) -> Iterator[tuple[float, dict[Any, Any]]]:
        """Pass on what is ready to the calls and the sources. It has no readings of metrics."""
        ready = dict(self._waiter.poll(0))
        for descriptor in ready.keys() & self._calls.running.keys():
            del ready[descriptor]
            with self._guarded():
                self._calls.receive(descriptor)
        self._tell_sources(lambda source: source.receive(ready))
        self._stop_if_done()
        return iter(())

    def problem(self) -> str | None:
        return self._problem

    def details(self) -> dict[str, dict[str, str]]:
        gaps: dict[str, str] = {}
        for source in self._sources:
            with self._guarded(source):
                gaps |= source.gaps()
        return {PROFILE: gaps}

    def tables(self) -> dict[type[Any], Sequence[Any]]:
        tables: dict[type[Any], Sequence[Any]] = {}
        for source in self._sources:
            with self._guarded(source):
                tables |= source.saved_tables()
        return tables

    def has_urgent_news(self) -> bool:
        return any(source.has_urgent_news() for source in self._running)

    def published_tables(self) -> dict[type[Any], Sequence[Any]]:
        tables: dict[type[Any], Sequence[Any]] = {}
        times: list[TimeUse] = []
        for source in self._sources:
            with self._guarded(source):
                times += source.times()
                tables |= source.tables()
        return tables | {TimeUse: times}

    def full_profile(self, urgent: bool) -> bytes | None:
        """The profile's own file, if it has any content, and is `urgent` or due for publishing."""
        age_s = self._timeline.at(time.monotonic())
        if not (urgent or self.is_over or age_s >= self._publish_at_s):
            return None
        full = FullProfile([], {}, [])
        for source in self._sources:
            with self._guarded(source):
                full = source.extend(full)
        if any(full):
            self._publish_at_s = age_s + min(age_s, _LONGEST_PUBLISH_INTERVAL_S)
            with self._guarded():
                return profile_bytes(full)
        return None

    def stop(self, problem: str | None = None) -> None:
        """End the sources and their calls. One that was cut short says so among its gaps."""
        if self.is_over:
            return
        self.is_over = True
        for source in list(self._running):
            self._end(source)
        with self._guarded():
            self._calls.stop(math.inf)

    def close(self) -> None:
        self.stop()
        self._waiter.close()

    def _stop_if_done(self) -> None:
        is_awaited = self._calls.running or any(each.is_finishing() for each in self._running)
        if self._is_ending and not is_awaited:
            self.stop()

    def _tell_sources(self, tell: Callable[[Source], None]) -> None:
        for source in list(self._running):
            with self._guarded(source):
                tell(source)

    def _end(self, source: Source) -> None:
        if source in self._running:
            self._running.remove(source)
            with self._guarded():
                source.stop()

    @contextlib.contextmanager
    def _guarded(self, source: Source | None = None) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 - the recording must go on without that source
            self._problem = self._problem or cause(error)
            if source:
                self._end(source)
