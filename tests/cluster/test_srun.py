import json
import re
import shutil
import subprocess

import pytest

from campus import User, start_cluster
from support import MIB, require, wait_for


def spin(seconds, then=""):
    return f"python -c 'import time\nwhile time.process_time() < {seconds}: pass\n{then}'"


@pytest.fixture(scope="module", autouse=True)
def doomed_job(other_user):
    """Slurm's shortest time limit is a minute, so this job runs out of it beside the others."""
    return other_user.submit("-p small -t 1 --mem=100", "srun profjob -- sleep 300")


def test_a_workload_on_both_partitions_is_compared(user):
    (user.home / "workload.py").write_text("print(sum(range(10_000_000)))")
    for options in ("-p small -c 1", "-p large -c 4"):
        done = user.run(f"srun {options} --mem=300 -t 5 profjob -- python workload.py")
        assert done.stdout == "49999995000000\n"
        assert done.stderr.count("profjob report") == 1
    job = user.json("show last")
    expected = {"name": "workload.py", "partition": "large", "state": "COMPLETED", "cpus": 4}
    expected |= {"nodes": 1, "gpus": 0, "mem_requested_bytes": 300 * MIB, "time_limit_s": 300}
    assert {key: job[key] for key in expected} == expected
    assert job["user"] != "root"
    assert job["submit_time"] <= job["start_time"]
    assert job["queue_wait_s"] < 60
    groups = user.json("compare --name workload.py -o out.html")["groups"]
    assert [(group["key"], group["runs"]) for group in groups] == [("small", 1), ("large", 1)]
    page = (user.home / "out.html").read_text()
    assert '"row">small<' in page
    assert '"row">large<' in page
    assert "<svg" in (user.home / user.run("profjob report last").stdout.strip()).read_text()


def test_what_another_task_writes_as_it_ends_is_never_missing_from_an_exact_figure(user):
    (user.home / "save.sh").write_text("sleep 1; head -c 30000000 /dev/zero >out$SLURM_PROCID")
    user.run("srun -p large -N1 -n2 profjob -- bash save.sh")
    job = user.json("show last")
    assert job["io_may_be_low"]
    assert 29e6 < job["written_bytes"] < 61e6
    assert re.search(r"Written +at least", user.run("profjob show last").stdout)
    user.run("srun -p large -n1 profjob -- bash save.sh")
    job = user.json("show last")
    assert (job["io_may_be_low"], job["written_bytes"]) == (False, pytest.approx(30e6, rel=0.01))


def test_four_tasks_on_two_nodes_are_one_job_with_a_recorder_on_each(user):
    # The recording tasks end first, and must wait for the others.
    work = "[ $SLURM_LOCALID = 0 ] || " + spin(1.5, "x = bytes([1]) * (100 << 20); time.sleep(1)")
    (user.home / "task.sh").write_text(f"ps -o comm= -p $PPID\n{work}")
    done = user.run("srun -p large -N2 -n4 --ntasks-per-node=2 profjob -- bash task.sh")
    assert sorted(done.stdout.split()) == ["profjob"] * 2 + ["slurmstepd"] * 2
    assert done.stderr.count("profjob report") == 1
    (job,) = user.json("list")
    assert (job["nodes"], job["cpus"], job["recorded_nodes"]) == (2, 4, ["l1", "l2"])
    assert len(user.recordings()) == 2
    assert 2.9 < job["cpu_s"] < 4.5
    assert job["mem_peak_bytes"] > 200 * MIB
    assert job["notes"] == []


def test_an_mpi_program_runs_unchanged(user):
    compiler = shutil.which("mpicc.mpich")
    require(compiler, "MPICH is not installed")
    subprocess.run([compiler, user.programs / "mpi_sum.c", "-o", user.home / "sum"], check=True)
    # Both nodes are this machine. Over TCP, this MPICH can hang in MPI_Finalize, wrapped or not.
    srun = "UCX_TLS=self,sm srun --mpi=pmi2 -p large -N2 -n4"
    assert user.run(f"{srun} profjob -- ./sum").stdout == "4 ranks sum to 6\n"
    job = user.json("show last")
    assert (job["state"], job["recorded_nodes"]) == ("COMPLETED", ["l1", "l2"])
    assert job["cpu_s"] > 3.9


@pytest.mark.parametrize("rank", [0, 1, 3])
def test_a_failing_rank_fails_the_job(user, rank):
    task = f"sleep 0.5; [ $SLURM_PROCID != {rank} ] || exit 7"
    user.run(f"srun -p large -N2 -n4 --ntasks-per-node=2 profjob -- sh -c '{task}'", status=7)
    job = user.json("show last")
    assert (job["state"], job["exit_code"]) == ("FAILED", 7)


