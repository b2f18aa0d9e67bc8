"""CPU time by stack, on samples of a simulated loop whose true shares are known."""

import random

import pytest

from slurm_profile.collectors.stacks.cpu_shares import CpuShares
from slurm_profile.collectors.stacks.sleeps import Sleeps
from slurm_profile.collectors.stacks.waits import RUNNING, ThreadState
from slurm_profile.model.job_profile import Frame

ASLEEP = ThreadState("S", "sleep")
NAP = Frame("nap", "a.py", 1)


def sampled(loop, samples=20_000):
    """`loop` has the name of each millisecond. In `woken`, it waits for a CPU after its `nap`."""
    chance = random.Random(1)
    sleeps = Sleeps()
    shares = CpuShares(sleeps)
    now = used = 0
    for _ in range(samples):
        step = chance.randint(5, 15)
        passed = [loop[(now + n + 1) % len(loop)] for n in range(step)]
        now += step
        name = passed[-1]
        frame = NAP if name == "woken" else Frame(name, "a.py", 1)
        sleeps.add(frame, ASLEEP if name == "nap" else RUNNING)
        busy = sum(each not in ("nap", "woken") for each in passed)
        used += busy
        shares.add(busy / 1000, step / 1000, [] if name == "nap" else [(frame,)])
    return {frames[0].function: 1000 * s / used for frames, s in shares.take(True).items()}


@pytest.mark.parametrize("nap_ms", [0, 3, 10, 50])
def test_the_line_after_a_sleep_gets_as_much_as_the_one_before_it(nap_ms):
    found = sampled(["nap"] * nap_ms + ["after"] * 2 + ["long"] * 6 + ["before"] * 2)
    assert found == pytest.approx({"after": 0.2, "long": 0.6, "before": 0.2}, abs=0.025)
    assert sum(found.values()) == pytest.approx(1, abs=0.001)


def test_a_thread_that_has_only_woken_takes_little_from_the_work():
    assert sampled(["nap"] * 18 + ["woken", "work"])["work"] > 0.9


def test_a_line_that_was_seen_just_before_a_sleep_is_no_sleep():
    sleeps, work = Sleeps(), Frame("work", "a.py", 2)
    for frame, state in [(work, ASLEEP), (NAP, ASLEEP), (NAP, ASLEEP)]:
        sleeps.add(frame, state)
    assert (sleeps.only_sleeps(NAP), sleeps.only_sleeps(work)) == (True, False)
