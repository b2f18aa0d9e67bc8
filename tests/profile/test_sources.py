"""Sources and clocks: a new source takes one file and one declaration."""

import shutil
import sys

import pytest

from slurm_profile.model.profile import CPU, NATIVE, PYTHON_STACKS, WALL
from slurm_profile.query.jobs.merge.profile import merge_profiles
from slurm_profile.store.reader import read_recording
from support import PROGRAMS, load, profjob, shown

pytestmark = pytest.mark.own_core


def with_sleep_source(*command):
    return profjob(PROGRAMS / "sleep_source.py", "-q", "--", *command, program=sys.executable)


def test_a_new_source_of_wall_time_is_stored_and_merged_and_leaves_cpu_shares_alone(built, store):
    pid = int(with_sleep_source("sh", "-c", f"echo $$; {built()} small 1; exec sleep 2").stdout)

    (path,) = store.rglob("*.sqlite")
    stored = read_recording(str(path))
    (asleep,) = [use for use in stored.profile_times if use.function == "sleep" == use.kind]
    assert (asleep.source, asleep.clock, asleep.process) == ("states", WALL, pid)
    assert asleep.seconds == pytest.approx(2, abs=0.5)

    job = load()
    assert asleep._replace(process=None) in job.profile.times
    assert job.profile.shares["program"] > 0.9
    only_cpu = stored._replace(profile_times=[u for u in stored.profile_times if u.clock == CPU])
    without = merge_profiles([only_cpu], job.usage, job.start_time)
    assert without._replace(times=()) == job.profile._replace(times=())


def test_a_job_that_only_sleeps_has_its_wall_time_and_no_cpu_shares():
    with_sleep_source("sleep", "1")
    profile = load().profile
    assert sum(u.seconds for u in profile.times if u.clock == WALL) == pytest.approx(1, abs=0.4)
    assert shown()["time_shares"] is None


def test_a_source_that_fails_costs_one_warning_and_the_others_go_on(built):
    shutil.copy(built(), "broken")
    said = with_sleep_source("./broken", "plain", "1").stderr
    assert said.count("the source has broken") == 1
    assert shown()["time_shares"]["program"] > 0.9
    # The program spends its last quarter of a second in `small`, long after the fault.
    (last,) = [each for each in load().profile.hotspots if each.function == "small"]
    assert last.cpu_s == pytest.approx(0.25, abs=0.06)


def test_each_source_accounts_for_the_cpu_time_once():
    profjob("-q", "--", sys.executable, PROGRAMS / "timed.py", "3", "alone")
    job = load()
    for source in (NATIVE, PYTHON_STACKS):
        rows = [use for use in job.profile.times if use.source == source]
        assert sum(use.seconds for use in rows) == pytest.approx(job.cpu_s, rel=0.2)
    assert "squares" in [use.function for use in job.profile.times]


def with_slow_recorder(ending, script):
    words = [PROGRAMS / "slow_recorder.py", ending, "-q", "--", "sh", "-c", script]
    return profjob(*words, program=sys.executable)


def test_a_scripts_first_command_is_sampled_while_the_recorder_is_still_starting(built):
    with_slow_recorder("slow", f"{built()} small 1; sleep 1")
    assert shown()["time_shares"]["program"] > 0.9
    assert load().profile.hotspots[0].function == "small"


def test_a_recorder_that_fails_to_start_leaves_no_sampling_behind():
    events = "ls -l /proc/$PPID/fd | grep -c perf_event"
    done = with_slow_recorder("broken", f"sleep 0.5; {events}; sleep 1.5; {events}; true")
    before, after = map(int, done.stdout.split())
    assert before > 0
    assert after == 0
    assert done.stderr.count("the recorder is broken") == 1


def test_a_job_whose_own_perf_sizes_its_buffers_is_left_all_locked_memory():
    script = "sleep 0.5; grep -c perf_event /proc/$PPID/maps; true || perf record {} ./app"
    rings = [int(profjob("-q", "--", "sh", "-c", script.format(m)).stdout) for m in ("", "-m256")]
    assert rings[0] > 0
    assert rings[1] == 0
