import json
import re

from slurm_profile.model.recording import Status
from slurm_profile.report.views.job.overhead import overhead_of
from support import MIB, load, profjob, record, shown


def costing(job, cpu_s, mem_bytes=16 * MIB, **more):
    status = Status("COMPLETED", 600.0, 0, recorder_cpu_s=cpu_s, recorder_mem_bytes=mem_bytes)
    record(job, cpus=4, tables=[[status]], **more)
    return load(job)


def test_the_cost_is_set_against_what_the_jobs_held():
    first, second = costing("1", 0.24), costing("2", 0.48, None, scope="job", step="all")
    assert overhead_of([first]) == (
        "Recording cost 0.24 s of CPU time, or 0.01% of what the job held. "
        "A recorder took at most 16 MiB of memory."
    )
    assert "a share of the site's agent" in overhead_of([second])
    both = "Recording 2 jobs cost 0.72 s of CPU time, or 0.015% of what they held."
    assert overhead_of([first, second]).startswith(both)
    assert both in profjob("cluster", "-o", "-").stdout


def test_a_cost_that_was_not_measured_is_unknown_and_an_import_cost_nothing():
    assert "an unknown amount" in overhead_of([costing("1", None)])
    assert shown("1")["recorder_cpu_s"] is None
    (job,) = json.loads(profjob("import", "-", "--json", input="name,rate\na,1").stdout)["jobs"]
    assert "no cost of recording" in profjob("report", job, "-o", "-").stdout


def test_a_real_job_states_its_cost():
    profjob("--", "true")
    assert 0.005 < shown()["recorder_cpu_s"] < 5
    assert re.search(r"Recording cost [\d.]+ s", profjob("report", "last", "-o", "-").stdout)
