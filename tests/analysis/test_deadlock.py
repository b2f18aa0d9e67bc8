"""Whether ranks that only polled were deadlocked, by when their data moved."""

import pytest

from profile_rows import profile_tables
from slurm_profile.model.profile import Sampling
from support import MIB, judged, record


def deadlock(polling_from_s, writing_s):
    """The finding of a job of 600 s, which writes in its samples that begin at `writing_s`."""
    _, *tables = profile_tables(9000, ranks=[{"mpi": 600.0}, {"mpi": 600.0}])
    record(
        state="CANCELLED",
        busy=2,
        cpus=2,
        samples=60,
        flow={"written_bytes": lambda share: 100 * MIB if round(600 * share) in writing_s else 0},
        tables=[[Sampling(9000, 1200.0, 0.0, polling_from_s, 600.0)], *tables],
    )
    return next((finding for finding in judged() if finding.id == "stalled"), None)


@pytest.mark.parametrize(
    ("polling_from_s", "writing_s", "from_s"),
    [(0.0, [], 0), (0.0, [0], 10), (0.0, [0, 20], 30), (200.0, [100, 200], 210)],
)
def test_a_deadlock_begins_after_the_last_output(polling_from_s, writing_s, from_s):
    assert deadlock(polling_from_s, writing_s).span_s == (from_s, 600)


@pytest.mark.parametrize("writing_s", [range(0, 600, 10), range(0, 600, 200), [0, 100], [590]])
def test_ranks_that_go_on_writing_are_not_deadlocked(writing_s):
    assert deadlock(0.0, writing_s) is None
