"""Add up one GPU's samples."""

from slurm_profile.model.recording import GPU_AMOUNTS, GPU_FIGURES, GPU_LEVELS, GpuUse

# A figure may be missing for this share of the time, or in a short job for this long. Its mean then
# stands in. Beyond that, its total is unknown.
MISSED_SHARE, MISSED_S = 0.1, 1.0


class Totals:
    def __init__(self, first: GpuUse) -> None:
        self._gpu, self._since_s = first.gpu, max(first.t_s - first.dt_s, 0)
        self._sums: dict[str, float] = {}
        self._known_s: dict[str, float] = {}
        self.until_s = self._since_s

    def add(self, use: GpuUse) -> None:
        self.until_s = use.t_s
        # Until a process of ours is listed, the card's memory stands in for the job's.
        if use.own_processes and not self._sums.get("own_processes"):
            self._sums["own_mem_bytes"] = 0
        for name in GPU_FIGURES:
            if (value := getattr(use, name)) is None:
                continue
            before = self._sums.get(name, 0)
            weight = 1 if name in GPU_AMOUNTS else use.dt_s
            self._sums[name] = max(before, value) if name in GPU_LEVELS else before + value * weight
            self._known_s[name] = self._known_s.get(name, 0) + use.dt_s

    def until(self, t_s: float) -> GpuUse:
        """The use from when the GPU was first followed to `t_s`."""
        dt_s = max(t_s - self._since_s, 0)
        values: dict[str, float] = {}
        for name, known_s in self._known_s.items():
            if known_s and dt_s - known_s <= max(MISSED_SHARE * dt_s, min(MISSED_S, dt_s / 2)):
                scale = 1 if name in GPU_LEVELS else (dt_s if name in GPU_AMOUNTS else 1) / known_s
                values[name] = self._sums[name] * scale
        # That a neighbour was there stays true however little else is known.
        if others := self._sums.get("other_processes"):
            values["other_processes"] = others
        return GpuUse(self._gpu, t_s, dt_s)._replace(**values)  # type: ignore[arg-type]