def test_a_failed_recording_task_does_not_hold_up_kill_on_bad_exit(user):
    task = "[ $SLURM_PROCID != 0 ] || { sleep 1; exit 7; }; sleep 170"
    with user.start(f"srun -K -p large -N2 -n4 profjob -- sh -c '{task}'") as srun:
        assert srun.wait(60) != 0
    job = user.json("show last")
    assert job["state"] == "FAILED"
    assert job["recorded_nodes"] == ["l1", "l2"]


def test_tasks_that_a_wait_option_keeps_us_from_seeing_out_are_unknown(user):
    task = "sh -c '[ $SLURM_PROCID = 0 ] || sleep 3'"
    done = user.run(f"srun -p large -N1 -n2 -W 30 profjob -- {task}")
    job = user.json("show last")
    assert (job["state"], job["cpu_s"], job["findings"]) == ("COMPLETED", None, [])
    assert "`--wait`" in job["notes"][0]
    assert "completed in" not in done.stderr


def test_a_node_that_lacks_the_install_runs_its_tasks_as_they_are(user, installed):
    # The task prolog takes it away after srun has been changed.
    user.run(f"mkdir bin; cp {installed}/venv/bin/{{,_}}profjob bin")
    (user.home / "away").write_text(f"#!/bin/sh\nrm {user.home}/bin/profjob\n")
    (user.home / "away").chmod(0o755)
    task = "bash -c 'echo $LD_LIBRARY_PATH ${!_PJ*} $SLURM_JOB_NAME; false; echo on'"
    line = f"LD_LIBRARY_PATH=/mine bin/profjob -- srun --task-prolog=$PWD/away {task}"
    assert user.run(f"set -e; export SHELLOPTS; {line}", status=1).stdout == "/mine bash\n"


def test_scancel_leaves_a_cancelled_recording(user):
    job_id = user.submit("-p large -N2 -n4", "srun profjob -- sleep 170")
    user.wait_for_recordings(2)
    assert user.json(f"show {job_id}")["state"] == "RUNNING"
    user.run(f"scancel {job_id}")
    user.wait_for_end(job_id)
    job = user.json(f"show {job_id}")
    assert (job["state"], job["cut_short"]) == ("CANCELLED", False)
    assert "was cancelled after" in user.log()


@pytest.mark.parametrize(
    ("script", "flag", "tasks"),
    [
        ("srun -n2 profjob -q --", "", 2),
        ("profjob -q -- srun -n2", "", 2),
        ("exec profjob -q --", "--batch", 1),
        ("exec profjob -q --", "--full", 1),
        ("trap : USR1 WINCH; profjob -q --", "--full", 1),
    ],
)
def test_a_signal_from_scancel_arrives_once(user, script, flag, tasks):
    job_id = user.submit("-p large -N1 -n2", f"{script} python {user.programs}/count_signals.py")
    wait_for(lambda: user.log().count("ready") == tasks)
    for _ in range(2):
        user.run(f"scancel {flag} --signal=USR1 {job_id}; sleep 1")
    user.run(f"scancel {flag} --signal=WINCH {job_id} || scancel {flag} --signal=28 {job_id}")
    user.wait_for_end(job_id)
    assert user.log().count("SIGUSR1") == 2 * tasks
    assert user.json(f"show {job_id}")["state"] == "COMPLETED"


@pytest.mark.parametrize(
    ("command", "tasks", "commands"),
    [
        ("srun -l --mpi none ./task", 4, 1),
        ("srun task", 4, 1),
        ("bash steps.sh", 6, 3),
        ('python -c \'import os; os.system("s" + "run ./task")\'', 4, 2),
        ("mpiexec.mpich ./task", 4, 2),
        ("mpirun.openmpi --oversubscribe --bind-to none ./task", 4, 2),
    ],
)
def test_a_wrapper_in_front_of_the_launcher_counts_every_task_once(user, command, tasks, commands):
    require(shutil.which(command.split()[0]), "the launcher is not installed")
    (user.home / "task").write_text(f"#!/bin/sh\necho ran\nexec {spin(0.7)}\n")
    (user.home / "task").chmod(0o755)
    (user.home / "steps.sh").write_text("./task\nsrun ./task\nsrun -N1 -n1 -w l2 ./task\n")
    job_id = user.submit("-p large -N2 --ntasks-per-node=2", f"profjob --name it -- {command}")
    user.wait_for_end(job_id)
    (job,) = user.json("list")
    assert (user.log().count("ran\n"), user.log().count("profjob report")) == (tasks, 1)
    assert (job["name"], job["state"], job["notes"]) == ("it", "COMPLETED", [])
    assert "not in this recording" not in user.log()
    assert (job["recorded_nodes"], len(job["steps"])) == (["l1", "l2"], commands)
    assert 0.65 * tasks < job["cpu_s"] < 0.7 * tasks + 0.68


