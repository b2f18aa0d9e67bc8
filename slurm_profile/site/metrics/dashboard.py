"""A Grafana dashboard of what `site metrics` writes."""

from typing import Any, NamedTuple

_SOURCE = {"type": "prometheus", "uid": "${source}"}
_GRID_WIDTH = 24


class _Panel(NamedTuple):
    """One panel. `queries` are keyed by their legends, and `width` counts the grid's columns."""

    title: str
    kind: str
    width: int
    queries: dict[str, str]
    unit: str = "short"


def _held_and_busy(what: str) -> dict[str, str]:
    legends = {"Held": what, "Held, and measured": f"measured_{what}", "At work": f"busy_{what}"}
    return {legend: f"sum(profjob_partition_{name})" for legend, name in legends.items()}


def _share(used: str, of: str) -> dict[str, str]:
    return {"{{partition}}": f"profjob_partition_{used} / (profjob_partition_measured_{of} > 0)"}


def _most_idle(label: str, what: str) -> dict[str, str]:
    idle = f"profjob_{label}_measured_{what} - profjob_{label}_busy_{what}"
    return {f"{{{{{label}}}}}": f"topk(10, {idle})"}


_JOB = "{{job_id}} {{user}}"
_PANELS = (
    _Panel("Running jobs", "stat", 4, {"": "sum(profjob_running_jobs)"}),
    _Panel("Agents reporting", "stat", 4, {"": "sum(profjob_agents_reporting)"}),
    _Panel("Agents silent", "stat", 4, {"": "sum(profjob_agents_silent)"}),
    _Panel("Slurm answers", "stat", 4, {"": "min(profjob_slurm_up)"}, "bool_yes_no"),
    _Panel("Age of these", "stat", 4, {"": "time() - max(profjob_written_timestamp_seconds)"}, "s"),
    _Panel(
        "Age of archive", "stat", 4, {"": "time() - max(profjob_archive_timestamp_seconds)"}, "s"
    ),
    _Panel("Cores", "timeseries", 12, _held_and_busy("cores")),
    _Panel("GPUs", "timeseries", 12, _held_and_busy("gpus")),
    _Panel("Cores at work", "timeseries", 8, _share("busy_cores", "cores"), "percentunit"),
    _Panel("GPUs at work", "timeseries", 8, _share("busy_gpus", "gpus"), "percentunit"),
    _Panel(
        "Memory used", "timeseries", 8, _share("used_memory_bytes", "memory_bytes"), "percentunit"
    ),
    _Panel("Idle cores by user", "bargauge", 8, _most_idle("user", "cores")),
    _Panel("Idle cores by account", "bargauge", 8, _most_idle("account", "cores")),
    _Panel("Idle GPUs by user", "bargauge", 8, _most_idle("user", "gpus")),
    _Panel("Jobs with idle cores", "bargauge", 8, {_JOB: "topk(10, profjob_job_idle_cores)"}),
    _Panel("Jobs with idle GPUs", "bargauge", 8, {_JOB: "topk(10, profjob_job_idle_gpus)"}),
    _Panel(
        "Jobs on nodes with a silent agent",
        "bargauge",
        8,
        {"{{node}}": "profjob_agent_unseen_jobs"},
    ),
)


def dashboard() -> dict[str, Any]:
    """The dashboard, as the JSON that Grafana imports."""
    panels = []
    x = y = 0
    for number, panel in enumerate(_PANELS, 1):
        height = 4 if panel.kind == "stat" else 8
        place = {"x": x, "y": y, "w": panel.width, "h": height}
        panels.append({"id": number, "gridPos": place, **_described(panel)})
        x += panel.width
        if x >= _GRID_WIDTH:
            x = 0
            y += height
    source = {"name": "source", "label": "Prometheus", "type": "datasource", "query": "prometheus"}
    return {
        "uid": "profjob",
        "title": "profjob: running jobs and agents",
        "schemaVersion": 39,
        "refresh": "1m",
        "time": {"from": "now-24h", "to": "now"},
        "templating": {"list": [source]},
        "panels": panels,
    }


def _described(panel: _Panel) -> dict[str, Any]:
    is_now = panel.kind != "timeseries"
    targets = [
        {
            "refId": name,
            "expr": query,
            "legendFormat": legend,
            "instant": is_now,
            "range": not is_now,
        }
        for name, (legend, query) in zip("ABC", panel.queries.items(), strict=False)
    ]
    colour = {"mode": "fixed", "fixedColor": "blue"} if is_now else {"mode": "palette-classic"}
    return {
        "title": panel.title,
        "type": panel.kind,
        "datasource": _SOURCE,
        "targets": targets,
        "fieldConfig": {"defaults": {"unit": panel.unit, "min": 0, "color": colour}},
        "options": {"orientation": "horizontal"} if panel.kind == "bargauge" else {},
    }
