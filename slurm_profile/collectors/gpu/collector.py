"""Follow the job's GPUs: which they are, how each is shared, and what of its use is the job's."""

import importlib
import itertools
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from slurm_profile.collectors.base import Collector, Reading, Readings, Target
from slurm_profile.collectors.gpu.hold import take_hold
from slurm_profile.collectors.gpu.interface import Card, Cards, GpuError, NoDriver
from slurm_profile.collectors.gpu.owners import (
    JOB,
    MPS_SERVER,
    OTHER,
    OWN,
    UNPLACED,
    GpuProcess,
    Owners,
    processes_on,
)
from slurm_profile.collectors.topology import last_cpu, place_of_device, socket_of, thread_stats
from slurm_profile.model.metrics import SUM
from slurm_profile.model.recording import (
    EXCLUSIVE,
    GPU_PROBLEM,
    MIG,
    MPS,
    TIME_SLICED,
    Gpu,
    GpuCommand,
    main_sharing,
)
from slurm_profile.model.usage import GPUS
from slurm_profile.slurm import task
from slurm_profile.slurm.config.node_types import gpu_minors, node_type
from slurm_profile.slurm.gres import Grant, read_grant
from slurm_profile.system.gpu_vendors import VENDORS
from slurm_profile.text.words import listed

_MOST_COMMANDS = 20
# Other cards are searched for our processes at a tenth of the job's age, but at least this often.
_SEARCH_INTERVAL_S = 30


class Followed:
    """One GPU. If Slurm lets jobs share it, its use is ours only where the driver says so."""

    def __init__(self, number: int, card: Card, owners: Owners, shared: bool) -> None:
        self.number = number
        self.card = card
        self._numa_node, self._socket = place_of_device(card.describe(number).pci_address)
        self.commands: dict[str, GpuCommand] = {}
        self._owners = owners
        self._shared = shared
        self._sharing = MIG if card.is_slice else None
        self._before: dict[int, GpuProcess] = {}
        self._amounts: Reading = {}
        self._far_share = 0.0

    @property
    def gpu(self) -> Gpu:
        gpu = self.card.describe(self.number)
        return gpu._replace(sharing=self._sharing, numa_node=self._numa_node, socket=self._socket)

    def read(self, dt_s: float, since_us: int) -> Reading:
        values = self.card.read(dt_s, since_us)
        for name in [name for name in values if GPUS.metrics[name].over_time == SUM]:
            values[name] = self._amounts[name] = self._amounts.get(name, 0) + values[name]
        try:
            now = processes_on(self.card, self._owners)
        except GpuError as error:
            self.card.problems.setdefault("processes", str(error))
            values |= self._unsplit(values)
        else:
            # A process that has ended since the last look has had its part in this span.
            during = self._before | now
            self._before = now
            # In a container, or for want of rights, the driver may list no neighbour's process.
            unlisted = self._shared and not during and values.get("utilization")
            if unlisted or any(process.owner == UNPLACED for process in during.values()):
                values |= self._unsplit(values)
            else:
                values |= self._count(now, during) | self._split(values, now, during, since_us)
                values |= self._far([pid for pid, process in now.items() if process.owner == OWN])
        return values

    def _far(self, pids: list[int]) -> Reading:
        """The share of these processes whose main thread runs on another socket than the card's."""
        if self._socket is None:
            return {}
        stats = (thread_stats(pid, most=1).values() for pid in pids)
        far = [socket_of(last_cpu(fields)) != self._socket for each in stats for fields in each]
        self._far_share = sum(far) / len(far) if far else self._far_share
        return {"far_share": self._far_share}

    def _unsplit(self, card: Reading) -> Reading:
        """The whole card's figures as the job's own, unless other jobs may share the card."""
        names = () if self._shared else ("utilization", "mem_bytes")
        return {f"own_{name}": card[name] for name in names if name in card}

    def _count(self, now: dict[int, GpuProcess], during: dict[int, GpuProcess]) -> Reading:
        at_once = Counter(process.owner for process in now.values())
        in_span = Counter(process.owner for process in during.values())
        sharing = TIME_SLICED if len(now) - at_once[MPS_SERVER] > 1 else EXCLUSIVE
        if any(process.under_mps for process in now.values()):
            sharing = MPS
        self._sharing = main_sharing({sharing, self._sharing})
        for name, count in Counter(p.name for p in now.values() if p.owner == OWN).items():
            if name in self.commands or len(self.commands) < _MOST_COMMANDS:
                old = self.commands.get(name, GpuCommand(self.number, name, 0, None))
                sizes = [p.mem_bytes or 0 for p in now.values() if (p.owner, p.name) == (OWN, name)]
                self.commands[name] = old._replace(
                    processes=max(old.processes, count),
                    mem_bytes=max(old.mem_bytes or 0, sum(sizes)) or None,
                )
        return {
            f"{owner}_processes": at_once[owner] or min(in_span[owner], 1)
            for owner in (OWN, JOB, OTHER)
        }

    def _split(
        self,
        card: Reading,
        now: dict[int, GpuProcess],
        during: dict[int, GpuProcess],
        since_us: int,
    ) -> Reading:
        """The job's own part of the card's memory and utilization, as far as it can be told."""
        owners = {process.owner for process in during.values()}
        if owners == {MPS_SERVER}:  # Before Volta, the driver does not list its clients.
            return self._unsplit(card)
        alone = owners <= {OWN, MPS_SERVER}
        sizes = [process.mem_bytes for process in now.values() if process.owner == OWN]
        own: Reading = {}
        # Inside a container the driver may list no process at all.
        if None not in sizes and (owners or self.commands):
            own["own_mem_bytes"] = sum(filter(None, sizes))
        elif alone and "mem_bytes" in card and (owners or not self._shared):
            own["own_mem_bytes"] = card["mem_bytes"]
        if (busy := card.get("utilization")) is None:
            return own
        if alone or not busy:
            return own | {"own_utilization": busy}
        if OWN not in owners:
            return own | {"own_utilization": 0.0}
        # Under MPS, the kernels of all clients run at once and are booked to the server.
        if not (self.card.is_slice or any(process.under_mps for process in during.values())):
            try:
                if (shares := self.card.busy_by_process(since_us)) is not None:
                    ours = sum(share for pid, share in shares if self._owners.of(pid)[0] == OWN)
                    own["own_utilization"] = busy * ours / (sum(s for _, s in shares) or 1)
            except GpuError as error:
                self.card.problems.setdefault("own share", str(error))
        return own


