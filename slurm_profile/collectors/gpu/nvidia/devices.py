"""Which of the node's GPUs are the job's.

CUDA, Slurm and NVML each number them their own way, so a number is only used to find a UUID.
CUDA counts in PCI order, and Slurm by device file unless its gres.conf says otherwise.
"""

from collections.abc import Mapping

import pynvml

from slurm_profile.collectors.gpu.interface import Cards, NoDriver
from slurm_profile.collectors.gpu.nvidia.card import NvidiaCard
from slurm_profile.collectors.gpu.nvidia.listing import listed_cards
from slurm_profile.collectors.gpu.nvidia.nvml import (
    NO_DRIVER,
    NO_PERMISSION,
    NOT_FOUND,
    WAKING_TIMEOUT_S,
    Device,
    Nvml,
    NvmlError,
)
from slurm_profile.slurm.gres import Grant
from slurm_profile.system.gpu_vendors import NVIDIA


def find_cards(environment: Mapping[str, str], grant: Grant | None, proc: str = "/proc") -> Cards:
    try:
        if grant and grant.from_outside:
            return _own_cards(environment, grant, proc)
        cards, problem = _visible_cards(Nvml())
    except NvmlError as error:
        raise NoDriver(error) if error.code in NO_DRIVER else error from None
    held, by_number = _choose(cards, environment.get(NVIDIA.visible_variable), grant)
    others = [device for device in _allocatable(cards) if device and device not in held]
    return Cards([*map(NvidiaCard, held)], [*map(NvidiaCard, others)], by_number, problem)


def _own_cards(environment: Mapping[str, str], grant: Grant, proc: str) -> Cards:
    """Find the job's cards and leave no other open, since another job's epilog may reset it."""
    nvml = Nvml(opens_all=False)
    places: dict[Device, int | str] = {}
    cards: list[Device | None] = []
    if listed := listed_cards(proc):
        for each in listed:
            # Slurm's ids count the slices, and those can be counted only on an open card.
            card = _opened(nvml, each.pci_address) if each.has_slices else Device(nvml, None)
            card.uuid = card.uuid or each.uuid
            card.minor = each.minor
            places[card] = each.pci_address
            cards.append(card)
        problem = None
    else:
        cards, problem = _visible_cards(nvml)
        places = {card: index for index, card in enumerate(cards) if card}
    chosen, _ = _choose(cards, environment.get(NVIDIA.visible_variable), grant)
    nvml.close_cards()
    held = []
    for unit in chosen:
        card = _opened(nvml, places[unit.card])
        if unit.parent is None:
            held.append(card)
        else:
            held += [piece for piece in card.slices if piece.uuid == unit.uuid]
    return Cards([*map(NvidiaCard, held)], [], False, problem)


def _opened(nvml: Nvml, place: int | str) -> Device:
    return _described(Device(nvml, nvml.open_card(place)))


def _described(card: Device) -> Device:
    card.uuid = card.get("UUID")
    card.minor = card.get_if_known("MinorNumber")
    card.slices = _slices(card)
    return card


def _visible_cards(nvml: Nvml) -> tuple[list[Device | None], str | None]:
    """The cards that we may use, in PCI order, and why any of them is None."""
    cards: list[Device | None] = []
    problem = None
    for index in range(nvml.call("DeviceGetCount")):
        try:
            handle = nvml.call(
                "DeviceGetHandleByIndex", index, about=index, timeout_s=WAKING_TIMEOUT_S
            )
            cards.append(_described(Device(nvml, handle)))
        except NvmlError as error:
            # CUDA does not count a forbidden card. A broken one keeps its place, so that its
            # number does not pass to a neighbour's card.
            if error.code != NO_PERMISSION:
                cards.append(None)
                problem = str(error)
    return cards, problem


def _allocatable(cards: list[Device | None]) -> list[Device | None]:
    """What Slurm hands out as one GPU: each whole card, and each slice."""
    return [unit for card in cards for unit in (card.slices if card and card.slices else [card])]


def _choose(
    cards: list[Device | None], visible: str | None, grant: Grant | None
) -> tuple[list[Device], bool]:
    """The GPUs that the job holds, and whether they were found by number."""
    words = [word.strip() for word in (visible or "").split(",")]
    named = _named(cards, words)
    by_number = words[0].isdecimal()
    if grant is None:
        return named, by_number
    units = _allocatable(cards)
    if len(units) <= grant.size:  # The job has the whole node, or a cgroup hides the rest.
        return list(filter(None, units)), False
    by_uuid = not all(word.isdecimal() for word in words) and len(named) == grant.size
    if by_uuid or not grant.ids:
        return named[: grant.size], by_number
    # Slurm's ids outlast a script's own CUDA_VISIBLE_DEVICES, and the 0 that MPS clients get.
    units = _in_slurms_order(units, grant.minors) if len(units) == len(cards) else units
    held = [units[index] for index in grant.ids if index < len(units)]
    sliced = any(card and card.slices for card in cards) and len(named) == grant.size
    return named if sliced or not held else list(filter(None, held)), True


def _in_slurms_order(cards: list[Device | None], minors: list[int] | None) -> list[Device | None]:
    by_minor = {card.minor: card for card in cards if card}
    if minors is None or None in by_minor:
        return cards
    highest = max(filter(None, by_minor), default=0)
    return [by_minor.get(minor) for minor in minors or range(highest + 1)]


def _slices(card: Device) -> list[Device]:
    mode = card.get_if_known("MigMode")
    if not mode or mode[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
        return []
    slices = []
    for index in range(card.get("MaxMigDeviceCount")):
        try:
            piece = Device(card.nvml, card.get("MigDeviceHandleByIndex", index), card)
            piece.uuid = piece.get("UUID")
            slices.append(piece)
        except NvmlError as error:
            if error.code not in (NOT_FOUND, NO_PERMISSION):
                raise
    return slices


def _named(cards: list[Device | None], words: list[str]) -> list[Device]:
    """The devices that a list names. Like CUDA, it stops at the first entry that names none."""
    found: list[Device] = []
    for word in words:
        if word.isdecimal() and len(word) < 9 and int(word) < len(cards):
            matches = [cards[int(word)]]
        else:
            matches = [*_by_uuid(list(filter(None, cards)), word)]
        if len(matches) != 1:
            break
        if device := matches[0]:
            found.append(device.slices[0] if device.slices else device)
    return list(dict.fromkeys(found))


def _by_uuid(cards: list[Device], word: str) -> list[Device]:
    """The devices whose UUID begins with `word`. Before R470, a slice is `MIG-GPU-…/1/0`."""
    if word.startswith("MIG-GPU-"):
        uuid, *ids = word.removeprefix("MIG-").split("/")
        return [
            piece
            for card in _by_uuid(cards, uuid)
            for piece in card.slices
            if ids == [str(piece.get_if_known(n)) for n in ("GpuInstanceId", "ComputeInstanceId")]
        ]
    devices = [*cards, *(piece for card in cards for piece in card.slices)]
    is_uuid = word.startswith(NVIDIA.name_starts)
    return [d for d in devices if is_uuid and d.uuid.lower().startswith(word.lower())]
