"""Tasks that all do the same work, and tasks that only look as if they did."""

import shutil

import pytest

from slurm_profile.store.reader import read_recording
from support import require

SRUN = "srun -p large -N1 -n2 --mem=300"
SPIN = "import time\nwhile time.process_time() < {}: pass\n"
SERIAL = "#include <time.h>\nint main(void) { while (clock() < 3 * CLOCKS_PER_SEC); }\n"


@pytest.fixture(autouse=True)
def _judge_short_jobs(user):
    with (user.home / "settings.toml").open("a") as settings:
        settings.write("[thresholds]\nshortest_s = 1\n")


def duplicates(job):
    return [finding for finding in job["findings"] if finding["id"] == "duplicate_tasks"]


def lone_tasks(user):
    return [row for path in user.recordings() for row in read_recording(str(path)).lone_tasks]


@pytest.mark.alone
def test_copies_on_two_nodes_are_found_and_the_request_keeps_them(user):
    (user.home / "work.py").write_text(SPIN.format(3))
    done = user.run("srun -p large -N2 -n2 --mem=300 profjob -- python work.py")
    job = user.json("show last")
    (finding,) = duplicates(job)
    assert finding["message"].startswith("Both tasks seem to do the same work."), done.stderr
    assert finding["core_hours"] * 3600 == pytest.approx(job["elapsed_s"], rel=0.3)
    assert "--ntasks" not in str(job["suggested_sbatch"])


@pytest.mark.alone
@pytest.mark.parametrize("launcher", ["srun", "mpirun.openmpi --oversubscribe --bind-to none"])
def test_copies_of_a_compiled_program_are_found_in_a_wrapped_script(user, launcher):
    for program in ("gcc", launcher.split()[0]):
        require(shutil.which(program), f"{program} is not installed")
    (user.home / "serial.c").write_text(SERIAL)
    (user.home / "steps.sh").write_text(f"{launcher} ./serial\n")
    user.run("gcc -o serial serial.c")
    job = user.submit("-p large -N1 -n2 --mem=300", "profjob -- bash steps.sh")
    user.wait_for_end(job)
    assert duplicates(user.json(f"show {job}")), user.log()


@pytest.mark.parametrize(
    ("script", "checksums"),
    [
        ("export PART=0; exec profjob -- python work.py < part0", 1),
        ("export PART=$SLURM_PROCID; exec profjob -- python work.py < part0", 2),
        ("export PART=0; exec profjob -- python work.py < part$SLURM_PROCID", 2),
    ],
)
def test_tasks_are_told_apart_only_by_different_input(user, script, checksums):
    (user.home / "work.py").write_text(SPIN.format(2))
    user.run(f"touch part0 part1; {SRUN} bash -c '{script}'")
    first, second = lone_tasks(user)
    assert len({first.checksum, second.checksum}) == checksums


@pytest.mark.parametrize(
    "link",
    [
        "from asyncio import run, start_server; s = run(start_server(print, '127.0.0.1'))",
        "import mmap; f = open('counter', 'r+b'); m = mmap.mmap(f.fileno(), 0)",
    ],
)
def test_tasks_that_link_up_after_their_code_was_read_do_not_work_alone(user, link):
    work = f"{SPIN.format(1.5)}{link}\ntime.sleep(time.monotonic() - began + 0.5)"
    (user.home / "work.py").write_text(f"import time\nbegan = time.monotonic()\n{work}")
    done = user.run(f"echo 0 > counter; {SRUN} profjob -- python work.py")
    assert "warning" not in done.stderr
    assert user.recordings()
    assert not lone_tasks(user)
