"""Chains of jobs, Snakemake and probes, on real Slurm."""

import os
import re
import shutil
import subprocess
import sys

from campus import User, burn, start_cluster
from support import require, wait_for


def submitted(user, options, script):
    return user.run(
        f"sbatch --parsable -o /dev/null {options} <<'END'\n#!/bin/sh\n{script}\nEND"
    ).stdout.strip()


def test_a_job_an_array_a_final_job_and_its_child_are_one_workflow(user):
    first = submitted(user, "-J first -p large", f"profjob -- {burn(1)}")
    middle = submitted(
        user,
        f"-J middle -p large -a 0-2 -d afterok:{first}",
        "profjob -- sleep $((SLURM_ARRAY_TASK_ID == 1 ? 5 : 1))",
    )
    last = submitted(
        user,
        f"-J last -d afterok:{middle}",
        "srun profjob -- sleep 1; sbatch --parsable -J child --wrap 'profjob -- sleep 2' >child",
    )
    other = submitted(user, "-J other", "profjob -- true")
    user.wait_until_gone("--me")
    child = (user.home / "child").read_text().strip()
    found = user.json(f"workflow {middle}")
    assert found["critical_path"] == [first, f"{middle}_1", last, child]
    assert [stage["name"] for stage in found["stages"]] == ["first", "middle", "last", "child"]
    assert found["jobs"] == 6
    assert found["queued_s"] + found["running_s"] <= found["elapsed_s"]
    assert found["running_s"] > 7
    assert found["split_s"]["idle"] > 5
    assert user.json(f"workflow {other}")["jobs"] == 1


def test_tasks_that_never_started_are_to_be_run_again_and_keep_the_request(user):
    script = "profjob -- sleep $((SLURM_ARRAY_TASK_ID == 1 ? 6 : 60))"
    array = submitted(user, "-p large --mem 2G -t 600 -a 1-3,7%1", script)
    wait_for(lambda: len(user.json("list")) == 2, 60, pause_s=0.5)
    assert user.json(f"show {array}")["array"]["states"] == {
        "COMPLETED": 1,
        "RUNNING": 1,
        "PENDING": 2,
    }
    user.run(f"scancel {array}")
    user.wait_until_gone("--me")
    found = user.json(f"show {array}")["array"]
    assert (found["tasks"], found["failed"]) == (4, "2-3,7")
    assert "--mem=2G --time=10:00:00" in found["suggested_sbatch"]


def test_a_job_that_can_never_start_is_named_with_its_workflow(user):
    first = submitted(user, "", "profjob -- false")
    stuck = submitted(user, f"-d afterok:{first}", "true")
    last = submitted(user, f"-d afterok:{stuck}", "true")
    wait_for(lambda: "Never" in user.run(f"squeue -h -j {stuck} -o %r").stdout, 60)
    found = user.json(f"workflow {last}")
    user.run(f"scancel {stuck} {last}")
    assert (found["critical_path"], [j["job"] for j in found["unstarted"]]) == (
        [first],
        [stuck, last],
    )
    assert (
        f"can never start, since a dependency has failed. Cancel them: job {stuck}"
        in found["notes"][0]
    )


def test_marks_of_any_task_count_once(user):
    script = "profjob mark load; sleep 0.5; [ $SLURM_PROCID = 0 ] || profjob mark solve; sleep 1"
    user.run(f"srun -p large -N1 -n3 profjob -- sh -c '{script}'")
    phases = {p["name"]: p["times"] for p in user.json("show last")["phases"] if p["name"]}
    assert phases == {"load": 1, "solve": 1}


def test_lammps_is_probed_under_srun_and_stopped_cleanly(user):
    require(shutil.which("lmp"), "LAMMPS is not installed")
    user.run(
        f"mkdir in; cd in; {user.programs}/healthy.sh lammps input; "
        "sed -i 's/^timer.*/thermo 10/' melt.in"
    )
    sweep = "sweep -p large --tasks 2 --srun=--mpi=pmix --probe 4s --json -- lmp -in melt.in"
    user.env["OMPI_MCA_btl"] = "self,vader"
    user.run(f"cd in; profjob {sweep} >../found && ! test -e log.lammps")
    assert re.search(r'"work": 1000000,\s+"predicted_s": \d{4,}', (user.home / "found").read_text())
    (job,) = user.json("list")
    assert (job["state"], job["cut_short"], job["program"]) == ("PROBED", False, "lmp")
    assert user.run(f"squeue -h -t all -j {job['job']} -o %T").stdout == "COMPLETED\n"


SNAKEFILE = """
rule all:
    input: "sum"
rule trim:
    output: "{s}.trim"
    threads: 2
    params: seconds=lambda wildcards: 8 if wildcards.s == "b" else 1
    shell: "profjob -- sleep {params.seconds}; touch {output}"
rule merge:
    input: expand("{s}.trim", s=["a", "b", "c"])
    output: "sum"
    shell: "profjob -- sleep 1; touch {output}"
"""

if os.environ.get("PROFJOB_TEST_ALL_PROGRAMS"):

    def test_snakemake_accepts_its_profile_and_runs_again_with_less(installed):
        pip = [sys.executable, "-m", "pip", "-q", "--python", installed / "venv/bin/python"]
        subprocess.run(
            [*pip, "install", "snakemake", "snakemake-executor-plugin-slurm"], check=True
        )
        for cluster in start_cluster("--accounting"):
            user = User(installed, cluster)
            (user.home / "Snakefile").write_text(SNAKEFILE)
            # Snakemake takes Slurm's variables away, and with them the way to this cluster.
            srun = f'#!/bin/sh\nSLURM_CONF={cluster["SLURM_CONF"]} exec {shutil.which("srun")} "$@"'
            (user.home / "srun").write_text(srun)
            (user.home / "srun").chmod(0o755)
            user.env["PATH"] = f"{user.home}:{user.env['PATH']}"
            command = (
                "snakemake -F --executor slurm -j 9 --slurm-init-seconds-before-status-checks 3 "
                "--default-resources mem_mb=3000 runtime=120 slurm_partition=large"
            )
            user.run(command)
            found = user.json("workflow last")
            slow, last = (user.json(f"show {job}") for job in found["critical_path"])
            assert (slow["command"], last["stage"], found["jobs"]) == ("sleep 8", "merge", 4)
            user.run("mkdir less; profjob workflow last --config snakemake >less/config.yaml")
            user.run(f"{command} --workflow-profile less")
            for job in user.json("list --limit 4"):
                assert (job["state"], job["cpus"], job["time_limit_s"]) == ("COMPLETED", 1, 300)
                assert job["mem_requested_bytes"] < 1e9
