"""A job's findings in brief, for its row."""

import zlib

from slurm_profile.analysis.findings import Finding, findings_of
from slurm_profile.model.activity import ActivityReader
from slurm_profile.model.job import Job
from slurm_profile.model.row import Judge, RowFinding
from slurm_profile.settings.loading import Settings
from slurm_profile.text.words import storable
from slurm_profile.version import __version__


def in_brief(finding: Finding) -> RowFinding:
    is_known = bool(finding.weight)
    return RowFinding(
        finding=finding.id,
        severity=finding.severity,
        summary=storable(finding.summary),
        fix=storable(finding.fix),
        core_hours=float(finding.core_hours) if is_known else None,
        gpu_hours=float(finding.gpu_hours) if is_known else None,
        gb_hours=float(finding.gb_hours) if is_known else None,
    )


def judge_by(settings: Settings, read: ActivityReader) -> Judge:
    def findings(job: Job) -> list[RowFinding]:
        return [in_brief(each) for each in findings_of(job, settings, read)]

    rules = repr((__version__, settings.thresholds, settings.findings.off))
    return Judge(findings, str(zlib.crc32(rules.encode())))
