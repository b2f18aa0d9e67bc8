"""Which of the node's AMD GPUs are the job's.

ROCm counts them as the driver's compute interface, KFD, lists them, and HIP counts among those that
ROCm shows it. Slurm counts by device file, or in PCI order.
"""

import os
from collections import Counter
from collections.abc import Mapping

from slurm_profile.collectors.gpu.amd.card import AmdCard, Device
from slurm_profile.collectors.gpu.interface import Cards, NoDriver
from slurm_profile.collectors.kernel_files import read_number, read_pairs, read_text
from slurm_profile.slurm.gres import Grant
from slurm_profile.system.files import list_folder
from slurm_profile.system.gpu_vendors import AMD

# The PCI device ids of the MI250X and the MI250, which are two devices on one board.
_TWO_DIES = ("0x7408", "0x740c")
_FIRST_RENDER_MINOR = 128


def find_cards(environment: Mapping[str, str], grant: Grant | None, sys: str = "/sys") -> Cards:
    if not (devices := list_devices(sys)):
        raise NoDriver("the amdgpu driver shows no GPU")
    held, by_number = _choose(devices, environment, grant)
    boards, addresses = _boards(sys), {device.address for device in held}
    cards = {}
    for device in devices:
        board = boards.get(device.address, (device.address,))
        # Another job may have the other half of a board, and one meter measures both.
        cards[device] = AmdCard(
            device, sys, board if addresses >= {*board} or not board[1:] else ()
        )
    others = [card for device, card in cards.items() if device not in held]
    return Cards([cards[device] for device in held], others, by_number, None)


def list_devices(sys: str = "/sys") -> list[Device]:
    """The GPUs in ROCm's order. One that a cgroup forbids can't be read, and has no number."""
    nodes, found = f"{sys}/class/kfd/kfd/topology/nodes", []
    for node in sorted(filter(str.isdecimal, list_folder(nodes)), key=int):
        facts, gpu_id = (
            read_pairs(f"{nodes}/{node}/properties"),
            read_number(f"{nodes}/{node}/gpu_id"),
        )
        if gpu_id and facts.get("simd_count") and "location_id" in facts:
            found.append(
                Device(
                    gpu_id=gpu_id,
                    address=_address(facts, sys),
                    minor=facts.get("drm_render_minor"),
                    unique_id=facts.get("unique_id") or None,
                    max_clock_mhz=facts.get("max_engine_clk_fcompute") or None,
                    has_cpus=bool(facts.get("cpu_cores_count")),
                )
            )
    counts = Counter(device.address for device in found)
    return [device._replace(is_partition=counts[device.address] > 1) for device in found]


def _address(facts: dict[str, int], sys: str) -> str:
    """A GPU's PCI address. A partition of a card has its own number in place of the function."""
    place = facts["location_id"]
    slot = f"{facts.get('domain', 0):04x}:{place >> 8:02x}:{place >> 3 & 31:02x}"
    is_real = os.path.exists(f"{sys}/bus/pci/drivers/amdgpu/{slot}.{place & 7}")
    return f"{slot}.{place & 7 if is_real else 0}"


def _boards(sys: str) -> dict[str, tuple[str, ...]]:
    """For each die of a two-die board, the addresses of both. They are neighbours on the bus."""
    bound = f"{sys}/bus/pci/drivers/amdgpu"
    dies = sorted(a for a in list_folder(bound) if read_text(f"{bound}/{a}/device") in _TWO_DIES)
    pairs = zip(dies[::2], [*dies[1::2], ""], strict=False)
    return {address: pair for pair in pairs for address in pair}


def _choose(
    devices: list[Device], environment: Mapping[str, str], grant: Grant | None
) -> tuple[list[Device], bool]:
    """The GPUs that the job holds, and whether they were found by number."""
    outer = environment.get(AMD.visible_variable)
    inner = next((environment[name] for name in AMD.inner_variables if name in environment), None)
    named = devices if outer is None else _named(devices, outer)
    if outer is None and inner is None:
        named = []
    # Slurm gives both variables the same numbers, of which HIP may then find none.
    elif inner is not None and inner != outer:
        named = _named(named, inner)
    by_number = not (outer or "").startswith(AMD.name_starts)
    if grant is None:
        return named, by_number
    if len(devices) <= grant.size:  # The job has the whole node, or a cgroup hides the rest.
        return devices, False
    if not grant.ids or (not by_number and len(named) == grant.size):
        return named[: grant.size], by_number
    listed = [minor for minor in grant.minors or () if minor >= _FIRST_RENDER_MINOR]
    ordered = [device for device in devices if not listed or device.minor in listed]
    ordered.sort(key=lambda d: (d.address if grant.minors is None else "", d.minor or 0))
    return [ordered[index] for index in grant.ids if index < len(ordered)] or named, True


def _named(devices: list[Device], text: str) -> list[Device]:
    """The devices that a list names. Like ROCm, it stops at the first unclear entry."""
    found = []
    for word in (word.strip().lower() for word in text.split(",")):
        matches = [d for d in devices if len(word) > 4 and (d.uuid or "").lower().startswith(word)]
        if word.isdecimal() and len(word) < 9:
            matches = devices[int(word) : int(word) + 1]
        if len(matches) != 1:
            break
        found += matches
    return list(dict.fromkeys(found))
