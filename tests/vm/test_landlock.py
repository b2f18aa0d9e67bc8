"""Trials under Debian's Landlock, with Yama on as in Ubuntu. Only for the guest of tests/vm/run."""

import json
from pathlib import Path

import pytest

from campus import User, start_cluster
from slurm_profile.system import landlock

# The second task's children are those whose memory Yama hides from the guard.
SCRIPT = """
sh -c 'echo x > ../real; rm -f ../real; mv ../real taken; echo x > ../new'
python3 -c 'import os; os.truncate("../real", 0)'
python3 -c 'import os; os.open("../real", os.O_TRUNC)'
sh -c 'mkdir $0 && echo x > $0.new && mv $0.new $0/out && chmod 600 $0/out' own$SLURM_PROCID || exit
[ $SLURM_PROCID = 1 ] || sh -c 'chmod 0 ../real; echo x > large'
"""


@pytest.fixture(scope="module")
def user(installed):
    Path("/proc/sys/kernel/yama/ptrace_scope").write_text("1")
    for cluster in start_cluster("--conf", "MessageTimeout=60"):
        yield User(installed, cluster)


def test_both_tasks_of_a_trial_stay_in_its_folder(user):
    print(f"\nLandlock {landlock.abi()}")
    user.run("mkdir run; echo real > real; truncate -s 20M run/large")
    (user.home / "run/ways.sh").write_text(SCRIPT)
    before = (user.home / "real").stat()
    with user.start("cd run; profjob sweep --json --tasks 2 -- sh ways.sh", 900) as sweep:
        output, errors = sweep.communicate()
    assert sweep.returncode == 0, errors
    (trial,) = json.loads(output)["trials"]
    assert (user.home / "real").stat().st_ctime_ns == before.st_ctime_ns
    assert not (user.home / "new").exists()
    assert (user.home / "run/large").stat().st_size == 20 << 20
    for name in ("own0/out", "own1/out", "large"):
        assert Path(trial["folder"], name).read_text() == "x\n"
    assert f"a write to {user.home}/real was refused" in trial["refusals"][0]
