"""Wall time and stalls of real processes, against their own timers."""

import json
import os
import random
import subprocess
import sys

import pytest

from slurm_profile.collectors.processes.process import read_stat
from slurm_profile.collectors.processes.tree import Member
from slurm_profile.collectors.stacks.batch import MainTime
from slurm_profile.collectors.stacks.loader_watch import LoaderWatch
from slurm_profile.collectors.stacks.ranks import rank_in
from slurm_profile.model.job_profile import Frame
from slurm_profile.model.stacks import StackGroup
from slurm_profile.model.wall import FROZEN, IDLE
from slurm_profile.record.profile.wall.launches import split_launches
from slurm_profile.record.profile.wall.loaders import Loaders
from slurm_profile.record.profile.wall.stalls import Stalls
from support import PROFJOB, PROGRAMS, load, profjob, python, shown, wait_for

WAITS = PROGRAMS / "waits.py"


@pytest.mark.own_core
@pytest.mark.parametrize(
    ("way", "kind", "call"),
    [
        ("sleep", "sleep", "sleep"),
        ("subprocess", "subprocess", "run"),
        ("pool", "subprocess", "apply"),
        ("network", "network", None),
        ("lock", "lock", "wait"),
        ("thread", "lock", "result"),
    ],
)
def test_a_wait_has_its_kind_its_line_and_its_share(way, kind, call):
    waited = float(profjob("-q", "--", sys.executable, WAITS, way, "3").stdout)
    job = shown()
    assert sum(job["wall_shares"].values()) == pytest.approx(1)
    assert job["wall_shares"][kind] == pytest.approx(waited, abs=0.1)
    longest = job["python_waits"][0]
    assert (longest["function"].rstrip("_"), longest["file"]) == (way, str(WAITS))
    assert (longest["kind"], longest["call"]) == (kind, call)


@pytest.mark.own_core
def test_a_shell_and_a_monitor_beside_the_program_do_not_count():
    script = f"sleep 99 & timeout 99 {sys.executable} {WAITS} lock 3; kill $!"
    profjob("-q", "--", "bash", "-c", script)
    shares = shown()["wall_shares"]
    assert (shares["lock"], shares["compute"]) == pytest.approx((0.5, 0.5), abs=0.13)
    assert shares["sleep"] + shares["subprocess"] < 0.05


def test_a_program_that_only_waits_leads_beside_a_busier_monitor_and_asyncio_only_sleeps(home):
    (home / "monitor.py").write_text("import threading\nwhile not threading.Event().wait(0.01): 0")
    (home / "main.py").write_text("import asyncio\nasyncio.run(asyncio.sleep(4))")
    script = f"{sys.executable} monitor.py & {sys.executable} main.py; kill $!"
    profjob("-q", "--", "bash", "-c", script)
    longest = shown()["python_waits"][0]
    assert (longest["file"], longest["kind"]) == (str(home / "main.py"), "sleep")


@pytest.mark.own_core
def test_saves_are_counted_however_close_together(home):
    """The table of meanings knows a checkpoint by its file and function."""
    code = """import time
exec(compile("def save(): time.sleep(0.06)", "/site-packages/torch/serialization.py", "exec"))
for _ in range(25): save(); time.sleep(0.06)"""
    (home / "saves.py").write_text(code)
    profjob("-q", "--", sys.executable, "saves.py")
    assert 15 <= load().wall.sampling.saves <= 25


@pytest.mark.own_core
def test_a_loops_first_step_is_timed_apart(home):
    code = """import time
file = "/site-packages/torch/utils/data/dataloader.py"
exec(compile("def fetch(): time.sleep(0.4)", file, "exec"))
for pause_s in (1.5, 0.3, 0.3, 0.3): fetch(); time.sleep(pause_s)"""
    (home / "loop.py").write_text(code)
    profjob("-q", "--", sys.executable, "loop.py")
    assert load().wall.sampling.first_step_s == pytest.approx(1.5, abs=0.3)


