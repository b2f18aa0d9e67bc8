"""How often a job is sampled and published: often while it is young, and then ever less often."""

LONGEST_PUBLISH_INTERVAL_S = 120.0
FIRST_INTERVAL_S = 0.1
LAST_INTERVAL_S = 8.0
# Samples are saved before the oldest is this old, so a killed recorder loses no more.
UNSAVED_S = 8.5
# A job is sampled most closely in this first time, so that a short one has a profile too.
YOUNG_S = 44
# A job is idle while it uses less than this many cores.
IDLE_CORES = 0.01


def publish_interval_s(elapsed_s: float) -> float:
    """The time until the next publication: short at first for `watch`, and then ever longer."""
    young_s = min(elapsed_s / 2, 4.0)
    return min(max(elapsed_s / 5, young_s, 1.0), LONGEST_PUBLISH_INTERVAL_S)


def default_interval_s(elapsed_s: float, is_idle: bool = False) -> float:
    """The time until the next sample. It grows with the job's age, and faster if it is idle."""
    idle_s = min(elapsed_s / 5, 1.0) if is_idle else 0
    return min(max(elapsed_s / 20, idle_s, FIRST_INTERVAL_S), LAST_INTERVAL_S)


def gpu_interval_s(elapsed_s: float) -> float:
    """The same for a job with a GPU, whose counters take about 12 ms of CPU time to read.

    Such a job is never taken for idle, since the GPU may be at work while its CPU waits.
    """
    return default_interval_s(elapsed_s) if elapsed_s < YOUNG_S else LAST_INTERVAL_S


# Up to each age: the most samples a second for each thread, and for the whole node.
_PROFILE_RATES = ((YOUNG_S, 331, 2000), (600, 47, 500), (7200, 19, 200), (float("inf"), 7, 100))
_LEAST_RATE = 2.3


def profile_rate(elapsed_s: float, busy_cores: float, nodes: int) -> float:
    """How often each busy thread is sampled. The rates are odd, so as to keep step with nothing."""
    each, whole = next(rates[1:] for rates in _PROFILE_RATES if elapsed_s < rates[0])
    return max(min(each, whole / max(busy_cores, 1) / min(nodes, 16) ** 0.5), _LEAST_RATE)


def stack_interval_s(elapsed_s: float) -> float:
    """The least time between two samples of a process's Python stack."""
    if elapsed_s < YOUNG_S:
        return 0.01
    return 0.1 if elapsed_s < 600 else 0.2


def stack_cost_share(elapsed_s: float, busy_cores: float) -> float:
    """The share of one core that sampling Python's stacks may take."""
    if elapsed_s < YOUNG_S:
        return 0.04
    return 0.002 * min(max(busy_cores, 0.75), 10)
