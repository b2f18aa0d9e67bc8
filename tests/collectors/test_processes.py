import itertools
import os
import select
import shutil
import subprocess
import time

import pytest

from slurm_profile.collectors.processes.memory import TreeMemory
from slurm_profile.collectors.processes.process import open_handle
from slurm_profile.collectors.processes.tree import NO_COUNTS, PLACES, ProcessTree
from support import MIB, write_tree


@pytest.fixture
def proc(tmp_path):
    class Proc:
        tree = ProcessTree([10], proc=str(tmp_path))

        def set(self, pid, parent, cpu_s, children_s=0, start=1, name="app", mib=1, forked=False):
            stat = ["S", parent, *[0] * 48]
            stat[6], stat[11], stat[13] = 0x40 * forked, cpu_s * 100, children_s * 100
            stat[17], stat[19] = 1, start
            files = {
                f"{pid}/stat": f"{pid} ({name}) {' '.join(map(str, stat))}\n",
                f"{pid}/status": f"Name: x\nVmHWM: {mib << 10} kB\nRssAnon: {mib << 10} kB\n",
                "loadavg": f"0 0 0 1/1 {pid}\n",
            }
            write_tree(tmp_path, files)

        def end(self, *pids):
            for pid in pids:
                shutil.rmtree(tmp_path / str(pid))

        def cpu_s(self):
            self.tree.refresh()
            return self.tree.counts()[0] + self.tree.handed_to[10][0]

    return Proc()


def test_only_descendants_count_whatever_their_names(proc):
    proc.set(11, 10, 1, name="a) S 1 (b")
    proc.set(12, 1, 50)
    proc.set(13, 11, 2)
    assert proc.cpu_s() == 3
    assert [member.stat.name for member in proc.tree.members.values()] == ["a) S 1 (b", "app"]


def test_an_ended_process_counts_once(proc):
    proc.set(11, 10, 1)
    proc.set(12, 11, 2)
    proc.set(13, 11, 4)
    assert proc.cpu_s() == 7
    proc.end(12)
    proc.set(11, 10, 1, children_s=2)
    assert proc.cpu_s() == 7
    proc.end(11, 13)
    assert proc.cpu_s() == 7


@pytest.mark.parametrize("was_seen", [True, False])
@pytest.mark.parametrize(
    ("state", "parent", "threads"), [("X", "11", "1"), ("X", "0", "0"), ("Z", "0", "0")]
)
def test_a_process_that_is_read_while_its_parent_reaps_it_counts_once(
    proc, tmp_path, was_seen, state, parent, threads
):
    proc.set(11, 10, 1)
    proc.set(12, 11, 2)
    if was_seen:
        assert proc.cpu_s() == 3
    words = (tmp_path / "12/stat").read_text().split()
    words[2:4] = state, parent
    words[19] = threads
    (tmp_path / "12/stat").write_text(" ".join(words))
    proc.set(11, 10, 1, children_s=2)
    assert proc.cpu_s() == 3
    proc.end(12)
    assert proc.cpu_s() == 3


def test_real_children_that_are_read_as_they_end_count_only_in_their_parent():
    loop = "sh -c 'for n in $(seq 500); do /bin/true; done'; echo done; read line"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["sh", "-c", loop], **pipes) as root:
        tree = ProcessTree([root.pid])
        while not select.select([root.stdout], [], [], 0)[0]:
            tree.refresh(thorough=True)
        assert tree.unclaimed == NO_COUNTS


def test_a_process_that_init_adopts_is_not_lost(proc):
    proc.set(11, 10, 1)
    proc.set(12, 11, 2)
    proc.cpu_s()
    proc.end(11)
    proc.set(12, 1, 3)
    assert proc.cpu_s() == 4
    proc.end(12)
    assert proc.cpu_s() == 4


def test_a_reused_id_is_another_process(proc):
    proc.set(11, 10, 5)
    proc.set(30, 1, 50)
    proc.cpu_s()
    proc.set(11, 1, 99, start=2)
    assert proc.cpu_s() == 5
    proc.set(30, 10, 1, start=3)
    assert proc.cpu_s() == 6


