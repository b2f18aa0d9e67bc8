"""One user's recorded jobs, found through their index."""

import bisect
import math
from collections.abc import Callable
from typing import NamedTuple

from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.job import TABLE, Job
from slurm_profile.query.jobs.cache import Progress, no_progress
from slurm_profile.query.jobs.index import Found, JobIndex, ask_index
from slurm_profile.query.jobs.loader import jobs_from, read_folders
from slurm_profile.store import layout
from slurm_profile.store.user_folders import UserFolder
from slurm_profile.text.units import DAY_S, parse_count

# A job is judged beside this many earlier and later runs, as far as this many recordings go.
EARLIER_RUNS = 40
LATER_RUNS = 10
_MOST_RECORDINGS = 1000
# Jobs that lie further apart are not of one workflow, nor parts of one array.
REACH_S = 14 * DAY_S


class RecordedJobs(NamedTuple):
    """The jobs in `folders`. Their index is kept in `home`, or without one is made in a hurry."""

    folders: list[UserFolder]
    home: str | None = None
    progress: Progress = no_progress

    def keys(self, question: Callable[[JobIndex], Found]) -> list[str]:
        """The folders that `question` finds, the most recently started first. Raises OSError."""
        found = ask_index(self.folders, self.home, self.progress, question)
        return sorted(found, key=lambda key: -found[key])

    def load(self, keys: list[str]) -> list[Job]:
        """The jobs in these folders. Slurm is not asked, and what is damaged is passed over."""
        return jobs_from(read_folders(self.folders, keys, lambda problem: None), ask_slurm=False)

    def with_other_runs(
        self,
        jobs: list[Job],
        most: int | None = None,
        unrecorded: Callable[[str, list[Job]], list[Job]] = lambda name, known: [],
    ) -> list[Job]:
        """The jobs, each with the other runs of its name. Only the nearest `most` are read."""
        wanted = [job for job in jobs if job.source != TABLE]
        # A requeued job's folder is read again, for its earlier attempts.
        at_hand = {
            layout.key_of(j.recordings[0].path) for j in wanted if j.recordings and not j.attempt
        }

        def nearest(index: JobIndex) -> Found:
            nearness: Found = {}
            for job in wanted:
                share = min(_MOST_RECORDINGS / EARLIER_RUNS / max(len(job.recordings), 1), 1)
                counts = (math.ceil(share * count) for count in (EARLIER_RUNS, LATER_RUNS))
                keys = [
                    k for k in index.around(job.name, job.start_time, *counts) if k not in at_hand
                ]
                nearness |= {key: -rank for rank, key in enumerate(keys)}
            return nearness

        others = self.load(self.keys(nearest)[:most]) if wanted else []
        by_name = grouped(wanted + others, lambda job: job.name)
        for name, same in by_name.items():
            distinct = {job.identity: job for job in same + unrecorded(name, same)}
            same[:] = sorted(distinct.values(), key=lambda job: job.start_time)
        return [
            job._replace(other_runs=_neighbours(job, by_name.get(job.name, []))) for job in jobs
        ]


def marked_if_part(tasks: list[Job], with_runs: Callable[[list[Job]], list[Job]]) -> list[Job]:
    """An array's tasks, marked as a part of it if an array just before it had further tasks.

    `with_runs` gives jobs the other runs of their name.
    """
    if not tasks:
        return tasks
    first = with_runs([min(tasks, key=lambda task: task.start_time)])[0]
    indices = set(map(_index_of, tasks))
    earlier = {
        _index_of(run)
        for run in first.other_runs
        if "_" in run.label and 0 < first.start_time - run.start_time < REACH_S
    }
    if max(earlier - indices, default=-1) < min(indices):
        return tasks
    return [task._replace(request=task.request._replace(is_array_part=1)) for task in tasks]


def _index_of(task: Job) -> int:
    return parse_count(task.label.partition("_")[2]) or 0


def _neighbours(job: Job, runs: list[Job]) -> tuple[Job, ...]:
    """The runs just before and after a job, among `runs` in the order of their starts."""
    index = bisect.bisect(runs, job.start_time, key=lambda run: run.start_time)
    near = runs[max(index - EARLIER_RUNS - 1, 0) : index + LATER_RUNS]
    return tuple(
        run for run in near if (run.identity, run.start_time) != (job.identity, job.start_time)
    )
