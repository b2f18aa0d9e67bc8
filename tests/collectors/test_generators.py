"""Reads of commands that no sample saw are in doubt next to a command that reads a device."""

import pytest

from slurm_profile.collectors.attribution.commands import Amounts
from slurm_profile.collectors.processes.generators import Generators
from slurm_profile.collectors.processes.short_commands import ShortCommands

WORDS = {"dd": ["dd", "if=/dev/zero"], "cp": ["cp", "x", "y"], "ending": []}


@pytest.mark.parametrize(
    ("samples", "doubted_bytes"),
    [
        ("- - dd", [0, 0, 30]),
        ("- ending - dd", [0, 0, 0, 40]),
        ("- cp - dd", [0, 0, 0, 20]),
        ("- - cp", [0, 0, 0]),
        ("dd - - - - - dd", [10, 10, 10, 10, 0, 0, 30]),
    ],
)
def test_unseen_reads_are_judged_by_the_next_command_that_is_seen(samples, doubted_bytes):
    generators, found = Generators(), []
    for name in samples.split():
        live = [] if name == "-" else [generators.named_by(name, WORDS[name])]
        generators.add_sample(live, live, False, has_known_command=generators.knows(name))
        found.append(generators.doubted_bytes(10))
    assert found == doubted_bytes


def test_a_row_of_short_commands_gives_reads_back_and_keeps_its_writes():
    short = ShortCommands()
    short.add(Amounts(cpu_s=0.1, read_bytes=50, written_bytes=70), 0.1, 0, 0, has_io=True)
    short.add(Amounts(cpu_s=0.02, read_bytes=10), 0.2, 0, 0, has_io=True)
    assert short.take_reads(30) == 30
    assert (short.row.read_bytes, short.row.io_is_lower_bound) == (30, 1)
    assert (short.row.written_bytes, short.row.written_is_lower_bound) == (70, False)
    assert short.take_reads(100) == 30
    assert short.unlisted.read_bytes == 0
