"""A job's samples as one table, for other programs."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from slurm_profile.model.job import Job
from slurm_profile.model.usage import GPUS, UNLABELLED, MetricTable
from slurm_profile.store.reader import read_samples

# Where `cpu_cores` stands. Metrics that came later follow it, since scripts count columns.
_CORES_AT = UNLABELLED.sample_columns.index("node_load") + 1


class Samples(NamedTuple):
    """A table of samples. The first `texts` of its columns hold text, and the others numbers."""

    columns: tuple[str, ...]
    texts: int
    rows: Iterable[tuple[Any, ...]]


def samples_of(job: Job, table: MetricTable = UNLABELLED) -> Samples:
    """The samples of all of a job's recordings. `t_s` counts from the first recording's start."""
    columns = list(table.sample_columns)
    if table.label is None:
        columns.insert(_CORES_AT, "cpu_cores")
    columns.insert(columns.index("t_s"), "time")
    has_text_label = table is GPUS or table.label == (columns[0], str)
    texts = 4 if has_text_label else 3
    return Samples(("job", "step", "node", *columns), texts, _rows(job, table))


def _rows(job: Job, table: MetricTable) -> Iterator[tuple[Any, ...]]:
    at = table.sample_columns.index("t_s")
    for recording in job.recordings:
        header = recording.header
        uuids = {gpu.gpu: gpu.uuid for gpu in recording.gpus}
        for row in map(list, read_samples(recording, table.sample_columns, table)):
            if table is GPUS:
                row[0] = uuids.get(row[0])
            elif table.label is None:
                dt_s, *used_s = row[1:4]
                row.insert(_CORES_AT, sum(used_s) / dt_s if dt_s and None not in used_s else None)
            t_s = row[at] or 0.0
            row[at : at + 1] = header.start_time + t_s, header.start_time - job.start_time + t_s
            yield job.label, header.step, header.node, *row
