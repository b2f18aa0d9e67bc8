"""Bring the archive up to date: from Slurm's accounting, and from the recordings.

Marks of time only spare a run from reading everything. What they miss is found by `verifying.py`,
and `prune.py` never relies on them.
"""

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from slurm_profile.analysis.judge import judge_by
from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.row import JobRow
from slurm_profile.query.archive.days import ArchiveTables
from slurm_profile.query.changes import SLACK_NS, Changed, changes_since
from slurm_profile.query.jobs.activity import read_activity
from slurm_profile.query.jobs.cache import Progress, no_progress
from slurm_profile.query.jobs.loader import Paths, recording_paths
from slurm_profile.query.tables.accounted import (
    OVERLAP_S,
    HiddenJobs,
    NoAccounting,
    accounted_between,
    accounted_rows,
    require_all_jobs,
)
from slurm_profile.query.tables.job_rows import rows_of_recordings
from slurm_profile.query.tables.recording_refs import digest_of, name_of, refs_in
from slurm_profile.settings.loading import Settings
from slurm_profile.site.check.closed_folders import closed_problem, how_to_open, is_denial
from slurm_profile.slurm import states
from slurm_profile.slurm.accounting.jobs import AccountedJob
from slurm_profile.slurm.config.conf import written_conf
from slurm_profile.store.archive import WHOLE, Archive, History, Reached
from slurm_profile.store.user_folders import UserFolder
from slurm_profile.system.files import remove
from slurm_profile.text.units import DAY_S
from slurm_profile.text.words import listed

# So many jobs are added at a time, and a run that is killed loses no more work.
BATCH = 20_000
# The first run fetches this much of Slurm's history: a year, and the month before to compare with.
FIRST_HISTORY_S = 400 * DAY_S
# Slurm takes some seconds to tell its accounting.
AHEAD_S = 60
# A mark that lies in the future says nothing of the past, so a run goes back this far.
_AFTER_JUMP_S = DAY_S


class Archived(NamedTuple):
    """Counts of jobs. `history` says whether Slurm's accounting was fetched."""

    new: int = 0
    updated: int = 0
    running: int = 0
    history: bool = False


class _Read(NamedTuple):
    """The row of a job that has ended, and the files in its folders."""

    row: JobRow
    paths: Paths


