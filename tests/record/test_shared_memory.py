"""Tasks that are bound to GPUs record themselves, and may map the same memory."""

import os
import subprocess
import uuid
from pathlib import Path

import pytest

from support import MIB, PROFJOB, python, shown

TASKS = 3
SIZE_MIB = 120
# What the tasks' interpreters may hold between them.
SLACK_MIB = 45
TASK = """import mmap, os, sys, time
way, path, size, tasks = sys.argv[1], sys.argv[2], int(sys.argv[3]) << 20, int(sys.argv[4])
rank = int(os.environ["SLURM_PROCID"])

def meet(name):
    open(f"{name}.{rank}", "w").close()
    while not all(os.path.exists(f"{name}.{other}") for other in range(tasks)):
        time.sleep(0.02)

def touched(memory, start=0, end=size):
    for place in range(start, end, 4096):
        memory[place] = 1
    return memory

if way == "private_first":
    with touched(mmap.mmap(-1, size)):
        meet("private")
        time.sleep(1)
if rank == 0:
    with open(path, "wb") as file:
        file.truncate(size)
        for _ in range(size >> 20 if way == "written" else 0):
            file.write(bytes(1 << 20))
    time.sleep(0.5)
meet("made")
with open(path, "r+b") as file:
    memory = mmap.mmap(-1 if way == "private" else file.fileno(), size)
meet("mapped")
if way == "unlinked" and rank == 0:
    os.unlink(path)
time.sleep(0.3 * rank)
if way == "parts":
    touched(memory, rank * size // tasks, (rank + 1) * size // tasks)
else:
    touched(memory)
meet("touched")
time.sleep(1 + 0.3 * rank)
"""


@pytest.fixture
def segment():
    path = Path(f"/dev/shm/profjob-test-{uuid.uuid4().hex}")
    yield path
    path.unlink(missing_ok=True)


def start_task(rank, way, segment):
    variables = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_CPUS_ON_NODE": str(TASKS)}
    variables |= {"SLURM_PROCID": str(rank), "SLURM_LOCALID": str(rank), "SLURM_GTIDS": "0,1,2"}
    variables |= {"SLURM_STEP_GPUS": str(rank), "SLURM_GPUS_ON_NODE": str(TASKS)}
    variables |= {"SLURM_STEP_NUM_TASKS": str(TASKS), "CUDA_VISIBLE_DEVICES": str(rank)}
    words = [way, segment, str(SIZE_MIB), str(TASKS)]
    command = [PROFJOB, "--quiet", "--", *python(TASK), *words]
    return subprocess.Popen(command, env=os.environ | variables)


@pytest.mark.alone
@pytest.mark.parametrize(
    ("way", "copies"),
    [
        ("same", 1),
        ("written", 1),
        ("unlinked", 1),
        ("parts", 1),
        ("private", TASKS),
        ("private_first", TASKS),
    ],
)
def test_pages_count_once_in_the_nodes_peak(gpu_node, segment, way, copies):
    gpu_node()
    tasks = [start_task(rank, way, segment) for rank in range(TASKS)]
    assert [task.wait(60) for task in tasks] == [0] * TASKS
    peak_mib = shown("7")["mem_peak_bytes"] / MIB
    assert copies * SIZE_MIB <= peak_mib <= copies * SIZE_MIB + SLACK_MIB