def test_a_process_whose_id_wrapped_around_is_found(proc):
    proc.set(3, 10, 2)
    assert proc.cpu_s() == 2


@pytest.mark.parametrize("split", ["Pss_Anon: 102400 kB\nPss_Shmem: 0 kB\n", ""])
def test_shared_pages_count_once_on_new_and_old_kernels(proc, tmp_path, split):
    for pid, parent in ((11, 10), (12, 11), (13, 11)):
        proc.set(pid, parent, 0, mib=300, forked=pid > 11)
        rollup = f"x\nRss: 307200 kB\nPss: 102400 kB\n{split}Anonymous: 307200 kB\n"
        write_tree(tmp_path, {f"{pid}/smaps_rollup": rollup})
    proc.tree.refresh()
    assert TreeMemory(str(tmp_path)).total_bytes(proc.tree.members, True) == 300 * MIB


def test_a_worker_owns_what_its_parent_never_held_however_few_its_faults(proc, tmp_path):
    """As with huge pages, in workers that end before what they share can be read."""
    proc.set(11, 10, 0, mib=20)
    proc.set(12, 11, 0, mib=220, forked=True)
    proc.set(13, 11, 0, mib=220, forked=True)
    proc.tree.refresh()
    assert TreeMemory(str(tmp_path)).total_bytes(proc.tree.members, True) == 420 * MIB


def test_pages_that_a_worker_maps_in_mid_walk_count_once(proc, tmp_path):
    def maps(pid, mib, own_mib):
        status = f"Name: x\nVmHWM: {mib << 10} kB\nRssShmem: {mib << 10} kB\n"
        rollup = f"x\nPss_Anon: 0 kB\nPss_Shmem: {own_mib << 10} kB\nAnonymous: 0 kB\n"
        write_tree(tmp_path, {f"{pid}/status": status, f"{pid}/smaps_rollup": rollup})

    proc.set(11, 10, 0)
    proc.set(12, 11, 0, forked=True)
    maps(11, 300, 250)
    maps(12, 100, 50)
    proc.tree.refresh()
    maps(12, 300, 150)
    assert TreeMemory(str(tmp_path)).total_bytes(proc.tree.members, True) == 300 * MIB


@pytest.mark.parametrize("left", [{"stat": ""}, {"status": "", "io": "rchar: 5\n"}])
def test_a_process_that_ends_in_mid_read_loses_nothing(proc, tmp_path, left):
    proc.set(11, 10, 3)
    write_tree(tmp_path, {"11/io": "any: 7\n" * 7})
    proc.cpu_s()
    write_tree(tmp_path / "11", left)
    assert proc.cpu_s() == 3
    read = PLACES["read_bytes"]
    assert proc.tree.counts()[read] + proc.tree.handed_to[10][read] == 7


def test_page_tables_are_walked_only_when_memory_has_moved_and_within_a_budget(
    proc, tmp_path, monkeypatch
):
    def shares(own_mib):
        rollup = f"x\nPss_Anon: {own_mib << 10} kB\nPss_Shmem: 0 kB\nAnonymous: 307200 kB\n"
        write_tree(tmp_path, {f"{pid}/smaps_rollup": rollup for pid in (11, 12)})

    proc.set(11, 10, 0, mib=300)
    proc.set(12, 11, 0, mib=300, forked=True)
    proc.tree.refresh()
    ticks = itertools.count(step=0.025)  # So a walk takes 75 ms or more.
    monkeypatch.setattr(time, "thread_time", lambda: next(ticks))
    memory, found = TreeMemory(str(tmp_path)), []
    for own_mib, moved_mib in ((150, 300), (160, 1), (170, 40), (180, 20), (190, 20)):
        shares(own_mib)
        found.append(memory.total_bytes(proc.tree.members, moved_mib * MIB) / MIB)
    assert found == [300, 300, 340, 360, 360]


def test_an_end_can_be_awaited_with_a_python_that_lacks_the_call(monkeypatch):
    monkeypatch.delattr(os, "pidfd_open", raising=False)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        handle = open_handle(child.pid)
        assert select.select([handle], [], [], 0)[0] == []
    assert select.select([handle], [], [], 0)[0] == [handle]
    assert open_handle(child.pid) is None
    os.close(handle)
