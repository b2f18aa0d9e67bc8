"""A job's samples, as a file for other programs."""

import csv
import io
import json
from typing import TYPE_CHECKING, BinaryIO

from slurm_profile.config import Settings
from slurm_profile.errors import ProfjobError
from slurm_profile.jobs.model import Job
from slurm_profile.jobs.series import TABLE_COLUMNS, sample_rows
from slurm_profile.report.summary import job_summary
from slurm_profile.text import printable

if TYPE_CHECKING:
    import pandas as pd

_TEXT_COLUMNS = ("job", "step", "node")


def data_frame(job: Job) -> "pd.DataFrame":
    import pandas as pd

    frame = pd.DataFrame(list(sample_rows(job)), columns=list(TABLE_COLUMNS))
    frame = frame.astype({name: float for name in TABLE_COLUMNS if name not in _TEXT_COLUMNS})
    frame["time"] = pd.to_datetime(frame["time"], unit="s", utc=True)
    return frame


def write_csv(job: Job, settings: Settings, file: BinaryIO) -> None:
    text = io.TextIOWrapper(file, "utf-8", newline="")
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(TABLE_COLUMNS)
    writer.writerows(map(_cell, row) for row in sample_rows(job))
    text.detach()


def write_json(job: Job, settings: Settings, file: BinaryIO) -> None:
    rows = [dict(zip(TABLE_COLUMNS, row, strict=True)) for row in sample_rows(job)]
    file.write(json.dumps({"job": job_summary(job, settings), "samples": rows}).encode() + b"\n")


def write_parquet(job: Job, settings: Settings, file: BinaryIO) -> None:
    try:
        file.write(data_frame(job).to_parquet(index=False))
    except ImportError as error:
        message = (
            "Parquet needs pyarrow\nInstall it with `pip install pyarrow`, or use --format csv."
        )
        raise ProfjobError(message) from error


WRITERS = {"csv": write_csv, "json": write_json, "parquet": write_parquet}


def _cell(value: str | float | None) -> str | float | None:
    if not isinstance(value, str):
        return value if value is None else round(value, 6)
    # A spreadsheet would run a cell that starts like a formula.
    return printable(f"'{value}" if value.lstrip().startswith(tuple("=+-@")) else value)
