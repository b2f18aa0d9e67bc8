"""Advice on the endings that real sites report, from Slurm's accounting and from recordings."""

import json

import pytest

from slurm_profile.slurm.accounting.jobs import accounted_jobs
from slurm_profile.slurm.accounting.sacct_json import json_rows
from support import GIB, MIB, ROOT, gpu_tables, listed, profjob, record, shown

ENDINGS = (ROOT / "tests/fixtures/endings.sacct").read_text()


def imported(text=ENDINGS):
    profjob("import", "-", input=text)


def without_column(name):
    rows = [line.split("|") for line in ENDINGS.splitlines()]
    place = rows[0].index(name)
    return "".join("|".join(row[:place] + row[place + 1 :]) + "\n" for row in rows)


def ids(job):
    return [finding["id"] for finding in job["findings"]]


def advice(label):
    job = shown(label)
    return ids(job), job["suggested_sbatch"]


def test_each_ending_gets_the_right_advice():
    imported()
    assert {label: advice(label) for label in [*map(str, range(201, 211)), "209_1"]} == {
        "201": (["idle_session"], "--cpus-per-task=1 --mem=1000M --time=04:00:00"),
        "202": (["out_of_memory"], "--mem=600G --time=20:00:00"),
        "203": (["out_of_memory"], "--mem=64G --time=02:30:00"),
        "204": ([], "--mem=3G --time=01:20:00"),
        "205": (["timeout"], "--mem=12G --time=04:00:00"),
        "206": ([], "--mem=3G --time=00:30:00"),
        "207": ([], "--mem=4G --time=1-00:00:00"),
        "208": (["timeout"], "--mem=8G --time=02:00:00"),
        "209": ([], "--mem=16G --time=04:00:00"),
        "209_1": ([], "--mem=16G --time=04:00:00"),
        "210": ([], "--mem=8G --time=03:00:00"),
    }
    assert {"--gres", "--gpus"} <= set(shown("201")["remove_sbatch"])
    for label in ("203", "207", "208", "209_1"):
        (stage,) = json.loads(profjob("workflow", label, "--json").stdout)["stages"]
        assert stage["suggested_sbatch"] == shown(label)["suggested_sbatch"]


def test_cpu_time_comes_from_slurms_samples_where_its_total_lacks_it():
    imported()
    efficiencies = {job["job"]: job["cpu_efficiency"] for job in listed()}
    assert efficiencies["204"] == pytest.approx(0.95)
    assert efficiencies["205"] == pytest.approx(0.985, abs=0.001)
    assert efficiencies["206"] is None
    assert "more than its CPUs could give" in " ".join(shown("206")["notes"])


def test_the_mean_over_a_steps_tasks_serves_as_well():
    text = ENDINGS.replace("TRESUsageInTot", "AveCPU").replace("cpu=03:48:00,mem=2G", "03:48:00")
    imported(text.replace("cpu=11:50:00,mem=9G", "11:50:00"))
    assert shown("204")["cpu_efficiency"] == pytest.approx(0.95)
    assert shown("205")["cpu_s"] == pytest.approx(42600)


def test_without_samples_a_killed_jobs_cpu_time_is_unknown_and_it_is_not_called_idle():
    imported(without_column("TRESUsageInTot"))
    job = shown("205")
    assert (job["cpu_efficiency"], job["wasted_core_hours"], ids(job)) == (None, None, ["timeout"])
    assert "whether it was still at work" in job["findings"][0]["fix"]
    assert shown("202")["cpu_efficiency"] == pytest.approx(0.917, abs=0.001)


def test_json_tells_a_killed_step_and_its_time_in_milliseconds():
    total = {"total": [{"type": "cpu", "count": 3_500_000}, {"type": "mem", "count": GIB}]}
    step = {"step": {"id": "7.batch"}, "state": ["OUT_OF_MEMORY"], "tres": {"requested": total}}
    step["time"] = {"elapsed": 3600}
    job = {"job_id": 7, "time": {"start": 1e9, "elapsed": 3600}, "steps": [step]}
    (found,) = accounted_jobs(json_rows(json.dumps({"jobs": [job]})))
    assert (found.cpu_s, found.oom_steps) == (3500, 1)


def test_all_attempts_are_shown_and_advise_predicts_them_together():
    imported()
    assert shown("207")["attempts"] == [
        {"attempt": 0, "state": "REQUEUED", "elapsed_s": 72000},
        {"attempt": 1, "state": "COMPLETED", "elapsed_s": 2400},
    ]
    assert "2 attempts took 20 h 40 min" in profjob("show", "207").stdout
    (option,) = json.loads(profjob("advise", "resumed", "--json").stdout)["options"]
    assert option["elapsed_s"] == 74400
    assert option["sbatch"].endswith("--mem=4G --time=1-00:00:00")


def test_a_resized_job_is_one_job_that_costs_what_it_held():
    imported()
    imported("".join(ENDINGS.splitlines(keepends=True)[n] for n in (0, -3, -2)))
    (job,) = [job for job in listed() if job["job"] == "210"]
    assert (job["state"], job["elapsed_s"], job["cpus"]) == ("COMPLETED", 7800, 8)
    assert [job["core_hours"], job["cost"]] == pytest.approx([8 * 2 + 4 / 6] * 2)
    assert job["cpu_efficiency"] == pytest.approx(0.93)


