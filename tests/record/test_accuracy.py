import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from slurm_profile.collectors.processes.tree import Member
from slurm_profile.collectors.processes.unwaited import FamilyClock
from support import MIB, PROFJOB, PROGRAMS, profjob, python, shown

TOLERANCE = {"cpu_s": 0.03, "mem_peak_bytes": 0.10, "written_bytes": 0.05, "read_bytes": 0.05}


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("one_busy_process", []),
        ("many_short_children", []),
        ("an_orphan", []),
        ("an_orphan", ["--interval", "60"]),
        ("a_child_nobody_waits_for", []),
        ("forks_that_share_memory", []),
        ("workers_on_shared_memory", []),
        ("workers_on_shared_memory", ["--interval", "0.01"]),
        ("a_large_process_that_runs_commands", ["--interval", "0.01"]),
        ("a_spike_between_samples", ["--interval", "60"]),
        ("workers_with_their_own_memory", []),
        ("a_mapped_file", []),
        ("workers_that_copy_what_they_share", []),
        ("a_spike_beside_a_mapped_file", ["--interval", "1"]),
        # Beside it, another job's writes to /dev/null can't be told from writes to its file.
        pytest.param("a_file_in_memory", [], marks=pytest.mark.alone),
        ("a_file_in_memory_without_a_name", []),
        ("a_pipeline", []),
        ("a_short_writer_and_reader", ["--interval", "60"]),
    ],
)
@pytest.mark.own_core
def test_figures_match_the_known_use(case, options):
    done = profjob(*options, "--", sys.executable, PROGRAMS / "known_use.py", case)
    job = shown()
    for key, truth in json.loads(done.stdout).items():
        # The clock that finds such children also runs while a virtual machine's host has the CPU.
        tolerance = 0.1 if "nobody_waits" in case else TOLERANCE[key]
        assert job[key] == pytest.approx(truth, rel=tolerance)


@pytest.mark.alone
def test_a_pipelines_bytes_do_not_make_another_jobs_file_in_memory_its_own(home):
    (home / "input").write_bytes(os.urandom(30 * MIB))
    neighbour = [sys.executable, PROGRAMS / "known_use.py", "a_file_in_memory"]
    with subprocess.Popen(neighbour, stdout=subprocess.DEVNULL):
        profjob("--", "sh", "-c", "base64 input | tr a-z A-Z | gzip -1 | cat >output")
    job = shown()
    assert job["mem_peak_bytes"] < 16 * MIB
    assert job["written_bytes"] == pytest.approx(os.path.getsize("output"), rel=0.05)


@pytest.mark.alone
def test_writes_to_dev_null_do_not_make_another_jobs_file_in_memory_its_own():
    neighbour = [sys.executable, PROGRAMS / "known_use.py", "a_file_in_memory"]
    with subprocess.Popen(neighbour, stdout=subprocess.DEVNULL):
        profjob("--", "sh", "-c", "timeout 1.5 yes >/dev/null", status=124)
    job = shown()
    assert job["mem_peak_bytes"] < 16 * MIB
    assert job["written_bytes"] < MIB


COPY_IN_A_POOL = """import glob, multiprocessing, shutil, sys
with multiprocessing.get_context("fork").Pool(2) as pool:
    pool.starmap(shutil.copy, [(name, sys.argv[1]) for name in glob.glob("small/*")])"""


@pytest.mark.alone
@pytest.mark.parametrize(
    "script",
    ["tar cf - small | tar xf - -C $0", f"{sys.executable} -c '{COPY_IN_A_POOL}' $0"],
    ids=["tar", "pool"],
)
def test_small_files_that_a_job_with_pipes_puts_in_memory_are_its_memory_and_its_writes(script):
    os.mkdir("small")
    for number in range(4800):
        Path(f"small/{number}").write_bytes(bytes(64 << 10))
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        profjob("--", "sh", "-c", f"{script}; sleep 0.5", folder)
    job = shown()
    assert job["mem_peak_bytes"] == pytest.approx(300 * MIB, rel=0.1)
    assert job["written_bytes"] == pytest.approx(300 * MIB, rel=0.1)


@pytest.mark.own_core
def test_short_children_that_nobody_waits_for_are_counted_or_the_time_is_unknown():
    done = profjob(
        "--", sys.executable, PROGRAMS / "known_use.py", "short_children_nobody_waits_for"
    )
    job, truth = shown(), json.loads(done.stdout)["cpu_s"]
    try:
        FamilyClock([Member(os.getpid(), None)]).close()
    except OSError:
        assert (job["cpu_s"], "did not wait" in job["notes"][0]) == (None, True)
    else:
        assert job["cpu_s"] == pytest.approx(truth, rel=0.15)


