"""`profjob stacks` and the stacks of a stall, on real Slurm."""

from support import wait_for

RANKS = """import os, threading, time
def barrier():
    threading.Event().wait(99)
def prepare():
    time.sleep(99)
open(f"ready{os.environ['SLURM_PROCID']}", "w")
prepare() if os.environ["SLURM_PROCID"] == "2" else barrier()
"""


def test_every_rank_on_every_node_is_shown_folded_and_the_job_is_left_as_it_was(user):
    (user.home / "ranks.py").write_text(RANKS)
    job = user.submit("-p large -N2 --ntasks-per-node=2", "srun profjob -- python ranks.py")
    wait_for(lambda: len(list(user.home.glob("ready*"))) == 4, 60)
    odd, usual = [group for group in user.json(f"stacks {job}") if group["leading"]]
    assert (odd["ranks"], odd["nodes"], odd["frames"][0]["function"]) == ([2], ["l2"], "prepare")
    assert (usual["ranks"], usual["nodes"], usual["state"]) == ([0, 1, 3], ["l1", "l2"], "sleeping")
    assert "3 ranks (0-1, 3) on l1 and l2" in user.run(f"profjob stacks {job}").stdout

    wait_for(lambda: user.json(f"show {job}")["stall_stacks"], 60, 1)
    user.run(f"scancel {job}")
    wait_for(lambda: not user.run(f"squeue -hj {job}").stdout, 60, 0.5)
    shown = user.json(f"show {job}")
    assert [group["ranks"] for group in shown["stall_stacks"]] == [[2], [0, 1, 3]]
    assert len(shown["steps"]) == 1
    assert "is not running" in user.run(f"profjob stacks {job}", status=2).stderr


def test_a_job_that_is_not_recorded_has_stacks_too_and_a_pending_one_has_none(user):
    (user.home / "ranks.py").write_text(RANKS)
    job, held = user.submit("", "python ranks.py"), user.submit("--hold", "true")
    wait_for((user.home / "ready0").exists, 60)
    assert "barrier (ranks.py:3)" in user.run(f"profjob stacks {job}").stdout
    assert "is pending" in user.run(f"profjob stacks {held}", status=2).stderr
    user.run(f"scancel {job} {held}")


def test_under_yama_another_tasks_child_has_stacks_and_its_status_and_output_are_its_own(user):
    (user.home / "nap.py").write_text(
        "import os, time\n"
        "rank = int(os.environ['SLURM_PROCID'])\n"
        "def first(): time.sleep(5)\n"
        "def second(): time.sleep(4)\n"
        "(first, second)[rank]()\n"
        "print(rank, sorted(os.listdir('/proc/self/fd')))\n"
        "exit(3 * rank)"
    )
    # Under this name, the wrapper is known as profjob's.
    user.run(f"cp {user.programs}/with_yama.py _profjob")
    command = "bash -c 'python nap.py; exit $?'"
    done = user.run(f"srun -n2 python _profjob -q -- {command}", status=3)
    assert sorted(done.stdout.splitlines()) == [f"{n} ['0', '1', '2', '3']" for n in (0, 1)]
    waits = user.json("show last")["python_waits"]
    assert {wait["function"] for wait in waits[:2]} == {"first", "second"}
