"""A job's findings in brief, for its row."""

import zlib

from slurm_profile.analysis.findings import findings_of
from slurm_profile.model.activity import ActivityReader
from slurm_profile.model.job import Job
from slurm_profile.model.row import Judge, RowFinding
from slurm_profile.settings.loading import Settings
from slurm_profile.text.words import storable
from slurm_profile.version import __version__


def judge_by(settings: Settings, read: ActivityReader) -> Judge:
    def findings(job: Job) -> list[RowFinding]:
        return [
            RowFinding(
                *(each.id, each.severity, storable(each.summary), storable(each.fix)),
                *(float(each.core_hours), float(each.gpu_hours), float(each.gb_hours)),
            )
            for each in findings_of(job, settings, read)
        ]

    rules = repr((__version__, settings.thresholds, settings.findings.off))
    return Judge(findings, str(zlib.crc32(rules.encode())))
