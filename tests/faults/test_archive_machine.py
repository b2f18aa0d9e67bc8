import json
import os
import subprocess
import sys

from support import PROGRAMS, require


def test_after_two_thousand_steps_every_job_is_archived_or_recorded_once_and_whole(home):
    require(os.geteuid() == 0, "only root can mount a file system")
    seed = os.environ.get("PROFJOB_TEST_SEED", "1")
    machine = [sys.executable, PROGRAMS / "archive_machine.py", home, seed, "2000"]
    done = subprocess.run(["unshare", "--mount", *machine], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    counts = json.loads(done.stdout)
    faults = ["kills", "stopped by a full disk", "lose_state", "jump_clock", "damaged days"]
    faults += ["damaged recordings", "newer recordings", "half recordings"]
    faults += ["recordings after the job was packed or pruned"]
    assert [fault for fault in faults if counts.get(fault, 0) < 5] == []
