import pytest

from slurm_profile.slurm.config.gpu_offers import offers_for
from slurm_profile.slurm.environment import Request
from support import GIB, gpu_tables, judged, record, write_tree

SLICES = "mig:h100_1g.10gb:h100 mig:h100_3g.40gb:h100 gpu:h100:h100"
SMALL_KERNELS = {"sm_activity": 0.03, "mem_activity": 0.02}


def findings(offers=SLICES, share=0.95, form="gres=gpu:h100:1", model="NVIDIA H100", job=(), **use):
    tables = gpu_tables(busy=(share,), model=model, **SMALL_KERNELS | use)
    request = {"gpus": 1, "gpu_offers": offers, "form": form}
    record(**{"partition": "gpu", "tables": tables, "request": request} | dict(job))
    return {finding.id: finding for finding in judged()}


def test_it_names_the_smallest_slice_its_partition_and_how_much_slower_it_may_be():
    (finding,) = findings().values()
    assert finding.message.startswith(
        "A smaller GPU would do. Its NVIDIA H100 used 3% of its cores, and held 1 GiB of 80 GiB."
    )
    assert finding.fix == (
        "Try `--partition=mig --gres=gpu:h100_1g.10gb:1`: the MIG slice `h100_1g.10gb` in "
        "partition `mig`, which has 10 GB. The run may take up to 21% longer."
    )
    assert not finding.options


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ({"own_mem_bytes": 8 * GIB}, "gpu:h100_3g.40gb:1`"),
        ({"sm_activity": 0.15}, "gpu:h100_3g.40gb:1`"),
        ({"form": "gpus=1"}, "`--partition=mig --gpus=h100_1g.10gb:1`"),
        ({"form": "gres=gpu:1,scratch:5"}, "--gres=gpu:h100_1g.10gb:1,scratch:5`"),
        ({"offers": "gpu:1g.10gb:h100"}, "Try `--gres=gpu:1g.10gb:1`"),
        ({"offers": "mig:1g.10gb:"}, "if that is a slice of an H100 too"),
        ({"share": 0.1, "sm_activity": None, "job": {"busy": 0.1}}, "up to 17% longer"),
        (
            {"offers": "small:nvidia_a30:a30", "model": "NVIDIA A100", "share": 0.6},
            "the card `nvidia_a30` in partition `small`, which has 24 GB",
        ),
    ],
)
def test_the_choice_and_its_option_follow_the_job(job, words):
    assert words in findings(**job)["gpu_oversized"].fix


@pytest.mark.parametrize(
    "job",
    [
        {"offers": None},
        {"offers": "gpu:h100:h100 gpu:big: gpu:h200:h200"},
        {"offers": "mig:h100_half:h100 mig:h100_20gb:h100"},
        {"offers": "mig:1g.5gb:"},
        {"offers": "mig:a100_1g.10gb:a100"},
        {"offers": "small:l4:l4"},
        {"model": "NVIDIA Unheard Of"},
        {"own_mem_bytes": 30 * GIB},
        {"own_mem_bytes": None, "mem_bytes": None},
        {"sm_activity": 0.5},
        {"sm_activity": None},
        {"mem_activity": 0.6},
        {"other_processes": 1},
        {"throttled_by_heat": 0.6},
        {"share": 0.0},
        {"share": 0.2},
        {"share": 0.2, "job": {"busy": 0.5}},
        {"job": {"time_limit_s": 610.0}},
        {"job": {"state": "TIMEOUT"}},
        {"job": {"state": "FAILED", "exit_code": 1}},
        {"job": {"attempt": 1}},
        {"job": {"job": "1_2"}},
    ],
    ids=str,
)
def test_it_is_silent_unless_the_smaller_gpu_surely_does(job):
    assert "gpu_oversized" not in findings(**job)


@pytest.mark.parametrize(
    ("node", "partition", "is_offered"),
    [
        ("", "", True),
        ("", "AllowAccounts=chem,bio AllowQos=normal AllowGroups=gpu MaxTime=60", True),
        ("", "AllowAccounts=bio", False),
        ("", "DenyAccounts=chem", False),
        ("", "AllowQos=high", False),
        ("", "AllowGroups=staff", False),
        ("", "QOS=tiny", False),
        ("", "State=DRAIN", False),
        ("", "Hidden=YES", False),
        ("", "ReqResv=YES", False),
        ("", "PreemptMode=CANCEL", False),
        ("", "OverSubscribe=EXCLUSIVE", False),
        ("", "MaxTime=30", False),
        ("", "MinNodes=2", False),
        ("", "MaxCPUsPerNode=2", False),
        ("", "MaxMemPerCPU=1000", False),
        ("RealMemory=4000", "", False),
        ("CPUs=2", "", False),
        ("State=FUTURE", "", False),
    ],
)
def test_only_what_the_job_may_use_is_offered(home, monkeypatch, node, partition, is_offered):
    monkeypatch.setenv("SLURM_CONF", str(home / "slurm.conf"))
    lines = [
        "NodeName=DEFAULT CPUs=32 RealMemory=64000",
        "NodeName=g[1-2] Gres=gpu:h100:4,shard:8",
        "NodeName=u1 Gres=gpu:4",
        f"NodeName=m1 Gres=gpu:1g.10gb:7 Feature=intel,h100 {node}",
        "PartitionName=gpu Nodes=g[1-2],u1 AllowGroups=gpu",
        f"PartitionName=mig Nodes=m1 {partition}",
    ]
    write_tree(home, {"slurm.conf": "\n".join(lines)})
    request = Request(partition="gpu", account="chem", qos="normal", nodes=1, cpus=4)
    offers = offers_for(request._replace(mem_bytes=8 * GIB, time_limit_s=3600))
    assert offers == ("gpu:h100:h100 mig:1g.10gb:h100" if is_offered else "gpu:h100:h100")
