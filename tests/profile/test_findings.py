"""Each finding, on a program that has its fault, and then with its fix."""

import os
import re
import sys
from pathlib import Path

import pytest

from support import PROGRAMS, profjob, require, shown

pytestmark = pytest.mark.alone  # Beside other work, a job also gets the finding `contention`.

# The compiler of each MPI library, and its launcher.
MPI = {
    "Open MPI": (
        "mpicc.openmpi",
        "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none",
    ),
    "MPICH": ("mpicc.mpich", "mpirun.mpich"),
}


@pytest.fixture(autouse=True)
def _hasty(home):
    require(len(os.sched_getaffinity(0)) > 1, "this needs 2 CPUs")
    with (home / "settings.toml").open("a") as settings:
        settings.write("[thresholds]\nshortest_s = 1\nstalled_s = 1.5\n")
        settings.write('[findings]\noff = ["regression"]\n')


def findings(*command, status=0, **variables):
    profjob("-q", "--", *command, env=os.environ | variables, status=status)
    return {finding["id"]: finding for finding in shown()["findings"]}


def ranks(built, library, count=2):
    compiler, launcher = MPI[library]
    return [*launcher.split(), "-np", str(count), built("-O2", "mpi_waits.c", compiler)]


@pytest.mark.parametrize("library", MPI)
def test_a_rank_that_only_polls_is_imbalance(built, library):
    found = findings(*ranks(built, library), "uneven", "3")
    assert list(found) == ["imbalance"]
    assert "Rank 0 worked for" in found["imbalance"]["message"]
    job = shown()
    assert job["load_balance"] == pytest.approx(0.5, abs=0.06)
    assert job["parallel_efficiency"] == pytest.approx(
        job["load_balance"] * job["communication_efficiency"]
    )
    idle = job["ranks"][1]["cpu_s"]
    assert idle["mpi"] > 0.85 * sum(idle.values())


def test_a_rank_that_yields_while_it_polls_spends_that_kernel_time_in_mpi(built):
    command = [*ranks(built, "Open MPI"), "uneven", "3"]
    assert list(findings(*command, OMPI_MCA_mpi_yield_when_idle="1")) == ["imbalance"]
    job = shown()
    # On a busy machine a yield also switches to other programs, which stays the kernel's.
    assert job["time_shares"]["kernel"] < max(0.08, 0.7 * job["cpu_system_s"] / job["cpu_s"])


def test_even_ranks_with_little_to_do_are_communication_bound(built):
    found = findings(*ranks(built, "Open MPI"), "chatty", "3")
    assert list(found) == ["communication_bound"]
    assert "1 rank would do: try `mpirun -np 1`" in found["communication_bound"]["fix"]
    assert findings(*ranks(built, "Open MPI", 1), "chatty", "1.5") == {}


@pytest.mark.parametrize("library", MPI)
@pytest.mark.parametrize("way", ["deadlock", "exchange", "talk"])
def test_a_deadlock_is_stalled_and_a_slow_exchange_is_not(built, library, way):
    found = findings("timeout", "4", *ranks(built, library), way, "60", status=124)
    assert list(found) == (["stalled"] if way == "deadlock" else [])


def test_threads_that_spin_would_do_with_fewer(built):
    command = built("-O2 -fopenmp"), "openmp", "2"
    found = findings(*command, OMP_NUM_THREADS="2", OMP_WAIT_POLICY="active")
    assert "`export OMP_NUM_THREADS=1`" in found["thread_wait"]["fix"]
    assert findings(*command, OMP_NUM_THREADS="1") == {}


@pytest.mark.parametrize(("flags", "words"), [("-O1", "one number at a time"), ("-O3", "with SSE")])
def test_a_build_for_an_older_cpu_is_unvectorized(built, flags, words):
    require(" avx2 " in Path("/proc/cpuinfo").read_text(), "this CPU has no AVX2")
    found = findings(built(flags), "vectors", "1.5")
    assert list(found) == ["unvectorized"]
    assert words in found["unvectorized"]["message"]
    assert "`scale`" in found["unvectorized"]["message"]
    advised = re.search("`(-O3.*?)`", found["unvectorized"]["fix"])[1]
    assert findings(built(advised), "vectors", "1.5") == {}


def test_reference_blas_is_a_slow_math_library(built):
    (reference,) = [*Path("/usr/lib").glob("*/blas/libblas.so.3")] or [None]
    require(reference, "reference BLAS is not installed")
    found = findings(built(), "blas", "1.5", LD_LIBRARY_PATH=str(reference.parent))
    assert list(found) == ["slow_math_library"]
    assert "`dgemm_`" in found["slow_math_library"]["message"]
    assert shown()["time_shares"]["math"] > 0.9


def test_a_tuned_blas_is_not():
    code = "import numpy, time\na = numpy.ones((500, 500))\nwhile time.process_time() < 2: a @ a"
    assert findings(sys.executable, "-c", code, OPENBLAS_NUM_THREADS="1") == {}
    assert shown()["time_shares"]["math"] > 0.7


def test_a_hot_python_loop_is_named_with_its_line():
    command = sys.executable, PROGRAMS / "timed.py", "3"
    found = findings(*command, "alone")
    assert list(found) == ["python_bound"]
    assert "`squares` (timed.py, line 10)" in found["python_bound"]["fix"]
    assert findings(*command, "numpy", OPENBLAS_NUM_THREADS="1") == {}


@pytest.mark.parametrize("call", ["json.loads(text)", "re.findall('[0-9]{3,9}x', text)"])
def test_time_in_the_standard_librarys_c_code_is_no_python_loop(call):
    Path("calls.py").write_text(
        "import json, re, time\ntext = json.dumps([{'a': n} for n in range(20000)])\n"
        f"while time.process_time() < 1.5: {call}\n"
    )
    assert "python_bound" not in findings(sys.executable, "calls.py")
    assert shown()["time_shares"]["python"] > 0.6


def test_a_starved_gpu_names_the_code_that_it_waits_for(built, gpu_node):
    node = gpu_node([0], CUDA_VISIBLE_DEVICES="0")
    node.set(0, busy=10)
    script = f"printf '500 10' >{node.folder}/0/compute/$$; exec {built()} small 3"
    found = findings("taskset", "-c", str(min(os.sched_getaffinity(0))), "sh", "-c", script)
    assert "was in `small` (profiled.c, line" in found["gpu_starved"]["message"]
