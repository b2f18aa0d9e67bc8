import time

import numpy as np
import pytest

from slurm_profile.query.jobs import series
from slurm_profile.query.jobs.merge.job import merge, runs_of
from slurm_profile.query.jobs.series import series_of
from slurm_profile.slurm.environment import Request, SlurmJob
from support import EPOCH, GIB, MIB, gpu_tables, load, record, shown


def test_steps_in_turn_add_their_time_but_not_their_memory():
    record(step="0", mem=300 * MIB)
    record(step="1", mem=200 * MIB, start=610)
    job = load()
    assert (job.elapsed_s, job.allocated_s, job.cpu_s) == (1200, 1210, 1200)
    assert (job.cpu_efficiency, job.mem_peak_bytes) == (1, 300 * MIB)
    series = series_of(job)
    assert np.nanmax(series.total("mem_bytes")) == 300 * MIB
    assert series.total("cpu_cores") == pytest.approx(1)


def test_steps_side_by_side_add_their_memory_but_not_their_time():
    record(step="0", cpus=2, mem=300 * MIB)
    record(step="1", cpus=2, mem=200 * MIB)
    job = load()
    assert (job.elapsed_s, job.cpu_efficiency, job.mem_peak_bytes) == (600, 1, 500 * MIB)
    assert series_of(job).total("cpu_cores") == pytest.approx(2)
    assert series_of(job).total("mem_bytes") == pytest.approx(500 * MIB)


def test_time_between_steps_is_unknown_and_not_idle():
    record(step="0")
    record(step="1", start=1800)
    job = load()
    assert job.cpu_efficiency == 1
    assert np.isnan(series_of(job).total("cpu_cores")[15:25]).all()
    assert "outside profjob" in job.notes[0]


def test_a_peak_survives_the_binning_for_charts():
    record(samples=3000, mem=lambda share: 9 * MIB if share == 0.5 else MIB)
    assert sorted(set(series_of(load()).total("mem_bytes"))) == [MIB, 9 * MIB]


def test_samples_that_sqlite_merges_for_a_wide_job_give_the_same_chart(monkeypatch):
    record(samples=2000, busy=lambda x: 1 + x, mem=lambda x: GIB if x == 0.5 else MIB)
    exact = series.series_of(load())
    monkeypatch.setattr(series, "_MOST_UNMERGED", 0)
    merged = series.series_of(load())
    assert merged.total("cpu_cores") == pytest.approx(exact.total("cpu_cores"), rel=0.01)
    assert merged.total("mem_bytes").argmax() == pytest.approx(240, abs=1)
    assert merged.total("mem_bytes").max() == GIB


def test_merged_samples_of_gpus_give_the_same_chart(monkeypatch):
    tables = gpu_tables(busy=(0.75, 0.75))
    rising = [
        use._replace(t_s=t_s, dt_s=1.0, own_utilization=0.5 + t_s / 1200)
        for t_s in map(float, range(1, 601))
        for use in tables[1]
    ]
    record(tables=tables, gpu_samples=rising)
    exact = series.gpu_series_of(load()).lines
    monkeypatch.setattr(series, "_MOST_UNMERGED", 0)
    merged = series.gpu_series_of(load()).lines
    assert merged["own_utilization"][0] == pytest.approx(np.linspace(0.5, 1, 480), abs=0.005)
    for line in ("utilization", "own_mem_bytes", "power_w"):
        assert merged[line] == pytest.approx(exact[line], rel=0.01)


def test_a_node_without_a_recording_makes_the_totals_unknown():
    record(nodes=2)
    job = load()
    assert job.cpu_s is job.cpu_efficiency is job.mem_peak_bytes is None
    assert "1 of the job's 2 nodes" in job.notes[0]


def test_a_wrapper_around_sbatch_does_not_pass_for_the_job():
    record(command="/usr/bin/sbatch job.sh")
    assert load().cpu_s is None
    assert "inside its script" in load().notes[0]


def test_one_unwrapped_srun_among_wrapped_ones_is_noticed():
    record(step="batch", scope="command", busy=0, sruns=2)
    record(step="0", start=1, elapsed_s=300, pid=2)
    assert load().cpu_s is None
    record(step="1", start=301, elapsed_s=298, pid=3)
    assert load().cpu_s == pytest.approx(598)


def test_a_recording_that_stopped_coming_is_cut_short():
    record("1", state="RUNNING", exit_code=None)
    record("2", state="RUNNING", exit_code=None, start=time.time() - EPOCH - 600)
    assert (load("1").state, load("2").state) == ("CUT_SHORT", "RUNNING")


@pytest.mark.parametrize(
    ("own", "slurms", "expected"),
    [
        (("COMPLETED", 0), ("FAILED", 7), ("FAILED", 7)),
        (("FAILED", 3), ("COMPLETED", 0), ("FAILED", 3)),
        (("CANCELLED", 0), ("COMPLETED", 0), ("COMPLETED", 0)),
        (("CANCELLED", 143), ("PREEMPTED", 0), ("PREEMPTED", 143)),
        (("OUT_OF_MEMORY", 137), ("FAILED", 137), ("OUT_OF_MEMORY", 137)),
        (("RUNNING", None), ("NODE_FAIL", 0), ("NODE_FAIL", None)),
        (("COMPLETED", 0), ("RUNNING", 0), ("RUNNING", None)),
        (("COMPLETED", 0), ("COMPLETING", 0), ("COMPLETED", 0)),
    ],
)
def test_the_state_weighs_slurms_word_against_the_recording(own, slurms, expected):
    record(state=own[0], exit_code=own[1])
    slurm = SlurmJob("1", "1", *slurms, 0, EPOCH + 600, Request())
    job = merge(load().recordings, slurm, EPOCH + 600)
    assert (job.state, job.exit_code) == expected


def test_labelled_or_repeated_steps_are_runs_of_their_own_and_a_pipeline_is_one():
    for step in range(2):
        common = {"step": str(step), "start": 600 * step}
        record("1", parameters={"n": str(step)}, **common)
        record("2", **common)
        record("3", command=f"./stage{step}", name=f"stage{step}", **common)
    assert [len(runs_of(load(job), 0)) for job in "123"] == [2, 2, 1]
    assert [(run.name, run.elapsed_s) for run in runs_of(load("3"), 0, "stage1")] == [
        ("stage1", 600)
    ]


def test_energy_is_the_jobs_only_on_whole_nodes():
    record("1", cpus=64)
    record("2", cpus=32)
    jobs = [job._replace(usage=job.usage._replace(node_energy_j=5.0)) for job in map(load, "12")]
    assert [job.energy_j for job in jobs] == [5, None]


@pytest.mark.parametrize("name", ["node_energy_j", "node_ib_sent_bytes", "disk_read_bytes"])
def test_a_sum_over_nodes_is_unknown_if_one_node_lacks_it(name):
    whole = {"nodes": 2, "cpus": 64, "elapsed_s": 100.0}
    for job, second in (("1", {name: 100}), ("2", {})):
        record(job, **whole, flow={name: 100})
        record(job, **whole, flow=second, node="n2")
    both, one = shown("1"), shown("2")
    assert (both[name], both["notes"]) == (20_000, [])
    assert both["energy_j"] == (20_000 if name == "node_energy_j" else None)
    assert (one[name], one["energy_j"]) == (None, None)
    assert "could not be measured on n2" in one["notes"][0]
