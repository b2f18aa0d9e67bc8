"""Bring the archive up to date: from Slurm's accounting, and from the recordings."""

import time
from collections.abc import Callable
from typing import NamedTuple

from slurm_profile.analysis.judge import judge_by
from slurm_profile.model.row import JobRow
from slurm_profile.query.activity import read_activity
from slurm_profile.query.archive import ArchiveTables
from slurm_profile.query.cache import Progress, no_progress
from slurm_profile.query.changes import Changed, changes_since
from slurm_profile.query.history import OVERLAP_S, NoAccounting, accounted_between, accounted_rows
from slurm_profile.query.job_rows import folder_rows
from slurm_profile.settings.loading import Settings
from slurm_profile.slurm import states
from slurm_profile.slurm.accounting import AccountedJob
from slurm_profile.store.archive import WHOLE, Archive, History, Reached
from slurm_profile.system.files import remove
from slurm_profile.text.units import DAY_S

# So many jobs are added at a time, and a run that is killed loses no more work.
BATCH = 20_000
# The first run fetches this much of Slurm's history: a year, and the month before to compare with.
FIRST_HISTORY_S = 400 * DAY_S
# Slurm takes some seconds to tell its accounting.
_AHEAD_S = 60


class Archived(NamedTuple):
    """Counts of jobs. `history` says whether Slurm's accounting was fetched."""

    new: int = 0
    updated: int = 0
    running: int = 0
    history: bool = False


