"""Real programs can be probed and swept, in folders of their own. `make test-programs` runs it."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from campus import User, start_cluster
from support import require

__test__ = bool(os.environ.get("PROFJOB_TEST_ALL_PROGRAMS"))

MELT = """units lj
lattice fcc 0.8442
region box block 0 14 0 14 0 14
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create 3.0 87287
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0 2.5
fix 1 all nve
dump 1 all atom 100 result
thermo 1
run ${steps}
"""
TRAIN = """import sys, torch, torch.distributed as distributed
distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
data = torch.utils.data.DataLoader(torch.rand(640, 64), batch_size=32, num_workers=1)
for epoch in range(int(sys.argv[1])):
    for batch in data:
        model(batch).sum().backward()
    print("epoch", epoch, flush=True)
    if distributed.get_rank() == 0:
        torch.save(model.state_dict(), "result")
"""


def sweep_and_probe(user, options, command, short, long, output="result", progress=None):
    """The command has {steps}. A large result of an earlier run is in the way."""
    user.run(f"truncate -s 30M run/{output}")
    earlier = (user.home / "run" / output).stat()
    probe = f"--probe 30s --progress '{progress}'" if progress else "--probe 8s"
    for way, steps in (("", short), (probe, long)):
        line = f"cd run; profjob sweep --json -p large --mem 2G {way} --set steps={steps} {options}"
        found = json.loads(user.run(f"{line} -- {command}").stdout)
        for trial in found["trials"]:
            print(log := Path(trial["log"]).read_text()[-1500:])
            assert (trial["state"], trial["refusals"]) == ("PROBED" if way else "COMPLETED", [])
            assert Path(trial["folder"], output).is_file()
            assert "errno" not in log
        assert len(found["probes"]) == (len(found["trials"]) if way else 0)
    now = (user.home / "run" / output).stat()
    assert (now.st_size, now.st_ctime_ns) == (earlier.st_size, earlier.st_ctime_ns)


@pytest.fixture(scope="module")
def own_cluster():
    """Each node has its own TmpFS, or PMIx could not start on two of them."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        for node in (".", "s1", "l1", "l2"):
            Path(folder, node).mkdir(exist_ok=True)
            Path(folder, node).chmod(0o1777)
        yield from start_cluster("--conf", f"TmpFS={folder}/%n")


@pytest.fixture
def user(installed, own_cluster):
    user = User(installed, own_cluster)
    # The cluster has more CPUs than this machine.
    user.env["OMPI_MCA_mpi_yield_when_idle"] = "1"
    return user


@pytest.fixture(autouse=True)
def run(user):
    user.run("mkdir run")
    return user.home / "run"


@pytest.mark.parametrize(
    ("options", "launcher"),
    [
        ("--tasks 2 --srun=--mpi=pmix", ""),
        ("-N 2 --srun=--mpi=pmix", ""),
        ("--tasks 2", "mpirun.openmpi --bind-to none"),
        ("-N 2", "mpirun.openmpi --bind-to none"),
    ],
)
def test_lammps(user, run, options, launcher):
    require(shutil.which("lmp"), "LAMMPS is not installed")
    (run / "melt.in").write_text(MELT)
    sweep_and_probe(user, options, f"{launcher} lmp -var steps {{steps}} -in melt.in", 50, 100000)


def test_gromacs(user):
    require(shutil.which("gmx"), "GROMACS is not installed")
    user.run(f"cd run; {user.programs}/healthy.sh gromacs input")
    command = "gmx mdrun -pin off -ntmpi 1 -ntomp {cpus} -nsteps {steps}"
    sweep_and_probe(user, "-c 1", command, 100, 1000000, output="md.log")


def test_pytorch(user, run):
    torchrun = os.environ.get("PROFJOB_TEST_TORCHRUN") or shutil.which("torchrun")
    require(torchrun, "set PROFJOB_TEST_TORCHRUN to a torchrun that every user can run")
    (run / "train.py").write_text(TRAIN)
    command = f"{torchrun} --master-addr 127.0.0.1 --nproc-per-node 2 train.py {{steps}}"
    sweep_and_probe(user, "-c 2", command, 3, 100000, progress=r"epoch (\d+)")


def test_apptainer(user, run):
    apptainer = os.environ.get("PROFJOB_TEST_APPTAINER") or shutil.which("apptainer")
    require(apptainer, "set PROFJOB_TEST_APPTAINER to an apptainer that every user can run")
    user.run("mkdir -p image/{usr,etc,tmp,proc,sys,dev}; cp -P /bin /lib /lib64 image/")
    (run / "melt.in").write_text(MELT)
    start = f"{apptainer} exec -B /usr,/etc {user.home}/image"
    command = f"{start} lmp -var steps {{steps}} -in melt.in"
    refused = user.run(f"cd run; profjob sweep --set steps=1 -- {command}", status=2)
    assert "--yes" in refused.stderr
    (run / "start").write_text(f'#!/bin/sh\nruntime={apptainer}\n$runtime "$@"')
    unseen = user.run(f"cd run; profjob sweep -- sh start exec {user.home}/image true", status=2)
    assert "--unconfined" in unseen.stderr
    sweep_and_probe(user, "--yes --srun=--mpi=pmix", command, 50, 100000)
