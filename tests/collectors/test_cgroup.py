import math

import pytest

from slurm_profile.collectors.cgroup import step_cgroup
from slurm_profile.record.children import Children
from slurm_profile.record.usage import JobUsage
from slurm_profile.record.wrapper.processes import WorkloadProcesses
from support import GIB, write_tree

V2 = {
    "cpu.stat": "usage_usec 900000000\nuser_usec 800000000\nsystem_usec 100000000\n",
    "memory.stat": f"anon {3 * GIB}\nfile {9 * GIB}\nshmem {GIB}\npgmajfault 7\n",
    "memory.peak": f"{13 * GIB}\n",
    "memory.swap.current": "4096\n",
    "memory.events": "max 3\noom 1\noom_kill 1\n",
}
EXPECTED = {
    "cpu_user_s": 800,
    "cpu_system_s": 100,
    "mem_bytes": 4 * GIB,
    "cache_bytes": 8 * GIB,
    "high_water_bytes": 13 * GIB,
    "swap_bytes": 4096,
    "major_faults": 7,
    "oom_kills": 1,
}
SCOPE = "/system.slice/slurmstepd.scope"


def cgroup_in(root, membership, files):
    write_tree(root, {"proc/self/cgroup": membership})
    write_tree(root / "sys/fs/cgroup", files)
    return step_cgroup("42", "0", f"{root}/proc", f"{root}/sys")


def version_2(root, files, job="job_42"):
    step = f"{SCOPE}/{job}/step_0/user"
    return cgroup_in(root, f"0::{step}/task_0\n", {f".{step}/{k}": v for k, v in files.items()})


@pytest.mark.parametrize("job", ["job_42", "sEKNKTV3WPV500"])
def test_version_2(tmp_path, job):
    assert version_2(tmp_path, V2, job).read() == EXPECTED


def test_version_1(tmp_path):
    step = "/slurm/uid_1000/job_42/step_0"
    memory = f"total_rss {3 * GIB}\ntotal_cache {9 * GIB}\ntotal_shmem {GIB}\n"
    files = {
        f"cpuacct{step}/cpuacct.usage": "900000000000\n",
        f"cpuacct{step}/cpuacct.stat": "user 79000\nsystem 10000\n",
        f"memory{step}/memory.stat": memory + "total_swap 4096\ntotal_pgmajfault 7\n",
        f"memory{step}/memory.max_usage_in_bytes": f"{13 * GIB}\n",
        f"memory{step}/memory.oom_control": "under_oom 0\noom_kill 0\n",
        f"memory{step}/task_3/memory.oom_control": "under_oom 0\noom_kill 1\n",
    }
    membership = f"5:cpu,cpuacct:{step}/task_0\n4:memory:{step}/task_0\n0::/slurmd.service\n"
    assert cgroup_in(tmp_path, membership, files).read() == EXPECTED


@pytest.mark.parametrize(
    "path",
    [
        "/",
        "/user.slice/user-1000.slice/session-3.scope",
        "/system.slice/slurmd.service",
        f"{SCOPE}/job_421/step_0/user/task_0",
        f"{SCOPE}/job_42/step_extern/user/task_0",
    ],
)
def test_a_cgroup_that_is_not_the_steps_own_is_not_used(tmp_path, path):
    assert cgroup_in(tmp_path, f"0::{path}\n", {}) is None


def test_a_missing_controller_is_unknown(tmp_path):
    reading = version_2(tmp_path, {"cpu.stat": V2["cpu.stat"]}).read()
    assert reading == {"cpu_user_s": 800, "cpu_system_s": 100}


@pytest.mark.parametrize(("cache", "peak"), [(9 * GIB, 4 * GIB), (GIB, 13 * GIB)])
def test_a_step_takes_the_cgroups_figures_but_not_its_page_cache(tmp_path, cache, peak):
    files = V2 | {"memory.stat": f"anon {3 * GIB}\nfile {cache}\nshmem {GIB}\n"}
    children = Children()
    children.reaped = lambda: {"cpu_user_s": 0, "cpu_system_s": 0, "context_switches": 0}
    usage = JobUsage(
        WorkloadProcesses(children, None, version_2(tmp_path, files), True, started_s=-math.inf)
    )
    reading = usage.read(0)
    used_s = reading["cpu_user_s"] + reading["cpu_system_s"]
    assert used_s == pytest.approx(900 - usage.processes.own_cpu_s(), abs=0.5)
    assert usage.mem_peak_bytes() == pytest.approx(peak, abs=GIB / 2)
    assert usage.sources["cpu"] == usage.sources["memory"] == "cgroup v2"


def test_a_command_in_a_script_does_not_take_the_whole_steps_figures(tmp_path):
    usage = JobUsage(
        WorkloadProcesses(Children(), None, version_2(tmp_path, V2), False, started_s=-math.inf)
    )
    reading = usage.read(0)
    assert reading["cpu_user_s"] < 800
    assert reading["oom_kills"] == 0


def test_a_cgroup_whose_counter_is_reset_gives_way_to_the_processes(tmp_path):
    children = Children()
    children.reaped = lambda: {"cpu_user_s": 1000, "cpu_system_s": 0, "context_switches": 0}
    usage = JobUsage(
        WorkloadProcesses(children, None, version_2(tmp_path, V2), True, started_s=-math.inf)
    )
    assert usage.read(0)["cpu_user_s"] >= 1000
