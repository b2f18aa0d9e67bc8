"""Attribution, on traces of real jobs that tests/programs/record_trace.py has recorded."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_profile.collectors.attribution import files, streams
from slurm_profile.collectors.attribution.commands import (
    NOTHING,
    Amounts,
    Ended,
    Remainder,
    attribute,
    lacks_bytes,
    with_disk_ahead,
    written_to_files,
)
from slurm_profile.collectors.processes.descriptors import Descriptor, Look, Transfer
from support import ROOT

# The size of `big`, and of what `head` reads from /dev/urandom.
BIG_BYTES = 20_000_000
# What the archive in the trace `tar` holds, by `tar -tv`.
TAR_FILES, TAR_BYTES = 9452, 135_683_637


def entries(trace, kind):
    lines = (ROOT / f"tests/fixtures/traces/{trace}.jsonl").read_text().splitlines()
    return [entry[kind] for entry in map(json.loads, lines) if kind in entry]


def remainder_of(trace, label):
    """The remainder of the sample that found that command ended."""
    for amounts, ended, *evidence in entries(trace, "remainder"):
        if any(each[0] == label for each in ended):
            return Remainder(Amounts(*amounts), [Ended(*each) for each in ended], *evidence)
    raise LookupError(label)


def samples_of(trace):
    def look(pid, span_s, read, written, has_reaped, descriptors, fleeting):
        opened = [Descriptor(*each) for each in descriptors]
        transfers = Transfer(*read), Transfer(*written)
        return Look(pid, span_s, *transfers, has_reaped, opened, fleeting and Descriptor(*fleeting))

    return [[look(*each) for each in looks] for looks in entries(trace, "looks")]


def commands_looks(samples):
    """Without those at the shell, whose counts repeat its ended children's."""
    return [look for looks in samples for look in looks if not look.has_reaped]


def written_in_looks(trace):
    return sum(look.written.size_bytes for look in commands_looks(samples_of(trace)))


def test_a_command_that_ends_alone_gets_all_of_its_last_use():
    """gzip <big >x; sleep 0.2"""
    found = attribute(remainder_of("one_alone", "gzip"))
    written_bytes = written_in_looks("one_alone") + found.given[0].written_bytes
    assert written_bytes == pytest.approx(BIG_BYTES, rel=0.001)
    assert (found.disputed, found.unseen) == (NOTHING, NOTHING)


def test_the_bytes_of_an_unseen_copy_do_not_go_to_the_command_before_it():
    """gzip <big >x; cp small y; sleep 0.2. No sample saw `cp`, which copied 500,000 bytes."""
    remainder = remainder_of("one_then_unseen", "gzip")
    found = attribute(remainder)
    assert found.given == [Amounts(cpu_s=remainder.amounts.cpu_s)]
    seen_bytes = written_in_looks("one_then_unseen")
    assert seen_bytes + found.disputed.written_bytes == pytest.approx(
        BIG_BYTES + 500_000, rel=0.001
    )
    assert lacks_bytes(Amounts(written_bytes=seen_bytes), found.disputed)


def test_the_last_use_of_stages_that_end_together_is_not_divided_by_guesswork():
    """head -c 20000000 /dev/urandom | gzip >x; cp small y; sleep 0.2"""
    remainder = remainder_of("pipeline", "head")
    found = attribute(remainder)
    assert [each.label for each in remainder.ended] == ["head", "gzip"]
    assert (found.given, found.disputed) == ([NOTHING, NOTHING], remainder.amounts)


def test_copies_of_one_command_that_end_together_get_all_of_their_last_use():
    """head -c 20000000 /dev/urandom | gzip -1 | gzip -1 >x"""
    remainder = remainder_of("side_by_side", "gzip")
    first, second = attribute(remainder).given
    assert first.plus(second) == pytest.approx(remainder.amounts)


AMOUNTS = st.builds(Amounts, *[st.floats(0, 1e9)] * 4)
ENDED = st.builds(Ended, st.sampled_from("ab"), st.floats(0, 9), st.floats(0.03, 9), st.booleans())


