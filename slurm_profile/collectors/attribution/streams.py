"""Tell a job's file I/O from what it sends through pipes, sockets and devices.

The kernel counts them as one. It does count separately what is written to most disks, and a look
at a process's descriptors shows where the rest goes.
"""

from collections.abc import Mapping
from typing import NamedTuple

from slurm_profile.collectors.processes.descriptors import Descriptor, Look, Transfer
from slurm_profile.text.units import KIB

_GENERATORS = ("/dev/zero", "/dev/random", "/dev/urandom")
_STANDARD_OUTPUT = 1
_STANDARD_ERROR = 2
_MUCH_COPIED_BYTES = 256 * KIB
# Less than this in one look is messages, such as srun's. It does not show where the data goes.
_LEAST_SENT_BYTES = 8 * KIB
# A process that shared its CPU when it was last seen may have run this much faster afterwards.
_MOST_SPEED_UP = 2
# So many commands in a row that name a generator make a loop. It is over once more samples in a row
# than this have seen no command. On a slow disk, many find the shell opening a command's output.
_LEAST_IN_A_LOOP = 3
_MOST_EMPTY_SAMPLES = 2
_MOST_EMPTY_SAMPLES_WITH_NEW_SHELL = 10
# With this many calls to read, those of a program's start make no difference to their mean size.
_LEAST_TELLING_CALLS = 200


class Flow(NamedTuple):
    """Where the bytes of one look went, as far as it shows.

    `sent_bytes` and `received_bytes` may have passed between two processes of the job.
    `generated_bytes` were read from a device that makes them up, such as /dev/zero.
    `children_sent_bytes` may have been sent by ended children. Looks at those may have counted
    some of them already.
    """

    written_bytes: float = 0.0
    to_files_bytes: float = 0.0
    sent_bytes: float = 0.0
    received_bytes: float = 0.0
    generated_bytes: float = 0.0
    children_sent_bytes: float = 0.0


class Seen(NamedTuple):
    """The sums of all looks so far. `passed_bytes` went from one of its processes to another.

    `in_transit_bytes` is how much more the last sample saw sent than received, or less if negative.
    """

    written_bytes: float = 0.0
    to_files_bytes: float = 0.0
    passed_bytes: float = 0.0
    in_transit_bytes: float = 0.0


class Pace(NamedTuple):
    """How fast a process read at its last look, and wrote to other things than disks."""

    read_per_s: float
    streamed_per_s: float
    generated_share: float


class Traces(NamedTuple):
    """What a command does for each byte that it reads from a generator, or 0 if that is unknown."""

    read_calls: float = 0.0
    disk_bytes: float = 0.0


class GeneratorLoop(NamedTuple):
    """How many commands in a row have named a generator, and how many samples since saw none."""

    commands: int = 0
    empty_samples: int = 0

    @property
    def is_running(self) -> bool:
        """Whether the commands between those that samples see are taken to read generators too."""
        return self.commands >= _LEAST_IN_A_LOOP


def own_files(look: Look) -> list[Descriptor]:
    """The files that a process has open for writing, apart from its standard error."""
    return [each for each in look.descriptors if each.writes and _is_data_file(each)]


def names_generator(words: list[str]) -> bool:
    """Whether a command line reads a device that makes its bytes up, such as /dev/zero."""
    return any(word.removeprefix("if=") in _GENERATORS for word in words)


def with_sample(
    loop: GeneratorLoop, new: list[bool], live: list[bool], has_new_shell: bool
) -> GeneratorLoop:
    """Add a sample. The lists say which of its `new` and `live` commands name a generator.

    A new shell may be about to become the next command.
    """
    if not all(live):
        return GeneratorLoop()
    if live:
        return GeneratorLoop(loop.commands + len(new))
    most_samples = _MOST_EMPTY_SAMPLES_WITH_NEW_SHELL if has_new_shell else _MOST_EMPTY_SAMPLES
    if loop.empty_samples >= most_samples:
        return GeneratorLoop()
    return GeneratorLoop(loop.commands, loop.empty_samples + 1)


def is_ending(look: Look) -> bool:
    """Whether a process has closed its output and files, so that they tell nothing of its bytes."""
    return not any(
        each.number == _STANDARD_OUTPUT or not each.is_standard for each in look.descriptors
    )


