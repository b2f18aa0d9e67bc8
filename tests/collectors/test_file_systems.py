import itertools
import os
import subprocess
import sys
import tempfile
import time

import pytest

from slurm_profile.collectors.attribution import files
from slurm_profile.collectors.client_files import read_client_files, read_lustre_stats
from slurm_profile.collectors.file_systems.clients import parse_lustre, parse_nfs
from slurm_profile.collectors.file_systems.collector import FileSystems
from slurm_profile.collectors.processes.descriptors import (
    Descriptor,
    DescriptorWatch,
    Look,
    Transfer,
    read_descriptors,
)
from slurm_profile.collectors.processes.process import Stat, read_stat
from slurm_profile.collectors.processes.tree import COUNT_FIELDS, Member
from slurm_profile.model.recording import FileSystem
from support import MIB, profjob, python, shown, write_tree

MOUNTS = """\
20 1 8:1 / / rw - ext4 /dev/sda1 rw
21 20 0:40 / /my\\040home rw shared:5 - nfs4 files:/home rw,vers=4.2
22 20 0:41 / /scratch rw - lustre 10.0.0.1@o2ib:10.0.0.2@o2ib:/work/users rw
23 20 0:42 / /gpfs rw - gpfs store rw
"""


def mountstats(n, errors=" 0"):
    """As fs/nfs/super.c and net/sunrpc/stats.c print it. Linux 5.3 added the count of errors."""
    lines = [
        "device /dev/sda1 mounted on / with fstype ext4",
        "device nfsd mounted on /proc/fs/nfsd with fstype nfsd",
        "device files:/home mounted on /my\\040home with fstype nfs4 statvers=1.1",
        "\topts:\trw,vers=4.2,rsize=1048576",
        f"\tbytes:\t999 999 0 0 {n * 1000} {n * 2000} 1 1",
        "\txprt:\ttcp 0 0 1 0 0 9 9 0 9 0 2 0 0",
        "\tper-op statistics",
        *(
            f"\t{name:>12}: {n} {n} 0 77 77 1 2 {n * ms}{errors}"
            for name, ms in {"READ": 5, "WRITE": 7, "GETATTR": 1, "OPEN": 3, "SEQUENCE": 9}.items()
        ),
    ]
    return "\n".join(lines) + "\n\n"


OLD_LUSTRE = """\
snapshot_time             1700000000.123456 secs.usecs
read_bytes                10 samples [bytes] 1 4096 30000
write_bytes               5 samples [bytes] 1 4096 8000
open                      100 samples [regs]
getattr                   50 samples [regs]
inode_permission          9999 samples [regs]
"""
NEW_LUSTRE = """\
snapshot_time             1700000000.123456789 secs.nsecs
start_time                1600000000.123456789 secs.nsecs
elapsed_time              100000000.000000000 secs.nsecs
read_bytes                10 samples [bytes] 1 4096 30000 123456789
write_bytes               5 samples [bytes] 1 4096 8000 1234567
read                      10 samples [usecs] 1 900 2000000 99999
open                      100 samples [usecs] 1 900 400000 99999
getattr                   50 samples [usecs] 1 900 100000 99999
statfs                    7 samples [usecs] 1 900 5000000 99999
"""


@pytest.mark.parametrize("errors", ["", " 0"])
def test_nfs(errors):
    assert parse_nfs(mountstats(10, errors)) == {
        "files:/home": pytest.approx(
            {"client_read_bytes": 10_000, "client_written_bytes": 20_000, "data_operations": 20}
            | {"data_wait_s": 0.12, "metadata_operations": 20, "metadata_wait_s": 0.04}
        )
    }


