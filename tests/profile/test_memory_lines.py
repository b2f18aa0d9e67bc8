"""The lines that gained a job's memory."""

import contextlib
import random
import signal
import subprocess
import sys

import pytest

from slurm_profile.collectors.stacks.memory import heap
from slurm_profile.collectors.stacks.memory.close_looks import Sample
from slurm_profile.collectors.stacks.memory.keepers import (
    extends_itself,
    keeps_a_copy,
    keeps_something,
)
from slurm_profile.collectors.stacks.memory.lines import MemoryLines
from slurm_profile.collectors.stacks.symbols import Unreadable
from slurm_profile.model.job_profile import Frame
from support import MIB, PROFJOB, load, profjob, shown, wait_for

LEAK = """import numpy as np
random, kept = np.random.default_rng(1), []
for _ in range(100):
    table = random.random(400_000)
    for _ in range(6): np.sort(table * 2)
    kept.append(table.copy())
"""
SPIKE = """import os, numpy as np
first = np.random.default_rng(1).random(12_000_000)
del first
small = np.random.default_rng(1).random(3_000_000)
large = np.random.default_rng(1).random(50_000_000)
"""
# The first block raises the size from which malloc maps a block by itself.
TRIMMING = """import sys
bytearray(12 << 20)
print(flush=True)
sys.stdin.readline()
while True:
    blocks = [bytearray(10 << 20) for _ in range(3)]
    del blocks
"""


@pytest.mark.alone
def test_memory_that_malloc_is_giving_back_is_not_taken_off_twice():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", TRIMMING], **pipes) as process:
        process.stdout.readline()
        least_bytes = heap.resident_bytes(process.pid) - 2 * MIB
        process.stdin.close()
        levels = []
        with open(f"/proc/{process.pid}/mem", "rb") as memory:
            malloc_at = heap.find_malloc(process.pid, memory.fileno())
            while len(levels) < 20_000:
                with contextlib.suppress(Unreadable):
                    resident_bytes = heap.resident_bytes(process.pid)
                    levels.append(resident_bytes - heap.free_bytes(memory.fileno(), malloc_at))
        process.kill()
    assert sum(level < least_bytes for level in levels) < len(levels) / 100


@pytest.mark.own_core
def test_what_a_librarys_thread_gains_is_at_the_line_that_waits_for_it(home):
    (home / "wait.py").write_text(
        "import numpy, time, concurrent.futures as futures\n"
        "pool = futures.ThreadPoolExecutor(1)\n"
        "pool.submit(time.sleep, 0.5).result()\n"
        "kept = pool.submit(numpy.random.default_rng(1).random, 50_000_000).result()\n"
    )
    profjob("-q", "--", sys.executable, "wait.py")
    assert shown()["memory_hotspots"][0]["line"] == 4


@pytest.mark.alone
def test_a_leak_is_at_the_line_that_keeps_and_not_at_those_that_touch_new_pages(home):
    (home / "leak.py").write_text(LEAK)
    profjob("-q", "--", sys.executable, "leak.py")
    first = shown()["memory_hotspots"][0]
    assert (first["file"], first["line"]) == (str(home / "leak.py"), 6)
    assert first["bytes"] == pytest.approx(320e6, rel=0.25)


@pytest.mark.own_core
def test_the_lines_of_the_peak_survive_a_kill_of_the_program(home):
    (home / "spike.py").write_text(f"{SPIKE}os.kill(os.getpid(), 9)")
    profjob("-q", "--", sys.executable, "spike.py", status=-signal.SIGKILL, program=PROFJOB)
    lines = {each["line"]: each["bytes"] for each in shown()["memory_hotspots"]}
    assert lines[5] == pytest.approx(400e6, rel=0.2)
    assert 2 not in lines


