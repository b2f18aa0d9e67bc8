"""How often a job is sampled and published: often while it is young, and then ever less often."""

LONGEST_PUBLISH_INTERVAL_S = 120.0
FIRST_INTERVAL_S, LAST_INTERVAL_S = 0.1, 8.0
# Samples are saved before the oldest is this old, so a killed recorder loses no more.
UNSAVED_S = 8.5
# A job is idle while it uses less than this many cores.
IDLE_CORES = 0.01


def publish_interval_s(elapsed_s: float) -> float:
    """Often at first, so that `watch` is live, then rarely, to spare the file system."""
    young_s = min(elapsed_s / 2, 4.0)
    return min(max(elapsed_s / 5, young_s, 1.0), LONGEST_PUBLISH_INTERVAL_S)


def default_interval_s(elapsed_s: float, is_idle: bool = False) -> float:
    """Several samples a second would say nothing new of an idle job."""
    idle_s = min(elapsed_s / 5, 1.0) if is_idle else 0
    return min(max(elapsed_s / 20, idle_s, FIRST_INTERVAL_S), LAST_INTERVAL_S)
