"""Real programs that use their CPUs well get no finding. `make test-programs` runs them all."""

import os
import shutil

import pytest

from campus import User, start_cluster
from support import require

pytestmark = pytest.mark.alone  # Beside another test, ranks and threads really do wait.
RANKS, THREADS, SERIAL = "-N1 -n2", "-c2", "-c1"
# The program that each needs, and its request.
WORKLOADS = {
    "lammps": ("lmp", RANKS),
    "lammps-mpirun": ("lmp", RANKS),
    "gromacs": ("gmx", THREADS),
    "hpcc": ("hpcc", RANKS),
    "bwa": ("bwa", THREADS),
    "make": ("make", THREADS),
    "java": ("javac", THREADS),
    "pool": ("sh", THREADS),
    "numpy": ("sh", THREADS),
    "xz": ("xz", THREADS),
    "gzip": ("gzip", SERIAL),
    "awk": ("awk", RANKS),
}
# Its GROMACS is built for SSE4.1, and its HPCC gets the reference BLAS.
TRUE_OF_DEBIANS = {"gromacs": ["unvectorized"], "hpcc": ["slow_math_library"]}
PRINTED = ("elapsed_s", "cpus", "cores", "core_efficiency", "mem_peak_bytes", "time_shares")
ONE_EACH, PLAIN = "--hint=nomultithread", ""
RUNS = [(1, PLAIN, "bwa"), (1, PLAIN, "make"), (2, ONE_EACH, "lammps"), (2, PLAIN, "numpy")]
if os.environ.get("PROFJOB_TEST_ALL_PROGRAMS"):
    RUNS = [(*way, name) for way in ((1, PLAIN), (2, ONE_EACH), (2, PLAIN)) for name in WORKLOADS]


@pytest.fixture(scope="module")
def clusters(cluster):
    for threaded in start_cluster("--threads-per-core", "2"):
        yield {1: cluster, 2: threaded}


@pytest.mark.parametrize(("threads", "hint", "name"), RUNS)
def test_a_healthy_program_gets_no_finding(installed, clusters, threads, hint, name):
    program, options = WORKLOADS[name]
    require(shutil.which(program), f"{program} is not installed")
    user = User(installed, clusters[threads])
    with (user.home / "settings.toml").open("a") as settings:
        settings.write("[thresholds]\nshortest_s = 2\n")
    user.run(f"{user.programs}/healthy.sh {name} input")
    options = f"-p large {options} {hint} --mem=500M -t 10"
    user.wait_for_end(job_id := user.submit(options, f"{user.programs}/healthy.sh {name}"))
    job = user.json(f"show {job_id}")
    print(name, *(f"{key} {job[key]}" for key in PRINTED))
    assert (job["state"], job["notes"]) == ("COMPLETED", []), user.log()
    found = [finding["id"] for finding in job["findings"]]
    assert found == TRUE_OF_DEBIANS.get(name, []), user.log()
    assert job["elapsed_s"] > 2
    if hint:
        assert (job["cpus"], job["cores"]) == ((2, 1) if SERIAL in options else (4, 2))
        assert job["core_hours"] == pytest.approx(job["cores"] * job["elapsed_s"] / 3600, rel=0.5)
        assert f"of {job['cores']} core" in user.log()
    if name == "bwa":
        files = [*user.home.glob("ref.fa.*"), user.home / "sorted.bam"]
        true_bytes = sum(file.stat().st_size for file in files)
        assert job["written_bytes"] == pytest.approx(true_bytes, rel=0.25)