@pytest.mark.own_core
def test_the_lines_survive_a_kill_of_the_recorder_too(home, store):
    (home / "spike.py").write_text(f"{SPIKE}input()")
    command = [PROFJOB, "-q", "--", sys.executable, "spike.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as wrapper:
        wait_for(lambda: list(store.rglob("*.sqlite")) and load().memory_lines)
        wrapper.kill()
    assert shown()["memory_hotspots"][0]["line"] in (2, 5)


def lines_of(*steps):
    """Each step is a line, and the MiB that are held in its samples, which are 10 ms apart."""
    lines, clock_s = MemoryLines(0), 0
    for line, *sizes in steps:
        for size in sizes:
            clock_s += 0.01
            lines.add(1, Sample(clock_s, Frame("f", "a.py", line), size * MIB))
    return {each.line: round(each.mem_bytes / MIB) for each in lines.lines()}


def test_what_is_freed_before_the_peak_does_not_count_even_from_below():
    made = [(1, 0, 100, 200, 300), (2, 300, 320, 340, 360), (3, 360, 200, 60, 60)]
    assert lines_of(*made, (4, 60, 260, 460, 660), (5, 660, 0)) == {4: 600, 2: 60}


def test_what_a_line_gains_just_after_a_release_is_not_left_with_the_line_that_released():
    assert lines_of((2, 0, 30, 60, 90), (4, 24), (5, 24, 224, 424)) == {5: 400}


def test_a_line_keeps_nothing_that_the_next_may_have_gained_before_a_late_sample():
    lines = MemoryLines(0)
    steps = [(0, 2, 0), (10, 2, 30), (20, 2, 60), (30, 2, 90), (52, 5, 55)]
    steps += [(52 + 10 * n, 5, 55 + 30 * n) for n in range(1, 9)]
    for clock_ms, line, size in steps:
        lines.add(1, Sample(clock_ms / 1000, Frame("f", "a.py", line), size * MIB))
    assert [each.line for each in lines.lines()] == [5]


def test_no_line_is_given_for_a_jump_between_two_lines_or_for_unconfirmed_slow_growth():
    assert lines_of((1, 0, 0), (2, 500, 500)) == {}
    assert lines_of((1, *(n / 10 for n in range(3000)))) == {}


def lines_after_a_look(*steps, texts=()):
    """A loop gains 400 MiB, seemingly at line 9. A close look at it then sees these steps.

    `texts` has some lines' text, by their number.
    """
    lines, look = MemoryLines(0), []
    for number in range(41):
        lines.add(1, Sample(0.1 * number, Frame("f", "a.py", 9), 10 * number * MIB))
    for line, size in steps:
        for _ in range(100):
            look.append(Sample(5 + 0.0003 * len(look), Frame("f", "a.py", line), size * MIB))
    lines.add_close_look(look, {Frame("f", "a.py", n): text for n, text in texts}, 100 * MIB)
    return {each.line: round(each.mem_bytes / MIB) for each in lines.lines()}


def test_a_line_that_gains_in_only_some_turns_is_named_if_a_look_sees_one_and_else_none_is():
    assert lines_after_a_look((9, 400), (9, 400), (8, 408), (9, 408), (9, 408)) == {8: 400}
    assert lines_after_a_look((9, 400), (5, 400), (9, 401), (5, 401), (9, 401)) == {}


@pytest.mark.parametrize(("is_seen", "named"), [(True, {8: 400}), (False, {})])
def test_a_line_that_only_sleeps_gains_nothing(is_seen, named):
    """Line 8 gains fast, and line 9 sleeps. A close look may see line 8, just before it gains."""
    lines, look = MemoryLines(0), []
    work, nap = Frame("f", "a.py", 8), Frame("f", "a.py", 9)
    for number in range(41):
        lines.add(1, Sample(0.1 * number, nap, 10 * number * MIB, is_at_sleep=True))
    for number in range(900):
        is_at_sleep = number % 30 < 29 or not is_seen
        size_bytes = (400 + number // 30) * MIB
        place = nap if is_at_sleep else work
        look.append(Sample(5 + 0.0003 * number, place, size_bytes, is_at_sleep))
    lines.add_close_look(look, {}, 100 * MIB)
    assert {each.line: round(each.mem_bytes / MIB) for each in lines.lines()} == named


@pytest.mark.parametrize(("text", "named"), [("kept.append(a)", {}), ("pass", {5: 400})])
def test_amid_churn_the_line_after_a_brief_keeper_is_not_named_for_it(text, named):
    turns = [[(5, size), (6, size + 40), (6, size)] for size in range(404, 440, 4)]
    steps = [step for turn in turns for step in turn]
    assert lines_after_a_look(*steps, (9, 436), (6, 436), (9, 436), texts=[(7, text)]) == named


@pytest.mark.parametrize(
    ("text", "seen_in", "named"),
    [
        ("kept.append(a.copy())", 4, {7: 400}),
        ("kept.append(a.copy())", 1, {9: 400}),
        ("kept.append(score(a))", 4, {}),
        ("losses.append(a.mean())", 20, {9: 400}),
    ],
)
def test_a_line_that_is_never_seen_to_gain_is_named_only_for_a_copy_that_takes_a_while(
    text, seen_in, named
):
    steps = []
    for turn in range(20):
        size = 404 + 4 * turn
        steps += [(9, size), (5, size + 4), (7 if turn < seen_in else 5, size)]
    assert lines_after_a_look(*steps, texts=[(7, text)]) == named


@pytest.mark.parametrize(("text", "named"), [("history[n] = a + 1", {}), ("b = a + 1", {9: 400})])
def test_a_keeper_with_temporaries_is_named_only_if_no_other_may_have_refilled_them(text, named):
    turns = [
        [(9, size + 8), (9, size), (9, size + 4), (6, size + 4)] for size in range(404, 480, 4)
    ]
    texts = [(6, text), (9, "rows.append([n, np.median(a)])")]
    assert lines_after_a_look(*(step for turn in turns for step in turn), texts=texts) == named


@pytest.mark.parametrize(("whole_mib", "named"), [(200, {9: 400}), (1, {8: 400})])
def test_a_line_that_rebuilds_a_large_table_in_each_turn_has_the_loops_gain(whole_mib, named):
    steps = []
    for size in range(404, 440, 4):
        steps += [(8, size), (9, size + whole_mib), (9, size)]
    texts = [(8, "sums.append(part.median())"), (9, "table = pd.concat([table, part])")]
    assert lines_after_a_look(*steps, texts=texts) == named


def test_a_loop_too_fast_to_follow_may_gain_by_single_numbers():
    lines = MemoryLines(0)
    reads, stores = Frame("f", "a.py", 1), Frame("f", "a.py", 2)
    look = [Sample(0.0003 * n, stores if n % 2 else reads, n * MIB // 10) for n in range(1000)]
    for sample in look:
        lines.add(1, sample)
    lines.add_close_look(look, {reads: "text = read()", stores: "values.append(float(text))"}, MIB)
    assert [each.line for each in lines.lines()] == [2]


def test_only_a_line_that_joins_more_to_its_own_target_extends_itself():
    assert extends_itself("self.seen = torch.cat((self.seen, batch))")
    assert extends_itself("rows = np.append(rows, row)")
    assert not extends_itself("row = np.concatenate([rows, more])")


@pytest.mark.parametrize(
    ("text", "keeps", "copies"),
    [
        ("kept.append(y.detach().cpu().numpy())", True, True),
        ("kept.append(table * 2)", True, True),
        ("cache[key] = copy.deepcopy(state)", True, True),
        ("out[n] = a * b", True, False),
        ("scores.append(model.score(x, y))", True, False),
        ("rows.append(table.mean(axis=0))", True, False),
        ("rows.append((len(a), a.copy()))", True, False),
        ("losses.append(loss.item())  # for the plot", False, False),
        ("losses.append(float(table[0]))", False, False),
        ("sizes[key] = len(table)", False, False),
        ("same = a[0] == b.copy()", False, False),
    ],
)
def test_what_a_line_keeps_is_read_from_its_text(text, keeps, copies):
    assert keeps_something(text) == keeps
    assert (keeps and keeps_a_copy(text)) == copies


def test_the_lines_never_have_more_than_was_held():
    chance = random.Random(1)
    for _ in range(40):
        steps = [
            (chance.randrange(1, 400), *sorted(chance.choices(range(4000), k=3)))
            for _ in range(chance.randrange(1, 300))
        ]
        assert sum(lines_of((1, 0), *steps).values()) <= 4000 + 12
