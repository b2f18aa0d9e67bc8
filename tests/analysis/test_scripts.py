"""Requests that must suit the rest of a job's script: its sruns, its signal, its other commands."""

import json

import pytest

from slurm_profile.model.recording import BESIDE_DOUBT, Detail, ProcessUse
from support import GIB, MIB, profjob, record, shown

KILLED = {"state": "OUT_OF_MEMORY", "exit_code": 137}
HEADER = "JobID|JobName|State|Start|End|Elapsed|TotalCPU|AllocTRES|MaxRSS|NTasks|Timelimit\n"


def fixes(label="last"):
    return {finding["id"]: finding["fix"] for finding in shown(label)["findings"]}


def corrected(home, *lines):
    (home / "job.sh").write_text("\n".join(["#!/bin/sh", *lines]))
    return profjob("show", "last", "--script", "job.sh").stdout.split("\n")[1:]


def accounted(*lines):
    """Import lines of label, state, minutes from and to, memory and peak."""
    rows = [
        f"{label}|fit|{state}|2026-01-05T10:{start:02}:00|2026-01-05T10:{end:02}:00|"
        f"00:{end - start:02}:00|{end - start:02}:00|cpu=1,mem={size},node=1|{peak}|1|01:00:00\n"
        for label, state, start, end, size, peak in lines
    ]
    profjob("import", "-", input=HEADER + "".join(rows))


def test_memory_is_not_cut_while_a_line_runs_outside_profjob():
    record(mem_limit=8 * GIB, cpus=4, request={"unwrapped_line": 9})
    assert shown()["suggested_sbatch"].startswith("--cpus-per-task=1 --mem=8G")
    assert fixes()["unused_memory"].startswith("If that line needs no more, 700 MiB is enough.")
    record("2", mem_limit=8 * GIB, start=1000)
    assert "--mem=700M" in shown()["suggested_sbatch"]


def test_cores_are_not_cut_if_that_line_may_have_used_them():
    record(cpus=32, step="batch", start=30, request={"unwrapped_line": 9})
    assert shown()["suggested_sbatch"].startswith("--cpus-per-task=32")
    assert "line 9 of its script ran outside profjob" in fixes()["idle_cores"]


@pytest.mark.parametrize(
    "gap",
    [
        {"details": [Detail("doubt", BESIDE_DOUBT, "gzip")]},
        {"step": "batch", "start": 280},
        {"step": "batch", "start": 50, "elapsed_s": 7},
    ],
)
def test_a_request_that_could_not_be_judged_is_not_said_to_have_no_waste(gap):
    record(**gap)
    assert "Too little of it was recorded to judge" in profjob("show", "1").stdout
    record("2", name="other", start=1000)
    assert "no waste was found" in profjob("show", "2").stdout


def test_a_run_with_a_failed_step_is_not_said_to_have_no_waste():
    record(elapsed_s=20, state="FAILED", exit_code=1)
    record(step="1", pid=2, start=21)
    assert "This run may have done only a part of the work" in profjob("show", "1").stdout


def test_a_step_that_hit_its_own_limit_gets_more_and_the_job_does_not(home):
    record(mem=190 * MIB, mem_limit=2 * GIB, request={"srun_form": "mem=200M"}, **KILLED)
    assert fixes()["out_of_memory"].startswith("Give that `srun` `--mem=400M`.")
    assert corrected(home, "#SBATCH --mem=2G", "srun --mem=200M a") == [
        "#SBATCH --mem=2G",
        "srun --mem=400M a",
    ]


@pytest.mark.parametrize(("own", "then"), [("2G", "4G"), ("1500M", "3000M")])
def test_a_step_with_most_of_the_job_grows_with_it(home, own, then):
    record(mem=1400 * MIB, mem_limit=2 * GIB, request={"srun_form": f"mem={own}"}, **KILLED)
    assert fixes()["out_of_memory"].endswith("Change the `--mem` of its `srun` to match.")
    assert corrected(home, "#SBATCH --mem=2G", f"srun --mem={own} a") == [
        "#SBATCH --mem=4G",
        f"srun --mem={then} a",
    ]


def test_accounting_tells_of_a_steps_own_limit_too():
    accounted(("5", "FAILED", 0, 9, "16G", ""), ("5.0", "OUT_OF_MEMORY", 0, 9, "2G", "2G"))
    assert fixes("5")["out_of_memory"].startswith("Give that `srun` `--mem=4G`.")
    assert "--mem=16G" in shown("5")["suggested_sbatch"]


