"""A figure has one value, wherever it is shown."""

import contextlib
import csv

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from slurm_profile.model.choice import Choice
from slurm_profile.model.figures import PUBLIC, STORED, Shown
from slurm_profile.model.job import Job
from slurm_profile.model.row import public_figures, row_of
from slurm_profile.query.jobs.finder import Finder
from slurm_profile.query.jobs.unrecorded import accounted_job, job_from_row
from slurm_profile.query.tables.columns import ROW_COLUMNS, row_from
from slurm_profile.query.tables.database import Tables
from slurm_profile.query.tables.listing import listed_jobs
from slurm_profile.report.render.json.job import job_summary
from slurm_profile.settings.loading import Prices, load_settings
from slurm_profile.slurm.accounting.jobs import AccountedJob
from support import EPOCH, GIB, profjob, record, shown

PRICES = {"small": Prices(cpu_hour=0.5, gb_hour=0.01), "gpu": Prices(node_hour=3, gpu_hour=2)}


def perhaps(values):
    return st.none() | values


ACCOUNTED = st.builds(
    lambda **fields: AccountedJob(**fields),
    job=st.just("7"),
    name=perhaps(st.sampled_from(["water", "nf-ALIGN (a)"])),
    partition=perhaps(st.sampled_from(["small", "gpu", "threaded"])),
    state=perhaps(st.sampled_from(["COMPLETED", "TIMEOUT", "RUNNING"])),
    nodes=perhaps(st.integers(1, 4)),
    cpus=perhaps(st.integers(1, 8)),
    asked_cpus=perhaps(st.integers(1, 4)),
    gpus=perhaps(st.integers(0, 4)),
    mem_bytes=perhaps(st.integers(1, 8 * GIB)),
    mem_peak_bytes=perhaps(st.integers(0, 8 * GIB)),
    submit_time=perhaps(st.just(EPOCH - 90)),
    eligible_time=perhaps(st.just(EPOCH - 30)),
    start_time=perhaps(st.just(EPOCH)),
    elapsed_s=perhaps(st.integers(0, 9000).map(float)),
    cpu_s=perhaps(st.floats(0, 90_000)),
    billing=perhaps(st.integers(0, 64)),
    gpu_utilization=perhaps(st.floats(0, 1)),
    gpu_mem_peak_bytes=perhaps(st.integers(1, GIB)),
    gpu_model=perhaps(st.just("a100")),
    energy_j=perhaps(st.floats(1, 1e9)),
    qos=perhaps(st.just("long")),
)
RECORDED = st.fixed_dictionaries(
    {
        "busy": st.floats(0, 6),
        "cpus": st.integers(1, 4),
        "partition": st.sampled_from(["small", "gpu"]),
        "state": st.sampled_from(["COMPLETED", "FAILED"]),
        "suspended_s": st.sampled_from([0.0, 60.0]),
        "request": st.fixed_dictionaries(
            {
                "threads_per_core": st.sampled_from([None, 1, 2]),
                "billing": perhaps(st.integers(1, 9)),
                "start_time": st.sampled_from([EPOCH, EPOCH - 100]),
            }
        ),
    }
)


@pytest.fixture
def check():
    """Compares a job's attributes, its JSON, its row, and that row's line of the table `jobs`."""
    priced = load_settings()._replace(prices=PRICES)

    def compare(job):
        row = row_of(job)
        tables.load("stored", [row])
        (listed,) = listed_jobs(tables, Choice(), "job", False, None)
        (stored,) = tables.rows(f"SELECT {ROW_COLUMNS} FROM stored")
        assert row_from(stored) == row
        assert public_figures(row, PRICES) == pytest.approx(listed.figures)
        summary = job_summary(job, priced)
        for key, figure in PUBLIC.items():
            is_in_core_hours = key == "cost" and job.partition not in PRICES
            if figure.shown is not Shown.IN_TABLE and not is_in_core_hours:
                assert summary[key] == pytest.approx(listed.figures[key]), key
        for name in (each.name for each in STORED if hasattr(Job, each.name)):
            # A job means other things by these.
            if name not in ("stepless", "recordings", "stage", "threads_per_core"):
                assert (getattr(job, name) or None) == (getattr(row, name) or None), name
        assert row.threads_per_core == job.known_threads_per_core
        assert job.billing_hours == pytest.approx(listed.figures["billing_hours"])

    with contextlib.closing(Tables(PRICES)) as tables:
        yield compare


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(ACCOUNTED)
def test_an_accounted_job_and_its_row_agree_on_every_figure(check, known):
    job = accounted_job(known, EPOCH, None, {"threaded": 2})
    check(job)
    assert row_of(job_from_row(row_of(job), {})) == row_of(job)


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(RECORDED)
def test_a_recorded_job_and_its_row_agree_on_every_figure(check, options):
    record("7", samples=2, **options)
    check(Finder(load_settings(), pytest.fail).one("7"))


def test_a_job_beyond_its_cores_and_one_with_doubtful_cores_read_alike_in_show_and_list():
    record("1", cpus=2, busy=3)
    profjob(
        "import", "-", input="JobID|ReqCPUS|AllocCPUS|Elapsed|TotalCPU\n2|4|8|01:00:00|04:00:00"
    )
    lines = {
        row["job"]: row for row in csv.DictReader(profjob("list", "--csv").stdout.splitlines())
    }
    assert shown("1")["core_efficiency"] == pytest.approx(1.5)
    assert (lines["1"]["core_efficiency"], lines["1"]["wasted_core_hours"]) == ("1.5", "0.0")
    assert (shown("2")["cores"], shown("2")["core_hours"]) == (None, 8)
    assert (lines["2"]["cores"], lines["2"]["core_hours"]) == ("", "8.0")
