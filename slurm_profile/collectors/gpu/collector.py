"""Follow the job's GPUs: which they are, how each is shared, and what of its use is the job's."""

from collections import Counter

from slurm_profile.collectors.gpu.nvidia import devices
from slurm_profile.collectors.gpu.nvidia.counters import Counters, describe
from slurm_profile.collectors.gpu.nvidia.nvml import NOT_FOUND, Device, Nvml, NvmlError
from slurm_profile.collectors.gpu.owners import (
    JOB,
    MPS_SERVER,
    OTHER,
    OWN,
    UNPLACED,
    GpuProcess,
    Owners,
    own_share,
    processes_on,
)
from slurm_profile.collectors.kernel_files import Reading
from slurm_profile.model.recording import (
    EXCLUSIVE,
    MIG,
    MPS,
    TIME_SLICED,
    Gpu,
    GpuCommand,
    GpuUse,
    main_sharing,
)
from slurm_profile.slurm.gres import Grant
from slurm_profile.text.words import listed

_MOST_COMMANDS = 20
# Other cards are searched for our processes at a tenth of the job's age, but at least this often.
_SEARCH_INTERVAL_S = 30


class Followed:
    """One GPU. If Slurm lets jobs share it, its use is ours only where the driver says so."""

    def __init__(self, number: int, device: Device, owners: Owners, shared: bool) -> None:
        self.device, self.counters = device, Counters(device)
        self.commands: dict[str, GpuCommand] = {}
        self._gpu = describe(number, device)
        self._owners, self._shared = owners, shared
        self._sharing = MIG if device.parent else None
        self._before: dict[int, GpuProcess] = {}

    @property
    def gpu(self) -> Gpu:
        return self._gpu._replace(sharing=self._sharing, energy_source=self.counters.energy_source)

    def read(self, t_s: float, dt_s: float, since_us: int) -> GpuUse:
        values = self.counters.read(dt_s, since_us)
        try:
            now = processes_on(self.device, self._owners)
        except NvmlError as error:
            self.counters.problems.setdefault("processes", str(error))
            values |= self._unsplit(values)
        else:
            # A process that has ended since the last look has had its part in this span.
            during, self._before = self._before | now, now
            if any(process.owner == UNPLACED for process in during.values()):
                values |= self._unsplit(values)
            else:
                values |= self._count(now, during) | self._split(values, now, during, since_us)
        return GpuUse(self._gpu.gpu, t_s, dt_s)._replace(**values)  # type: ignore[arg-type]

    def _unsplit(self, card: Reading) -> Reading:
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
                old = self.commands.get(name, GpuCommand(self._gpu.gpu, name, 0, None))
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
        owners = {process.owner for process in during.values()}
        if owners == {MPS_SERVER}:  # Before Volta, the driver does not list its clients.
            return self._unsplit(card)
        alone = owners <= {OWN, MPS_SERVER}
        sizes = [process.mem_bytes for process in now.values() if process.owner == OWN]
        own: Reading = {}
        # Inside a container the driver may list no process at all.
        if None not in sizes and (owners or self.commands):
            own["own_mem_bytes"] = sum(filter(None, sizes))
        elif alone and "mem_bytes" in card:
            own["own_mem_bytes"] = card["mem_bytes"]
        if (busy := card.get("utilization")) is None:
            return own
        if alone or not busy:
            return own | {"own_utilization": busy}
        if OWN not in owners:
            return own | {"own_utilization": 0.0}
        # Under MPS, the kernels of all clients run at once and are booked to the server.
        if not (self.device.parent or any(process.under_mps for process in during.values())):
            try:
                own["own_utilization"] = busy * own_share(self.device, self._owners, since_us)
            except NvmlError as error:
                if error.code != NOT_FOUND:
                    self.counters.problems.setdefault("own share", str(error))
        return own


class Follower:
    """Starts with the GPUs that the job holds, and adds any on which its processes turn up."""

    def __init__(
        self, nvml: Nvml, visible: str | None, grant: Grant | None, owners: Owners
    ) -> None:
        cards, problem = devices.visible_cards(nvml)
        choice = devices.choose(cards, visible, grant)
        self.followed: list[Followed] = []
        self._owners, self._shared = owners, bool(grant and grant.shared)
        self._numbered, self._search_at_s = 0, 0.0
        self._others = [d for d in devices.allocatable(cards) if d and d not in choice.devices]
        for device in choice.devices:
            self._follow(device)
        self._guesses = list(self.followed) if choice.by_number else []
        self._missing = None
        if len(self.followed) < (grant.size if grant else bool(visible and problem)):
            self._missing = problem or "the driver does not show all that Slurm gave the job"

    def read(self, t_s: float, dt_s: float, since_us: int) -> list[GpuUse]:
        if t_s >= self._search_at_s:
            self._search_at_s = t_s + min(t_s / 10, _SEARCH_INTERVAL_S)
            self._search()
        return [followed.read(t_s, dt_s, since_us) for followed in self.followed]

    def problem(self) -> str | None:
        """Everything that is unknown, and why, in one line."""
        by_cause: dict[str, dict[str, None]] = {}
        for followed in self.followed:
            for what, why in followed.counters.problems.items():
                by_cause.setdefault(why, {})[what] = None
        causes = [f"{listed(list(whats), 3)}: {why}" for why, whats in by_cause.items()]
        return "; ".join(filter(None, [self._missing, *causes])) or None

    def _follow(self, device: Device) -> None:
        self.followed.append(Followed(self._numbered, device, self._owners, self._shared))
        self._numbered += 1

    def _search(self) -> None:
        for device in [device for device in self._others if self._runs_ours(device)]:
            self._others.remove(device)
            self._follow(device)
            # CUDA counted the cards otherwise than we did, so one that we took is not the job's.
            unused = [g for g in self._guesses if not (g.commands or self._runs_ours(g.device))]
            if unused:
                self._guesses.remove(unused[0])
                self.followed.remove(unused[0])
                self._others.append(unused[0].device)

    def _runs_ours(self, device: Device) -> bool:
        try:
            return any(p.owner == OWN for p in processes_on(device, self._owners).values())
        except NvmlError:
            return False