def reads_no_file(look: Look) -> bool:
    return not look.fleeting and not any(e.reads and _is_data_file(e) for e in look.descriptors)


def streamed_in_all(written_bytes: float, disk_bytes: float, live: list[Transfer]) -> float:
    """What a job has written to other things than disks. `live` has its processes' own writes.

    The kernel counts a disk's bytes during a call, and the call's bytes only at its end. So what a
    process's disk count is ahead by is in no call yet. `cp` can copy a whole file in one call.
    """
    ahead_bytes = sum(max(each.disk_bytes - each.size_bytes, 0) for each in live)
    return written_bytes - disk_bytes + ahead_bytes


def flow_of(look: Look, readers: Mapping[str, set[int]]) -> Flow:
    """`readers` has the ids of the job's processes that read each pipe, by the pipe's name."""
    sends = any(_may_reach_the_job(each, look.pid, readers) for each in look.descriptors)
    if look.has_reaped and not sends:  # Its ended children's bytes passed through other files.
        return Flow()
    files = [each for each in look.descriptors if _is_data_file(each)]
    stepped_bytes = sum(each.step_bytes for each in files if each.writes)
    from_files_bytes = sum(each.step_bytes for each in files if not each.writes)
    written_bytes = look.written.size_bytes
    flow = Flow(written_bytes, to_files_bytes=min(look.written.disk_bytes, written_bytes))
    if sends:
        to_files_bytes = min(stepped_bytes, written_bytes)
        sent_bytes = written_bytes - to_files_bytes
        if sent_bytes < _LEAST_SENT_BYTES:
            flow = Flow(to_files_bytes, to_files_bytes)
        elif look.has_reaped:
            flow = Flow(to_files_bytes, to_files_bytes, children_sent_bytes=sent_bytes)
        else:
            flow = Flow(written_bytes, to_files_bytes, sent_bytes)
    elif own_files(look):
        flow = Flow(written_bytes, to_files_bytes=written_bytes)

    other_bytes = max(look.read.size_bytes - from_files_bytes, 0)
    inputs = [each.name for each in look.descriptors if each.reads]
    if any(name in _GENERATORS for name in inputs):
        return flow._replace(generated_bytes=other_bytes)
    if any(name.startswith(("pipe:", "socket:")) for name in inputs):
        return flow._replace(received_bytes=other_bytes)
    return flow


def with_flows(seen: Seen, flows: list[Flow]) -> Seen:
    """Add the flows of one sample. What nobody received has left the job, or went to files."""
    sent_bytes = sum(flow.sent_bytes for flow in flows)
    received_bytes = sum(flow.received_bytes for flow in flows)
    # Two processes are not read at one instant, so one may be a sample ahead of the other.
    all_sent_bytes = sent_bytes + max(seen.in_transit_bytes, 0)
    all_received_bytes = received_bytes + max(-seen.in_transit_bytes, 0)
    # Ended children's bytes count only as far as they explain what else had no sender.
    of_children_bytes = min(
        sum(flow.children_sent_bytes for flow in flows), max(all_received_bytes - all_sent_bytes, 0)
    )
    all_sent_bytes += of_children_bytes
    ahead_bytes = all_sent_bytes - all_received_bytes
    return Seen(
        seen.written_bytes + sum(flow.written_bytes for flow in flows) + of_children_bytes,
        seen.to_files_bytes + sum(flow.to_files_bytes for flow in flows),
        seen.passed_bytes + min(all_sent_bytes, all_received_bytes),
        in_transit_bytes=min(max(ahead_bytes, -received_bytes), sent_bytes),
    )


def pace_of(look: Look, flow: Flow) -> Pace:
    read_bytes = look.read.size_bytes
    streamed_bytes = max(look.written.size_bytes - look.written.disk_bytes, 0)
    share = flow.generated_bytes / read_bytes if read_bytes else 0.0
    return Pace(read_bytes / look.span_s, streamed_bytes / look.span_s, share)


def traces_of(look: Look) -> Traces:
    """`look` is at a process that has read from a generator."""
    calls = look.read.calls if look.read.calls >= _LEAST_TELLING_CALLS else 0
    # A disk counts whole pages, so small writes can seem larger than they are.
    disk_bytes = min(look.written.disk_bytes, look.written.size_bytes, look.read.size_bytes)
    return Traces(calls / look.read.size_bytes, disk_bytes / look.read.size_bytes)