@pytest.mark.own_core
def test_each_rank_has_its_own_shares():
    rank = "WORLD_SIZE=2 LOCAL_RANK={0} RANK={0} " + f"{sys.executable} {WAITS}"
    profjob("-q", "--", "bash", "-c", f"{rank.format(0)} sleep 3 & {rank.format(1)} lock 3; wait")
    job = shown()
    first, second = job["rank_wall_shares"]
    assert (first["rank"], first["lock"], second["rank"], second["sleep"]) == (0, 0, 1, 0)
    assert min(first["sleep"], second["lock"]) > 0.3
    assert job["wall_shares"]["sleep"] == pytest.approx(first["sleep"] / 2, abs=0.05)


@pytest.mark.own_core
def test_compiled_programs_get_the_shares_that_their_states_tell(built):
    profjob("-q", "--", "sh", "-c", f"{built()} small 1.5; sleep 1.5")
    job = shown()
    shares = job["wall_shares"]
    assert shares["sleep"] * job["elapsed_s"] == pytest.approx(1.5, abs=0.3)
    assert shares["compute"] + shares["sleep"] > 0.95
    assert job["python_waits"] is None


@pytest.mark.own_core
def test_threads_that_share_the_gil_are_told_from_those_that_sleep():
    code = """import time
from concurrent.futures import ThreadPoolExecutor as Pool
def work(_):
    while time.monotonic() < end: {}
end = time.monotonic() + 2
list(Pool(4).map(work, range(4)))"""
    bound = []
    for body in ("sum(range(99))", "time.sleep(0.002)"):
        profjob("-q", "--", *python(code.format(body)))
        wall = load().wall
        bound.append(wall.sampling.gil_bound_s / wall.total_s)
    assert bound[0] > 0.5
    assert bound[1] < 0.1


@pytest.mark.alone
def test_short_tasks_share_the_gil_too_and_their_pools_locks_are_not_hot(home):
    (home / "tasks.py").write_text("""from concurrent.futures import ThreadPoolExecutor
def count(_):
    for number in range(60_000): number % 7
list(ThreadPoolExecutor(4).map(count, range(1500)))""")
    profjob("-q", "--", sys.executable, "tasks.py")
    wall = load().wall
    assert wall.sampling.gil_bound_s > wall.total_s / 2
    hottest = shown()["python_hotspots"][0]
    assert (hottest["function"], hottest["share"] > 0.8) == ("count", True)


@pytest.mark.own_core
def test_only_a_wait_that_never_moves_is_frozen(home):
    """A loop that is always on one line moves, and one long call of compiled code computes."""
    programs = {
        "stuck": "import threading\ndef wait():\n    threading.Event().wait(5)\nwait()",
        "loop": "import time\nfor _ in range(25): time.sleep(0.2)",
        "pool": "import multiprocessing, time\ndef poll(_):\n"
        "    for _ in range(25): time.sleep(0.2)\nmultiprocessing.Pool(1).map(poll, [0])",
        "call": "import itertools, signal\nsignal.alarm(5)\nsum(itertools.repeat(0))",
    }
    runs = []
    for name, code in programs.items():
        (home / f"{name}.py").write_text(code)
        runs.append(subprocess.Popen([PROFJOB, "-q", "--", sys.executable, f"{name}.py"]))
    for run in runs:
        run.wait()
    jobs = [load(row["job"]) for row in json.loads(profjob("list", "--json").stdout)]
    stalls = {job.command.rpartition(" ")[2]: job.stalls for job in jobs}
    reasons = {name: [stall.reason for stall in each] for name, each in stalls.items()}
    assert reasons == {"stuck.py": [FROZEN], "loop.py": [IDLE], "pool.py": [IDLE], "call.py": []}
    (group,) = stalls["stuck.py"][0].groups
    assert (group.place.function, group.place.line, group.call) == ("wait", 3, "wait")


@pytest.mark.own_core
def test_a_hang_that_timeout_ends_has_its_fix_on_the_first_screen(home):
    (home / "hang.py").write_text("""import multiprocessing
queue = multiprocessing.Queue()
worker = multiprocessing.Process(target=queue.put, args=(bytes(1 << 20),))
worker.start()
worker.join()""")
    profjob("-q", "--", "timeout", "13", sys.executable, "hang.py", status=124)
    profjob("report", "last", "-o", "page.html")
    page = (home / "page.html").read_text()
    assert "Take the results from the queue" in page
    assert "Mend the failure" not in page
    assert "`timeout` ended it." in profjob("show", "last").stdout


