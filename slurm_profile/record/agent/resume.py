"""Take up a job's recording where an earlier agent left it."""

import contextlib
import json
import os
import sqlite3
from typing import NamedTuple

from slurm_profile.model.recording import Recording
from slurm_profile.record.usage import Counted
from slurm_profile.slurm import states
from slurm_profile.store import layout
from slurm_profile.store.images import to_bytes
from slurm_profile.store.reader import recording_from
from slurm_profile.store.spool import is_beyond_repair

RESUME = "resume"


class Leftover(NamedTuple):
    """An earlier agent's recording, and how far it had `counted` the job's counters."""

    recording: Recording
    counted: Counted


def details(counted: Counted) -> dict[str, str]:
    """The details of the kind `RESUME`, from which a later agent can go on."""
    return {"counted": json.dumps(counted)}


def leftovers(folder: str, name: str) -> list[Leftover]:
    """The recordings of that registration on the spool, the oldest first."""
    found = []
    for path in layout.recordings_in(folder):
        if os.path.basename(path).startswith(f"{name}."):
            try:
                with contextlib.closing(sqlite3.connect(path)) as database:
                    recording = recording_from(database, path)
                counted = json.loads(recording.named(RESUME).get("counted", "{}"))
                found.append(Leftover(recording, counted))
            except (sqlite3.Error, ValueError, TypeError) as error:
                if is_beyond_repair(error):  # As when it was killed before its first sample.
                    layout.remove_database(path)
    return sorted(found, key=lambda leftover: leftover.recording.header.start_time)


def closed(recording: Recording, state: str) -> bytes:
    """A spooled recording's bytes, with `state` in place of RUNNING and without its resume data."""
    with (
        contextlib.closing(sqlite3.connect(recording.path)) as spooled,
        contextlib.closing(sqlite3.connect(":memory:")) as database,
    ):
        spooled.backup(database)
        database.execute("UPDATE status SET state = ? WHERE state = ?", [state, states.RUNNING])
        database.execute("DELETE FROM details WHERE kind = ?", [RESUME])
        database.commit()
        return to_bytes(database)
