"""The charts of a job's GPUs."""

import numpy as np

from slurm_profile.model.job import Job
from slurm_profile.query.jobs.series import Values, gpu_series_of
from slurm_profile.report.views.charts.parts import MOST_LINES, Chart, Plot, heat_map, picks_note
from slurm_profile.report.views.charts.wall import add_host_layers
from slurm_profile.report.views.job.gpu_facts import gpu_label
from slurm_profile.text.units import MIB, byte_unit, show_bytes, show_number
from slurm_profile.text.words import printable


def gpu_charts(job: Job) -> list[Chart]:
    if not job.gpu_uses:
        return []
    series = gpu_series_of(job)
    lines = series.lines
    edges_s = series.edges_s
    single = len(job.gpu_uses) == 1
    crowded = not all(gpu.alone for gpu in job.gpu_uses)

    def plot(line: str, label: str, unit: tuple[float, str], *others: tuple[str, str]) -> Plot:
        drawn = Plot(edges_s[-1], *unit)
        rows = lines[line]
        if len(rows) > MOST_LINES:
            drawn.band(edges_s, rows, "GPU")
            return drawn
        named: list[tuple[str, Values]] = [
            (label if single else printable(gpu_label(gpu)), row)
            for gpu, row in zip(job.gpu_uses, rows, strict=True)
        ]
        named += [(name, lines[other][0]) for other, name in others if single]
        for index, (name, values) in enumerate(named):
            drawn.line(edges_s, values, name, index, fill=single and not index)
        return drawn

    whole = [("utilization", "With neighbours")] if crowded else []
    # Under MPS no process knows its own part, but together they make up all of a card's use.
    unsplit = np.isnan(lines["own_utilization"]).mean() > 0.5 and not crowded
    use = "utilization" if unsplit else "own_utilization"
    busy = plot(
        use,
        "Busy for the job",
        (0.01, "%"),
        *whole,
        ("sm_activity", "SM activity: how much of it was filled"),
        ("tensor_activity", "Tensor cores at work"),
    )
    on_host = add_host_layers(busy, job, edges_s, lines[use])
    size_bytes = max(gpu.gpu.mem_bytes or 0 for gpu in job.gpu_uses)
    whole = [("mem_bytes", "With neighbours")] if crowded else []
    memory = plot("own_mem_bytes", "Used by the job", byte_unit(max(size_bytes, MIB)), *whole)
    power = plot("power_w", "The whole card", (1, "W"))
    limit_w = max(gpu.gpu.power_limit_w or 0 for gpu in job.gpu_uses)
    charts: list[Chart] = []
    for drawn, title, limit, name in (
        (busy, "GPU", 1, "Always busy"),
        (memory, "GPU memory", size_bytes, f"It has {show_bytes(size_bytes)}"),
        (power, "GPU power", limit_w, f"Limit: {show_number(limit_w)} W"),
    ):
        if drawn.has_values:
            if limit:
                drawn.limit(limit, name)
            caption = (on_host if drawn is busy else "") + picks_note(series)
            charts.append(drawn.chart(title.lower().replace(" ", "-"), title, caption))
    if len(job.gpu_uses) > MOST_LINES and busy.has_values:
        names = [gpu_label(gpu) for gpu in job.gpu_uses]
        charts.insert(1, heat_map("gpu-map", "GPU", edges_s[-1], names, lines[use]))
    return charts
