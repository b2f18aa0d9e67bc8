"""Findings whose fix changes the program, and the request that goes with each."""

import json

import pytest

from profile_rows import profile_tables
from slurm_profile.analysis.findings import findings_of
from slurm_profile.model.failure_cause import JAVA_HEAP, FailureCause
from slurm_profile.model.profile import Hotspot, PythonHotspot
from slurm_profile.model.recording import OWN_SETTING, CoreUse, Detail, ProcessUse
from slurm_profile.query.jobs.activity import read_activity
from slurm_profile.settings.loading import load_settings
from support import GIB, MIB, gpu_tables, judged, load, profjob, record, shown

BYTECODE = Hotspot("_PyEval_EvalFrameDefault", "python3.11", "python", 1.0)


def ids(job="last"):
    return [finding.id for finding in judged(job)]


def java(heap_bytes=None, **job):
    details = [Detail(OWN_SETTING, "heap_bytes", str(heap_bytes))] if heap_bytes else []
    record(program="java", details=details, **job)


def in_python(cpu_s, *hotspots):
    tables = profile_tables(9000, {"python": cpu_s}, python_s=cpu_s)
    return [*tables, [BYTECODE._replace(cpu_s=cpu_s / 2)], list(hotspots)]


@pytest.mark.parametrize(
    ("heap_bytes", "limit_bytes", "found", "option"),
    [
        (3 * GIB, 16 * GIB, ["unused_memory"], "--mem=4000M"),
        (3 * GIB, 4000 * MIB, [], "--mem=4000M"),
        (3 * GIB, 2000 * MIB, ["heap_over_limit"], "--mem=4000M"),
        (None, 32 * GIB, ["unused_memory"], "--mem=8G"),
        (None, 8 * GIB, [], "--mem=8G"),
    ],
)
def test_java_keeps_room_for_its_heap_and_filling_that_is_no_leak(
    heap_bytes, limit_bytes, found, option
):
    java(heap_bytes, mem=lambda gone: gone * 1600 * MIB, mem_limit=limit_bytes)
    assert (ids(), option in shown()["suggested_sbatch"]) == (found, True)


def test_a_heap_error_gets_a_larger_heap_and_the_memory_for_it():
    failed = {"state": "FAILED", "exit_code": 1, "mem": lambda gone: gone * 1100 * MIB}
    java(GIB, mem_limit=2 * GIB, **failed)
    job = load()._replace(failure_cause=FailureCause(JAVA_HEAP))
    (finding,) = findings_of(job, load_settings(), read_activity)
    assert finding.fix == "Give Java `-Xmx2100m`. Request `--mem=2800M`, so that it fits."


def starved(share=0.25, **job):
    tables = [*gpu_tables(busy=[share]), *job.pop("tables", [])]
    record(program="python", tables=tables, request={"gpus": 1}, mem=385 * MIB, **job)
    return shown()


def test_loaders_get_cores_and_memory_and_nothing_is_cut():
    job = starved(cpus=2, mem_limit=2 * GIB)
    (finding,) = job["findings"]
    assert (finding["needs"]["workers"], "num_workers=4" in finding["fix"]) == (4, True)
    assert job["suggested_sbatch"].startswith("--cpus-per-task=5 --mem=2500M")


def test_workers_that_share_too_few_cores_are_not_told_to_be_fewer():
    job = starved(0.45, cpus=2, busy=2, processes=5, flow={"cpu_wait_s": 2.5})
    (finding,) = job["findings"]
    assert finding["fix"].startswith("Keep its 4 workers")
    assert "--cpus-per-task=5" in job["suggested_sbatch"]


def test_a_main_process_that_is_the_limit_gets_no_more_workers():
    processes = [ProcessUse(10, 1, "python", 0, 590.0), ProcessUse(11, 10, "python", 1, 20.0)]
    job = starved(cpus=4, processes=2, tables=[processes])
    assert job["findings"][0]["needs"]["workers"] is None
    assert "--cpus-per-task=4" in job["suggested_sbatch"]


def test_a_gpu_that_waits_for_an_unknown_reason_keeps_its_cores_and_memory():
    job = starved(0.12, cpus=8, busy=0.1, mem_limit=16 * GIB)
    assert job["findings"] == []
    assert job["suggested_sbatch"].startswith("--cpus-per-task=8 --mem=16G")


def test_loaders_that_wait_are_not_told_to_be_fewer():
    details = [Detail(OWN_SETTING, "threads", "2")]
    job = starved(0.09, cpus=2, busy=0.5, processes=3, details=details, threads=3)
    assert job["findings"] == []


def test_workers_with_a_core_each_are_not_said_to_lack_cores():
    assert starved(0.45, cpus=16, busy=2, processes=9)["findings"] == []


@pytest.mark.parametrize("tasks", [2, 8])
def test_the_polling_of_many_hung_ranks_is_no_work(tasks):
    hung = {"busy": lambda gone: tasks * (1 if gone < 0.1 else 0.006), "time_limit_s": 600.0}
    record(cpus=tasks, tasks=tasks, processes=tasks, state="TIMEOUT", **hung)
    assert (ids(), "--time=00:10:00" in shown()["suggested_sbatch"]) == (["idle_session"], True)


@pytest.mark.parametrize("work", [{"busy": 0.006}, {"busy": 0.0, "flow": {"written_bytes": 200}}])
def test_a_loop_that_waits_for_its_data_and_completes_did_not_do_nothing(work):
    record(**work)
    assert ids() == []


