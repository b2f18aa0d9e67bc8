"""The advice to use a node's own disk, carried out word for word, loses no result."""

import os
import shutil
import subprocess
import tarfile

import pytest

import example_pages
from slurm_profile.model.recording import FileSystem
from support import judged, record

WAITING = {"busy": 0.2, "flow": {"blocked_s": 0.8, "disk_read_bytes": 1e8}}


def fix_of(finding_id):
    return next(finding.fix for finding in judged() if finding.id == finding_id)


# The signal reaches the script while the program is still writing its last checkpoint.
CHECKPOINT = "rm result; sh -c 'kill $PPID; sleep 0.2; echo new > result'; echo late > result"


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize("ending", ["true", "exit 1", CHECKPOINT])
@pytest.mark.parametrize("finding_id", ["io_bound", "small_files"])
def test_the_results_come_back_and_overwrite_nothing(home, finding_id, ending, shell):
    if finding_id == "io_bound":
        record(**WAITING)
    else:
        example_pages.rest_of_the_machine()
    script = [*fix_of(finding_id).split("`")[1:4:2], 'cd "$work"', "echo new > result", ending]
    for name in ("my run", "node disk"):
        (home / name).mkdir()
    (home / "my run/result").write_text("old")
    env = os.environ | {"TMPDIR": str(home / "node disk")}
    subprocess.run([shell, "-c", "\n".join(script)], cwd=home / "my run", env=env)
    shutil.rmtree(home / "node disk")
    (back,) = (home / "my run").glob("results.*")
    if finding_id == "io_bound":
        assert (back / "result").read_text() == "new\n"
    else:
        with tarfile.open(back) as archive:
            assert archive.extractfile("./result").read() == b"new\n"
    assert (home / "my run/result").read_text() == "old"


def test_a_job_on_several_nodes_is_not_sent_to_their_own_disks():
    for node in ("n1", "n2"):
        record(nodes=2, node=node, **WAITING)
    assert "own disk" not in fix_of("io_bound")


def test_a_job_with_only_local_files_is_not_sent_to_the_nodes_own_disk():
    record(**WAITING, tables=[[FileSystem("/", "local", "ext4")]])
    assert "own disk" not in fix_of("io_bound")


def test_system_time_that_a_device_or_a_pipe_explains_is_not_time_on_files():
    flow = {"cpu_system_s": 0.9, "disk_written_bytes": 1e8}
    record(busy=0.1, flow=flow)
    assert "90% of its time on files" in judged()[0].summary
    record("2", name="other", busy=0.1, flow=flow | {"piped_read_bytes": 2e8})
    assert "io_bound" not in [finding.id for finding in judged("2")]
