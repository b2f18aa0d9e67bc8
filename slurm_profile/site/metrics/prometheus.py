"""The running jobs' use and the agents' health, in Prometheus's text format.

However large the site, there are at most `MOST_SERIES` series.
"""

import functools
import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.metrics_core import GaugeMetricFamily
from prometheus_client.registry import Collector

from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.totals import CORES_PER_GPU
from slurm_profile.query.tables.running import Agent, RunningStore
from slurm_profile.settings.loading import Site
from slurm_profile.slurm.calls.site_queries import RunningJob, running_jobs
from slurm_profile.slurm.config.node_types import node_type
from slurm_profile.store.archive import Archive
from slurm_profile.store.user_folders import require_mounted
from slurm_profile.system.parallel import in_parallel
from slurm_profile.text.units import UNKNOWN

# At most this many partitions, accounts, users, idle jobs and silent agents get their own series.
MOST = 50
OTHERS = "(others)"
_SPAN_S = 300
# What is added up for each partition, account and user.
_SUMS = {
    "jobs": "Running jobs",
    "cores": "Cores that running jobs hold",
    "measured_cores": "Cores of the running jobs whose use is known",
    "busy_cores": "Of the measured cores, those at work over the last 5 minutes",
    "gpus": "GPUs that running jobs hold",
    "measured_gpus": "GPUs of the running jobs whose use is known",
    "busy_gpus": "Of the measured GPUs, those at work over the last 5 minutes",
    "measured_memory_bytes": "Memory requested by the running jobs whose use is known",
    "used_memory_bytes": "Of the measured memory, what is in use",
}
_GROUPS = ("partition", "account", "user")
MOST_SERIES = len(_GROUPS) * len(_SUMS) * (MOST + 1) + 3 * MOST + 6


class _Use(NamedTuple):
    """A running job, and its figures by the names in `_SUMS`. One that is unknown is absent."""

    job: RunningJob
    figures: dict[str, float]

    def idle(self, what: str) -> float:
        return self.figures.get(f"measured_{what}", 0) - self.figures.get(f"busy_{what}", 0)


def metrics_text(site: Site) -> bytes:
    require_mounted(site.store or "")
    store = RunningStore(site)
    jobs = running_jobs()
    families = [
        _single("slurm_up", "Whether squeue answered", jobs is not None),
        _single("written_timestamp_seconds", "When these were written", time.time()),
    ]
    archive = Archive(site.store or "")
    if archive.is_in_use and (reached_ns := archive.reached().time_ns):
        families.append(_single("archive_timestamp_seconds", "When it last ran", reached_ns / 1e9))
    if jobs is not None:
        uses = list(in_parallel(functools.partial(_use, store), jobs))
        families += [*_of_jobs(uses), *_of_agents(store.agents(jobs))]
    return as_text(families)


def as_text(families: list[GaugeMetricFamily]) -> bytes:
    class Written(Collector):
        def collect(self) -> list[GaugeMetricFamily]:
            return families

    registry = CollectorRegistry()
    registry.register(Written())
    return generate_latest(registry)


def _use(store: RunningStore, job: RunningJob) -> _Use:
    # A young job's samples cover less than its age, so its span is shorter.
    watched = store.watched(job, [min(_SPAN_S, max((time.time() - job.start_time) / 3, 1e-3))])
    threads = node_type(job.partition, None).threads_per_core or 1
    cores = watched.cores if watched else math.ceil(job.cpus / threads)
    figures: dict[str, float] = {"jobs": 1, "cores": cores, "gpus": job.gpus}
    if watched:
        (recent,) = watched.recent
        for what, held, verb, used in (
            ("cores", cores, "busy", recent.busy_cores),
            ("gpus", job.gpus, "busy", recent.busy_gpus),
            ("memory_bytes", job.mem_bytes, "used", watched.mem_bytes),
        ):
            if held and used is not None:
                figures |= {f"measured_{what}": held, f"{verb}_{what}": min(used, held)}
    return _Use(job, figures)


def _of_jobs(uses: Sequence[_Use]) -> Iterator[GaugeMetricFamily]:
    yield _single("running_jobs", "Running jobs", len(uses))
    for label in _GROUPS:
        groups = _largest(uses, label)
        for name, text in _SUMS.items():
            family = GaugeMetricFamily(f"profjob_{label}_{name}", f"{text}.", labels=[label])
            for key, same in groups.items():
                known = [use.figures[name] for use in same if name in use.figures]
                if known or name.startswith("measured"):
                    family.add_metric([key], sum(known))
            yield family
    worst = sorted(uses, key=lambda u: -u.idle("cores") - CORES_PER_GPU * u.idle("gpus"))[:MOST]
    for what, noun in (("cores", "cores"), ("gpus", "GPUs")):
        # Prometheus has a label `job` of its own.
        family = GaugeMetricFamily(
            f"profjob_job_idle_{what}",
            f"Idle {noun} of the {MOST} running jobs that waste most.",
            labels=["job_id", "user", "partition"],
        )
        for use in (each for each in worst if each.idle(what) >= 0.5):
            family.add_metric([use.job.label, use.job.user, use.job.partition], use.idle(what))
        yield family


def _largest(uses: Sequence[_Use], label: str) -> dict[str, list[_Use]]:
    """Group jobs by `label`. The groups that hold most stay apart, and the rest become one."""
    groups = grouped(uses, lambda use: getattr(use.job, label) or UNKNOWN)
    held = {
        key: sum(use.job.cpus + CORES_PER_GPU * use.job.gpus for use in same)
        for key, same in groups.items()
    }
    keys = sorted(groups, key=lambda key: (-held[key], key))
    rest = [use for key in keys[MOST:] for use in groups[key]]
    return {key: groups[key] for key in keys[:MOST]} | ({OTHERS: rest} if rest else {})


def _of_agents(agents: list[Agent]) -> Iterator[GaugeMetricFamily]:
    silent = sorted((agent for agent in agents if agent.is_silent), key=lambda a: (-a.jobs, a.node))
    text = "Nodes with running jobs whose agent has"
    yield _single("agents_reporting", f"{text} just published", len(agents) - len(silent))
    yield _single("agents_silent", f"{text} not published for 3 minutes", len(silent))
    text = f"Running jobs on each of up to {MOST} nodes whose agent is silent."
    family = GaugeMetricFamily("profjob_agent_unseen_jobs", text, labels=["node"])
    for agent in silent[:MOST]:
        family.add_metric([agent.node], agent.jobs)
    yield family


def _single(name: str, text: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"profjob_{name}", f"{text}.", float(value))
