"""Jobs fail on a real Slurm, and the command, the log and the cause are the right ones."""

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