def start(job: Target) -> "Gpus | None":
    env = job.environment
    if not take_hold(env):
        return None
    grant = read_grant(env) if task.in_allocation(env) else None
    user = None if job.roots else int(env["SLURM_JOB_UID"])
    owners = Owners(job.roots, env["SLURM_JOB_ID"] if grant else None, user=user)
    missing = []
    for vendor in VENDORS:
        visible = env.get(vendor.visible_variable)
        own = grant and _on_this_node(grant, job, visible)
        try:
            cards = importlib.import_module(vendor.driver).find_cards(env, own)
        except NoDriver as error:
            missing.append(error)
        else:
            return Gpus(cards, bool(visible), own, owners, job.started_s)
    # A missing driver matters only if Slurm gave the job a card. Otherwise the variable that named
    # one is left over from another machine.
    if grant and grant.size:
        raise missing[0]
    return None


def _on_this_node(grant: Grant, job: Target, visible: str | None) -> Grant:
    node = job.environment.get("SLURMD_NODENAME", "")
    if job.roots:
        # Where no cgroup hides the other cards, CUDA takes Slurm's ids for its own, in PCI order.
        return grant if visible else grant._replace(minors=gpu_minors(node))
    # The prolog is not told of shards, so any card of a node that has them may be shared.
    shared = grant.shared or node_type(None, node).shares_gpus
    return grant._replace(minors=gpu_minors(node), shared=shared, from_outside=True)


class Gpus(Collector):
    """The job's GPUs: those that it holds, and any others on which its processes turn up."""

    subject = GPU_PROBLEM

    def __init__(
        self, cards: Cards, named: bool, grant: Grant | None, owners: Owners, started_s: float
    ) -> None:
        self._owners = owners
        self._shared = bool(grant and grant.shared)
        self._started_s = self._read_s = self._search_at_s = started_s
        self._numbers = itertools.count()
        self._others = list(cards.others)
        self._followed = [self._follow(card) for card in cards.held]
        self._guesses = list(self._followed) if cards.by_number else []
        self._missing = None
        if len(self._followed) < (grant.size if grant else bool(named and cards.problem)):
            self._missing = cards.problem or "the driver does not show all that Slurm gave the job"

    def read(self) -> Readings:
        now_s, readings = time.monotonic(), {}
        dt_s = now_s - self._read_s
        self._read_s = now_s
        since_us = int((time.time() - dt_s) * 1e6)
        if now_s >= self._search_at_s:
            self._search_at_s = now_s + min((now_s - self._started_s) / 10, _SEARCH_INTERVAL_S)
            readings = dict.fromkeys(self._search())
        return readings | {each.number: each.read(dt_s, since_us) for each in self._followed}

    def problem(self) -> str | None:
        by_cause: dict[str, dict[str, None]] = {}
        for followed in self._followed:
            for what, why in followed.card.problems.items():
                by_cause.setdefault(why, {})[what] = None
        causes = [f"{listed(list(whats), 3)}: {why}" for why, whats in by_cause.items()]
        return "; ".join(filter(None, [self._missing, *causes])) or None

    def tables(self) -> dict[type[Any], Sequence[Any]]:
        commands = [each for followed in self._followed for each in followed.commands.values()]
        return {Gpu: [followed.gpu for followed in self._followed], GpuCommand: commands}

    def _follow(self, card: Card) -> Followed:
        return Followed(next(self._numbers), card, self._owners, self._shared)

    def _search(self) -> Iterator[int]:
        """Follow the cards that run our processes. Yields the number of each that they replace."""
        for card in [card for card in self._others if self._runs_ours(card)]:
            self._others.remove(card)
            self._followed.append(self._follow(card))
            # The program counted the cards otherwise, so one that we took is not the job's.
            unused = [g for g in self._guesses if not (g.commands or self._runs_ours(g.card))]
            if unused:
                self._guesses.remove(unused[0])
                self._followed.remove(unused[0])
                self._others.append(unused[0].card)
                yield unused[0].number

    def _runs_ours(self, card: Card) -> bool:
        try:
            return any(p.owner == OWN for p in processes_on(card, self._owners).values())
        except GpuError:
            return False