@pytest.mark.parametrize(("step_s", "hangs_at_s"), [(1, 70), (15, 75), (15, None)])
def test_a_hang_is_told_from_the_slow_steps_before_it(step_s, hangs_at_s):
    stalls = Stalls(
        lambda: [StackGroup((), (1,), (), "python", True, "sleeping", "lock", None, ())]
    )
    for age_s in range(1, 151):
        is_hung = hangs_at_s and age_s >= hangs_at_s
        stalls.update(
            age_s, idle_s=age_s, frozen_s=age_s - hangs_at_s if is_hung else age_s % step_s
        )
    hang = [(FROZEN, hangs_at_s, 150)] if hangs_at_s else []
    assert [row[:3] for row in stalls.rows()] == [(IDLE, 0, 150), *hang]


def test_stacks_shows_a_running_job_outside_slurm_and_refuses_an_ended_one(home):
    (home / "ask.py").write_text(
        "def ask():\n    print(flush=True) or input()\n"
        "import threading; asker = threading.Thread(target=ask); asker.start(); asker.join()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([PROFJOB, "-q", "--", sys.executable, "ask.py"], **pipes) as job:
        job.stdout.readline()
        wait_for(lambda: list(home.rglob("store/**/*.sqlite")))
        main, thread = json.loads(profjob("stacks", "last", "--json").stdout)
        assert "ask (ask.py:2)" in profjob("stacks", "last").stdout
        job.communicate(b"\n")
    assert (main["frames"][-1]["line"], main["kind"], main["is_thread"]) == (3, "lock", False)
    assert (thread["frames"][0]["function"], thread["frames"][0]["line"]) == ("ask", 2)
    assert "is not running" in profjob("stacks", "last", status=2).stderr


SLURM = {"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"}


@pytest.mark.parametrize(
    ("variables", "rank"),
    [
        (SLURM, (1, 2)),
        (SLURM | {"OMPI_COMM_WORLD_RANK": "5", "OMPI_COMM_WORLD_SIZE": "8"}, (5, 8)),
        (SLURM | {"RANK": "6", "LOCAL_RANK": "2", "WORLD_SIZE": "8"}, (6, 8)),
        (SLURM | {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "2"}, (1, 2)),
        ({"LOCAL_RANK": "3", "NODE_RANK": "0", "WORLD_SIZE": "4"}, (3, 4)),
        ({"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"}, None),
    ],
)
def test_ranks_are_known_from_slurm_mpi_and_torchrun(variables, rank):
    found = rank_in(variables)
    assert (found and found[:2]) == rank


def test_workers_that_are_only_kept_for_the_validation_do_not_count():
    stat, loaders = read_stat(os.getpid()), Loaders()
    workers = {pid: Member(pid, stat) for pid in range(1, 7)}
    for _ in range(3):
        times = [MainTime(9, "data_loader", "workers", "lock", None, None, None, 1.0)]
        for pid in workers:
            kind = "data_loader" if pid <= 2 else "subprocess"
            times.append(MainTime(pid, kind, None, "sleep", None, None, None, 1.0))
        loaders.add(times, workers)
    assert loaders.worker_s == 6


def note(watch, yielded, seed=1):
    attributes = {"_num_workers": 0, "_persistent_workers": 0, "_base_seed": seed}
    watch.note_batch(attributes | {"_num_yielded": yielded})
    watch.add_wait(1)


def test_an_epoch_begins_with_a_new_iterator_or_a_lower_count():
    watch = LoaderWatch(os.getpid())
    for yielded, seed in [(0, 1), (0, 1), (6, 1), (2, 1), (3, 2)]:
        note(watch, yielded, seed)
    use = watch.use
    assert (use.epochs, use.batches, use.epoch_batches) == (3, 7 + 3 + 4, 7)
    assert (use.wait_s, use.first_wait_s, use.first_batches) == (5, 3, 7)


@pytest.mark.parametrize(
    ("slow", "every"), [(range(0, 400, 16), 16), (random.Random(1).sample(range(400), 25), 0)]
)
def test_slow_batches_have_an_interval_only_if_they_come_regularly(slow, every):
    watch = LoaderWatch(os.getpid())
    for yielded in range(400):
        for _ in range(50 if yielded in slow else 1):
            note(watch, yielded)
    assert watch.use.slow_every == every
    assert watch.use.slow_wait_s > watch.use.wait_s / 2


@pytest.mark.parametrize(
    ("waits", "work_s", "overdue_s"),
    [
        ([*range(20), *[20] * 60], 0, 60),
        ([*range(20), *[20] * 60], 1, 60),
        ([*range(20), *[20] * 60], 30, 0),
        ([*range(20), *[20] * 60, 21], 0, 0),
        ([*[0] * 30, *range(20), *[20] * 60], 0, 0),
        ([0, *[1] * 60], 0, 0),
        ([0] * 60, 0, 60),
        ([*[0] * 60, 1], 0, 0),
    ],
)
def test_a_batch_is_overdue_only_as_the_first_or_after_quick_ones_and_until_it_comes(
    waits, work_s, overdue_s
):
    watch = LoaderWatch(os.getpid())
    for yielded in waits:
        note(watch, yielded)
    watch.add_work((), work_s)
    assert watch.use.overdue_s == overdue_s


def test_a_slow_first_batch_in_every_epoch_is_no_interval():
    watch = LoaderWatch(os.getpid())
    for seed in range(10):
        for yielded in [0] * 50 + [*range(20)]:
            note(watch, yielded, seed)
    assert (watch.use.epochs, watch.use.slow_every) == (10, 0)


@pytest.mark.own_core
def test_a_wait_for_a_pool_is_not_for_threads_that_have_come_to_rest():
    code = """import hashlib, multiprocessing, threading, time
pool = multiprocessing.get_context("fork").Pool(1)
threading.Thread(target=hashlib.pbkdf2_hmac, args=("sha256", b"", b"", 500_000)).start()
pool.apply(time.sleep, [3])"""
    profjob("-q", "--", *python(code))
    assert shown()["wall_shares"]["subprocess"] > 0.5


def test_steps_that_go_on_without_a_wait_are_later_work_and_other_code_is_not():
    watch = LoaderWatch(os.getpid())
    step, plot = (Frame("step", "train.py", 7),), (Frame("plot", "train.py", 20),)
    for yielded in range(4):
        note(watch, yielded)
        watch.add_work(step, 1)
    watch.add_wait(0.01)  # The next epoch shuffles, and its iterator is not yet to be seen.
    watch.add_work(step, 8)
    watch.add_work(plot, 30)
    assert (watch.use.first_work_s, watch.use.later_work_s) == (3, 1 + 8)


@pytest.mark.parametrize(("mode", "moves", "kept"), [("rb", 1, 1), ("rb", 0, 0), ("ab", 1, 0)])
def test_only_a_file_that_is_read_at_a_moving_position_would_be_shared(home, mode, moves, kept):
    (home / "records").write_bytes(bytes(9))
    with (
        open(home / "records", mode, buffering=0) as file,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[file.fileno()]) as process,
    ):
        watch = LoaderWatch(process.pid)
        for yielded in range(3):
            file.seek(moves * yielded)
            note(watch, yielded)
    assert watch.use.keeps_file_open == kept


@pytest.mark.parametrize(("busy", "waited_s"), [(0.05, 0), (0.7, 5), (1.0, 8), (None, 6)])
def test_launching_kernels_is_a_wait_only_beyond_the_time_in_which_the_card_is_idle(busy, waited_s):
    times = [
        MainTime(9, "gpu", "gpu_backward", "lock", None, None, None, 6.0),
        MainTime(9, "compute", "launch", "compute", None, None, None, 2.0),
        MainTime(9, "sleep", None, "sleep", None, None, None, 2.0),
    ]
    split = list(split_launches(times, busy))
    assert sum(each.seconds for each in split if each.kind == "gpu") == pytest.approx(waited_s)
    assert sum(each.seconds for each in split) == pytest.approx(10)
