import os
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from slurm_profile.collectors import memory_files
from slurm_profile.collectors.attribution import memory_writes
from slurm_profile.collectors.attribution.memory_writes import Sample
from slurm_profile.collectors.memory_files import MemoryFiles
from slurm_profile.record.file_memory import FileMemory
from support import MIB, write_tree


def test_files_are_found_once_they_stop_growing_even_if_the_budget_is_spent(tmp_path, monkeypatch):
    def node_holds(mib):
        write_tree(tmp_path, {"meminfo": f"x\nShmem: {mib << 10} kB\n"})
        files.update({})

    monkeypatch.setattr(memory_files, "_ALLOWANCE_S", -1)
    files = MemoryFiles(time.time() - 1, str(tmp_path))
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        write_tree(tmp_path, {"self/mountinfo": f"1 0 0:1 / {folder} rw - tmpfs none rw\n"})
        node_holds(10)
        with open(f"{folder}/file", "wb") as file:
            os.posix_fallocate(file.fileno(), 0, MIB)
        node_holds(100)
        assert (files.found_bytes, files.is_partial) == (0, True)
        node_holds(100)
        assert files.found_bytes == MIB


def test_where_no_file_is_looked_at_a_jobs_pipes_do_not_hide_that_it_may_hold_some(tmp_path):
    """As for the agent: `zcat a | sort >b; cp b /dev/shm`, where no look saw `cp`."""
    memory = FileMemory(since_time=None)
    memory.files = MemoryFiles(None, str(tmp_path))
    all_piped = SimpleNamespace(piped_share=1.0, has_file_in_memory=False, may_copy_files=False)
    for node_mib, written_mib in ((10, 0), (410, 900)):
        write_tree(tmp_path, {"meminfo": f"x\nShmem: {node_mib << 10} kB\n"})
        reading = {"written_bytes": written_mib * MIB}
        assert memory.read(time.monotonic(), reading, all_piped, {}, []) == 0
    assert memory.possible_bytes == 400 * MIB


@pytest.mark.parametrize(
    ("samples", "mib"),
    [
        pytest.param([(0, 0), (100, 100)], 100, id="a quick copy"),
        pytest.param([(0, 300), (0, 300), (700, 100)], 700, id="one long call"),
        pytest.param([(0, 100), (100, 0)], 100, id="a call that is counted a sample late"),
        pytest.param([(100, 900)], 100, id="a copy beside another job's"),
        pytest.param([(100, 100), (5000, 0), (5000, 900)], 100, id="a copy, and then /dev/null"),
        pytest.param([(5000, 900), (5000, 0)], 0, id="/dev/null beside another job's copy"),
        pytest.param([(20, 0), (20, 900), (20, 0)], 0, id="slow output beside another job's copy"),
        pytest.param([(0, 900), (0, 0), (900, 0)], 0, id="/dev/null after another job's copy"),
    ],
)
def test_writes_are_to_memory_only_if_they_come_with_its_rise(samples, mib):
    assert after(samples).likely_bytes == mib * MIB


def after(samples):
    """Each sample has the job's writes, the node's change and maybe its unfound part, in MiB."""
    writes = memory_writes.MemoryWrites()
    for sample in samples:
        writes = memory_writes.with_sample(writes, Sample(*[mib * MIB for mib in sample]))
    return writes


@pytest.mark.parametrize(
    ("samples", "mib"),
    [
        pytest.param([(700, 700), (500, -700)], 500, id="filled further and removed"),
        pytest.param([(0, 0), (1200, 900), (0, -900)], 300, id="seen as it is removed"),
        pytest.param([(700, 700), (500, 480, 480), (0, -1180)], 500, id="seen without its name"),
        pytest.param([(700, 700), (500, 500), (0, -1200)], 0, id="seen at its peak"),
        pytest.param([(300, 300), (4, 4), (100, -304)], 100, id="after a brief sample"),
        pytest.param([(700, 700), (0, 0), (900, -700)], 0, id="seen at rest"),
        pytest.param(
            [(5000, 0), (5000, 700), (5000, -700)], 0, id="/dev/null beside another job's file"
        ),
    ],
)
def test_a_file_that_was_last_seen_growing_may_have_had_a_higher_peak(samples, mib):
    assert after(samples).missed_bytes == mib * MIB


def test_a_loop_of_small_copies_may_have_had_a_higher_peak():
    brief = [Sample(mib * MIB, mib * MIB, span_s=0.03) for mib in (4, 4, 0, 8, 4, 0)]
    writes = memory_writes.MemoryWrites()
    for sample in (*brief, Sample(380 * MIB, -20 * MIB, span_s=2)):
        writes = memory_writes.with_sample(writes, sample)
    assert writes.missed_bytes == 380 * MIB


@pytest.mark.parametrize(("written_mib", "piped_share"), [(2000, 0), (2, 0), (100, 1)])
def test_a_data_loaders_batches_put_no_peak_in_doubt(written_mib, piped_share):
    """They come and go in /dev/shm, beside a checkpoint to GPFS, a log or arrays in pipes."""
    writes = memory_writes.MemoryWrites()
    for change_mib in (100, -100, 100, -100):
        sample = Sample(written_mib * MIB, change_mib * MIB, 0, piped_share, True)
        writes = memory_writes.with_sample(writes, sample)
    assert writes.missed_bytes == 0


@pytest.fixture
def node(tmp_path, monkeypatch):
    """Gives the memory that counts for step 42.0, when a file appears beside the step `title`."""

    def counted_mib(title, written_mib, **looks):
        for pid, name, parent in ((10, "slurmstepd", 1), (11, "app", 10)):
            stat = f"{pid} ({name}) S {parent} " + "1 " * 30
            write_tree(tmp_path / str(pid), {"stat": stat, "cmdline": f"{name}: [{title}]"})
        memory = FileMemory(since_time=None)
        memory.files = MemoryFiles(time.time() - 1, str(tmp_path))
        seen = {"piped_share": 0, "has_file_in_memory": False, "may_copy_files": False} | looks
        for sample, mib in enumerate(written_mib):
            if sample == 1:
                (folder / "file").write_bytes(bytes(20 * MIB))
            write_tree(tmp_path, {"meminfo": f"x\nShmem: {21 << 10 if sample else 1024} kB\n"})
            reading = {"written_bytes": mib * MIB}
            found = memory.read(time.monotonic(), reading, SimpleNamespace(**seen), {}, [])
        assert found + memory.possible_bytes >= 20 * MIB
        return found / MIB

    monkeypatch.setenv("SLURM_JOB_ID", "42")
    monkeypatch.setenv("SLURM_STEP_ID", "0")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        folder = Path(name)
        write_tree(tmp_path, {"self/mountinfo": f"1 0 0:1 / {folder} rw - tmpfs none rw\n"})
        yield counted_mib


@pytest.mark.parametrize(
    ("title", "mib"), [("42.0", 20), ("42.batch", 20), ("42.1", 0), ("43.batch", 0)]
)
def test_timing_alone_claims_no_file_while_another_step_of_the_users_runs(node, title, mib):
    assert node(title, written_mib=[0, 20]) == mib


def test_beside_another_job_a_file_counts_if_one_was_seen_open_but_not_its_pipes_bytes(node):
    assert node("43.0", written_mib=[0, 20], has_file_in_memory=True, piped_share=0.5) == 10


def test_a_later_pipeline_does_not_claim_a_file_that_an_ended_job_has_left(node):
    assert node("42.0", written_mib=[0, 0, 0, 400], may_copy_files=True) == 0
