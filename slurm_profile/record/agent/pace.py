"""How often the agent looks for steps, samples and publishes: less often on a crowded node."""

import math
import time

from slurm_profile.model.pace import (
    LAST_INTERVAL_S,
    LONGEST_PUBLISH_INTERVAL_S,
    default_interval_s,
    publish_interval_s,
)

# A step that is shorter than this may go unseen, unless the job has a cgroup.
SCAN_INTERVAL_S = 0.125
CROWDED_SCAN_INTERVAL_S = 0.25
CROWD = 64
# On a node with very many new processes, looking for them gets this share of a core at most.
SCAN_SHARE = 0.002
LONGEST_SCAN_INTERVAL_S = 1.0
# These rates are for all of the node's jobs together. A young job is sampled more often anyway,
# since without a cgroup only samples see its memory.
SAMPLES_PER_S = 16
PUBLICATIONS_PER_S = 0.5
# Each publication is a process, so the agent publishes less often than a wrapper.
FIRST_PUBLICATION_S = 1.0
_LEAST_PUBLISH_INTERVAL_S = 4.0


def next_scan_s(cost_s: float, jobs: int) -> float:
    usual_s = SCAN_INTERVAL_S if jobs < CROWD else CROWDED_SCAN_INTERVAL_S
    return time.monotonic() + max(min(cost_s / SCAN_SHARE, LONGEST_SCAN_INTERVAL_S), usual_s)


def next_sample_s(age_s: float, jobs: int) -> float:
    crowded_s = min(jobs / SAMPLES_PER_S, age_s / 2, LAST_INTERVAL_S)
    return next_beat_s(max(default_interval_s(age_s), crowded_s))


def next_publication_s(age_s: float, jobs: int) -> float:
    crowded_s = min(jobs / PUBLICATIONS_PER_S, LONGEST_PUBLISH_INTERVAL_S)
    return next_beat_s(max(publish_interval_s(age_s), crowded_s, _LEAST_PUBLISH_INTERVAL_S))


def next_beat_s(about_s: float) -> float:
    """The next multiple of the power of two that is nearest to `about_s`, on the monotonic clock.

    A node's jobs so fall due together, and share readings and copies.
    """
    interval_s = 2.0 ** round(math.log2(about_s))
    return (time.monotonic() // interval_s + 1) * interval_s
