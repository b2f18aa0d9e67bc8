import pytest

import slurm_profile
from support import MIB, profjob, record, shown


def test_a_job_and_its_samples():
    record("7", busy=0.5, nodes=2)
    record("7", busy=1.0, nodes=2, node="n2")
    job = slurm_profile.load_job(7)
    assert isinstance(job, slurm_profile.Job)
    assert (job.cpu_s, job.mem_peak_bytes) == (900, 1000 * MIB)
    frame = slurm_profile.samples(job)
    assert frame.groupby("node").cpu_cores.mean().to_dict() == {"n1": 0.5, "n2": 1.0}
    assert frame.time.iloc[0].isoformat() == "2023-11-14T22:13:50+00:00"
    assert frame.node_energy_j.isna().all()
    assert slurm_profile.summary("7") == shown("7")
    assert slurm_profile.list_jobs(name="work") == [job]


def test_an_unknown_job_raises():
    with pytest.raises(slurm_profile.ProfjobError, match="no recording of job 9"):
        slurm_profile.load_job("9")


@pytest.mark.parametrize(
    "text", ["JobID|State|Elapsed\n7|COMPLETED|00:10:00\n", "name,elapsed_s\nwater,600\n"]
)
def test_every_property_of_a_job_that_was_not_recorded_has_a_value_or_none(text):
    profjob("import", "-", input=text)
    job = slurm_profile.load_job()
    values = {name: getattr(job, name) for name in dir(job)}
    assert (values["span_s"], values["elapsed_s"], values["job"]) == (None, 600, shown()["job"])
