"""What an answer about many jobs may lack."""

import time
from collections.abc import Sequence

from slurm_profile.query.archive.day_files import DamagedDay
from slurm_profile.query.tables.source import Gaps
from slurm_profile.store.archive import LostDay, day_of_file
from slurm_profile.text.units import DAY_S, show_time
from slurm_profile.text.words import counted


def gap_notes(gaps: Gaps) -> list[str]:
    found = []
    if gaps.closed:
        found.append(
            f"The recordings of {counted(gaps.closed, 'user')} are left out: "
            "only the site's admin group may read them."
        )
    if gaps.history and not gaps.history.asked:
        found.append(
            "The site's archive lacks Slurm's history, so jobs that were neither recorded nor "
            "imported are missing. `profjob site archive` fetches it."
        )
    elif gaps.history and time.time() - (gaps.history.asked or 0) > DAY_S:
        found.append(
            f"Slurm's history was last fetched on {show_time(gaps.history.asked)[:16]}. Later jobs "
            "that were not recorded are missing. `profjob site archive` fetches them."
        )
    if gaps.unread_since is not None:
        since = f"after {show_time(gaps.unread_since)[:16]}" if gaps.unread_since else "so far"
        found.append(f"Not all recordings made {since} are in this: `site archive` has yet to run.")
    return found + damage_notes(gaps.damaged, gaps.lost)


def damage_notes(damaged: Sequence[DamagedDay], lost: Sequence[LostDay]) -> list[str]:
    found = []
    for each in damaged:
        if each.has_spare:
            effect = "Its spare copy was read instead."
        else:
            effect = f"Jobs that ended on {day_of_file(each.file)} are missing from these figures."
        fault = "is damaged" if each.has_spare else "is damaged or missing"
        found.append(f"{each.file} {fault}. {effect} `profjob site archive --verify` mends it.")
    for day in lost:
        if day.is_rebuilt:
            found.append(
                f"The archive's day {day.day} was rebuilt, and lacks any jobs that neither Slurm "
                f"nor a recording still had. To accept that, remove {day.path}."
            )
        else:
            found.append(
                f"Jobs that ended on {day.day} may be missing from these figures, since that day's "
                "file was damaged. `profjob site archive` rebuilds it."
            )
    return found