@pytest.mark.alone  # Workers that must share one core have no common peak.
def test_a_peak_that_may_be_too_low_is_named_and_no_memory_is_advised():
    """Each process waits at its peak for the other's, so that they do hold 600 MiB together."""
    spike = """python3 -c 'import os; a = b"x" * (300 << 20); os.write(3, b"x"); os.read(4, 1)'"""
    spikes = f"{spike} 3<>a 4<>b & {spike} 3<>b 4<>a & wait"
    profjob("--interval", "60", "--", "sh", "-c", f"mkfifo a b; sleep 0.3; {spikes}")
    job = shown()
    if job["mem_peak_bytes"] < 480 << 20:  # Or a sample has caught both near their peaks.
        assert job["mem_peak_may_be_low"]
        assert "--mem" not in (job["suggested_sbatch"] or "")
        assert "at least" in profjob("show", "last").stdout


@pytest.mark.alone
def test_spikes_that_overlap_by_chance_are_covered_by_the_peak_or_it_may_be_low():
    spikes = f"for n in 1 2; do python3 {PROGRAMS}/spike.py & done; wait"
    done = profjob("--interval", "60", "--", "sh", "-c", f"sleep 0.3; {spikes}")
    job, true_bytes = shown(), max(map(int, done.stdout.split()))
    assert job["mem_peak_may_be_low"] or true_bytes <= 1.15 * job["mem_peak_bytes"] + 32 * MIB


@pytest.mark.parametrize("pages", ["small", "huge"])
@pytest.mark.parametrize("then_s", [0, 0.3])
@pytest.mark.alone
def test_a_pool_that_lives_between_two_samples_is_covered_by_the_peak_or_it_may_be_low(
    pages, then_s
):
    """On one core, as a job of one CPU has it."""
    pool = ["taskset", "-c", str(min(os.sched_getaffinity(0))), sys.executable]
    profjob("--interval", "60", "--", *pool, PROGRAMS / "pool.py", pages, str(then_s))
    job = shown()
    assert job["mem_peak_may_be_low"] or job["mem_peak_bytes"] > 340 * MIB


@pytest.mark.parametrize(
    "script",
    [
        "for n in $(seq 60); do $0 -c 'b\"x\" * (50 << 20)'; done",
        "sleep 0.3; $0 -c 'b\"x\" * (300 << 20)'; sleep 0.3",
        "exec $0 -c 'for n in range(30): len(b\"x\" * (60 << 20))'",
    ],
)
@pytest.mark.own_core
def test_memory_that_is_taken_and_freed_in_turn_leaves_the_peak_certain(script):
    profjob("--", "sh", "-c", script, sys.executable)
    assert not shown()["mem_peak_may_be_low"]


@pytest.mark.own_core
def test_the_recorders_own_use_is_left_out():
    profjob("--interval", "0.01", "--", "sleep", "1.5")
    job = shown()
    assert job["samples"] > 30
    assert job["cpu_s"] < 0.03
    assert job["written_bytes"] == 0
    assert job["read_bytes"] < 50_000
    assert job["mem_peak_bytes"] < 4 * MIB


@pytest.mark.own_core
def test_what_a_shell_did_before_it_became_the_wrapper_is_left_out():
    script = 'head -c 50M /dev/zero > file; exec "$0" -q -- true'
    subprocess.run(["sh", "-c", script, PROFJOB], check=True)
    assert shown()["written_bytes"] == 0


@pytest.mark.own_core
def test_a_short_job_has_a_curve_whose_samples_add_up():
    import slurm_profile

    profjob("--", *python("import time\nwhile time.process_time() < 1: pass"))
    job, frame = slurm_profile.load_job(), slurm_profile.samples()
    assert len(frame) >= 5
    assert (frame.cpu_user_s + frame.cpu_system_s).sum() == pytest.approx(job.cpu_s)
    assert frame.dt_s.sum() == pytest.approx(job.elapsed_s)
    assert job.commands[0].name.startswith("python")
    assert job.commands[0].cpu_s == pytest.approx(job.cpu_s, rel=0.03)
    assert job.usage.processes == job.usage.threads == 1
    assert job.usage.context_switches > 0
    assert job.recordings[0].cores
