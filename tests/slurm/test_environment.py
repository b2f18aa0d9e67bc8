import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_profile.slurm.environment import read_allocation
from slurm_profile.slurm.hostlist import expand_counts, expand_hosts
from support import GIB


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("a", "a"),
        ("n[08-10,3],gpu1", "n08 n09 n10 n3 gpu1"),
        ("x,r[1-2]n[1-2]-ib,y", "x r1n1-ib r1n2-ib r2n1-ib r2n2-ib y"),
    ],
)
def test_host_lists(text, hosts):
    assert expand_hosts(text) == hosts.split()


@pytest.mark.parametrize("text", ["n[1-", "n[2-1]", "n[a]", "n[1-99999999999]", "n[1-999][1-999]"])
def test_a_bad_or_huge_host_list_is_refused(text):
    with pytest.raises(ValueError, match=r"host"):
        expand_hosts(text)


@given(st.lists(st.tuples(st.integers(1, 256), st.integers(1, 50))))
def test_counts_per_node(runs):
    text = ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)
    assert expand_counts(text) == [count for count, times in runs for _ in range(times)]


def test_an_array_task_on_uneven_nodes():
    pairs = (
        "JOB_ID=130 ARRAY_JOB_ID=123 ARRAY_TASK_ID=4 RESTART_COUNT=1 STEP_ID=2 CPUS_ON_NODE=1 "
        "JOB_NODELIST=n[1-3] JOB_CPUS_PER_NODE=8(x2),2 MEM_PER_CPU=1024 "
        "JOB_START_TIME=1000 JOB_END_TIME=4600"
    )
    env = dict(f"SLURM_{pair}".split("=") for pair in pairs.split()) | {"SLURMD_NODENAME": "n3"}
    job = read_allocation(env)
    assert (job.job, job.job_id, job.attempt, job.step) == ("123_4", "130", 1, "2")
    request = job.request
    assert (request.nodes, request.cpus, request.node_cpus) == (3, 18, 2)
    assert (request.mem_bytes, request.node_mem_bytes) == (18 * GIB, 2 * GIB)
    assert request.time_limit_s == 3600


def test_what_the_environment_lacks_or_garbles_is_unknown():
    env = {"SLURM_JOB_ID": "1", "SLURM_MEM_PER_NODE": "0", "SLURM_JOB_CPUS_PER_NODE": "many"}
    job = read_allocation(env)
    assert job.step == "batch"
    assert job.request.cpus is job.request.mem_bytes is job.request.time_limit_s is None
