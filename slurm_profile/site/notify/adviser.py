"""Give a digest's advice the request that `profjob show` gives.

A stored finding was made of its run alone, while a request must fit the workload's other runs too.
"""

import contextlib

from slurm_profile.analysis.findings import Finding, findings_of
from slurm_profile.errors import ProfjobError
from slurm_profile.model.totals import Advice
from slurm_profile.query.jobs.activity import read_activity
from slurm_profile.query.jobs.finder import Finder
from slurm_profile.query.jobs.whole_jobs import whole_jobs
from slurm_profile.query.tables.database import Tables
from slurm_profile.query.tables.search import rows_with_id
from slurm_profile.settings.loading import Settings


class Adviser:
    def __init__(self, tables: Tables, settings: Settings) -> None:
        self.tables = tables
        self._settings = settings
        self._judged: dict[tuple[str, str], list[Finding] | None] = {}

    def as_shown(self, advice: list[Advice]) -> list[Advice]:
        """The advice, with the fixes of `show`, and without what the other runs speak against."""
        shown = []
        for each in advice:
            findings = self._findings(each) if "`--" in each.finding.fix else None
            if findings is None:
                shown.append(each)
            elif same := [finding for finding in findings if finding.id == each.finding.finding]:
                shown.append(each._replace(finding=each.finding._replace(fix=same[0].fix)))
        return shown

    def _findings(self, advice: Advice) -> list[Finding] | None:
        """The findings of the advice's job. None if too little is left of it to judge it anew."""
        key = advice.user, advice.job
        if key not in self._judged:
            self._judged[key] = None
            with contextlib.suppress(ProfjobError):
                self._judged[key] = self._judge(*key)
        return self._judged[key]

    def _judge(self, user: str, label: str) -> list[Finding] | None:
        rows = [row for row in rows_with_id(self.tables, label) if row.user == user][:1]
        finder = Finder(self._settings, lambda problem: None, user=user)
        for job in finder.with_other_runs(whole_jobs(rows, finder)):
            if job.recordings or not job.archived_row:
                return findings_of(job, self._settings, read_activity)
        return None