@pytest.mark.parametrize(("start", "request_"), [(0, "=8 --mem=8G"), (601, "=1 --mem=700M")])
def test_steps_that_ran_side_by_side_keep_what_they_shared(start, request_):
    record(cpus=8, mem_limit=8 * GIB, time_limit_s=1800)
    record(cpus=8, mem_limit=8 * GIB, time_limit_s=1800, step="1", pid=2, start=start)
    assert shown()["suggested_sbatch"].startswith(f"--cpus-per-task{request_}")
    assert ["side by side" in fix for fix in fixes().values()] == [not start] * 2


def test_accounting_tells_of_steps_side_by_side_too():
    steps = [(f"5.{step}", "COMPLETED", 0, 40, "8G", "1G") for step in (0, 1)]
    accounted(("5", "COMPLETED", 0, 40, "16G", ""), *steps)
    assert "side by side" in fixes("5")["unused_memory"]
    assert "--mem=16G" in shown("5")["suggested_sbatch"]


def test_commands_that_one_task_ran_at_once_keep_a_core_each():
    for pid in (1, 2, 3):
        record(cpus=8, mem=100 * MIB, step="batch", scope="command", pid=pid)
    assert shown()["suggested_sbatch"].startswith("--cpus-per-task=3")


def test_the_time_leaves_room_for_the_signal(home):
    record(elapsed_s=60, time_limit_s=14400, request={"warning_s": 600})
    assert "--time=00:15:00" in shown()["suggested_sbatch"]
    record("2", name="unread", elapsed_s=60, time_limit_s=14400, start=100)
    lines = corrected(home, "#SBATCH --time=240", "#SBATCH --signal=USR1@600")
    assert lines[0] == "#SBATCH --time=00:15:00"


def test_a_job_that_an_early_signal_ended_ran_out_of_time():
    ended = {"state": "FAILED", "exit_code": 143}
    record(elapsed_s=1770, time_limit_s=3600, request={"warning_s": 1800}, **ended)
    assert list(fixes()) == ["timeout"]


@pytest.mark.parametrize(("each_s", "count", "cpus"), [(120, 10, 10), (130, 9, 10), (600, 2, 2)])
def test_a_pool_that_waits_keeps_its_cpus_and_a_few_busy_workers_do_not(each_s, count, cpus):
    workers = [ProcessUse(pid, 1, "app", 0.0, float(each_s), 600.0) for pid in range(count)]
    record(cpus=10, busy=2, threads=1, tables=[workers], totals={"processes": count + 1})
    assert shown()["suggested_sbatch"].startswith(f"--cpus-per-task={cpus} ")
    assert ("set that number by hand" in fixes()["idle_cores"]) == (cpus == 10)


@pytest.mark.parametrize(
    ("indices", "is_part", "is_cut"),
    [
        ([1], None, False),
        ([3, 4], None, False),
        ([1, 7], None, False),
        ([1, 2], 1, False),
        ([1, 2], None, True),
        ([2010, 2011, 2012, 2013, 2014], None, True),
    ],
)
def test_a_few_tasks_of_an_array_cut_nothing(indices, is_part, is_cut):
    for index in indices:
        request = {"is_array_part": is_part}
        record(f"9_{index}", job_id=str(100 + index), mem_limit=8 * GIB, request=request)
    size = "--mem=700M" if is_cut else "--mem=8G"
    assert size in shown("9")["suggested_sbatch"]
    assert size in shown(f"9_{indices[0]}")["suggested_sbatch"]
    assert size in profjob("workflow", "9", "--json").stdout


def tasks(array, indices, start=0, **differently):
    for index in indices:
        values = {"mem_limit": 8 * GIB, "start": start} | differently
        record(f"{array}_{index}", job_id=str(100 * array + index), **values)


def requests(array):
    (stage,) = json.loads(profjob("workflow", array, "--json").stdout)["stages"]
    return {shown(array)["suggested_sbatch"], stage["suggested_sbatch"]}


@pytest.mark.parametrize(("again", "size"), [(3, "8G"), (8, "700M")])
def test_some_tasks_of_an_earlier_array_cut_nothing(again, size):
    tasks(7, range(1, 9))
    tasks(9, range(1, again + 1), start=5000)
    assert requests("9") == {f"--cpus-per-task=1 --mem={size} --time=00:15:00"}


