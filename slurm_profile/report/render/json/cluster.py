"""What `cluster --json` prints."""

from collections.abc import Sequence
from typing import Any

from slurm_profile.analysis.cluster import ClusterReview


def cluster_summary(review: ClusterReview, currency: str, notes: Sequence[str]) -> dict[str, Any]:
    total = review.total._asdict()
    del total["key"]
    lists = ("partitions", "users", "accounts", "workloads", "trend", "wasting_now", "slow_nodes")
    return {
        "since": review.since,
        "until": review.until,
        **total,
        "recorded_jobs": review.recorded,
        "cost_unit": currency,
        "notes": notes,
        **{name: [row._asdict() for row in getattr(review, name)] for name in lists},
    }
