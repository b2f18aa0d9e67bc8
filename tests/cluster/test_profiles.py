"""LAMMPS with a rank that has no atoms, as an ordinary user and under the agent."""

import re
import shutil

import pytest

from campus import ended
from support import require

SETTINGS = '[thresholds]\nshortest_s = 2\n[findings]\noff = ["contention", "unused_memory"]\n'
PREPARE = "export OMPI_MCA_btl=self,vader; sed 's/^run .*/run 500/' {}/uneven.lmp >in"


def lammps(user, options, launcher):
    require(shutil.which("lmp"), "LAMMPS is not installed")
    script = f"{PREPARE.format(user.programs)}; {launcher} lmp -in in"
    job = ended(user, user.submit(f"-p large -t 10 {options}", script))
    own = float(re.search(r"(?m)^Comm .*\| +(\S+)$", user.log())[1]) / 100
    return job, own


def test_ranks_that_poll_are_seen_and_count_as_waste(user):
    with (user.home / "settings.toml").open("a") as settings:
        settings.write(SETTINGS)
    job, own = lammps(user, "-N1 -n2", "srun --mpi=pmix profjob --")
    assert [finding["id"] for finding in job["findings"]] == ["imbalance"], user.log()
    assert job["load_balance"] == pytest.approx(0.5, abs=0.05)
    # Beside other tests, the two ranks get unequal CPU time.
    assert job["time_shares"]["mpi"] == pytest.approx(own, abs=0.2)
    assert "LAMMPS_NS::PairLJCut::compute" in [each["function"] for each in job["hotspots"][:3]]
    assert "% in MPI" in user.log()
    report = user.json("cluster")
    busy_hours = report["core_hours"] * report["cpu_efficiency"]
    assert report["mpi_core_hours"] == pytest.approx(busy_hours * job["time_shares"]["mpi"])
    assert report["wasted_core_hours"] == pytest.approx(
        report["core_hours"] - busy_hours + report["mpi_core_hours"]
    )


def test_a_site_can_have_the_agent_profile_every_job(campus):
    assert "profiling" in campus.run("check").stdout
    campus.settings.write_text(
        campus.settings.read_text().replace("[site]", "[site]\nprofile = true")
    )
    user = campus.user("nobody")
    job, _ = lammps(user, "-N1 -n2", "srun --mpi=pmix")
    assert job["load_balance"] == pytest.approx(0.5, abs=0.05)
    assert "LAMMPS_NS::PairLJCut::compute" in user.run("profjob export last --format folded").stdout
    job = ended(user, user.submit("-p large -N2", f"srun python {user.programs}/timed.py 3 alone"))
    assert job["python_hotspots"][0]["function"] == "squares"
    assert {path.stat().st_uid for path in campus.store.rglob("*.profile")} == {user.uid}
