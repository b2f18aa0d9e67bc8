"""Jobs fail on a real Slurm, and the command, the log and the cause are the right ones."""

import pytest

from campus import files_of
from mailbox_server import text_of
from slurm_profile.model.recording import OWN_SETTING
from slurm_profile.store.reader import read_recording
from support import MIB

APP = "import time; time.sleep(1); import nosuch"
CAUSE = {"kind": "missing_module", "detail": "nosuch"}


def failed_job(user, script):
    (user.home / "app.py").write_text(APP)
    (user.home / "job.sh").write_text(f"#!/bin/bash\n{script}\n")
    return user.run("sbatch --wait --parsable -p large job.sh; true").stdout.strip()


def test_a_steps_output_is_where_its_srun_put_it(user):
    job = failed_job(user, "srun profjob -- python3 app.py >app.log 2>&1")
    found = user.json(f"show {job}")
    assert found["output_files"] == [str(user.home / "app.log")]
    assert found["failure_cause"] == CAUSE


def test_a_first_step_does_not_speak_for_a_job_that_goes_on_to_fail(user):
    job = failed_job(user, "srun profjob -- true; profjob -- true; python3 app.py")
    log = (user.home / f"slurm-{job}.out").read_text()
    assert f"profjob: step 0 of job {job} " in log
    assert f"profjob: a command of job {job} " in log
    assert user.json(f"show {job}")["failure_cause"] == CAUSE


def test_the_agent_keeps_the_cause_and_own_settings_for_the_sites_mail(campus):
    ada = campus.user("nobody")
    (ada.home / "app.py").write_text(f"print('hunter' + '2'); {APP}")
    script = "umask 077; sleep 1 | sort -S 64M; srun python3 app.py >app.log 2>&1"
    job = ada.submit("-J lost --mail-type=FAIL", script)
    (mail,) = campus.server.wait_for("(lost)")
    assert "A module or package was not found" in " ".join(text_of(mail).split())
    assert "hunter2" not in text_of(mail)
    (ada.home / "app.log").unlink()
    found = campus.admin.json(f"show {job}")
    assert (found["failure_cause"], found["output_files"][0]) == (CAUSE, str(ada.home / "app.log"))
    (path,) = files_of(campus, job)
    assert read_recording(str(path)).named(OWN_SETTING) == {"buffer_bytes": str(64 * MIB)}
    assert path.with_suffix(".cause").stat().st_uid == ada.uid


@pytest.mark.parametrize(("then", "state"), [("", "FAILED"), ("; true", "COMPLETED")])
def test_a_step_that_slurm_kills_with_its_recorder_ran_out_of_memory(user, then, state):
    kill = 'echo "slurmstepd: error: Detected 1 oom_kill event in StepId=$SLURM_JOB_ID.0." >&2'
    other = 'echo "slurmstepd: error: StepId=1$SLURM_JOB_ID.0 exceeded memory limit" >&2'
    step = "srun profjob -- bash -c 'sleep 2; {}; sleep 0.3; kill -9 $PPID $$'"
    job = failed_job(user, f"#SBATCH --mem=500M\n{step.format(other)}{then}")
    assert user.json(f"show {job}")["findings"] == []
    job = failed_job(user, f"#SBATCH --mem=500M\n{step.format(kill)}{then}")
    assert "in the script itself" not in user.run(f"profjob show {job}").stdout
    for _ in range(2):
        found = user.json(f"show {job}")
        assert (found["state"], found["findings"][0]["id"]) == (state, "out_of_memory")
        assert "--mem=1000M" in found["suggested_sbatch"]
        (user.home / f"slurm-{job}.out").unlink(missing_ok=True)


SCRIPT = "#SBATCH --signal=USR1@90\n#SBATCH --time=60\nsrun --mem=100M {} sleep 2\npython3 -c pass"


def test_the_wrapper_reads_the_script_that_slurmd_keeps(user):
    job = failed_job(user, SCRIPT.format("profjob --"))
    (path,) = user.home.rglob(f"*.{job}/*.sqlite")
    request = read_recording(str(path)).request
    assert (request.warning_s, request.srun_form, request.unwrapped_line) == (90, "mem=100M", 5)


def test_the_agent_reads_the_script_too(campus):
    job = campus.user("nobody").submit("-J scripted --mail-type=END", SCRIPT.format(""))
    campus.server.wait_for("(scripted)")
    (path,) = files_of(campus, job)
    request = read_recording(str(path)).request
    assert (request.warning_s, request.srun_form, request.unwrapped_line) == (90, "mem=100M", None)


@pytest.mark.parametrize(
    "script",
    [
        "srun profjob -- python3 app.py; mv result.csv saved/",
        "srun profjob -- python3 app.py; srun profjob -- python3 -c 'open(\"result.csv\")'",
        "profjob -- python3 app.py; profjob -- cat result.csv",
    ],
)
def test_what_then_fails_for_lack_of_a_result_is_not_the_cause(user, script):
    found = user.json(f"show {failed_job(user, script)}")
    assert (found["failed_command"], found["failure_cause"]) == ("python3 app.py", CAUSE)


def test_a_step_that_asks_for_more_than_its_job_is_named(user):
    job = failed_job(user, "#SBATCH --mem=100M\nprofjob -- sleep 1; srun --mem=1G true")
    assert user.json(f"show {job}")["failure_cause"]["kind"] == "step_refused"
