"""A job's samples, as a file for other programs."""

import csv
import io
import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from slurm_profile.errors import ProfjobError
from slurm_profile.model.job import Job
from slurm_profile.query.series import (
    GPU_TABLE_COLUMNS,
    TABLE_COLUMNS,
    gpu_sample_rows,
    sample_rows,
)
from slurm_profile.text.words import printable

if TYPE_CHECKING:
    import pandas as pd

_TEXT_COLUMNS = ("job", "step", "node", "gpu")


class Samples(NamedTuple):
    columns: tuple[str, ...]
    rows: Iterable[tuple[str | float | None, ...]]


def samples_of(job: Job, of_gpus: bool = False) -> Samples:
    if of_gpus:
        return Samples(GPU_TABLE_COLUMNS, gpu_sample_rows(job))
    return Samples(TABLE_COLUMNS, sample_rows(job))


def data_frame(samples: Samples) -> "pd.DataFrame":
    import pandas as pd

    frame = pd.DataFrame(list(samples.rows), columns=list(samples.columns))
    frame = frame.astype({name: float for name in samples.columns if name not in _TEXT_COLUMNS})
    frame["time"] = pd.to_datetime(frame["time"], unit="s", utc=True)
    return frame


def write_csv(samples: Samples, summary: dict[str, Any], file: BinaryIO) -> None:
    text = io.TextIOWrapper(file, "utf-8", newline="")
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(samples.columns)
    writer.writerows(map(_cell, row) for row in samples.rows)
    text.detach()


def write_json(samples: Samples, summary: dict[str, Any], file: BinaryIO) -> None:
    rows = [dict(zip(samples.columns, row, strict=True)) for row in samples.rows]
    file.write(json.dumps({"job": summary, "samples": rows}).encode() + b"\n")


def write_parquet(samples: Samples, summary: dict[str, Any], file: BinaryIO) -> None:
    try:
        file.write(data_frame(samples).to_parquet(index=False))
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
