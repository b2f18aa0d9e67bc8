import importlib.util
import json
import math
import os
import resource

import pytest

from slurm_profile.collectors.limits import cgroup_limits
from slurm_profile.errors import ProfjobError
from slurm_profile.kernels import KERNELS, runner
from slurm_profile.kernels.base import Problem
from slurm_profile.kernels.device import Cpu
from support import GIB, MIB, PROFJOB, profjob, shown, write_tree

WORK_OF_ONE_PASS = {
    "matmul": (100, "GFLOP", 2 * 100**3 / 1e9),
    "triad": (1000, "GB", 5 * 8 * 1000 / 1e9),
    "stencil": (102, "Mcell", 0.01),
    "fft": (64, "GFLOP", 64 * 5 * 64 * 6 / 1e9),
    "transfer": (1000, "GB", 2 * 8 * 1000 / 1e9),
    "small": (10, "launch", 1000),
    "io": (2, "GB", 2 * 2 * MIB / 1e9),
}


def kernel(*words, **options):
    return json.loads(profjob("kernel", *words, "--device", "cpu", "--json", **options).stdout)


def test_the_list_names_them_all():
    lines = profjob("kernel", "--list").stdout.splitlines()
    assert [line.split()[0] for line in lines] == list(WORK_OF_ONE_PASS)


@pytest.mark.parametrize("name", KERNELS)
def test_one_pass_does_its_known_work(name):
    size, unit, work = WORK_OF_ONE_PASS[name]
    kind = runner.kernel_named(name)
    timing = runner.measure(kind, Problem(Cpu(1), size, "float64"), seconds=1e-9, passes=1)
    assert (kind.unit, timing.amount) == (unit, pytest.approx(work))


@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("matmul", 1),
        ("matmul", 701),
        ("triad", 500_001),
        ("stencil", 3),
        ("stencil", 701),
        ("fft", 2),
        ("fft", 701),
        ("transfer", 7),
        ("small", 1),
        ("io", 3),
    ],
)
def test_the_check_passes_a_right_result_on_any_threads_and_fails_a_wrong_one(
    name, size, precision
):
    made = runner.kernel_named(name)(Problem(Cpu(3), size, precision))
    for stage in made.stages:
        stage.run()
    assert made.is_right()
    if name == "io":
        os.pwrite(made._file.fileno(), b"wrong", 2 * MIB)
    else:
        result = made._pairs["pageable"][1] if name == "transfer" else made.result()[-1]
        result[-1] = result[-1] * 1.5 + 1
    assert not made.is_right()


def test_a_wrong_result_gives_an_error_and_no_rate():
    class Broken(runner.kernel_named("triad")):
        def compute(self):
            self.outputs[0][:] = math.nan

    with pytest.raises(ProfjobError, match="result is wrong"):
        runner.measure(Broken, Problem(Cpu(1), 10, "float64"), 0.01, None)


def test_under_the_wrapper_it_reports_its_work_its_unit_and_its_phases():
    words = ["kernel", "stencil", "--device", "cpu", "--seconds", "0.3", "--size", "200", "--json"]
    own = json.loads(profjob("--", PROFJOB, *words).stdout)
    job = shown()
    assert [job[key] for key in ("rate", "work", "unit")] == [own["rate"], own["work"], "Mcell"]
    assert (job["name"], job["parameters"]) == ("stencil", {"device": "cpu", "size": "200"})
    assert [p["name"] for p in job["phases"]] == [None, "start", "set-up", "compute", "check"]


def test_threads_and_size_fit_a_slurm_allocation(monkeypatch):
    job = {"SLURM_JOB_ID": "1", "SLURM_CPUS_ON_NODE": "1", "SLURM_MEM_PER_NODE": "300"}
    result = kernel("triad", "--seconds", "0.01", env=os.environ | job)
    assert result["threads"] == 1
    assert 75 * MIB < 3 * 8 * result["size"] <= 150 * MIB


def test_a_size_that_cannot_fit_is_refused():
    def confine():
        resource.setrlimit(resource.RLIMIT_AS, (2 * GIB, 2 * GIB))

    words = ["kernel", "matmul", "--device", "cpu", "--threads", "1", "--size", "10000"]
    assert "needs 2.24 GiB" in profjob(*words, status=2, preexec_fn=confine).stderr


def test_the_tightest_limits_of_the_cgroups_above_it_count(tmp_path):
    files = {"proc/self/cgroup": "3:memory:/a/b\n2:cpu,cpuacct:/\n0::/c/d\n"}
    files |= {
        "sys/fs/cgroup/memory/a/memory.limit_in_bytes": "500",
        "sys/fs/cgroup/c/cpu.max": "250 100",
    }
    files |= {"sys/fs/cgroup/c/d/memory.max": "max", "sys/fs/cgroup/c/d/cpu.max": "max 100"}
    files |= {
        f"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_{n}_us": v
        for n, v in (("quota", "-1"), ("period", "9"))
    }
    root = write_tree(tmp_path, files)
    assert cgroup_limits(f"{root}/proc", f"{root}/sys") == (3, 500)


def test_io_leaves_nothing_behind(home):
    (home / "scratch").mkdir()
    result = kernel("io", "--size", "2", "--seconds", "0.01", "--folder", "scratch")
    assert [phase["name"] for phase in result["phases"] if phase["rate"]] == ["write", "read"]
    assert not list((home / "scratch").iterdir())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "no kernel was named"),
        (["matmull"], "invalid choice"),
        (["fft", "--seconds", "nan"], "needs a number above 0"),
        (["fft", "--size", "0"], "needs a whole number above 0"),
        (["stencil", "--device", "cpu", "--size", "2"], "must be 3 or more"),
        (["io", "--folder", "gone"], "cannot write 128 MiB in gone"),
        (["io", "--device", "gpu"], "uses no GPU"),
    ],
)
def test_bad_input_is_one_message(words, message):
    assert message in profjob("kernel", *words, status=2).stderr


@pytest.mark.parametrize(
    ("cards", "status", "message"),
    [
        ((0,), 34, "has no NVIDIA driver"),
        ((0,), 803, "differ in version"),
        ((), 0, "no GPU card is visible"),
        ((0,), 100, "--gres=gpu:1"),
    ],
)
def test_without_a_driver_or_a_card_it_says_which(gpu_node, cards, status, message):
    gpu_node(cards).fault("", "cuInit", status)
    done = profjob("kernel", "small", "--device", "gpu", status=2)
    assert (done.stdout, message in done.stderr) == ("", True)


@pytest.mark.parametrize(("cuda", "package"), [(12040, "cupy-cuda12x"), (13000, "cupy-cuda13x")])
def test_without_cupy_it_names_the_package_and_auto_does_not_fall_back_silently(
    gpu_node, cuda, package
):
    if importlib.util.find_spec("cupy"):
        pytest.skip("CuPy is installed")
    gpu_node().set("", cuda=cuda)
    stderr = profjob("kernel", "small", "--device", "gpu", status=2).stderr
    assert stderr.startswith("profjob: cannot use a GPU: CuPy is not installed\n")
    assert f"pip install '{package}[ctk]>=14'" in stderr
    stderr = profjob("kernel", "small", "--seconds", "0.01").stderr
    assert stderr.startswith("profjob: warning: using the CPU: CuPy is not installed")
