import math

import pytest

from slurm_profile.collectors.processes.ended_pages import Taken
from slurm_profile.collectors.processes.last_growth import LastGrowth
from slurm_profile.collectors.processes.process import Memory, Stat
from slurm_profile.collectors.processes.tree import Member
from support import MIB


def most_mib(samples, highest_mib):
    """`samples` are a second apart. Each has the size of every process, in MiB by its id."""
    growth, every = LastGrowth(), {}
    stat = Stat._make([0] * len(Stat._fields))._replace(name="app")
    before = {}
    for sizes in samples:
        old_marks = {}
        for pid, size_mib in sizes.items():
            member = every.setdefault(pid, Member(pid, stat))
            if size_mib * MIB > member.memory.peak_bytes:
                old_marks[member] = member.memory.peak_bytes
            member.memory = Memory(anon_bytes=size_mib * MIB, peak_bytes=size_mib * MIB)
        ended = [every[pid] for pid in before if pid not in sizes]
        growth.update(1, old_marks, Taken(ended, set(), None, 0), sum(sizes.values()) * MIB)
        before = sizes
    return growth.most_bytes(0, highest_mib * MIB, grew_unseen=False) / MIB


@pytest.mark.parametrize(
    ("samples", "highest_mib", "expected_mib"),
    [
        pytest.param([{1: 250, 2: 20}, {}], 300, 600, id="both end"),
        pytest.param([{1: 200, 2: 100}, {2: 180}], 300, 480, id="one goes on"),
        pytest.param([{1: 200, 2: 100}, {1: 210, 2: 110}, {}], 300, 600, id="after slowing down"),
        pytest.param([{1: 250}, {}], 300, 300, id="alone, its own peak"),
        pytest.param([{1: 250}, {2: 300}, {}], 300, 300, id="one after the other"),
        pytest.param([{1: 40}, {}], 9000, 120, id="no faster than twice its rate"),
        pytest.param([{1: 250, 2: 99}, {1: 250, 2: 99}, {}], 300, 0, id="no longer growing"),
        pytest.param([{1: 9, 2: 9}, {}], 9000, 0, id="small commands"),
        pytest.param([{1: 250, 2: 20}, {}], math.inf, 1270, id="without the highest mark"),
    ],
)
def test_what_growing_processes_may_have_held_before_they_ended(samples, highest_mib, expected_mib):
    assert most_mib(samples, highest_mib) == expected_mib