def test_an_array_is_cut_once_its_pending_tasks_have_run():
    imported()
    assert shown("209")["array"]["states"] == {"COMPLETED": 1, "PENDING": 7}
    header, *lines = ENDINGS.splitlines(keepends=True)
    task = "".join(line for line in lines if line.startswith("209_1"))
    imported(header + "".join(task.replace("209_1", f"209_{n}") for n in (2, 3, 4, 5, 8, 11, 12)))
    cut = (["unused_memory", "unused_time"], "--mem=1300M --time=00:15:00")
    assert advice("209") == advice("209_8") == cut


def test_an_allocation_without_steps_has_an_unknown_use():
    imported(
        "JobID|JobName|State|AllocCPUS|Elapsed|TotalCPU|MaxRSS\n"
        "5|interactive|TIMEOUT|8|04:00:00|00:00.001|\n5.extern|extern|COMPLETED|8|04:00:00|00:00.001|96K\n"
    )
    job = shown("5")
    assert (job["cpu_efficiency"], job["mem_peak_bytes"], job["wasted_core_hours"]) == (None,) * 3


@pytest.mark.parametrize(
    ("name", "cpu", "found", "limit"),
    [
        ("OOD Code Server", "2-00:00:00", "timeout", "04:00:00"),
        ("train", "2-00:00:00", "timeout", "08:00:00"),
        ("nextflow-head", "00:00:30", "timeout", "08:00:00"),
        ("train", "00:00:30", "idle_session", "04:00:00"),
    ],
)
def test_only_a_job_that_was_at_work_gets_more_time(name, cpu, found, limit):
    imported(ENDINGS.replace("notebook", name).replace("cpu=00:00:05,", f"cpu={cpu},"))
    ids, request = advice("201")
    assert (ids, request.rpartition("=")[2]) == ([found], limit)


def test_runs_with_limits_of_their_own_keep_them():
    for number, (elapsed_s, limit_s) in enumerate([(60, 360), (560, 2520), (150, 1260), (30, 420)]):
        record(str(number), elapsed_s=elapsed_s, time_limit_s=limit_s, start=1000.0 * number)
    assert advice("0")[1].endswith("--time=00:06:00")
    assert advice("1") == ([], "--cpus-per-task=1 --mem=600M --time=00:42:00")


@pytest.mark.parametrize(
    ("exit_code", "elapsed_s", "found"),
    [(140, 3550, True), (138, 3000, True), (143, 3500, True), (143, 1800, False), (1, 3590, False)],
)
def test_a_recorded_job_that_its_warning_signal_ended_ran_out_of_time(exit_code, elapsed_s, found):
    record(state="FAILED", exit_code=exit_code, elapsed_s=elapsed_s, time_limit_s=3600.0)
    ids, request = advice("1")
    assert (ids == ["timeout"], request.endswith("--time=02:00:00")) == (found, found)


def test_a_recorded_step_that_was_killed_at_its_limit_ran_out_of_memory():
    record(state="FAILED", exit_code=137, mem=590 * MIB, elapsed_s=300.0)
    record(step="1", start=300.0, elapsed_s=10.0, mem=MIB)
    job = shown()
    assert (job["state"], ids(job)) == ("COMPLETED", ["out_of_memory"])
    assert "--mem=1200M" in job["suggested_sbatch"]


@pytest.mark.parametrize(("held_bytes", "removed"), [(0, ["--gres"]), (GIB, [])])
def test_an_idle_job_gives_up_its_gpu_unless_it_has_opened_it(tmp_path, held_bytes, removed):
    request = {"gpus": 1, "form": "gres=gpu:1 mem=600M"}
    tables = gpu_tables(900.0, [0.0], own_mem_bytes=held_bytes)
    record(state="TIMEOUT", elapsed_s=900.0, busy=0, tables=tables, request=request)
    assert (ids(shown()), shown()["remove_sbatch"]) == (["idle_session"], removed)
    script = tmp_path / "job.sh"
    script.write_text("#!/bin/sh\n#SBATCH --gres=gpu:1,tmp:5\napp\n")
    corrected = profjob("show", "1", "--script", script).stdout
    assert ("--gres=tmp:5\n" in corrected) == bool(removed)


def test_a_loop_that_waits_for_slow_data_is_at_work():
    record("1", name="done", busy=0.03)
    record("2", name="cut off", busy=0.03, state="TIMEOUT", elapsed_s=900.0)
    assert (advice("1")[0], advice("2")[0]) == ([], ["timeout"])


def test_no_request_goes_past_what_the_partition_gives():
    most = {"max_time_s": 1200.0, "max_node_mem_bytes": 600 * MIB}
    record("1", name="slow", state="TIMEOUT", elapsed_s=900.0, request=most)
    record("2", name="large", state="OUT_OF_MEMORY", exit_code=137, request=most)
    assert advice("1")[1].endswith("--time=00:20:00")
    assert "--mem=600M" in advice("2")[1]
    assert "larger nodes" in shown("2")["findings"][0]["fix"]


def test_a_run_too_brief_for_slurms_samples_has_its_peak_from_the_others():
    rows = ["JobID|JobName|User|State|Start|Elapsed|AllocCPUS|NNodes|NTasks|ReqMem|MaxRSS"]
    for job, elapsed, peak in ((1, "00:06:00", "5G"), (2, "00:00:25", "2M")):
        run = f"COMPLETED|2025-09-26T0{job}:00:00|{elapsed}|1|1"
        rows += [f"{job}|speech|ada|{run}||48G|", f"{job}.batch|batch||{run}|1||{peak}"]
    imported("\n".join(rows))
    (finding,) = shown("2")["findings"]
    assert finding["message"].startswith("The job's runs used up to 10% of their memory.")
    assert "`--mem=7G`" in finding["fix"]