@given(st.builds(Remainder, AMOUNTS, st.lists(ENDED, max_size=3), st.booleans(), st.booleans()))
def test_no_use_is_lost_or_counted_twice_and_no_command_gets_more_than_it_can_have(remainder):
    found = attribute(remainder)
    parts = [*found.given, found.unseen, found.disputed]
    assert list(map(sum, zip(*parts, strict=True))) == pytest.approx(remainder.amounts, abs=1e-5)
    for command, own in zip(remainder.ended, found.given, strict=True):
        assert own.cpu_s <= command.most_cpu_s + 1e-9


def test_a_pipeline_from_a_device_reads_no_file():
    """The looks at `head -c 20000000 /dev/urandom | gzip >x`."""
    samples = samples_of("pipeline")
    gzip = next(look for look in samples[0] if streams.own_files(look))
    readers = {gzip.descriptors[0].name: {gzip.pid}}
    seen, generated_bytes, totals = streams.Seen(), 0, {}
    for looks in samples:
        flows = [streams.flow_of(look, readers) for look in looks]
        seen = streams.with_flows(seen, flows)
        generated_bytes += sum(flow.generated_bytes for flow in flows)
    every = commands_looks(samples)
    totals["written_bytes"] = sum(look.written.size_bytes for look in every)
    totals["disk_written_bytes"] = sum(look.written.disk_bytes for look in every)
    # A later command, which no look has seen, reads a file.
    totals["read_bytes"] = sum(look.read.size_bytes for look in every) + BIG_BYTES
    found = streams.split(totals, seen, generated_bytes, has_uncounted_files=False)
    assert found["read_bytes"] == pytest.approx(BIG_BYTES, rel=0.05)
    assert found["written_bytes"] == pytest.approx(totals["disk_written_bytes"], rel=0.01)


def test_what_a_loop_sends_through_a_pipeline_is_read_from_files_only_once():
    """for i in 1 2 3 4 5 6; do cat ten_mb; done | gzip | wc -c"""
    seen, readers = streams.Seen(), {}
    for looks in samples_of("loop"):
        for look in looks:
            for descriptor in look.descriptors:
                if descriptor.reads:
                    readers.setdefault(descriptor.name, set()).add(look.pid)
        seen = streams.with_flows(seen, [streams.flow_of(look, readers) for look in looks])
    totals = {"read_bytes": 180e6, "written_bytes": 120e6}
    found = streams.split(totals, seen, 0, has_uncounted_files=False)
    assert found["read_bytes"] == pytest.approx(60e6, rel=0.02)


def test_sruns_own_messages_do_not_make_a_pipeline_of_an_unseen_command():
    """srun sh -c 'cat big >/dev/null; sleep 2', where the only look is at srun."""
    socket = Descriptor(3, "socket:[7]", True, True, 0, None)
    srun = Look(9, 0.3, Transfer(27124, 66, 0), Transfer(1078, 9, 0), False, [socket])
    seen = streams.with_flows(streams.Seen(), [streams.flow_of(srun, {})])
    totals = {"read_bytes": 400e6, "written_bytes": 400e6}
    found = streams.split(totals, seen, 0, has_uncounted_files=False)
    assert (found["read_bytes"], found["written_bytes"]) == (400e6, 0)


def test_the_unseen_end_of_a_pipeline_that_writes_to_memory_has_files_too():
    """cat big | split -b 8M - /dev/shm/part. Looks saw three quarters of it."""
    seen = streams.Seen(written_bytes=600e6, to_files_bytes=300e6, passed_bytes=300e6)
    totals = {"read_bytes": 800e6, "written_bytes": 800e6}
    found = streams.split(totals, seen, 0, has_uncounted_files=True)
    assert (found["read_bytes"], found["written_bytes"]) == (400e6, 400e6)


def test_only_what_is_known_to_reach_files_is_written_unless_the_kernel_does_not_count_them():
    used = Amounts(written_bytes=1e9, disk_written_bytes=4096)
    assert written_to_files(used, 0, has_uncounted_files=False) == 4096
    assert written_to_files(used, 1e6, has_uncounted_files=False) == 1e6
    assert written_to_files(used, 0, has_uncounted_files=True) == 1e9


