import pytest

from slurm_profile.slurm.calls.queries import command_environment, parse_jobs
from support import GIB


def test_a_row_of_sacct():
    tres = "cpu=8,gres/gpu=2,gres/gpu:a100=2,mem=32768M,node=2"
    (job,) = parse_jobs(
        f"130|123_4|CANCELLED by 1001|0:15|gpu|lab|UNLIMITED|10|12|20|Unknown|{tres}"
    )
    assert (job.job_id, job.job, job.state, job.exit_code) == ("130", "123_4", "CANCELLED", 143)
    request = job.request
    assert (request.nodes, request.cpus, request.gpus, request.mem_bytes) == (2, 8, 2, 32 * GIB)
    assert (request.submit_time, request.start_time) == (10, 20)
    assert request.time_limit_s is job.end_time is job.attempt is None


@pytest.mark.parametrize(("text", "code"), [("768", 3), ("3:0", 3), ("9", 137), ("0:125", None)])
def test_exit_codes_of_old_and_new_squeue(text, code):
    (job,) = parse_jobs(
        f"5|5|FAILED|{text}|small|(null)|5:00|1|1|2|3|cpu=1,mem=500M,node=1|0|1|1|\n"
    )
    assert (job.exit_code, job.attempt, job.request.account) == (code, 0, None)


def test_a_users_own_squeue_settings_do_not_apply(monkeypatch):
    monkeypatch.setenv("SQUEUE_PARTITION", "other")
    assert "SQUEUE_PARTITION" not in command_environment()
