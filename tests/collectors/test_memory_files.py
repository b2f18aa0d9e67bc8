import os
import tempfile
import time

from slurm_profile.collectors import memory_files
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
    for node_mib, written_mib in ((10, 0), (410, 900)):
        write_tree(tmp_path, {"meminfo": f"x\nShmem: {node_mib << 10} kB\n"})
        assert memory.read({"written_bytes": written_mib * MIB}, 1.0, {}, []) == 0
    assert memory.possible_bytes == 400 * MIB