def test_a_copy_that_was_seen_in_the_middle_of_its_one_call_loses_no_bytes():
    seen = Amounts(disk_written_bytes=21e6)
    rest = with_disk_ahead(Amounts(written_bytes=30e6, disk_written_bytes=9e6), [seen])
    assert written_to_files(rest, 0, has_uncounted_files=False) == 30e6


def test_the_end_of_a_generator_is_bounded_by_what_its_pipeline_streamed():
    head, gzip = streams.Pace(1000, 1000, 1), streams.Pace(1000, 0, 0)
    assert streams.generated_before_ending([head, gzip], 8, 1e9, streamed_bytes=500) == 500


@pytest.mark.parametrize(
    ("block_bytes", "to_disk", "copies", "generated_share"),
    [
        (8192, True, False, 1),
        (8192, False, False, 1.06),
        (8192, True, True, 1.06),
        (2**20, True, False, 1),
        (2**20, True, True, 2),  # The copy leaves the same traces as the generator's reader.
    ],
)
def test_a_loop_has_generated_only_what_left_traces(block_bytes, to_disk, copies, generated_share):
    """One command reads a generator in blocks, and the next reads as much of a file in 128 KiB."""
    calls = BIG_BYTES / block_bytes
    disk_bytes = BIG_BYTES if to_disk else 0
    read, written = Transfer(BIG_BYTES, calls, 0), Transfer(BIG_BYTES, calls, disk_bytes)
    traces = streams.traces_of(Look(1, 0.1, read, written, False, []))
    if copies:
        disk_bytes += BIG_BYTES
    found = streams.generated_by_loop(traces, 2 * BIG_BYTES, calls + BIG_BYTES / 2**17, disk_bytes)
    assert found == pytest.approx(generated_share * BIG_BYTES, rel=0.01)


def test_a_copy_in_one_call_does_not_hide_what_a_pipeline_streamed():
    """`cp` has put 5 MB on the disk, and its call has not returned yet."""
    shell, copy = Transfer(60e6, 900, 30e6), Transfer(0, 0, 5e6)
    assert streams.streamed_in_all(60e6, 35e6, [shell, copy]) == 30e6


def test_a_look_at_a_process_that_has_closed_its_output_and_files_is_left_out():
    looks = samples_of("pipeline")[0]
    assert not any(map(streams.is_ending, looks))
    for look in looks:
        left = [each for each in look.descriptors if each.number in (0, 2)]
        assert streams.is_ending(look._replace(descriptors=left))


@pytest.mark.parametrize(
    ("samples", "is_running"),
    [
        ("dd dd dd", True),
        ("dd - dd - - dd", True),
        ("dd dd", False),
        ("dd dd cp dd", False),
        ("dd dd dd - - -", False),
        ("dd dd dd sh sh sh sh dd", True),
        ("dd dd dd sh sh cp", False),
        ("dd dd dd" + " sh" * 11, False),
    ],
)
def test_commands_in_a_row_that_name_a_generator_are_a_loop(samples, is_running):
    commands = {"dd": [["dd", "if=/dev/zero", "of=x"]], "cp": [["cp", "x", "y"]], "-": [], "sh": []}
    loop = streams.GeneratorLoop()
    for name in samples.split():
        seen = [streams.names_generator(words) for words in commands[name]]
        loop = streams.with_sample(loop, new=seen, live=seen, has_new_shell=name == "sh")
    assert loop.is_running == is_running


def test_the_files_that_tar_extracts_have_a_close_lower_bound():
    """tar -xf in.tar -C o"""
    history, count, written_bytes = files.NO_HISTORY, 0, 0
    for (look,) in samples_of("tar"):
        found, history = files.attribute(look, history, [])
        count += sum(moved.small_files for moved in found)
        written_bytes += sum(moved.size_bytes for moved in found if moved.is_written)
    assert 0.6 * TAR_FILES < count <= TAR_FILES
    assert 0.9 * TAR_BYTES < written_bytes <= TAR_BYTES
