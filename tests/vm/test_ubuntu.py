"""Python's stacks under Ubuntu's defaults. Only for the guest of tests/vm/run."""

import json
import time
from pathlib import Path

import pytest

from campus import User, start_cluster
from support import wait_for

POOL = """import multiprocessing, os, time
def work(_):
    while not os.path.exists("seen"):
        sum(range(99999))
def nap():
    open(f"ready{os.environ.get('SLURM_PROCID', 0)}", "w").write(str(os.getpid()))
    while not os.path.exists("go"):
        time.sleep(0.5)
with multiprocessing.Pool(1) as pool:
    pool.map(work, [0])
nap()
raise SystemExit(3 * int(os.environ.get("SLURM_PROCID", 0)))
"""


@pytest.fixture(scope="module")
def cluster():
    Path("/proc/sys/kernel/yama/ptrace_scope").write_text("1")
    Path("/proc/sys/kernel/perf_event_paranoid").write_text("4")
    yield from start_cluster("--conf", "MessageTimeout=60")


@pytest.mark.parametrize("tasks", [1, 2])
def test_a_scripts_children_and_their_workers_have_stacks_and_stay_closed(
    installed, cluster, tasks
):
    user = User(installed, cluster)
    (user.home / "pool.py").write_text(POOL)
    (user.home / "run.sh").write_text("python pool.py\nexit $?\n")
    job = user.submit(f"-n{tasks}", f"{'srun' if tasks > 1 else ''} profjob -- bash run.sh")

    def has_workers():
        # Under emulation the recorder takes many seconds to start.
        found = user.run(f"profjob stacks {job} --json || echo []").stdout
        working = [g for g in json.loads(found) if g["frames"][:1] and not g["leading"]]
        return sum(len(g["pids"]) for g in working if g["frames"][0]["function"] == "work") == tasks

    wait_for(has_workers, 300, 1)
    time.sleep(10)
    (user.home / "seen").touch()
    files = [user.home / f"ready{task}" for task in range(tasks)]
    wait_for(lambda: all(file.exists() and file.read_text() for file in files), 300, 1)

    for file in files:
        refused = user.run(f"cat /proc/{file.read_text()}/mem", status=1)
        assert "Permission denied" in refused.stderr
    (group,) = [each for each in user.json(f"stacks {job}") if each["leading"]]
    assert (len(group["pids"]), group["frames"][0]["function"]) == (tasks, "nap")

    (user.home / "go").touch()
    wait_for(lambda: not user.run(f"squeue -hj {job}").stdout, 300, 1)
    shown = user.json(f"show {job}")
    print(f"\n{shown['wall_shares']}\n{shown['python_hotspots'][:2]}\n{shown['rank_wall_shares']}")
    assert shown["exit_code"] == 3 * (tasks - 1)
    assert shown["time_shares"] is None
    hottest = shown["python_hotspots"][0]
    assert (hottest["function"], hottest["share"] > 0.6) == ("work", True)
    waits = {(wait["function"], wait["kind"]) for wait in shown["python_waits"]}
    assert {("nap", "sleep"), ("<module>", "subprocess")} <= waits
    assert Path("/proc/sys/kernel/yama/ptrace_scope").read_text() == "1\n"
