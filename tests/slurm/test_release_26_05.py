"""What Slurm 26.05 printed, on the test cluster. The outputs are with two threads to a core."""

import os
import signal
import subprocess
import sys

import pytest

from slurm_profile.slurm import task
from slurm_profile.slurm.calls.queries import parse_jobs
from slurm_profile.slurm.config.partitions import parse_partitions
from slurm_profile.slurm.environment import Request, read_allocation
from slurm_profile.slurm.script.request_form import completed_request
from support import MIB, PROFJOB, PROGRAMS, ROOT, shown


def printed(name):
    return (ROOT / "tests/fixtures/slurm-26.05" / name).read_text()


def variables(name):
    return dict(line.split("=", 1) for line in printed(f"{name}.env").splitlines())


@pytest.mark.parametrize(("name", "step"), [("batch", "batch"), ("step", "0")])
def test_a_batch_script_has_a_step_id_and_is_no_srun(name, step):
    env = variables(name)
    job = read_allocation(env)
    assert (job.step, task.in_srun(env)) == (step, name == "step")
    assert (job.request.node_gpus, job.request.time_limit_s) == (1, 300)


def test_a_signal_to_the_batch_script_reaches_the_program(home):
    """With `scancel --batch`, slurmstepd signals the script alone."""
    (home / "slurmstepd").symlink_to("/bin/bash")
    script = 'SLURM_TASK_PID=$BASHPID exec "$@" & read; kill -USR1 $!; read; kill -WINCH $!; wait'
    app = [PROFJOB, "-q", "--", sys.executable, PROGRAMS / "count_signals.py"]
    with subprocess.Popen(
        ["slurmstepd: [14.batch]", "-c", script, "-", *app],
        executable=home / "slurmstepd",
        env=os.environ | variables("batch"),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        bufsize=1,
    ) as stepd:
        for expected in ("ready", signal.SIGUSR1.name):
            assert stepd.stdout.readline().strip() == expected
            stepd.stdin.write("\n")
    assert [step["step"] for step in shown("14")["steps"]] == ["batch"]


def test_partitions_that_give_whole_nodes_and_their_threads():
    found = parse_partitions(printed("partitions.txt"), printed("nodes.txt"))
    assert [name for name, partition in found.items() if partition.whole_nodes] == ["whole"]
    assert {partition.threads_per_core for partition in found.values()} == {2}
    assert found["whole"].max_mem_per_cpu_bytes == 1000 * MIB


@pytest.mark.parametrize(
    ("index", "exclusive", "form", "used_threads"),
    [
        (0, "NO", "mem-per-cpu=1G", 1),
        (1, "NO", "cpus-per-gpu=2 gres=gpu:2 mem-per-gpu=1G", None),
        (2, "NODE", "ntasks-per-node=4 mem=2G exclusive", None),
    ],
)
def test_the_form_of_a_request(index, exclusive, form, used_threads):
    job = parse_jobs(printed("squeue.txt"))[index]
    request = completed_request(Request(), job, "l1", {"SLURM_JOB_EXCLUSIVE": exclusive})
    assert (request.form, request.used_threads, job.name) == (form, used_threads, "job")
