"""Sweeps, calibration and advice, on a real cluster."""

import json
from pathlib import Path

import pytest

from stand_in import MPS_CONTROL
from support import wait_for

# It takes as long as a parallel program would, on a machine that lacks the cores for one.
SCALES = "python3 -c 'import sys, time; time.sleep(0.3 + 2 / int(sys.argv[1]))' {cpus}"


def jobs_named(user, name):
    rows = user.run(f"squeue -h -t all -n {name} -o '%i %T'").stdout.splitlines()
    return dict(row.split() for row in rows)


def shadow_sbatch(user, script):
    """Puts a site's own `sbatch` in front of Slurm's, which it calls as $real."""
    real = user.run("command -v sbatch").stdout.strip()
    (user.home / "bin").mkdir()
    text = f'#!/bin/sh\nreal={real}\n[ "$1" != --test-only ] || exec $real "$@"\n{script}\n'
    (user.home / "bin/sbatch").write_text(text)
    (user.home / "bin/sbatch").chmod(0o755)
    user.env["PATH"] = f"{user.home}/bin:{user.env['PATH']}"


def test_an_interrupted_sweep_submits_no_job_twice_and_its_advice_is_verified(user):
    # The login is lost at the worst moment: Slurm has the third job, and its id goes nowhere.
    shadow_sbatch(
        user,
        "echo >>submitted; squeue -h -n twice | wc -l >>queued\n"
        '[ $(wc -l <submitted) = 3 ] || exec $real "$@"\n$real "$@" >/dev/null; kill -9 $PPID',
    )
    line = f"profjob sweep --name twice -p large,gpu -c 1,2,4 -t 5 --max-queued 3 -- {SCALES}"
    plan = user.run(f"{line}; exit $?", status=137).stdout
    assert "twice: 6 jobs. At most 1.17 core-hours" in plan
    found = user.json("sweep --resume")
    assert jobs_named(user, "twice") == {trial["job"]: "COMPLETED" for trial in found["trials"]}
    assert len((user.home / "submitted").read_text()) == 6
    assert max(map(int, (user.home / "queued").read_text().split())) == 2
    assert [[size["size"] for size in s["sizes"]] for s in found["scaling"]] == [[1, 2, 4]] * 2

    advice = user.json("advise twice")
    assert (advice["options"][0]["cpus"], advice["options"][0]["queue_wait_s"]) == (4, 0)
    assert advice["next_run"]["partition"] == "small"

    shared = user.home / "published.json"
    rates = user.json(f"calibrate --seconds 0.1 -p small,large --publish {shared}")["partitions"]
    assert all(
        rates[name][f"{key}_per_s"] > 0
        for name in ("small", "large")
        for key in ("core_flop", "node_mem_bytes", "read_bytes")
    )
    user.run(
        f"rm .local/share/profjob/calibration.json; echo 'calibration = \"{shared}\"' "
        ">>settings.toml"
    )
    small = user.json("advise twice -p small")["options"]
    assert {(o["cpus"], *o["basis"]) for o in small} == {(1, "calibration"), (2, "calibration")}

    checked = user.json("advise twice -p large --verify")["verification"]
    job = user.json(f"show {checked['job']}")
    assert (job["partition"], job["cpus"], job["elapsed_s"]) == ("large", 4, checked["elapsed_s"])
    assert job["command"].endswith(" 4")


def test_a_sweep_cancels_only_its_own_jobs_and_a_full_partition_means_a_wait(user):
    user.run("srun -p large profjob --name mine -- sleep 0.2")
    other = user.submit("-J mine -p large -N 2 --exclusive -t 30", "sleep 100")
    wait_for(lambda: jobs_named(user, "mine").get(other) == "RUNNING")
    try:
        assert 1500 < user.json("advise mine -p large")["options"][0]["queue_wait_s"] <= 1860
        with user.start(
            "profjob sweep --name mine -p large -c 1,2,4 --max-queued 2 -- true"
        ) as sweep:
            wait_for(lambda: len(jobs_named(user, "mine")) == 3)
            assert "another profjob" in user.run("profjob sweep --resume", status=2).stderr
            assert user.json("sweep --cancel")["cancelled_jobs"] == 2
            assert "was cancelled" in sweep.communicate()[1]
        assert sorted(jobs_named(user, "mine").values()) == ["CANCELLED", "CANCELLED", "RUNNING"]
    finally:
        user.run(f"scancel {other}")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-p small,lage", "unknown partition `lage`\nDid you mean `large`?"),
        ("-p large -c 1,4 -t 60 --budget 4", "could cost 5 core-hours"),
        ("-p gpu --gpus 1,2 -t 60 --budget 2gpu-hours", "could cost 3 GPU-hours"),
        ("-p small,large -c 1,2 --max-jobs 3", "has 4 jobs"),
        ("-t 3-0", "stops a job after 1 d"),
        ("--sbatch=--constraint=none", "Slurm says: "),
    ],
)
def test_a_bad_sweep_is_refused_before_anything_is_submitted(other_user, options, message):
    line = f"profjob sweep --name refused {options} -- true"
    assert message in other_user.run(line, status=2).stderr
    assert jobs_named(other_user, "refused") == {}


def test_nodes_tasks_failures_and_a_limit_on_submissions(user):
    shadow_sbatch(
        user, 'mkdir once 2>&- || exec $real "$@"\necho QOSMaxSubmitJobPerUserLimit >&2; exit 1'
    )
    values = "'v=$(touch hacked) x,fail'"
    command = """sh -c 'echo "$0" >>seen; [ "$0" != fail ]' {v}"""
    done = user.run(
        f"profjob sweep --json -p small,large -N 2 --tasks 2 --set {values} -- {command}"
    )
    assert "Partition small offers at most 1 node" in done.stderr
    found = json.loads(done.stdout)
    assert [trial["state"] for trial in found["trials"]] == ["COMPLETED", "FAILED"]
    assert Path(found["trials"][0]["folder"], "seen").read_text() == "$(touch hacked) x\n" * 4
    assert not list(user.home.rglob("hacked"))
    assert found["groups"][0]["cpus"] == 4


def test_ways_of_sharing_a_gpu(user, gpus):
    shadow_sbatch(user, 'exec $real "$@"')
    (user.home / "bin/nvidia-cuda-mps-control").write_text(MPS_CONTROL)
    (user.home / "bin/nvidia-cuda-mps-control").chmod(0o755)
    app = 'sleep 3; [ "$CUDA_MPS_PIPE_DIRECTORY" ] && echo rate 11 || echo rate 10'
    options = "-p gpu -c 2 --sharing exclusive,time-sliced,mps --rate rate --json"
    groups = json.loads(user.run(f"profjob sweep {options} -- sh -c '{app}'").stdout)["groups"]
    assert [(g["key"], len(g["process_rates"])) for g in groups] == [
        ("exclusive", 0),
        ("time-sliced", 2),
        ("mps", 2),
    ]
    assert groups[2]["process_rates"] == [11, 11]