class Archiver:
    """One run. `warn` hears of each problem once, however many runs meet it.

    `faults` are what kept the run from doing all that was asked of it. `closed` are the users'
    folders in which it lacked a permission. `unread` says what else it could not read, and why.
    """

    def __init__(
        self, settings: Settings, warn: Callable[[str], None], progress: Progress = no_progress
    ) -> None:
        self.archive = Archive(settings.site.store or "")
        self.tables = ArchiveTables(self.archive, settings.prices)
        self.archive.make()
        self.settings = settings
        self.warn = warn
        self._progress = progress
        self._judge = judge_by(settings, read_activity)
        self._running: list[JobRow] = []
        self._slurm_runs: set[str] = set()
        self._just_added: set[AccountedJob] = set()
        self.done = Archived()
        self.faults: list[str] = []
        self.unread: set[str] = set()
        self.closed: set[UserFolder] = set()
        self._told_closed: set[UserFolder] = set()
        self.clock_was_ahead = False

    def close(self) -> None:
        self.tables.close()

    def run(self, since: float | None = None, must_fetch: bool = False) -> None:
        """Slurm's history is fetched from `since` on, even where it has been fetched before."""
        self._fetch_history(since, must_fetch or since is not None)
        self.read_recordings()
        self.tables.set_running(self._running)
        self._save_days()
        self.done = self.done._replace(running=len({row.label for row in self._running}))

    def mend_files(self, thorough: bool = False) -> None:
        """Restore damaged days. A `thorough` look reads every byte, and others find cut files."""
        self._tell_of_vanished_days()
        files = self.archive.day_files()
        suspects = self.tables.day_files.damaged(files)
        # A file from a backup is older than its spare copy, whose rows it must get first.
        spared = {file: rows for file in files if (rows := self.tables.only_in_spare(file))}
        for file in files + self.archive.missing_files():
            if file not in spared:
                self._mend(file, thorough or file in suspects)
        for file, rows in spared.items():
            self._add(rows, only_fills=True)
            self._mend(file, thorough)

    def add_accounted(self, jobs: list[AccountedJob], only_fills: bool = False) -> None:
        # A long job is in the answer for every span in which it ran.
        ended = [job for job in ended_jobs(jobs) if job not in self._just_added]
        for start in range(0, len(ended), BATCH):
            rows = accounted_rows(ended[start : start + BATCH], self.settings, self._judge)
            self._add(rows, only_fills)
        self._just_added = set(jobs)

    def add_export(self, batches: Iterable[list[AccountedJob]]) -> int:
        """Add the ended jobs of an imported file, and return how many those are.

        A file may reach further back than Slurm. It only fills gaps, as its time zone is unsure.
        """
        self.mend_files()
        history = self.archive.history()
        count = 0
        for batch in batches:
            jobs = ended_jobs(batch)
            self.add_accounted(jobs, only_fills=True)
            count += len(jobs)
            if history.since and jobs:
                first = min(job.start_time or history.since for job in jobs)
                history = history._replace(since=min(history.since, first))
        self._save_history(history)
        self._save_days()
        return count

    def add_folders(self, folders: list[Changed]) -> None:
        """Read these job folders, whenever they last changed."""
        again = self.archive.reached().again
        for start in range(0, len(folders), BATCH):
            found = []
            for each in folders[start : start + BATCH]:
                ended, _, _ = self._read(each, each.key in again.get(each.name, ()))
                found += ended
            self._add_recorded(found)

    def read_recordings(self, share: int = 0, shares: int = 1) -> None:
        """Read the changed job folders of one share, out of so many `shares`."""
        name = f"{share}-of-{shares}"
        now_ns = self.archive.now_ns()
        before = max(self.archive.reached(name), self.archive.reached(), key=lambda r: r.time_ns)
        if before.time_ns > now_ns + SLACK_NS:
            before = before._replace(time_ns=now_ns - _AFTER_JUMP_S * 10**9)
            self.clock_was_ahead = True
        wanted = self.archive.wanted() if shares == 1 else {}
        asked = before._replace(again=_united(before.again, wanted))
        changes = changes_since(self.archive.root, asked, lambda number: number % shares == share)
        again: dict[str, list[str]] = {}
        for folder, why in changes.closed.items():
            folder_name = os.path.basename(folder.path)
            again[folder_name] = [""]
            self.note_problem(folder, why, "" in before.again.get(folder_name, ()))
        found: list[_Read] = []
        shown = self._progress([each.key for each in changes.folders], "Archiving recordings")
        for count, (each, _) in enumerate(zip(changes.folders, shown, strict=True), 1):
            is_known = each.key in before.again.get(each.name, ())
            ended, has_running, problems = self._read(each, is_known)
            found += ended
            if has_running or problems:
                again.setdefault(each.name, []).append(each.key)
            if count % BATCH == 0:
                self._add_recorded(found)
                found = []
                # What an earlier run left to read again is kept until this run is through.
                time_ns = min(max(each.time_ns, before.time_ns), now_ns)
                self._save(name, Reached(time_ns, _united(before.again, again)))
        self._add_recorded(found)
        self._save(name, Reached(now_ns, again))
        if wanted:
            self.archive.want({})

    def note_problem(self, folder: UserFolder, problem: str, is_known: bool) -> None:
        """Note that something in `folder` can't be read. It `is_known` if a run has said so."""
        if is_denial(problem):
            self.closed.add(folder)
            if not is_known:
                self.tell_of_closed(folder)
            return
        self.unread.add(problem)
        if not is_known:
            self.warn(f"{problem}; skipping it")

    def tell_of_closed(self, folder: UserFolder) -> None:
        """Warn of a closed folder, once in a run."""
        if folder not in self._told_closed:
            self._told_closed.add(folder)
            self.warn(f"{closed_problem(folder)}. {how_to_open(folder)}")

    def count(self) -> int:
        return self.tables.count()

    def join_shares(self, shares: int, added: int) -> None:
        """Move the archive's mark to where all tasks of a job array have got."""
        self.done = self.done._replace(new=self.done.new + added)
        names = [f"{share}-of-{shares}" for share in range(shares)]
        parts = [self.archive.reached(name) for name in names]
        if (time_ns := min(part.time_ns for part in parts)) > self.archive.reached().time_ns:
            self._save(WHOLE, Reached(time_ns, _united(*(part.again for part in parts))))
            remove(*(self.archive.path("state", f"recordings-{name}.json") for name in names))

    def history_failed(self, error: HiddenJobs | NoAccounting, must_fetch: bool) -> None:
        """Tell that Slurm's history could not be fetched, unless the site has no accounting."""
        if isinstance(error, HiddenJobs):
            self.faults.append(str(error))
        elif self.has_accounting and must_fetch:
            self.faults.append(f"{error}, so the archive was not compared with Slurm's records")
        elif self.has_accounting:
            self.warn(f"{error}, so the archive lacks Slurm's latest history")

    @property
    def has_accounting(self) -> bool:
        """Whether the site has accounting, by an earlier fetch or else by slurm.conf."""
        if self.archive.history().since:
            return True
        try:
            conf = written_conf()
        except OSError:
            return False
        return conf is not None and "slurmdbd" in (conf.last("AccountingStorageType") or "")

    def _mend(self, file: str, thorough: bool) -> None:
        with self.archive.writing():
            damaged = self.tables.day_files.mend(file, thorough)
        if damaged and damaged.has_spare:
            self.warn(f"{file} was damaged, and has been restored from its spare copy")
        elif damaged:
            self.warn(
                f"{file} is damaged, and has no sound copy. It has been moved to "
                f"{self.archive.path('damaged')}, and its day is rebuilt from Slurm's records "
                "and the recordings"
            )

    def _tell_of_vanished_days(self) -> None:
        """Warn of days whose folders have gone. Only once, since an admin may have meant it."""
        days = self.archive.days()
        set_aside = {lost.day for lost in self.archive.lost_days()}
        if gone := sorted(set(self.archive.state("days").get("days", [])) - {*days, *set_aside}):
            self.warn(
                f"{self.archive.path('jobs')} has lost its folders of {listed(gone, 5)}. If that "
                "was not meant, restore them from a backup, or run `profjob site archive "
                "--verify` for the jobs that Slurm or a recording still has"
            )
            self._save_days()

    def _save_days(self) -> None:
        days = {"days": self.archive.days()}
        if self.archive.state("days") != days:
            self.archive.save("days", days)

    def _read(self, each: Changed, is_known: bool) -> tuple[list[_Read], bool, list[str]]:
        """The folder's jobs that have ended, whether one still runs, and what can't be read."""
        paths, problems = recording_paths([each.user_folder], [each.key])
        rows = [row for row in self._rows(paths, problems.append) if row.on_slurm]
        read = {ref.name for row in rows for ref in refs_in(row.recordings)}
        with_sound_copy = tuple(path for path in paths if name_of(path) in read)
        for problem in problems:
            if is_denial(problem) or not problem.startswith(with_sound_copy):
                self.note_problem(each.user_folder, problem, is_known)
            elif not is_known:
                self.warn(f"{problem}; using the recording's other copy")
        self._running += [row for row in rows if row.running]
        ended = [_Read(row, paths) for row in rows if not row.running]
        return ended, len(ended) < len(rows), problems

    def _rows(self, paths: Paths, skip: Callable[[str], None]) -> list[JobRow]:
        # Digests come first. If a file is then replaced, its row does not vouch for the new one.
        digests = {}
        for path, owner in paths.items():
            with contextlib.suppress(OSError):  # Reading it tells what is wrong.
                digests[path] = digest_of(path, owner)
        rows = rows_of_recordings(paths, skip, self._judge, digests)
        return [self._as_slurm_says(row) for row in rows]

    def _as_slurm_says(self, row: JobRow) -> JobRow:
        """Call a job running if Slurm does, although its agent has stopped recording it."""
        runs_on = row.state == states.CUT_SHORT and row.label in self._slurm_runs
        return row._replace(state=states.RUNNING) if runs_on else row

    def _add_recorded(self, found: list[_Read]) -> None:
        """Add these rows. If some of a job's recordings were removed, add its late ones alone."""
        stored = grouped(self._add([each.row for each in found]), lambda row: row.label)
        late_rows = []
        for row, paths in found:
            read = {ref.name for ref in refs_in(row.recordings)}
            known = {ref.name for each in stored[row.label] for ref in refs_in(each.recordings)}
            if read & known and (late := read - known):
                late_paths = {path: owner for path, owner in paths.items() if name_of(path) in late}
                late_rows += self._rows(late_paths, self.warn)
        self._add([row for row in late_rows if not row.running])

    def _fetch_history(self, since: float | None, must_fetch: bool) -> None:
        now = time.time()
        known = self.archive.history()
        if known.until and known.until > now + OVERLAP_S:
            known = known._replace(until=now - _AFTER_JUMP_S)
            self.clock_was_ahead = True
        if known.until:
            start = min(known.until - OVERLAP_S, now if since is None else since)
        else:
            start = now - FIRST_HISTORY_S if since is None else since
        jobs: list[AccountedJob] = []
        try:
            require_all_jobs()
            for jobs, end in accounted_between(start, now + AHEAD_S):
                self.add_accounted(jobs)
                # After a pause, slurmdbd may still be catching up. It does so in order, so the
                # history is whole only up to the latest start or end that it has told of.
                news = min(max(map(_latest_news, jobs), default=0), end)
                known = known._replace(until=max(known.until or start, news))
                if known.since is None or start < min(known.since, now) <= end:
                    known = known._replace(since=start)
                if end >= now:
                    known = known._replace(asked=now)
                self._save_history(known)
        except (HiddenJobs, NoAccounting) as error:
            self.history_failed(error, must_fetch)
            return
        active = [job for job in jobs if job.state in states.ACTIVE and job.start_time]
        self._running += accounted_rows(active, self.settings)
        self._slurm_runs = {job.job for job in active}
        self.done = self.done._replace(history=True)

    def _add(self, rows: list[JobRow], only_fills: bool = False) -> list[JobRow]:
        """Add rows, and return what the archive now has under their labels."""
        new, updated, stored = self.tables.add(rows, only_fills)
        self.done = self.done._replace(new=self.done.new + new, updated=self.done.updated + updated)
        return list(stored)

    def _save(self, share: str, reached: Reached) -> None:
        reached = reached._replace(again=_united(reached.again))
        self.archive.save(f"recordings-{share}", reached._asdict())

    def _save_history(self, history: History) -> None:
        self.archive.save("history", history._asdict())


def ended_jobs(jobs: list[AccountedJob]) -> list[AccountedJob]:
    """The jobs that have ended, and whose start is known."""
    return [job for job in jobs if job.start_time and job.state not in states.ACTIVE]


def _united(*keys_by_folder: Mapping[str, list[str]]) -> dict[str, list[str]]:
    united: dict[str, set[str]] = {}
    for each in keys_by_folder:
        for folder, keys in each.items():
            united.setdefault(folder, set()).update(keys)
    return {folder: sorted(keys) for folder, keys in united.items()}


def _latest_news(job: AccountedJob) -> float:
    if job.state in states.ACTIVE:
        return job.start_time or 0
    return (job.start_time or 0) + (job.elapsed_s or 0)