def test_a_task_that_found_its_work_done_keeps_the_request_as_it_is():
    tasks(9, range(2, 7))
    tasks(9, [1], elapsed_s=0.1, mem=MIB, threads=1)
    assert requests("9") == {"--cpus-per-task=1 --mem=8G --time=00:15:00"}


def test_a_task_whose_script_ignored_a_kill_is_one_to_run_again():
    tasks(9, range(1, 6))
    tasks(9, [6], totals={"oom_kills": 1}, elapsed_s=300, mem=MIB, busy=0.5)
    assert shown("9")["array"]["failed"] == "6"
    assert "5 of 6 tasks completed" in profjob("show", "9").stdout
    assert requests("9") == {"--cpus-per-task=1 --mem=16G --time=00:15:00"}
    assert "a step ran out of memory" in " ".join(profjob("workflow", "9").stdout.split())


def test_a_job_that_saves_its_work_at_the_signal_is_not_cut_and_its_next_run_resumes():
    job = {"mem_limit": 8 * GIB, "time_limit_s": 3600, "request": {"warning_s": 600}}
    record(elapsed_s=2990, **job)
    assert list(fixes()) == ["timeout"]
    assert shown()["suggested_sbatch"].endswith("--mem=8G --time=02:00:00")
    record("2", elapsed_s=100, start=4000, **job)
    assert "--mem=8G" in shown()["suggested_sbatch"]


def test_tasks_are_kept_for_a_line_outside_profjob():
    record(cpus=4, step="batch", request={"unwrapped_line": 9, "tasks": 4, "cpus_per_task": 1})
    assert "--ntasks" not in shown()["suggested_sbatch"]
    assert "line 9 of its script" in fixes()["idle_cores"]


def test_an_sruns_own_variables_give_way_to_the_new_request(home):
    record(cpus=4, mem_limit=8 * GIB)
    sruns = ["srun -c $CORES --mem=$MEM a", "srun -c $SLURM_CPUS_PER_TASK a"]
    assert corrected(home, "#SBATCH -c 4 --mem=8G", *sruns)[1:] == [
        "srun -c 1 --mem=700M a",
        sruns[1],
    ]


def test_a_busy_pool_may_leave_one_core_to_its_parent():
    workers = [ProcessUse(pid, 1, "app", 0.0, 600.0, 600.0) for pid in range(3)]
    record(cpus=4, busy=3, tables=[workers])
    assert fixes() == {}


def test_each_worker_of_a_brief_run_may_fill_its_heap():
    workers = [ProcessUse(pid, 1, "R", 0.0, 8.0, 8.0) for pid in range(4)]
    record(cpus=4, busy=4, elapsed_s=8, mem=lambda gone: gone * 260 * MIB, tables=[workers])
    assert fixes() == {}


WIDE = "COMPLETED|2026-01-05T10:00:00|2026-01-05T{}:00:00|{:02}:00:00|{}|cpu={}|70G|1|12:00:00\n"


def test_an_idle_node_goes_and_the_busy_one_keeps_its_cores(home):
    job = "5|fit|" + WIDE.format(20, 10, "13-06:00:00", "64,mem=240G,node=2")
    step = "5.batch|batch|" + WIDE.format(20, 10, "13-06:00:00", "32,mem=120G,node=1")
    profjob("import", "-", input=HEADER + job + step)
    assert shown("5")["suggested_sbatch"] == "--nodes=1 --mem=120G --time=12:00:00"
    assert corrected(home, "#SBATCH --mem=120G -N2 --ntasks-per-node=32") == [
        "#SBATCH --mem=120G -N1 --ntasks-per-node=32"
    ]
    assert corrected(home, "#SBATCH --mem=120G -N2 -n64") == ["#SBATCH --mem=120G -N1 -n32"]
    advice = profjob("advise", "fit").stdout
    assert all(f"#SBATCH --{each}" in advice for each in ("nodes=1", "mem=120G", "time=12:00:00"))


def test_a_mean_that_hides_a_busy_step_brings_no_size_to_try():
    job = "5|fit|" + WIDE.format(20, 10, "1-16:00:00", "32,mem=120G,node=1")
    batch = "5.batch|batch|" + WIDE.format(20, 10, "09:00:00", "32,mem=120G,node=1")
    step = "5.0|bwa|" + WIDE.format(11, 1, "1-07:00:00", "32,mem=120G,node=1")
    profjob("import", "-", input=HEADER + job + batch + step)
    assert fixes("5")["idle_cores"].startswith("One of its steps kept 31 cores busy.")
