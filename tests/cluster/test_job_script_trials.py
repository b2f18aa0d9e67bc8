"""A job script is swept and probed as sbatch would run it: once, and it starts its own tasks."""

import json
from pathlib import Path

JOB = """#!/bin/bash
#SBATCH --time=1-0
echo started >> starts
srun sh -c 'echo $SLURM_PROCID:$SLURM_CPUS_PER_TASK >> tasks'
"""
STEPS = """import os, signal, sys, time
def save(*_):
    time.sleep(0.5)
    open(f"checkpoint.{os.environ['SLURM_PROCID']}", "w").close()
    sys.exit()
signal.signal(signal.SIGTERM, save)
for step in range(1000):
    if os.environ["SLURM_PROCID"] == "0":
        print("step", step)
    time.sleep(0.1)
"""
DRIVER = "import subprocess; subprocess.run('srun touch done'.split(), check=True)"


def in_folder(user, files):
    user.run("mkdir run")
    for name, text in files.items():
        (user.home / "run" / name).write_text(text)
        (user.home / "run" / name).chmod(0o755)


def sweep(user, words, status=0):
    return user.run(f"cd run; profjob sweep -p large --mem 400M {words}", status=status)


def test_a_job_script_runs_once_and_its_tasks_are_recorded(user):
    in_folder(user, {"job.sh": JOB})
    done = sweep(user, "--json --tasks 2 --cpus 2 -- ./job.sh")
    (trial,) = json.loads(done.stdout)["trials"]
    assert trial["state"] == "COMPLETED"
    assert Path(trial["folder"], "starts").read_text() == "started\n"
    assert sorted(Path(trial["folder"], "tasks").read_text().split()) == ["0:2", "1:2"]
    job = json.loads(user.run(f"profjob show {trial['job']} --json").stdout)
    assert [step["step"] for step in job["steps"] if step["cpu_s"]] == ["batch", "0"]
    assert "Its #SBATCH lines are not used" in sweep(user, "--dry-run -- ./job.sh").stdout
    assert "script's own srun line" in sweep(user, "--srun=--mpi=pmix -- ./job.sh", 2).stderr


def test_a_probe_sees_the_steps_of_a_job_scripts_tasks_and_lets_them_save(user):
    in_folder(user, {"steps.py": STEPS, "job.sh": "srun python3 steps.py\n"})
    options = r"--json --tasks 2 --probe 5s --progress 'step (\d+)' --work 1000"
    found = json.loads(sweep(user, f"{options} -- bash job.sh").stdout)
    (trial,) = found["trials"]
    assert trial["state"] == "PROBED"
    assert len(list(Path(trial["folder"]).glob("checkpoint.*"))) == 2
    assert len(found["probes"]) == 1


def test_an_srun_that_no_script_shows_works_for_one_task_and_is_explained_for_two(user):
    in_folder(user, {"driver.py": DRIVER})
    one, two = json.loads(sweep(user, "--json --tasks 1,2 -- python3 driver.py").stdout)["trials"]
    assert (one["state"], two["state"]) == ("COMPLETED", "FAILED")
    assert Path(one["folder"], "done").exists()
    assert "#SBATCH" in two["refusals"][0]