def test_on_a_login_node_a_wrapper_in_front_of_srun_records_the_job(user):
    done = user.run(f"profjob -- srun -p large -N2 -n2 {spin(0.5, 'exit(3)')}", status=3)
    (job,) = user.json("list")
    assert (job["state"], job["exit_code"], job["recorded_nodes"]) == ("FAILED", 3, ["l1", "l2"])
    assert 1 <= job["cpu_s"] < 1.4
    assert done.stderr.count("profjob report") == 1


def test_tasks_that_cannot_be_followed_are_unknown(user):
    (user.home / "list").write_text("* sleep 1\n")
    user.wait_for_end(job_id := user.submit("-p large -N2", "profjob -- srun --multi-prog list"))
    job = user.json(f"show {job_id}")
    assert job["cpu_s"] is job["cpu_efficiency"] is job["mem_peak_bytes"] is None
    assert job["steps"][0]["cpu_s"] is None
    assert "Busy cores</text>" not in user.run(f"profjob report {job_id} -o -").stdout
    assert "srun profjob --" in job["notes"][0]
    assert "srun started are not in this recording" in user.log()


@pytest.mark.parametrize(
    "line",
    [
        "profjob --name twice -- srun -p large -N2 -n2 profjob -- bash task.sh",
        "sbatch -W -o log -p large -N2 -n2 --wrap "
        "'profjob --name twice -- srun profjob -- bash task.sh'",
        "sbatch -W -o log -p large -N2 -n2 --wrap "
        "\"profjob -q -- sh -c 'srun profjob --name twice -- bash task.sh; true'\"",
    ],
)
def test_a_step_recorded_twice_counts_once(user, line):
    (user.home / "task.sh").write_text(f'[ -z "$PROFJOB_OUTER_OPTIONS" ] && {spin(1)}')
    done = user.run(line)
    (job,) = user.json("list")
    assert (job["name"], job["state"]) == ("twice", "COMPLETED")
    assert 1.9 < job["cpu_s"] < 2.8
    assert (done.stderr + user.log()).count("profjob report") == 1


def test_tasks_that_are_scripts_each_record_their_own_commands(user):
    (user.home / "task.sh").write_text(f"profjob -- {spin(0.5)}\ntrue")
    done = user.run("srun -p large -N1 -n3 bash task.sh")
    (job,) = user.json("list")
    assert 1.45 < job["cpu_s"] < 1.8
    assert len(job["steps"]) == done.stderr.count("profjob report") == 1


def test_work_before_the_wrapper_started_is_not_counted(user):
    (user.home / "task.sh").write_text(f"{spin(1.5)}\nexec profjob -- sleep 2")
    user.run("srun -p large -N1 -n2 bash task.sh")
    assert user.json("show last")["cpu_s"] < 1


def test_a_batch_script_with_commands_and_steps_is_one_job(user):
    script = f"profjob -- {spin(0.5)}\nsrun profjob -- {spin(0.5)}\nprofjob -- false\nexit 4"
    job_id = user.submit("-p large -N1 -n2 -J mixed", script)
    user.wait_for_end(job_id)
    job = user.json(f"show {job_id}")
    assert [step["step"] for step in job["steps"]] == ["batch", "0", "batch"]
    assert (job["name"], job["state"], job["exit_code"]) == ("mixed", "FAILED", 4)
    assert 1.45 < job["cpu_s"] < 2
    # Slurm's last word is kept for when it has forgotten the job.
    assert user.run(f"SLURM_CONF=/dev/null profjob show {job_id} --json").stdout.count(
        '"exit_code": 4'
    )


def test_heterogeneous_parts_are_jobs_of_their_own(user):
    user.run("srun -p small -n1 profjob -- sleep 1 : -p large -n2 profjob -- sleep 1")
    jobs = sorted(user.json("list"), key=lambda job: job["job"])
    found = [(job["job"][-2:], job["partition"], job["cpus"], job["notes"]) for job in jobs]
    assert found == [("+0", "small", 1, []), ("+1", "large", 2, [])]
    assert user.json(f"show {jobs[1]['job']}")["state"] == "COMPLETED"


def test_runs_in_an_allocation_can_be_compared_from_inside_it(user):
    runs = "for n in 1 2; do srun --exact -n $n profjob --set n=$n -- sleep 0.$n; done"
    done = user.run(f"salloc -p large -N1 -n2 bash -c '{runs}; profjob compare last --json'")
    groups = json.loads(done.stdout)["groups"]
    assert [(group["key"], group["runs"], group["cpus"]) for group in groups] == [
        ("1", 1, 1),
        ("2", 1, 2),
    ]
    assert "step 1 of job" in done.stderr