@pytest.mark.parametrize(
    ("folder", "text", "times"),
    [
        ("fs/lustre", OLD_LUSTRE, {}),
        ("kernel/debug/lustre", OLD_LUSTRE, {}),
        ("kernel/debug/lustre", NEW_LUSTRE, {"data_wait_s": 2, "metadata_wait_s": 0.5}),
    ],
)
def test_lustre(tmp_path, folder, text, times):
    root = write_tree(tmp_path, {f"{folder}/llite/my-work-ffff8800/stats": text})
    counts = {"client_read_bytes": 30_000, "client_written_bytes": 8000, "data_operations": 15}
    expected = counts | {"metadata_operations": 150} | times
    assert parse_lustre(read_lustre_stats(root, root)) == {"my-work": pytest.approx(expected)}


def test_counters_that_are_missing_or_refused_are_unknown(tmp_path):
    def counters():
        texts = read_client_files(str(tmp_path), str(tmp_path))
        return parse_nfs(texts.mountstats), parse_lustre(texts.lustre_stats)

    assert counters() == ({}, {})
    for name in ("self/mountstats", "fs/lustre/llite/work-ffff8800/stats"):
        (tmp_path / name).mkdir(parents=True)
    assert counters() == ({}, {})


def started_in(folder, root, at_start=None):
    write_tree(root, {"self/mountinfo": MOUNTS, "7/mountinfo": MOUNTS})
    (root / "7/cwd").symlink_to(folder)
    member = Member(7, Stat._make([0] * len(Stat._fields)))
    at_start = at_start or read_client_files(str(root), str(root))
    return FileSystems({7: member}, DescriptorWatch(str(root)), at_start, str(root), str(root))


@pytest.mark.parametrize(("folder", "operations"), [("/my home", 60), ("/scratch", 25)])
def test_what_a_job_did_before_the_collector_started_counts(tmp_path, folder, operations):
    lustre = "fs/lustre/llite/work-ffff8800/stats"
    root = write_tree(tmp_path, {"self/mountstats": mountstats(10), lustre: OLD_LUSTRE})
    at_start = read_client_files(root, root)
    later = OLD_LUSTRE.replace("100 samples", "125 samples")
    write_tree(tmp_path, {"self/mountstats": mountstats(40), lustre: later})
    collector = started_in(folder, tmp_path, at_start)
    assert collector.read()[folder]["metadata_operations"] == operations


def test_a_client_counts_from_the_jobs_start_through_a_wrap_or_a_reset(tmp_path):
    write_tree(tmp_path, {"self/mountstats": mountstats(2**32 - 100)})
    collector = started_in("/my home/ada", tmp_path)
    for n, since in ((2**32 - 90, 10), (5, 15), (8, 18)):
        write_tree(tmp_path, {"self/mountstats": mountstats(n)})
        assert collector.read()["/my home"]["metadata_operations"] == 2 * since
    assert collector.tables() == {FileSystem: [("/my home", "NFS", "nfs4")]}


def test_counters_that_are_slow_to_read_wait_and_are_whole_at_the_end(tmp_path, monkeypatch):
    write_tree(tmp_path, {"self/mountstats": mountstats(0)})
    collector = started_in("/my home", tmp_path)
    monkeypatch.setattr(time, "thread_time", itertools.count().__next__)
    collector.read()
    write_tree(tmp_path, {"self/mountstats": mountstats(50)})
    assert collector.read()["/my home"]["data_operations"] == 0
    collector.before_last()
    assert collector.read()["/my home"]["data_operations"] == 100


@pytest.mark.parametrize(
    ("folder", "kind", "is_counted"),
    [("/scratch/ada", "Lustre", True), ("/gpfs", "GPFS", False), ("/scratchy", "local", False)],
)
def test_the_kind_of_a_mount(tmp_path, folder, kind, is_counted):
    write_tree(tmp_path, {"fs/lustre/llite/work-ffff8800/stats": OLD_LUSTRE})
    collector = started_in(folder, tmp_path)
    (reading,) = collector.read().values()
    assert reading.get("metadata_operations") == (0 if is_counted else None)
    assert [each.kind for each in collector.tables()[FileSystem]] == [kind]


