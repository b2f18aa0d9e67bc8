"""How often a job is sampled and published: often while it is young, and then ever less often."""

LONGEST_PUBLISH_INTERVAL_S = 120.0


def publish_interval_s(elapsed_s: float) -> float:
    """Often at first, so that `watch` is live, then rarely, to spare the file system."""
    return min(max(elapsed_s / 5, 1.0), LONGEST_PUBLISH_INTERVAL_S)


# The interval is a twentieth of the job's age, within these bounds.
FIRST_INTERVAL_S, LAST_INTERVAL_S = 0.1, 8.0
# Samples are saved before the oldest is this old, so a killed recorder loses no more.
UNSAVED_S = 8.5


def default_interval_s(elapsed_s: float) -> float:
    return min(max(elapsed_s / 20, FIRST_INTERVAL_S), LAST_INTERVAL_S)
