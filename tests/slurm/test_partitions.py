import pytest

from slurm_profile.slurm.config.partitions import parse_partitions
from support import GIB

LIMITS = """\
PartitionName=mixed Default=YES MaxNodes=3 MaxTime=2-00:00:00 MaxCPUsPerNode=UNLIMITED State=UP
PartitionName=wide MaxTime=UNLIMITED MinNodes=2 MaxCPUsPerNode=16 OverSubscribe=EXCLUSIVE
PartitionName=closed State=DOWN"""
NODES = "mixed|32|65536|(null)\n" * 9 + "mixed|8|262144|gpu:a100:2(S:0,1),gpu:t4:1,shard:8\n"
NODES += "wide|64|1|(null)\n" * 4 + "closed|4|1000|(null)\n"


@pytest.mark.parametrize(
    ("name", "job", "refusal"),
    [
        ("mixed", {"nodes": 3, "cpus": 32, "time_s": 172800}, None),
        ("mixed", {"nodes": 4}, "offers at most 3 nodes"),
        ("mixed", {"nodes": 1, "gpus": 3, "mem_bytes": 200 * GIB}, None),
        ("mixed", {"nodes": 2, "gpus": 1}, "offers at most 1 node"),
        ("mixed", {"nodes": 1, "cpus": 32, "mem_bytes": 200 * GIB}, "offers 64 GiB on a node"),
        ("mixed", {"nodes": 1, "time_s": 172801}, "stops a job after 2 d"),
        ("wide", {"nodes": 4, "mem_bytes": GIB, "time_s": 1e9}, None),
        ("wide", {"nodes": 1}, "takes jobs of at least 2 nodes"),
        ("wide", {"nodes": 2, "cpus": 17}, "offers 16 CPUs on a node"),
        ("wide", {"nodes": 2, "gpus": 1}, "has no GPUs"),
        ("closed", {"nodes": 1}, "takes no jobs at present"),
    ],
)
def test_what_a_partition_can_run(name, job, refusal):
    assert parse_partitions(LIMITS, NODES)[name].refusal(**job) == refusal
