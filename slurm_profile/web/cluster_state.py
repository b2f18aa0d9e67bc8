"""What the portal keeps between requests, so that readers never hammer the store or Slurm."""

import contextlib
import functools
import logging
import math
import time

from slurm_profile.analysis.cluster.review import ClusterReview
from slurm_profile.analysis.judge import judge_by
from slurm_profile.model.choice import Choice
from slurm_profile.model.row import date_of
from slurm_profile.query.archive.copy import ArchiveCopy
from slurm_profile.query.jobs.activity import read_activity
from slurm_profile.query.tables.choosing import condition
from slurm_profile.query.tables.database import Tables
from slurm_profile.query.tables.source import Known, Reading, open_known
from slurm_profile.report.cluster_review import ClusterNow, review_cluster
from slurm_profile.settings.loading import Settings
from slurm_profile.slurm.calls.site_queries import coordinators, running_jobs
from slurm_profile.slurm.config.capacity import read_capacity
from slurm_profile.text.dates import parse_date
from slurm_profile.text.units import DAY_S
from slurm_profile.web.kept import Kept

MOST_WORKLOADS = 100
_ASK_SLURM_EVERY_S = 30
_PATIENCE_S = 10
_USUAL_S = 30 * DAY_S
_SPARED_BY_REVIEW = 30

log = logging.getLogger(__name__)


@functools.lru_cache(1000)
def warn_once(problem: str) -> None:
    log.warning("%s", problem)


class ClusterState:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        reading = Reading(settings, warn_once, judge_by(settings, read_activity))
        reading = reading._replace(patience_s=_PATIENCE_S, copy=ArchiveCopy(warn_once))
        self._reading = reading
        self._slurm_asked_s = -math.inf
        self.known = Kept(self._known, 1, 10)
        # A coordinator who has been removed loses sight of the account within five minutes.
        self.coordinators = Kept(lambda: coordinators() or {}, 30, 300)
        capacity = Kept(read_capacity, 600, math.inf)
        running = Kept(running_jobs, 30, 300)
        self.slurm = ClusterNow(capacity.get, running.get)
        self.review = Kept(self._review, 1, 30, _SPARED_BY_REVIEW)

    def _known(self) -> Known:
        """A site's agent learns how its jobs ended. For one user's portal, Slurm must be asked."""
        is_due = time.monotonic() > self._slurm_asked_s + _ASK_SLURM_EVERY_S
        asks_slurm = is_due and not self.settings.site.store
        if asks_slurm:
            self._slurm_asked_s = time.monotonic()
        return open_known(self._reading._replace(asks_slurm=asks_slurm), Choice())

    def _review(self) -> ClusterReview:
        """The review of all jobs in the usual period. Its checks of the nodes take seconds."""
        tables, gaps = self.known.get()
        with contextlib.closing(tables.only("true")) as own:
            choice = with_usual_period(own, Choice())
            return review_cluster(
                Known(own, gaps), choice, self.settings, MOST_WORKLOADS, self.slurm
            )


def with_usual_period(tables: Tables, choice: Choice) -> Choice:
    """The choice, from 30 days before the last of its jobs, unless they are all younger.

    If that last job was long ago, the period also ends with it.
    """
    sql = f"SELECT min(started), max(end_time) FROM stored WHERE {condition(choice)}"
    ((first, last),) = tables.rows(sql)
    since = last and parse_date(date_of(min(last, time.time()) - _USUAL_S) or "")
    if not (since and first < since):
        return choice
    until = parse_date(date_of(last + DAY_S) or "") if last < time.time() - _USUAL_S else None
    return choice._replace(since=since, until=until)
