"""A job's samples, as a file for other programs."""

import io
import json
from typing import TYPE_CHECKING, Any, BinaryIO

from slurm_profile.errors import ProfjobError
from slurm_profile.query.jobs.samples import Samples
from slurm_profile.report.render.records import write_records

if TYPE_CHECKING:
    import pandas as pd


def data_frame(samples: Samples) -> "pd.DataFrame":
    import pandas as pd

    frame = pd.DataFrame(list(samples.rows), columns=list(samples.columns))
    frame = frame.astype(dict.fromkeys(samples.columns[samples.texts :], float))
    frame["time"] = pd.to_datetime(frame["time"], unit="s", utc=True)
    return frame


def write_csv(samples: Samples, summary: dict[str, Any], file: BinaryIO) -> None:
    text = io.TextIOWrapper(file, "utf-8", newline="")
    write_records(samples.columns, samples.rows, text)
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