@pytest.mark.parametrize(
    ("looks", "expected"),
    [
        # It wrote on between the reading of its count and that of the positions.
        ([(300, 400, 200), (900, 600, 300)], {"a": 600, "b": 300}),
        # A seek is no write.
        ([(100, 9000, 0), (100, 9000, 0), (400, 9000, 300)], {"a": 100, "b": 300}),
        # Either file may have had all of the bytes.
        ([(500, 500, 500), (1000, 1000, 1000)], {"a": 0, "b": 0}),
    ],
)
def test_each_file_gets_its_bytes_by_its_position(looks, expected):
    history, found, before = files.NO_HISTORY, {"a": 0, "b": 0}, (0, 0, 0)
    for now in looks:
        written_bytes, step_a, step_b = (new - old for new, old in zip(now, before, strict=True))
        descriptors = [
            Descriptor(3, "a", False, True, now[1], 1, step_a, is_new=not any(before)),
            Descriptor(4, "b", False, True, now[2], 2, step_b, is_new=not any(before)),
        ]
        look = Look(7, 1, Transfer(0, 0, 0), Transfer(written_bytes, 0, 0), False, descriptors)
        moved, history = files.attribute(look, history, [])
        for each in moved:
            found[each.file.name] += each.size_bytes
        before = now
    assert found == pytest.approx(expected)


def test_with_no_budget_left_a_few_looks_still_cover_most_of_the_bytes(monkeypatch):
    monkeypatch.setattr(time, "thread_time", itertools.count().__next__)
    watch, member = DescriptorWatch(), Member(os.getpid(), read_stat(os.getpid()))
    looks = []
    for mib in range(1, 1001):
        member.counts = tuple({"written_bytes": mib * MIB}.get(name, 0) for name in COUNT_FIELDS)
        looks += watch.update({member.pid: member}, [member]).values()
        assert sum(look.written.size_bytes for look in looks) > 0.88 * mib * MIB
    assert len(looks) < 60


def mount_at(path):
    command = ["findmnt", "-no", "TARGET", "-T", path]
    return subprocess.check_output(command, text=True).splitlines()[-1]


@pytest.mark.alone
def test_a_real_jobs_bytes_go_to_the_mounts_of_its_files():
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as memory:
        code = f"""import time
with open("a", "wb", buffering=0) as a, open("{memory.name}", "wb", buffering=0) as b:
    for _ in range(20):
        a.write(bytes(1 << 20)), b.write(bytes(1 << 19)), print("x" * 99999), time.sleep(0.05)
    time.sleep(1)"""
        profjob("--interval=0.2", "--", *python(code))
    mounts = {each["mount"]: each for each in shown()["mounts"]}
    here, memory = mounts[mount_at(".")], mounts["/dev/shm"]
    assert here["file_written_bytes"] == pytest.approx(20 * MIB, rel=0.05)
    assert memory["file_written_bytes"] == pytest.approx(10 * MIB, rel=0.05)
    assert (memory["kind"], memory["small_files"], memory["metadata_operations"]) == (
        "memory",
        None,
        None,
    )
    assert "/dev/shm" in profjob("export", "last", "--mounts").stdout


def test_shared_memory_that_stays_open_does_not_get_the_bytes_of_a_brief_file():
    code = """import mmap, tempfile, time
segment = tempfile.TemporaryFile(dir="/dev/shm")
segment.truncate(1 << 20)
shared = mmap.mmap(segment.fileno(), 0)
time.sleep(1)
open("out", "wb").write(bytes(8 << 20))
time.sleep(1)"""
    profjob("--interval=0.2", "--", *python(code))
    job = shown()
    assert job["written_bytes"] >= 8 * MIB
    in_memory = [each for each in job["mounts"] if each["mount"] == "/dev/shm"]
    assert sum(each["file_written_bytes"] or 0 for each in in_memory) == 0


