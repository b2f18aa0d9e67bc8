import pytest

from slurm_profile.record.wrapper.ending import Ending, name_ending
from slurm_profile.slurm.environment import Request


@pytest.mark.parametrize(
    ("statuses", "by_slurm", "end_time", "kills", "node_kills", "expected"),
    [
        ([0, 0], False, 150, None, 0, ("COMPLETED", 0, None)),
        ([0, 3 << 8], False, 150, None, 0, ("FAILED", 3, None)),
        ([15], True, 150, None, 0, ("CANCELLED", 143, 15)),
        ([0], True, 210, None, 0, ("TIMEOUT", 0, None)),
        ([9], False, 150, 1, 1, ("OUT_OF_MEMORY", 137, 9)),
        ([137 << 8], False, 150, None, 1, ("OUT_OF_MEMORY", 137, None)),
        ([9], False, 150, 0, 1, ("FAILED", 137, 9)),
        ([1 << 8], False, 150, None, 1, ("FAILED", 1, None)),
    ],
)
def test_the_state_is_named_from_the_evidence(
    statuses, by_slurm, end_time, kills, node_kills, expected
):
    request = Request(start_time=100, time_limit_s=100)
    assert (
        name_ending(Ending(statuses, by_slurm, 1), request, end_time, kills, node_kills) == expected
    )
