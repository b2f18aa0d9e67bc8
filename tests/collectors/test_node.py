import pytest

from slurm_profile.collectors.machine import read_machine
from slurm_profile.collectors.node import Node, read_cores
from support import write_tree

RAPL = "sys/class/powercap/intel-rapl:0"
IB = "sys/class/infiniband/mlx5_0/ports/1/counters"


def files(n, energy_uj):
    traffic = f"{n * 10} 0 0 0 0 0 0 0 {n * 20} 0 0 0 0 0 0 0"
    return {
        "proc/loadavg": "1.50 1.00 0.50 2/100 4000\n",
        "proc/stat": f"cpu  0 0 0 0 {n} 0 0 0\ncpu0 100 20 30 999 9 0 50 0\nintr 5\n",
        "proc/pressure/io": f"some avg10=0.00 total={n * 5000}\nfull avg10=0.00 total=1\n",
        "proc/net/dev": f"a\nb\n    lo: {traffic}\n  eth0:{traffic}\n bond0: {traffic}\n",
        "sys/class/net/eth0/device/vendor": "",
        "sys/class/net/bond0/mtu": "",
        f"{IB}/port_rcv_data": f"{n}\n",
        f"{RAPL}/name": "package-0\n",
        f"{RAPL}/energy_uj": f"{energy_uj}\n",
        f"{RAPL}/max_energy_range_uj": "10000000\n",
        f"{RAPL}:0/name": "core\n",
        f"{RAPL}:0/energy_uj": f"{n}\n",
    }


def test_counters_count_from_the_first_reading_through_a_wrap_and_a_reset(tmp_path):
    write_tree(tmp_path, files(100, 9_000_000))
    node = Node(f"{tmp_path}/proc", f"{tmp_path}/sys")
    node.read()
    write_tree(tmp_path, files(300, 2_000_000))
    expected = {
        "node_load": 1.5,
        "node_iowait_s": 2,
        "node_io_pressure_s": 1,
        "node_net_received_bytes": 2000,
        "node_net_sent_bytes": 4000,
        "node_ib_received_bytes": 800,
        "node_energy_j": 3,
    }
    assert node.read() == expected
    write_tree(tmp_path, files(5, 2_000_000))
    assert node.read() == expected
    assert read_cores(f"{tmp_path}/proc") == {0: 2}


def test_what_a_node_lacks_is_unknown(tmp_path):
    assert Node(str(tmp_path), str(tmp_path)).read() == {}
    assert list(read_machine(*[str(tmp_path)] * 3)) == ["architecture"]


def test_the_inventory(tmp_path):
    tree = {
        "cpuinfo": "processor\t: 0\nmodel name\t: Fast CPU @ 3GHz\n\nprocessor\t: 1\n",
        "meminfo": "MemTotal:       1024 kB\n",
        "sys/kernel/osrelease": "6.1.0\n",
        "os-release": 'PRETTY_NAME="Rocky Linux 9"\n',
        "devices/system/cpu/online": "0-63,128-191\n",
        "devices/system/cpu/cpu0/topology/thread_siblings_list": "0,128\n",
    }
    machine = read_machine(*[write_tree(tmp_path, tree)] * 3)
    del machine["architecture"]
    assert machine == {
        "cpu_model": "Fast CPU @ 3GHz",
        "cpus": "128",
        "cores": "64",
        "threads_per_core": "2",
        "mem_bytes": "1048576",
        "os": "Rocky Linux 9",
        "kernel": "6.1.0",
    }


@pytest.mark.parametrize("ending", ["", " 1700000000123456 us"])
def test_a_crays_meter(tmp_path, ending):
    def read(text):
        write_tree(tmp_path, {"cray/pm_counters/energy": f"{text}{ending}\n"})
        return node.read()

    write_tree(tmp_path, {"cray/pm_counters/energy": ""})
    node = Node(str(tmp_path), str(tmp_path))
    assert read("") == {}
    counts = [read(f"{joules} J")["node_whole_energy_j"] for joules in (5000, 5600, 10, 110)]
    assert counts == [0, 600, 600, 700]