def test_a_requeued_attempt_is_named_so(user):
    job_id = user.submit("-p large --requeue", "srun profjob -- sleep 100")
    wait_for(lambda: user.recordings() and user.json(f"show {job_id}")["submit_time"])
    user.run(f"scontrol requeue {job_id}")
    wait_for(lambda: user.json(f"show {job_id}")["state"] == "REQUEUED")
    user.run(f"scancel {job_id}")
    assert user.json(f"show {job_id}")["attempt"] == 0


def test_watch_waits_for_a_pending_job_and_follows_it_to_its_end(user):
    job_id = user.submit("-p large --hold", "profjob -- sleep 6")
    assert "still pending" in user.run(f"profjob show {job_id}", status=2).stderr
    with user.start(f"profjob watch {job_id}") as watch:
        assert "Waiting" in watch.stderr.readline()
        user.run(f"scontrol release {job_id}")
        seen = watch.communicate(timeout=60)[0]
    assert "RUNNING" in seen
    assert "completed in" in seen


@pytest.mark.alone  # Beside more work, the job also gets the finding `contention`.
def test_a_job_that_asks_for_too_much_is_told_what_to_request(user):
    done = user.run(f"srun -p large -c 4 --mem=4G -t 60 profjob -- {spin(5)}")
    assert "3 of your 4 cores sat idle" in done.stderr
    job = user.json("show last")
    assert {f["id"] for f in job["findings"]} == {"idle_cores", "unused_memory", "unused_time"}
    assert job["suggested_sbatch"] == "--cpus-per-task=1 --mem=100M --time=00:05:00"
    user.run(f"srun -p large {job['suggested_sbatch']} profjob -- {spin(5)}")
    again = user.json("show last")
    assert (again["state"], again["cpus"], again["findings"]) == ("COMPLETED", 1, [])


@pytest.mark.alone
def test_a_scripts_first_step_cuts_nothing_that_a_later_one_may_need(user):
    job = user.submit("-p large --mem=4G", f"srun profjob -- {spin(5)}")
    user.wait_for_end(job)
    assert "% of its memory. Once the job has ended" in user.log()
    assert "--mem" not in user.log()


def test_a_job_that_nearly_fills_its_memory_is_given_more(user):
    hold = "python3 -c 'import time; held = b\"x\" * (180 << 20); time.sleep(5)'"
    user.run(
        f"for m in 200 250; do srun -p large --mem=$m -t 5 profjob --name m$m -- {hold} & done; "
        "wait"
    )
    found = {job["name"]: [f["id"] for f in job["findings"]] for job in user.json("list")}
    assert found == {"m200": ["near_memory_limit"], "m250": []}


def test_a_job_that_slurm_kills_for_its_memory_is_given_twice_as_much(installed):
    hold = "python3 -c 'import time; held = b\"x\" * (300 << 20); time.sleep(30)'"
    for strict in start_cluster("--conf", "JobAcctGatherParams=OverMemoryKill"):
        user = User(installed, strict)
        user.run(f"! srun --mem=200 --acctg-freq=task=2 -t 5 profjob -- {hold}")
        job = user.json("show last")
        assert [finding["id"] for finding in job["findings"]] == ["out_of_memory"]
        assert "--mem=700M" in job["suggested_sbatch"]


def test_a_time_limit_leaves_a_timed_out_recording(other_user, doomed_job):
    other_user.wait_for_end(doomed_job)
    assert "timed out after" in other_user.log()
    job = other_user.json(f"show {doomed_job}")
    assert (job["state"], job["cut_short"]) == ("TIMEOUT", False)
    assert [finding["id"] for finding in job["findings"]] == ["idle_session"]  # It only slept.
    assert "--time=00:01:00" in job["suggested_sbatch"]


HOLD = "python -c 'import sys, time; x = b\"x\" * (300 << 20); sys.stdin.read()'"


@pytest.mark.alone  # Beside more work, the job also gets the finding `contention`.
@pytest.mark.parametrize(
    ("line", "is_whole"),
    [
        (f"profjob -- sleep 2 | {HOLD}", False),
        (f"srun profjob -- sleep 2 | {HOLD}", False),
        (f"profjob -- sleep 2 | profjob -- {HOLD}", True),
        ("profjob -- sleep 2 | tee copy", True),
    ],
)
def test_no_less_is_advised_if_the_other_end_of_a_pipe_is_not_recorded(user, line, is_whole):
    with (user.home / "settings.toml").open("a") as settings:
        settings.write("[thresholds]\nshortest_s = 1\n")
    user.wait_for_end(job_id := user.submit("-p large -c4 --mem=4G -t 5", line))
    job = user.json(f"show {job_id}")
    found = {finding["id"] for finding in job["findings"]}
    assert found == ({"unused_memory", "idle_cores"} if is_whole else set()), job["notes"]
    assert ("`python` ran beside it" in " ".join(job["notes"])) != is_whole
