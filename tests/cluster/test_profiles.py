"""LAMMPS with a rank that has no atoms, as an ordinary user."""

import pytest

from campus import uneven_lammps


@pytest.mark.alone  # Beside another test, the two ranks get unequal CPU time.
def test_ranks_that_poll_are_seen_and_count_as_waste(user):
    with (user.home / "settings.toml").open("a") as settings:
        settings.write("[thresholds]\nshortest_s = 2\n")
    job, own = uneven_lammps(user, "-N1 -n2 --mem=500M", "srun --mpi=pmix profjob --")
    assert [finding["id"] for finding in job["findings"]] == ["imbalance"], user.log()
    assert job["load_balance"] == pytest.approx(0.5, abs=0.05)
    print(f"MPI's share: {job['time_shares']['mpi']:.1%}, and by LAMMPS itself {own:.1%}")
    assert job["time_shares"]["mpi"] == pytest.approx(own, abs=0.03)
    assert "LAMMPS_NS::PairLJCut::compute" in [each["function"] for each in job["hotspots"][:3]]
    assert "% in MPI" in user.log()
    report = user.json("cluster")
    busy_hours = report["core_hours"] * report["cpu_efficiency"]
    assert report["mpi_core_hours"] == pytest.approx(busy_hours * job["time_shares"]["mpi"])
    assert report["wasted_core_hours"] == pytest.approx(report["core_hours"] - busy_hours)
