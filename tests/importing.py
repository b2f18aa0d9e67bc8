"""Read a file's bytes as `profjob import` does, without a store."""

import io
from typing import NamedTuple

from slurm_profile.importers import sacct
from slurm_profile.importers.text_file import TextFile
from slurm_profile.store.new_import import new_import


class Read(NamedTuple):
    jobs: list
    skipped: list
    odd_time: str | None
    odd_line: int | None


def text_file(data, name="file", encoding=None):
    return TextFile(io.BytesIO(data), name, encoding)


def read_sacct(data, name="file"):
    with new_import() as jobs:
        remarks = sacct.read_sacct(text_file(data, name), jobs)
        found = [job for batch in jobs.batches(1000) for job in batch]
    return Read(found, list(remarks.skipped), remarks.odd_time, remarks.odd_line)
