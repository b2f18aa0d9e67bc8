"""The files of the amdgpu driver, laid out as Linux's kfd_topology.c and amdgpu_pm.c make them."""

from support import GIB, write_tree

MI210, MI250X, MI300A, MI300X = "0x740f", "0x7408", "0x74a0", "0x74a1"
NODES = "class/kfd/kfd/topology/nodes"
PROCESSES = "class/kfd/kfd/proc"


def uuid(index):
    return f"GPU-{0xABC0 + index:04x}000000000001"


def address(bus):
    return f"0000:{bus:02x}:00.0"


def card_files(kind, has_meter, linux):
    figures = {"device": kind, "gpu_busy_percent": 80, "mem_busy_percent": 25, "numa_node": 0}
    figures |= {"mem_info_vram_total": 64 * GIB, "mem_info_vram_used": 3 * GIB}
    figures |= {"mem_info_gtt_total": 120 * GIB, "mem_info_gtt_used": 5 * GIB}
    sensors = {"freq1_input": 1_700_000_000, "freq2_input": 1_600_000_000}
    sensors |= {"temp2_input": 61_000, "temp2_crit": 100_000, "temp3_input": 55_000}
    # Linux 6.6 gave the power of the moment a file of its own.
    power = "power1_input" if linux >= (6, 6) and kind in (MI300A, MI300X) else "power1_average"
    if has_meter:
        sensors |= {power: 300_000_000, "power1_cap": 500_000_000}
    else:
        sensors |= {power: 0, "power1_cap": 0}
    if kind == MI300A:
        figures |= {"mem_info_vram_total": 0, "mem_info_vram_used": 0}
    return figures | {f"hwmon/hwmon7/{name}": value for name, value in sensors.items()}


def write_node(root, kind=MI210, buses=(0xC1, 0x43, 0x83, 0x03), linux=(6, 12), partitions=1):
    """KFD lists the CPU first, and then the GPUs in an order that need not be that of the bus."""
    files = {f"{NODES}/0/gpu_id": 0, f"{NODES}/0/properties": "cpu_cores_count 64\nsimd_count 0"}
    places = [(bus, part) for bus in buses for part in range(partitions)]
    for index, (bus, part) in enumerate(places):
        facts = {"cpu_cores_count": 0, "simd_count": 416, "location_id": bus << 8 | part}
        facts |= {"drm_render_minor": 128 + index, "max_engine_clk_fcompute": 1700}
        if linux >= (5, 9):
            facts |= {"domain": 0, "unique_id": int(uuid(index // partitions)[4:], 16)}
        files[f"{NODES}/{index + 1}/gpu_id"] = 5000 + index
        files[f"{NODES}/{index + 1}/properties"] = "\n".join(f"{k} {v}" for k, v in facts.items())
        has_meter = kind != MI250X or sorted(buses).index(bus) % 2 == 0
        for name, value in card_files(kind, has_meter, linux).items():
            files[f"bus/pci/devices/{address(bus)}/{name}"] = value
    write_tree(root, {name: f"{value}\n" for name, value in files.items()})
    (root / PROCESSES).mkdir()
    (bound := root / "bus/pci/drivers/amdgpu").mkdir(parents=True)
    for bus in buses:
        (bound / address(bus)).symlink_to(f"../../devices/{address(bus)}")
    return str(root)


def write_process(root, pid, index, size_bytes, units=None):
    files = {f"vram_{5000 + index}": size_bytes, "queues/0/gpuid": 5000 + index}
    files |= {} if units is None else {f"stats_{5000 + index}/cu_occupancy": units}
    write_tree(root / PROCESSES / str(pid), {name: f"{v}\n" for name, v in files.items()})
