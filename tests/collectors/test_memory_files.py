import os
import tempfile
import time
from types import SimpleNamespace

import pytest

from slurm_profile.collectors import memory_files
from slurm_profile.collectors.attribution import memory_writes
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
    all_piped = SimpleNamespace(piped_share=1.0, shows_files_in_memory=False)
    for node_mib, written_mib in ((10, 0), (410, 900)):
        write_tree(tmp_path, {"meminfo": f"x\nShmem: {node_mib << 10} kB\n"})
        assert memory.read({"written_bytes": written_mib * MIB}, all_piped, {}, []) == 0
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
    writes = memory_writes.MemoryWrites()
    for written_mib, risen_mib in samples:
        writes = memory_writes.with_sample(writes, written_mib * MIB, risen_mib * MIB)
    assert writes.to_memory_bytes == mib * MIB
