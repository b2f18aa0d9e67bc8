import json
import shlex

import pytest

from stand_in import MPS_CONTROL, uuid
from support import MIB, wait_for


def on_own_card(gpus):
    return shlex.quote(gpus.program("$CUDA_VISIBLE_DEVICES"))


def test_srun_records_the_card_that_slurm_gave(user, gpus):
    holder = user.submit("-p gpu --gres=gpu:2", "touch held; sleep 100")
    wait_for((user.home / "held").exists)
    done = user.run(f"srun -p gpu --gres=gpu:1 profjob -- sh -c {on_own_card(gpus)}")
    user.run(f"scancel {holder}")
    job = user.json("show last")
    assert (job["gpus"], [gpu["uuid"] for gpu in job["gpu_devices"]]) == (1, [uuid(2)])
    assert job["gpu_utilization"] == pytest.approx(0.3, rel=0.02)
    assert (job["gpu_mem_peak_bytes"], job["gpu_sharing"]) == (500 * MIB, "exclusive")
    assert "GPU 30%" in done.stderr
    user.wait_for_end(holder)


def test_a_job_without_a_gpu_on_the_gpu_node_has_none(user, gpus):
    user.run("CUDA_VISIBLE_DEVICES=0 srun -p gpu profjob -- sleep 0.5")
    job = user.json("show last")
    assert (job["gpus"], job["gpu_devices"], job["gpu_utilization"]) == (0, [], None)
    refused = user.run("srun -p gpu profjob kernel small --device gpu", status=2)
    assert "this job has no GPU" in refused.stderr


def test_tasks_that_are_bound_to_a_gpu_each_record_their_own(user, gpus):
    line = f"srun -p gpu -n2 --gpus-per-task=1 profjob --work 10 -- sh -c {on_own_card(gpus)}"
    done = user.run(line)
    job = user.json("show last")
    assert sorted(gpu["uuid"] for gpu in job["gpu_devices"]) == [uuid(0), uuid(1)]
    assert (job["gpus"], job["cpus"], job["work"], job["notes"]) == (2, 2, 10, [])
    assert job["gpu_mem_peak_bytes"] == 1000 * MIB
    assert done.stderr.count("profjob report") == 1


def test_tasks_that_share_a_card_have_one_recorder_and_a_summed_rate(user, gpus):
    script = f"{gpus.program(0)}; echo rate: 10$SLURM_PROCID"
    done = user.run(f"srun -p gpu -n3 --gres=gpu:1 profjob --rate rate -- sh -c '{script}'")
    job = user.json("show last")
    assert sorted(done.stdout.splitlines()) == ["rate: 100", "rate: 101", "rate: 102"]
    assert (job["rate"], job["process_rates"]) == (303, [100, 101, 102])
    assert (job["gpu_sharing"], job["gpu_mem_peak_bytes"]) == ("time_sliced", 1500 * MIB)
    assert len(user.recordings()) == 1


def test_kernels_on_several_nodes_report_their_work_and_fit_their_tasks(user):
    kernel = "profjob kernel triad --device cpu --seconds 3 --json > result$SLURM_PROCID"
    # The task that records is late, so the other one finds no recorder at first.
    task = f'[ $SLURM_LOCALID = 0 ] && sleep 1; exec profjob -- sh -c "{kernel}"'
    srun = "srun -p large -N2 --ntasks-per-node=2 --mem=600M"
    user.run(f"OPENBLAS_NUM_THREADS= {srun} sh -c '{task}'")
    job = user.json("show last")
    results = [json.loads(path.read_text()) for path in user.home.glob("result?")]
    assert [(each["size"], each["threads"]) for each in results] == [(1 << 22, 1)] * 4
    assert (job["unit"], job["work"]) == ("GB", pytest.approx(sum(r["work"] for r in results)))
    assert "compute" in [phase["name"] for phase in job["phases"]]


def test_cpu_against_gpu_names_the_size_at_which_the_gpu_wins(user, gpus):
    (user.home / "app").write_text("case $2$4 in cpu1|gpu9) sleep 0.1;; *) sleep 2;; esac")
    options = "REPEATS=1 SIZES='1 9' CPUS=2"
    done = user.run(f"{options} {user.jobscripts}/cpu-vs-gpu.sh large gpu sh app")
    assert "The GPU starts to win between size 1 and 9." in done.stdout
    assert (user.home / "cpu-vs-gpu.html").exists()


def test_cpu_against_gpu_without_cupy_leaves_the_gpu_runs_out(user, gpus):
    done = user.run(f"REPEATS=1 SIZES=32 CPUS=2 {user.jobscripts}/cpu-vs-gpu.sh large gpu")
    assert "CuPy is not installed" in done.stderr
    assert "Only large has completed runs." in done.stdout


@pytest.fixture
def sharing(user, gpus):
    """Submits the example, with a program whose rate is that of the published RTX 4090 runs."""
    (user.home / "bin").mkdir()
    (user.home / "bin/nvidia-cuda-mps-control").write_text(MPS_CONTROL)
    (user.home / "bin/nvidia-cuda-mps-control").chmod(0o755)

    def submit(under_mps):
        (user.home / "app").write_text(
            f"""if [ "$CUDA_MPS_PIPE_DIRECTORY" ]; then
                {under_mps}; {gpus.program(0, kind="mps", readings=40)}; echo Iterations: 2019.85
            elif mkdir first 2>&-; then {gpus.program(0)}; echo Iterations: 1971.78
            else {gpus.program(0, readings=40)}; echo Iterations: 889.29; fi"""
        )
        line = f"sbatch --parsable -o log -p gpu {user.jobscripts}/gpu-sharing.sbatch sh app"
        return user.run(f"PATH=~/bin:$PATH REPEATS=1 RATE=Iterations {line}").stdout.strip()

    return submit


def assert_daemon_stopped(user):
    pid, folder = (user.home / "daemon").read_text().split()
    assert user.run(f"ls -d {folder} 2>&-; ps -o stat= -p {pid} | grep -v Z", status=1).stdout == ""


def test_exclusive_against_time_sliced_against_mps(user, sharing):
    user.wait_for_end(sharing(":"))
    groups = user.json("compare --name gpu-sharing")["groups"]
    assert [(g["key"], g["gpu_sharing"], round(g["speedup"], 2)) for g in groups] == [
        ("exclusive", "exclusive", 1),
        ("time-sliced", "time_sliced", 0.9),
        ("mps", "mps", 2.05),
    ]
    assert groups[2]["process_rates"] == [2019.85, 2019.85]
    assert groups[2]["gpu_utilization"] == pytest.approx(0.1, rel=0.1)
    assert_daemon_stopped(user)


@pytest.mark.parametrize("ending", ["exit 3", "scancel $SLURM_JOB_ID; sleep 60"])
def test_the_mps_daemon_is_stopped_however_the_job_ends(user, sharing, ending):
    user.wait_for_end(sharing(ending))
    assert_daemon_stopped(user)
