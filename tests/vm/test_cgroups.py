"""A site under Slurm's own cgroup plugins. Only for the guest that tests/vm/run boots."""

import os
import signal

import pytest

from campus import burn, ended, files_of, sacct_cpu_s, start_campus
from mailbox_server import parts_of
from support import MIB, wait_for


@pytest.fixture(scope="module")
def campus(installed):
    for found in start_campus(installed, "--cgroups"):
        found.admin.run("srun true")  # Under emulation the agent takes seconds to start.
        wait_for(lambda: not list(found.spool.glob("nodes/*/jobs/*")), 120)  # noqa: B023
        yield found


def test_an_unchanged_two_node_job_is_recorded_from_its_cgroups_and_mailed(campus, ada):
    options = "-J water -p large -N2 --ntasks-per-node=1 -c2 --mail-type=END"
    job = ada.submit(options, f"srun {burn(10, 200)}; srun {burn(5, 100)}")
    shown, true_s = ended(ada, job), sacct_cpu_s(ada, job)
    print(
        f"\nCPU {shown['cpu_s']:.2f} s, sacct {true_s:.2f} s; {shown['mem_peak_bytes'] >> 20} MiB"
    )
    assert (shown["state"], shown["recorded_nodes"], shown["notes"]) == (
        "COMPLETED",
        ["l1", "l2"],
        [],
    )
    assert shown["cpu_s"] == pytest.approx(true_s, rel=0.05)
    assert shown["mem_peak_bytes"] == pytest.approx(410 * MIB, rel=0.1)
    assert sorted(step["step"] for step in shown["steps"]) == ["0", "1", "batch", "extern"]
    page = ada.run(f"profjob report {job} -o -").stdout
    assert page.count(f"From the cgroup {os.environ['PROFJOB_TEST_GUEST']}") == 2
    (mail,) = campus.server.wait_for(f"Job {job} (water) COMPLETED")
    assert parts_of(mail).count("image/png") >= 4


@pytest.mark.parametrize("launcher", ["", "srun"])
def test_a_kill_for_memory_is_named(campus, ada, launcher):
    job = ada.submit("-J greedy --mem=100M --mail-type=FAIL", f"sleep 2; {launcher} {burn(1, 300)}")
    shown = ended(ada, job)
    assert (shown["state"], shown["findings"][0]["id"]) == ("OUT_OF_MEMORY", "out_of_memory")
    assert "--mem=200M" in shown["suggested_sbatch"]
    (mail,) = campus.server.wait_for(f"Job {job} ")
    assert mail["Subject"].endswith("OUT_OF_MEMORY: the job ran out of memory")


def test_page_cache_is_no_need_and_an_orphan_counts(ada):
    script = (
        f"setsid -f {burn(5, 50)}; cat /usr/lib/*/lib*.so.* | head -c 400M >/dev/null; sleep 20"
    )
    shown = ended(ada, ada.submit("--mem=200M", script))
    assert shown["mem_peak_bytes"] < 80 * MIB
    assert shown["steps"] and shown["cpu_s"] > 5


def test_a_killed_agent_picks_the_cgroup_up_again(campus, ada):
    job = ada.submit("", f"{burn(5)}; touch first; {burn(25)}")
    wait_for(lambda: (ada.home / "first").exists() and files_of(campus, job), 90)
    os.kill(campus.pid("agent"), signal.SIGKILL)
    shown = ended(ada, job)
    assert (shown["source"], len(files_of(campus, job))) == ("recording", 2)
    assert shown["cpu_s"] == pytest.approx(sacct_cpu_s(ada, job), rel=0.05)
