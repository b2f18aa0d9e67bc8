"""What `cluster --json` prints."""

from collections.abc import Sequence
from typing import Any

from slurm_profile.analysis.cluster.review import ClusterReview, NodeChecks
from slurm_profile.model.totals import Use


def cluster_summary(review: ClusterReview, currency: str, notes: Sequence[str]) -> dict[str, Any]:
    totals = review.totals
    earlier = review.earlier
    offered = review.offered_by_partition
    nodes = review.nodes or NodeChecks()
    energy_j = sum(part.energy_j for part in totals.energy) or None
    lists: dict[str, Sequence[Any]] = {
        **{name: getattr(totals, name) for name in ("users", "accounts", "workloads", "trend")},
        "memory_waste": review.memory_wasters,
        "wasting_now": review.wasting_now,
        "slow_nodes": nodes.slow,
        "failing_nodes": nodes.failing,
        "stopped_agents": nodes.stopped,
    }
    return {
        "since": review.since,
        "until": review.until,
        **_figures(review.total),
        "recorded_jobs": totals.recorded,
        "cost_unit": currency,
        "energy_j": energy_j,
        "co2_g": review.carbon.grams(energy_j),
        "energy": [part._asdict() for part in totals.energy],
        "notes": notes,
        "capacity": review.offered and review.offered._asdict(),
        "previous": earlier
        and {"since": earlier.since, "until": earlier.until, **_figures(earlier.total)},
        "outcomes": {each.state: each.core_hours for each in totals.outcomes},
        "programs": [{"name": use.key, **_figures(use)} for use in totals.programs],
        "partitions": [
            use._asdict() | {"capacity": offered[use.key]._asdict() if use.key in offered else None}
            for use in totals.partitions
        ],
        **{name: [row._asdict() for row in rows] for name, rows in lists.items()},
    }


def _figures(use: Use) -> dict[str, Any]:
    return {name: value for name, value in use._asdict().items() if name != "key"}