class Archiver:
    """One run. `warn` hears of each problem once, however many runs meet it."""

    def __init__(
        self, settings: Settings, warn: Callable[[str], None], progress: Progress = no_progress
    ) -> None:
        self.archive = Archive(settings.site.store or "")
        self._tables = ArchiveTables(self.archive, settings.prices)
        self.archive.make()
        self._settings, self._warn, self._progress = settings, warn, progress
        self._judge = judge_by(settings, read_activity)
        self._running: list[JobRow] = []
        self._slurm_runs: set[str] = set()
        self.done = Archived()

    def close(self) -> None:
        self._tables.close()

    def run(self, since: float | None = None) -> None:
        """`since` is how far back Slurm's history is wanted."""
        self._fetch_history(since)
        self.read_recordings()
        self._tables.set_running(self._running)
        self.done = self.done._replace(running=len({row.label for row in self._running}))

    def add_accounted(self, jobs: list[AccountedJob], only_fills: bool = False) -> None:
        """Those that have ended, and whose start is known."""
        ended = [job for job in jobs if job.start_time and job.state not in states.ACTIVE]
        for start in range(0, len(ended), BATCH):
            rows = accounted_rows(ended[start : start + BATCH], self._settings, self._judge)
            self._add(rows, only_fills)

    def add_export(self, jobs: list[AccountedJob]) -> None:
        """From a file, which may reach further back than Slurm, but may be of another time zone."""
        self.add_accounted(jobs, only_fills=True)
        known, starts = self.archive.history(), [job.start_time for job in jobs if job.start_time]
        if known.since and starts:
            known = known._replace(since=min(known.since, *starts))
        self._save_history(known)

    def read_recordings(self, share: int = 0, shares: int = 1) -> None:
        """Those of one share, of so many."""
        name, now_ns = f"{share}-of-{shares}", self.archive.now_ns()
        before = max(self.archive.reached(name), self.archive.reached(), key=lambda r: r.time_ns)
        changes = changes_since(self.archive.root, before, lambda number: number % shares == share)
        again = {folder: [""] for folder in changes.closed}
        for folder, why in changes.closed.items():
            if "" not in before.again.get(folder, ()):
                self._warn(why)
        rows: list[JobRow] = []
        shown = self._progress([each.key for each in changes.folders], "Archiving recordings")
        for count, (each, _) in enumerate(zip(changes.folders, shown, strict=True), 1):
            found, is_final = self._read(each, each.key in before.again.get(each.name, ()))
            rows += found
            if not is_final:
                again.setdefault(each.name, []).append(each.key)
            if count % BATCH == 0:
                self._add(rows)
                rows = []
                # Those that an earlier run left are kept until this one has seen them all.
                both = {
                    f: [*before.again.get(f, ()), *again.get(f, ())]
                    for f in {*before.again, *again}
                }
                self._save(name, Reached(max(each.time_ns, before.time_ns), both))
        self._add(rows)
        self._save(name, Reached(now_ns, again))

    def count(self) -> int:
        return self._tables.count()

    def join_shares(self, shares: int, added: int) -> None:
        """Go on from where all of them have got."""
        self.done = self.done._replace(new=self.done.new + added)
        names = [f"{share}-of-{shares}" for share in range(shares)]
        parts, again = list(map(self.archive.reached, names)), dict[str, list[str]]()
        for folder, keys in (pair for part in parts for pair in part.again.items()):
            again.setdefault(folder, []).extend(keys)
        if (time_ns := min(part.time_ns for part in parts)) > self.archive.reached().time_ns:
            self._save(WHOLE, Reached(time_ns, again))
            remove(*(self.archive.path("state", f"recordings-{name}.json") for name in names))

    def _read(self, each: Changed, is_known: bool) -> tuple[list[JobRow], bool]:
        problems: list[str] = []
        rows, _ = folder_rows([each.user_folder], problems.append, self._judge, each.key)
        for problem in problems * (not is_known):
            self._warn(f"{problem}; skipping it")
        rows = [self._as_slurm_says(row) for row in rows if row.on_slurm]
        self._running += [row for row in rows if row.running]
        ended = [row for row in rows if not row.running]
        return ended, len(ended) == len(rows) and not problems

    def _as_slurm_says(self, row: JobRow) -> JobRow:
        """A job whose agent has stopped may run on."""
        runs_on = row.state == states.CUT_SHORT and row.label in self._slurm_runs
        return row._replace(state=states.RUNNING) if runs_on else row

    def _fetch_history(self, since: float | None) -> None:
        now, known = time.time(), self.archive.history()
        first = now - FIRST_HISTORY_S if since is None else since
        try:
            if since is not None and known.since and since < known.since:
                for jobs, _ in accounted_between(since, known.since):
                    self.add_accounted(jobs)
                self._save_history(known := known._replace(since=since))
            jobs = []
            start = known.until - OVERLAP_S if known.until else first
            for jobs, end in accounted_between(start, now + _AHEAD_S):
                self.add_accounted(jobs)
                # After a pause, slurmdbd is still catching up, in order. So only news proves time.
                until = max(known.until or start, min(max(map(_latest_news, jobs), default=0), end))
                asked = known.asked if end < now else now
                self._save_history(known := History(known.since or first, until, asked))
        except NoAccounting as error:
            if known.since:
                self._warn(f"{error}, so the archive lacks Slurm's latest history")
            return
        active = [job for job in jobs if job.state in states.ACTIVE and job.start_time]
        self._running += accounted_rows(active, self._settings)
        self._slurm_runs = {job.job for job in active}
        self.done = self.done._replace(history=True)

    def _add(self, rows: list[JobRow], only_fills: bool = False) -> None:
        new, updated = self._tables.add(rows, only_fills)
        self.done = self.done._replace(new=self.done.new + new, updated=self.done.updated + updated)

    def _save(self, share: str, reached: Reached) -> None:
        again = {folder: sorted(set(keys)) for folder, keys in reached.again.items()}
        self.archive.save(f"recordings-{share}", reached._replace(again=again)._asdict())

    def _save_history(self, history: History) -> None:
        self.archive.save("history", history._asdict())


def _latest_news(job: AccountedJob) -> float:
    return (job.start_time or 0) + (job.state not in states.ACTIVE) * (job.elapsed_s or 0)