def generated_by_loop(
    traces: Traces, read_bytes: float, read_calls: float, disk_bytes: float
) -> float:
    """How much of a loop's reads came from generators: no more than has left their `traces`.

    The rest was read from files, by commands between them that were too short to be seen.
    """
    limits = [read_bytes]
    if traces.read_calls:
        limits.append(read_calls / traces.read_calls)
    if traces.disk_bytes:
        limits.append(disk_bytes / traces.disk_bytes)
    return max(min(limits), 0)


def generated_before_ending(
    ended: list[Pace], span_s: float, read_bytes: float, streamed_bytes: float
) -> float:
    """Estimate what processes read from generators between their last look and their end.

    They ran for at most `span_s`, and only as long as it took them to read `read_bytes` and to
    stream `streamed_bytes`, which are the job's amounts that no look has seen.
    """
    ran_s = _MOST_SPEED_UP * span_s
    if read_per_s := sum(pace.read_per_s for pace in ended):
        ran_s = min(ran_s, read_bytes / read_per_s)
    streamed_per_s = sum(pace.streamed_per_s for pace in ended)
    if streamed_per_s > read_per_s / 10:
        ran_s = min(ran_s, streamed_bytes / streamed_per_s)
    return max(ran_s, 0) * sum(pace.generated_share * pace.read_per_s for pace in ended)


def may_copy_files(look: Look, flow: Flow) -> bool:
    """Whether what seems to pass through a process may be files that it copies, as in a pool."""
    new = [each for each in look.descriptors if each.is_new and not each.is_standard]
    opens_files = bool(look.fleeting) or any(map(_is_data_file, new))
    return opens_files and min(flow.sent_bytes, flow.received_bytes) >= _MUCH_COPIED_BYTES


def passed_share(seen: Seen) -> float:
    """How much of what was seen to be written to no file has reached another of its processes."""
    streamed_bytes = seen.written_bytes - seen.to_files_bytes
    return min(seen.passed_bytes / streamed_bytes, 1) if streamed_bytes > 0 else 0


def passed_share_of_all(seen: Seen) -> float:
    """How much of all that was seen to be written has reached another of its processes."""
    return min(seen.passed_bytes / (seen.written_bytes or 1), 1)


def split(
    totals: Mapping[str, float],
    seen: Seen,
    generated_bytes: float,
    has_uncounted_files: bool,
    in_memory_bytes: float = 0,
) -> dict[str, float]:
    """Divide a job's `read_bytes` and `written_bytes` into those of files and the piped rest.

    If it `has_uncounted_files`, the kernel's count of writes to disks lacks some of its files.
    `in_memory_bytes` of them were found in memory, and so did not pass through its pipes.
    """
    read, written = totals["read_bytes"], totals["written_bytes"]
    to_files = min(max(totals.get("disk_written_bytes", 0), seen.to_files_bytes), written)
    passed = min(passed_share(seen) * (written - to_files), read)
    if has_uncounted_files:
        # Files then have their part of the writes that no look has seen, as of those that were.
        unseen_disk_bytes = max(to_files - seen.to_files_bytes, 0)
        passed = min(passed, passed_share_of_all(seen) * (written - unseen_disk_bytes))
        unexplained_bytes = written - totals.get("disk_written_bytes", 0) - in_memory_bytes
        passed = min(passed, max(unexplained_bytes, 0))
        to_files = written - passed
    piped_read = min(passed + generated_bytes, max(read - totals.get("disk_read_bytes", 0), 0))
    return {
        "read_bytes": read - piped_read,
        "piped_read_bytes": piped_read,
        "written_bytes": to_files,
        "piped_written_bytes": written - to_files,
    }


def _is_data_file(descriptor: Descriptor) -> bool:
    return descriptor.mount is not None and descriptor.number != _STANDARD_ERROR


def _may_reach_the_job(descriptor: Descriptor, pid: int, readers: Mapping[str, set[int]]) -> bool:
    """Whether another of the job's processes may read what is written to the descriptor."""
    if not descriptor.writes:
        return False
    if descriptor.name.startswith("pipe:"):
        return bool(readers.get(descriptor.name, set()) - {pid})
    return descriptor.name.startswith("socket:") and not descriptor.is_standard
