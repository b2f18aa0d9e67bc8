import csv

import pytest

from slurm_profile.collectors.numa import Numa
from slurm_profile.collectors.processes.process import Memory
from slurm_profile.collectors.processes.tree import Member
from support import GIB, MIB, profjob, record, shown, write_tree

SHARE = "numa_remote_share"


def machine(root, sockets):
    """A NUMA node of two CPUs for each entry, which is its socket."""
    files = {"node/has_cpu": f"0-{len(sockets) - 1}"}
    for node, socket in enumerate(sockets):
        files[f"node/node{node}/cpulist"] = f"{2 * node}-{2 * node + 1}"
        files[f"cpu/cpu{2 * node}/topology/physical_package_id"] = str(socket)
    write_tree(root / "sys/devices/system", files)


def process(root, pid, cpus, *maps, size_bytes=MIB):
    files = {"numa_maps": "".join(f"7f00 default {line}\n" for line in maps)}
    for thread, cpu in enumerate(cpus):
        files[f"task/{thread}/stat"] = f"{pid} (a) b) " + " ".join(["0"] * 36 + [str(cpu), "0"])
    write_tree(root / f"proc/{pid}", files)
    member = Member(pid, None)
    member.memory = Memory(size_bytes)
    return member


def read(root, *members):
    return Numa({m.pid: m for m in members}, f"{root}/proc", f"{root}/sys").read()


HEAP = "heap anon=400 dirty=400 N0=300 N1=100 kernelpagesize_kB=4"


@pytest.mark.parametrize(
    ("sockets", "cpus", "more", "share"),
    [
        ((0, 1), [0], "", 0.25),
        ((0, 1), [3], "", 0.75),
        ((0, 1), [0, 3], "", 0),
        ((0, 0, 1), [0], "", 0),
        ((0, 1), [0], "file=/usr/lib/libm.so mapped=900 N1=900 kernelpagesize_kB=4", 0.25),
        ((0, 1), [0], "file=/dev/shm/a dirty=400 N1=400 kernelpagesize_kB=4", 0.625),
        ((0, 1), [0], "huge anon=1 N1=1 kernelpagesize_kB=2048", 612 / 912),
    ],
)
def test_memory_is_remote_on_a_socket_where_none_of_its_threads_runs(
    tmp_path, sockets, cpus, more, share
):
    machine(tmp_path, sockets)
    assert read(tmp_path, process(tmp_path, 7, cpus, HEAP, more)) == {SHARE: pytest.approx(share)}


def test_processes_count_by_their_size(tmp_path):
    machine(tmp_path, (0, 1))
    small = process(tmp_path, 7, [0], HEAP)
    large = process(tmp_path, 8, [2], HEAP, size_bytes=3 * MIB)
    assert read(tmp_path, small, large) == {SHARE: pytest.approx((0.25 + 3 * 0.75) / 4)}


def test_one_socket_has_no_remote_memory_and_unknown_sockets_give_no_figure(tmp_path):
    assert read(tmp_path / "bare") == {}
    machine(tmp_path, (0, 0))
    assert read(tmp_path) == {SHARE: 0}


def test_it_is_unknown_where_a_process_is_too_large_to_walk_or_has_gone(tmp_path):
    machine(tmp_path, (0, 1))
    small = process(tmp_path, 7, [0], HEAP)
    assert read(tmp_path, small, process(tmp_path, 8, [0], HEAP, size_bytes=100 * GIB)) == {}
    assert read(tmp_path, small, process(tmp_path, 9, [])) == {}


def test_nodes_count_by_their_memory_in_the_json_and_on_the_page():
    record(nodes=2, mem=100 * MIB, totals={SHARE: 0.8})
    record(nodes=2, mem=300 * MIB, totals={SHARE: 0.4}, node="n2")
    assert shown()[SHARE] == pytest.approx(0.5)
    rows = csv.DictReader(profjob("export", "1").stdout.splitlines())
    assert {(row["node"], row[SHARE]) for row in rows} == {("n1", "0.8"), ("n2", "0.4")}
    page = profjob("report", "1", "-o", "-").stdout
    assert "<dt>Memory on another socket</dt><dd>50%</dd>" in page
    assert 'id="chart-numa_remote_share"' in page
