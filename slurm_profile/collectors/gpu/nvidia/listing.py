"""The cards as NVIDIA's kernel driver lists them in /proc. Reading that opens no card."""

from typing import NamedTuple

from slurm_profile.collectors.kernel_files import field_after, read_bytes
from slurm_profile.system.files import list_folder


class ListedCard(NamedTuple):
    pci_address: str
    minor: int
    uuid: str
    has_slices: bool


def listed_cards(proc: str = "/proc") -> list[ListedCard]:
    """The cards in PCI order. Empty if the driver has no such list."""
    driver = f"{proc}/driver/nvidia"
    cards = []
    for address in sorted(list_folder(f"{driver}/gpus")):
        text = read_bytes(f"{driver}/gpus/{address}/information")
        minor = field_after(text, b"Device Minor:").decode()
        if not minor.isdecimal() or field_after(text, b"GPU Excluded:") == b"Yes":
            continue
        instances = list_folder(f"{driver}/capabilities/gpu{minor}/mig")
        uuid = field_after(text, b"GPU UUID:").decode()
        cards.append(ListedCard(address, int(minor), uuid, bool(instances)))
    return cards
