import os
import subprocess

import pytest

from slurm_profile.collectors import topology
from slurm_profile.report.views.job.placement import placement_view
from support import load, profjob, require, shown, write_tree


def test_sockets_numa_nodes_cores_and_a_device(tmp_path):
    files = {"node/has_cpu": "0-3\n"}
    for node in range(4):
        files[f"node/node{node}/cpulist"] = f"{node},{node + 4}\n"
        for cpu in (node, node + 4):
            files[f"cpu/cpu{cpu}/topology/physical_package_id"] = f"{node // 2}\n"
            files[f"cpu/cpu{cpu}/topology/thread_siblings_list"] = f"{node},{node + 4}\n"
    write_tree(tmp_path / "devices/system", files)
    sys = write_tree(tmp_path, {"bus/pci/devices/a/numa_node": "3\n"})
    write_tree(tmp_path, {"bus/pci/devices/b/numa_node": "-1\n"})
    assert topology.sockets(sys)[0] == {0: 0, 1: 0, 2: 1, 3: 1}
    assert (topology.core_of(6, sys), topology.sockets(sys)[1][6]) == (2, 2)
    places = [topology.place_of_device(address, sys) for address in ("a", "b", "c")]
    assert places == [(3, 1), (None, None), (None, None)]


@pytest.mark.alone
@pytest.mark.parametrize("is_stacked", [True, False])
def test_a_real_binding(is_stacked):
    cpus = sorted({topology.core_of(cpu) for cpu in os.sched_getaffinity(0)})
    require(len(cpus) > 1, "it takes two cores")
    chosen = (cpus[0], cpus[not is_stacked])
    script = "".join(f"taskset -c {cpu} timeout 6 sha256sum /dev/zero & " for cpu in chosen)
    profjob("--", "sh", "-c", f"{script} wait")
    assert ("stacked_threads" in [each["id"] for each in shown()["findings"]]) == is_stacked
    domains = (d for domains in placement_view(load()).sockets.values() for d in domains)
    drawn = [cell.core for domain in domains for cell in domain.cores for _ in cell.threads]
    assert sorted(drawn) == sorted(chosen)


@pytest.mark.alone
def test_a_core_that_another_program_keeps_busy_is_not_idle():
    cpus = sorted({topology.core_of(cpu) for cpu in os.sched_getaffinity(0)})[:2]
    require(len(cpus) > 1, "it takes two cores")
    own, other = (f"taskset -c {cpu} timeout 4 sha256sum /dev/zero" for cpu in cpus)
    with subprocess.Popen(other.split()):
        words = ("--", "sh", "-c", f"{own} & {own}; wait")
        profjob(*words, preexec_fn=lambda: os.sched_setaffinity(0, cpus))
    assert shown()["stacked_threads"] < 0.3
