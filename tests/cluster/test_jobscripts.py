import subprocess

import pytest

from support import ROOT


@pytest.fixture
def reader(user):
    """Has copied the examples, as the guide says to."""
    user.run(f"cp {user.jobscripts}/* .")
    return user


def test_serial(reader):
    reader.run("sbatch --wait serial.sbatch")
    job = reader.json("show last")
    assert (job["name"], job["state"], job["cpus"]) == ("serial", "COMPLETED", 1)


def test_multi_node(reader):
    reader.run("sbatch --wait -p large multi-node.sbatch")
    job = reader.json("show last")
    assert (job["state"], job["cpus"], job["recorded_nodes"]) == ("COMPLETED", 4, ["l1", "l2"])


def test_array(reader):
    array = reader.run("sbatch --wait --parsable -p large array.sbatch").stdout.strip()
    assert sorted(job["job"] for job in reader.json("list")) == [f"{array}_{n}" for n in (1, 2, 3)]
    assert reader.json(f"show {array}_2")["parameters"] == {"size": "2"}
    assert [group["key"] for group in reader.json(f"compare {array}")["groups"]] == ["1", "2", "3"]


def test_compare_partitions(reader):
    done = reader.run("REPEATS=2 ./compare-partitions.sh small large")
    groups = reader.json("compare --name partitions")["groups"]
    assert {group["key"]: group["runs"] for group in groups} == {"small": 2, "large": 2}
    assert done.stdout.splitlines()[-1] == str(reader.home / "partitions.html")


def test_the_cluster_listens_on_loopback_only(cluster):
    ports = subprocess.run(["ss", "-Hltnp"], capture_output=True, text=True, check=True).stdout
    conf = (ROOT / cluster["SLURM_CONF"]).read_text()
    ours = [
        row.split()[3]
        for row in ports.splitlines()
        if f"Port={row.split()[3].rpartition(':')[2]}" in conf and "slurm" in row
    ]
    assert len(ours) == 5
    assert all(address.startswith("127.") for address in ours)
