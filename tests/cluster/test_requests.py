"""A wasteful job in each way to write a request. Corrected, it must hold what was advised."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

import stand_in
from campus import User, start_cluster
from support import MIB

pytestmark = pytest.mark.long
PARTITIONS = (
    "PartitionName=capped Nodes=l1,l2 MaxMemPerCPU=1000",
    "PartitionName=whole Nodes=l1,l2 OverSubscribe=EXCLUSIVE",
)
OFF = ["contention", "gpu_underfilled", "python_bound"]
SETTINGS = f"[thresholds]\nshortest_s = 1\n[findings]\noff = {OFF}\n"
# One thread, with a peak that needs `--mem=200M`. On a GPU node it uses the first of its cards.
WORK = """import os, time
held = b"x" * (130 << 20)
if card := os.environ.get("CUDA_VISIBLE_DEVICES", "")[:1]:
    open(f"{os.environ['STAND_IN_GPUS']}/{card}/compute/{os.getpid()}", "w").write("500 90")
    open(f"{os.environ['STAND_IN_GPUS']}/{card}/busy", "w").write("90")
end = time.monotonic() + 2
while time.monotonic() < end: pass
if card: os.remove(f"{os.environ['STAND_IN_GPUS']}/{card}/compute/{os.getpid()}")
"""
# The options, what starts the program, and the nodes, CPUs and GPUs of the corrected job.
FORMS = {
    1: [
        ("-p large -c 4 --mem=4G", "", 1, 1, 0),
        ("-p large --cpus-per-task 4 --mem-per-cpu 1G", "", 1, 1, 0),
        ("-p large -c4", "", 1, 1, 0),
        ("-p large -N1 -n4 --mem-per-cpu=1500M", "", 1, 1, 0),
        ("-p large --nodes=1 --ntasks-per-node=4 --mem=4000", "", 1, 1, 0),
        ("-p large -N1 --ntasks=4 --ntasks-per-node=4 --mem=4G", "", 1, 1, 0),
        ("-p large -N1 --ntasks=2 --cpus-per-task=2 --mem=4G", "", 1, 1, 0),
        ("-p large --exclusive --mem=0", "", 1, 1, 0),
        ("-p large --exclusive -c 4 --mem-per-cpu=1G", "", 1, 1, 0),
        ("-p large --mincpus=4 --mem=4G", "", 1, 1, 0),
        ("-p large -c 4 --mem=4G --time-min=30", "srun -c 4 --mem=4G", 1, 1, 0),
        ("-p large -N2 --ntasks-per-node=1 -c 4 --mem=6G", "srun", 2, 2, 0),
        ("-p large -N2 -n2 -c 4 --mem-per-cpu=1G", "srun", 2, 2, 0),
        ("-p capped -c 4 --mem=4000M", "", 1, 1, 0),
        ("-p capped -c 1 --mem=4000M", "", 1, 1, 0),
        ("-p whole -c 4 --mem=4G", "", 1, 4, 0),
        ("-p gpu --gres=gpu:4 -c 4 --mem=4G", "", 1, 1, 1),
        ("-p gpu --gpus=4 --cpus-per-gpu=1 --mem-per-gpu=1G", "", 1, 1, 1),
        ("-p gpu -G 1 --cpus-per-gpu=4 --mem=4G", "", 1, 1, 1),
        ("-p gpu --gpus-per-node=2 -c 4 --mem-per-gpu=2G", "", 1, 1, 1),
        ("-p gpu -n1 --gpus-per-task=4 -c 4 --mem-per-cpu=1G", "", 1, 1, 1),
        ("-p gpu -n4 --gpus-per-task=1 --mem=4G", "", 1, 1, 1),
        ("-p gpu --gpus=2 --ntasks-per-gpu=2 --mem=4G", "", 1, 1, 1),
    ],
    2: [
        ("-p large -c 8 --mem-per-cpu=500M", "", 1, 2, 0),
        ("-p large -c 4 --hint=nomultithread --mem-per-cpu=1G", "", 1, 2, 0),
        ("-p large -N1 --ntasks-per-node=4 --threads-per-core=1 --mem=4G", "", 1, 2, 0),
        ("-p gpu --gres=gpu:2 --cpus-per-gpu=4 --mem=4G", "", 1, 2, 1),
    ],
}


def script_of(options, launcher):
    lines = "".join(f"#SBATCH {each}\n" for each in re.split(" (?=-)", f"{options} -t 2:00:00"))
    return f"#!/bin/bash\n{lines}\n{launcher} profjob -- python work.py\n"


def run_twice(installed, cluster, driver, options, launcher):
    """Returns the user, and the job before and after."""
    user = User(installed, cluster)
    cards = stand_in.Node(user.home / "gpus", driver)
    user.env |= cards.env
    with (user.home / "settings.toml").open("a") as settings:
        settings.write(SETTINGS)
    (user.home / "work.py").write_text(WORK)
    (user.home / "first.sh").write_text(script_of(options, launcher))
    jobs = []
    for script in ("first.sh", "next.sh"):
        for card in range(4):
            cards.set(card, busy=0)
            (cards.folder / f"{card}/busy").chmod(0o666)
        user.wait_for_end(job_id := user.run(f"sbatch --parsable -o log {script}").stdout.strip())
        jobs.append(user.json(f"show {job_id}"))
        if len(jobs) == 1:
            user.run(f"profjob show {job_id} --script first.sh >next.sh")
    return user, *jobs


@pytest.fixture(scope="module")
def outcomes(installed, driver):
    """They are run a few at a time, since most of a run is waiting."""
    found = {}
    for threads, forms in FORMS.items():
        options = [word for line in PARTITIONS for word in ("--conf", line)]
        for cluster in start_cluster("--threads-per-core", str(threads), *options):
            with ThreadPoolExecutor(3) as pool:
                for form in forms:
                    run = pool.submit(run_and_paste, installed, cluster, driver, *form[:2])
                    found[threads, form[0]] = run
    return found


def run_and_paste(*arguments):
    """sbatch must also accept the lines that `show` prints, with the removals that it names."""
    user, before, after = run_twice(*arguments)
    first, rest = (user.home / "first.sh").read_text().split("\n\n")
    gone = "|".join([*before["remove_sbatch"], "--time-min"])
    kept = [line for line in first.splitlines() if not re.search(f" ({gone})([= ]|$)", line)]
    added = [f"#SBATCH {option}" for option in before["suggested_sbatch"].split()]
    (user.home / "pasted.sh").write_text("\n".join([*kept, *added, rest]))
    pasted = user.run("sbatch --test-only pasted.sh 2>&1 || true").stdout
    return before, after, (user.home / "next.sh").read_text(), pasted


@pytest.mark.parametrize(
    ("threads", "options", "held"),
    [(threads, form[0], form[2:]) for threads, forms in FORMS.items() for form in forms],
)
def test_the_corrected_script_runs_and_holds_what_was_advised(outcomes, threads, options, held):
    before, after, script, pasted = outcomes[threads, options].result()
    print(script, before["findings"], before["suggested_sbatch"], pasted, sep="\n")
    assert (after["state"], after["nodes"], after["cpus"], after["gpus"]) == ("COMPLETED", *held)
    assert after["mem_peak_bytes"] < after["mem_requested_bytes"] <= 400 * MIB * after["nodes"]
    assert after["time_limit_s"] <= 1800
    assert [f["id"] for f in after["findings"]] == (["idle_cores"] if "whole" in options else [])
    assert f" using {after['cpus']} processors" in pasted
    saves = any("fewer core-" in finding["fix"] for finding in before["findings"])
    assert saves == (after["cpus"] < before["cpus"])
