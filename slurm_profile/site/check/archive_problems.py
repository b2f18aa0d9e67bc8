"""What `site check` tells an admin of the archive."""

import time
from typing import NamedTuple

from slurm_profile.settings.loading import Site
from slurm_profile.store import checksum
from slurm_profile.store.archive import Archive
from slurm_profile.text.units import DAY_S

_VERIFIED_WITHIN_S = 7 * DAY_S


class ArchiveProblem(NamedTuple):
    detail: str
    fix: str


def archive_problems(site: Site) -> list[ArchiveProblem]:
    """What is wrong with the archive, found without DuckDB. Empty if the caller can't read it."""
    archive = Archive(site.store or "")
    if not archive.is_readable:
        return []
    if not archive.is_in_use:
        if not site.keep_days:
            return []
        detail = "`keep_days` removes only archived jobs, and there is no archive"
        return [ArchiveProblem(detail, "Run `profjob site archive`.")]
    problems = []
    for file in archive.day_files():
        try:
            checksum.checksum_of(file)
        except (checksum.Damaged, OSError):
            problems.append(ArchiveProblem(f"{file} is damaged", "Run `profjob site archive`."))
    for file in archive.missing_files():
        problems.append(ArchiveProblem(f"{file} is missing", "Run `profjob site archive`."))
    for lost in archive.lost_days():
        fix = f"To accept that, remove {lost.path}."
        if not lost.is_rebuilt:
            fix = "Run `profjob site archive`."
        problems.append(ArchiveProblem(f"the archive may lack jobs of {lost.day}", fix))
    if time.time() - archive.state("verified").get("time", 0) > _VERIFIED_WITHIN_S:
        fix = "Run `profjob site archive --verify`, and add the line for cron that install prints."
        problems.append(ArchiveProblem("the archive has not been verified in the last week", fix))
    return problems
