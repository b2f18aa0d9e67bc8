"""A recording's full profile: a SQLite file beside it, whose name ends in `.profile`."""

import contextlib
import sqlite3
from typing import Any, NamedTuple

from slurm_profile.model.job_profile import Frame, FullProfile, TimeSpan, WallSpan
from slurm_profile.model.profile import Hotspot
from slurm_profile.store.format import APPLICATION_ID, FORMAT_VERSION, create_table
from slurm_profile.store.images import to_bytes
from slurm_profile.store.layout import profile_path
from slurm_profile.store.reader import opened, read_rows
from slurm_profile.text.words import storable


class _Stack(NamedTuple):
    """A stack and its time. `frames` lists rows of the table of frames, counted from 0."""

    frames: str
    cpu_s: float


_TABLES: dict[type[Any], str] = {
    Hotspot: "functions",
    Frame: "frames",
    _Stack: "stacks",
    TimeSpan: "spans",
    WallSpan: "wall_spans",
}


def profile_bytes(profile: FullProfile) -> bytes:
    frames = dict.fromkeys(frame for stack in profile.stacks for frame in stack)
    places = {frame: str(place) for place, frame in enumerate(frames)}
    stacks = [(" ".join([places[f] for f in stack]), s) for stack, s in profile.stacks.items()]
    rows: list[Any] = [profile.functions, frames, stacks, profile.spans, profile.wall_spans]
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.executescript(
            f"""PRAGMA page_size = 1024; PRAGMA application_id = {APPLICATION_ID};
            PRAGMA user_version = {FORMAT_VERSION};"""
            + "".join(create_table(table, row_type) for row_type, table in _TABLES.items())
        )
        with database:
            for (row_type, table), each in zip(_TABLES.items(), rows, strict=True):
                values = ([storable(v) if type(v) is str else v for v in row] for row in each)
                marks = ", ".join("?" * len(row_type._fields))
                database.executemany(f"INSERT INTO {table} VALUES ({marks})", values)
        return to_bytes(database)


def read_profile(recording_path: str, owner: int | None) -> FullProfile:
    """The full profile beside a recording. Raises UnreadableRecording."""
    with opened(profile_path(recording_path), owner) as database:
        present = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        functions, frames, stacks, spans, wall_spans = (
            read_rows(database, row_type, table) if table in present else []
            for row_type, table in _TABLES.items()
        )
        places = dict(zip(map(str, range(len(frames))), frames, strict=True))
        if not all(place in places for stack in stacks for place in stack.frames.split(" ")):
            raise ValueError("a stack has an unknown frame")
    times = {tuple(places[place] for place in s.frames.split(" ")): s.cpu_s for s in stacks}
    return FullProfile(functions, times, spans, wall_spans)
