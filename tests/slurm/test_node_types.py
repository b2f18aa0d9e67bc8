import pytest

from slurm_profile.slurm.config.node_types import gpu_minors, node_type
from support import GIB, write_tree


@pytest.fixture
def conf(home, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(home / "slurm.conf"))
    return lambda text, gres="": write_tree(home, {"slurm.conf": text, "gres.conf": gres})


@pytest.mark.parametrize(
    ("node", "cpus", "threads"),
    [
        ("Sockets=2 CoresPerSocket=64 ThreadsPerCore=2", 256, 2),
        ("CPUs=256 Boards=1 SocketsPerBoard=2 CoresPerSocket=64 ThreadsPerCore=2", 256, 2),
        ("CPUs=128 Sockets=2 CoresPerSocket=64 ThreadsPerCore=2", 128, 1),
        ("cpus=16 threadspercore=4", 16, 4),
        ("CPUs=16", 16, 1),
    ],
)
def test_how_many_of_slurms_cpus_make_a_core(conf, node, cpus, threads):
    conf(f"NodeName=DEFAULT {node}\nNodeName=n[1-4]\nPartitionName=a Nodes=n[2-3]\n")
    for found in (node_type("a", "n2"), node_type("a", None)):
        assert (found.cpus, found.threads_per_core) == (cpus, threads)


def test_a_partitions_rules_outrank_the_sites(conf):
    conf(
        "MaxMemPerCPU=2048\nPartitionName=a OverSubscribe=EXCLUSIVE\n"
        "PartitionName=b Exclusive=NODE MaxMemPerNode=9000\nPartitionName=c MaxMemPerCPU=1024\n"
    )
    found = [node_type(name, None) for name in "abc"]
    assert [each.whole_nodes for each in found] == [True, True, False]
    assert [each.max_mem_per_cpu_bytes for each in found] == [2 * GIB, None, GIB]


@pytest.mark.parametrize(
    ("gres", "minors"),
    [
        ("Name=gpu File=/dev/nvidia[2-3]\nName=gpu File=/dev/nvidia0", [0, 2, 3]),
        ("NodeName=other AutoDetect=nvml\nNodeName=n1 Name=gpu File=/dev/nvidia1", [1]),
        ("AutoDetect=nvml", None),
        ("AutoDetect=full", None),
        ("AutoDetect=nvidia", []),
        ("AutoDetect=nvidia\nName=gpu File=/dev/nvidia[1-2]", [1, 2]),
        ("Name=gpu File=/dev/nvidia0 Links=-1,1", None),
        ("", []),
    ],
)
def test_slurm_counts_gpus_by_device_file_unless_it_knows_their_links(conf, gres, minors):
    conf("", gres)
    assert gpu_minors("n1") == minors