def test_the_jump_to_the_end_of_a_log_is_no_write(tmp_path):
    (tmp_path / "log").write_bytes(bytes(9000))

    def step_bytes(positions):
        found = read_descriptors(os.getpid(), positions)
        return next(each.step_bytes for each in found if each.number == log.fileno())

    with open(tmp_path / "log", "ab", buffering=0) as log:
        log.write(bytes(100))
        key = log.fileno(), str(tmp_path / "log")
        assert [step_bytes({}), step_bytes({key: 0}), step_bytes({key: 9000})] == [0, 0, 100]


@pytest.mark.parametrize(("written_bytes", "read_from_it"), [(5000, 0), (0, 5000)])
def test_a_file_that_is_open_both_ways_is_not_read_while_it_is_written(written_bytes, read_from_it):
    archive = Descriptor(3, "/a.zip", True, True, 9000, 1, 5000, is_new=False)
    look = Look(7, 1, Transfer(5000, 5, 0), Transfer(written_bytes, 5, 0), False, [archive])
    moved, _ = files.attribute(look, files.NO_HISTORY, [])
    assert sum(each.size_bytes for each in moved if not each.is_written) == read_from_it
    assert sum(each.size_bytes for each in moved if each.is_written) == written_bytes


def test_no_bytes_go_through_a_folder(tmp_path):
    folder = os.open(tmp_path, os.O_RDONLY | os.O_DIRECTORY)
    (found,) = [each for each in read_descriptors(os.getpid(), {}) if each.number == folder]
    os.close(folder)
    assert (found.reads, found.writes, found.step_bytes) == (False, False, 0)


@pytest.mark.alone
def test_a_real_storm_of_small_files_is_counted():
    code = """import time
count, until = 0, time.time() + 4
while time.time() < until:
    with open(f"{count % 500}.txt", "w") as file:
        file.write("x" * 2000)
    count += 1
print(count)"""
    count = int(profjob("--interval=0.1", "--", sys.executable, "-c", code).stdout)
    mounts = {each["mount"]: each for each in shown()["mounts"]}
    assert 0.4 * count < mounts[mount_at(os.getcwd())]["small_files"] < 1.1 * count


@pytest.mark.alone
@pytest.mark.parametrize(("mode", "most_cpus"), [("wb", None), ("w+b", None), ("wb", 1)])
def test_a_pipe_that_is_split_into_small_files_is_no_read_of_their_mount(mode, most_cpus):
    code = f"""import sys
for number in range(20_000):
    with open(str(number % 500), "{mode}") as file:
        file.write(sys.stdin.buffer.read(2000))"""
    cpus = sorted(os.sched_getaffinity(0))[:most_cpus]
    options = {"input": "x" * 40_000_000, "preexec_fn": lambda: os.sched_setaffinity(0, cpus)}
    profjob("--interval=0.1", "--", *python(code), **options)
    (mount,) = [each for each in shown()["mounts"] if each["mount"] == mount_at(".")]
    assert (mount["file_read_bytes"] or 0) < 2e6
    assert 20e6 < mount["file_written_bytes"] <= 40e6
    assert 8000 < mount["small_files"] < 20_200


@pytest.mark.parametrize(
    ("positions", "least", "most"),
    [
        ([3000] * 12, 1200, 1200),
        ([512, 2560, 1024, 2560, 2048, 0, 1536, 0, 2560, 512, 1024, 2048], 900, 1200),
        ([0] * 11 + [1024], 1, 1200),
        ([0] * 12, 0, 0),
    ],
)
def test_files_that_take_several_calls_are_not_counted_too_often(positions, least, most):
    """Each look follows 100 files of 3,000 bytes, each of which was read in two calls."""
    history, count = files.NO_HISTORY, 0
    for number, position in enumerate(positions):
        file = Descriptor(3, f"/{number}", True, False, position, 1)
        look = Look(7, 1, Transfer(300_000, 200, 0), Transfer(0, 0, 0), False, [file])
        moved, history = files.attribute(look, history, [])
        count += sum(each.small_files for each in moved)
    assert least <= round(count) <= most