def test_a_slow_loop_at_its_limit_is_not_told_that_time_cannot_help():
    record(busy=0.002, flow={"written_bytes": 200}, state="TIMEOUT", time_limit_s=600.0)
    assert "More time helps only if that output shows progress." in judged()[0].fix


def test_buffers_that_fill_in_a_brief_run_are_no_leak():
    record("1", elapsed_s=7.0, mem=lambda gone: (50 + gone * 90) * MIB)
    record("2", name="long", mem=lambda gone: (50 + gone * 90) * MIB)
    assert (ids("1"), ids("2")) == ([], ["memory_growth"])


def test_cores_are_not_cut_below_the_threads_that_the_command_asks_for():
    details = [Detail(OWN_SETTING, "threads", "8")]
    record(cpus=8, command="bwa mem -t 8 ref", details=details, threads=9)
    (finding,) = shown()["findings"]
    assert "Keep their number, and try `--cpus-per-task=1`" in finding["fix"]
    assert finding["needs"]["threads"] is None
    assert "--cpus-per-task=8" in shown()["suggested_sbatch"]


def test_a_step_that_lacks_the_jobs_cpus_gets_srun_c_and_keeps_them(tmp_path):
    record(cpus=4, tables=[[CoreUse(0, 600.0)]])
    assert (ids(), "--cpus-per-task=4" in shown()["suggested_sbatch"]) == (["srun_cpus"], True)
    script = tmp_path / "job.sh"
    script.write_text("#!/bin/sh\n#SBATCH -c 4\n# srun a\nsrun app -c 1\nsrun -c2 other\n")
    assert profjob("show", "1", "--script", script).stdout.endswith(
        "# srun a\nsrun -c $SLURM_CPUS_PER_TASK app -c 1\nsrun -c2 other\n"
    )


def test_threads_that_share_the_gil_need_one_core_and_are_offered_no_more():
    hot = PythonHotspot("score", "threads.py", 11, 590.0, 590.0)
    gil = {"program": "python", "flow": {"cpu_wait_s": 0.7}, "tables": in_python(600.0, hot)}
    record("1", name="one", **gil)
    record("2", name="four", cpus=4, **gil)
    assert (ids("1"), ids("2")) == (["python_bound"], ["idle_cores", "python_bound"])
    for label, name in (("1", "one"), ("2", "four")):
        best = json.loads(profjob("advise", name, "--json").stdout)["options"][0]
        assert best["sbatch"].endswith(shown(label)["suggested_sbatch"])
        assert best["cpus"] == 1


def test_an_import_is_no_loop_to_rewrite_and_no_leak():
    importing = PythonHotspot("get_data", "<frozen importlib._bootstrap_external>", 1, 200.0)
    line = PythonHotspot("<module>", "train.py", 1, 1.0, 590.0)
    record(tables=in_python(600.0, importing, line), mem=lambda gone: gone * 500 * MIB)
    assert ids() == []


def test_a_function_with_a_tenth_of_the_wall_time_is_not_worth_rewriting():
    record(busy=0.1, tables=in_python(60.0, PythonHotspot("score", "a.py", 3, 60.0, 60.0)))
    assert ids() == []


def test_without_prices_many_core_hours_outrank_a_moment_of_a_gpu():
    tables = gpu_tables(busy=[0.9], throttled_by_heat=0.11)
    record(cpus=64, tables=tables, request={"gpus": 1})
    first, second = judged()[:2]
    assert (first.id, second.id) == ("idle_cores", "gpu_throttled")


def test_a_stake_that_was_not_measured_is_unknown():
    record(totals={"numa_remote_share": 0.9})
    (finding,) = shown()["findings"]
    assert (finding["id"], finding["core_hours"]) == ("remote_memory", None)
    assert "At stake" not in finding["message"]


def test_a_profile_does_not_make_a_job_look_more_wasteful():
    ranks = [{"program": 450.0, "mpi": 150.0}] * 2
    record(cpus=2, tasks=2, busy=2, tables=profile_tables(18000, ranks=ranks))
    assert (shown()["mpi_share"], shown()["wasted_core_hours"]) == pytest.approx((0.25, 0))


@pytest.mark.parametrize(
    ("written", "corrected"),
    [
        ("app\n#PBS -l walltime=24:00:00,mem=16gb", "app\n#PBS -l walltime=00:15:00,mem=700mb"),
        ("#SBATCH -t 9 --mem=1G\n#BSUB -W 24:00", "#SBATCH -t 00:15:00 --mem=700M\n#BSUB -W 15"),
    ],
)
def test_other_schedulers_lines_outrank_sbatchs_and_are_corrected_too(tmp_path, written, corrected):
    record(mem_limit=16 * GIB, time_limit_s=86400.0)
    (tmp_path / "job.sh").write_text(f"#!/bin/sh\n{written}\n")
    done = profjob("show", "1", "--script", tmp_path / "job.sh")
    assert done.stdout == f"#!/bin/sh\n{corrected}\n"


def test_a_directive_after_the_first_command_is_named(tmp_path):
    record()
    (tmp_path / "job.sh").write_text("#!/bin/sh\nmodule load x\n#SBATCH --mem=1G\napp\n")
    assert "sbatch ignores line 3" in profjob("show", "1", "--script", tmp_path / "job.sh").stderr
