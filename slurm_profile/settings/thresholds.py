"""When a finding is raised. A site can change each, under `[thresholds]` in its settings."""

from typing import NamedTuple


class Thresholds(NamedTuple):
    # A shorter run is mostly start-up, and says little about what the work needs.
    shortest_s: float = 5

    # Cores are worth mentioning when at least this share of them could go.
    idle_cores_share: float = 0.25
    # A node is idle below this many busy cores, if another was ten times as busy.
    idle_node_cores: float = 0.02
    # Most parallel programs start up and finish on one core, for less than this much of the run.
    serial_phase_share: float = 0.3
    # Busy threads per CPU. A helper or two beside the workers does no harm, but this many do.
    oversubscribed_ratio: float = 1.4
    # The share by which workers may fall short of the busiest one. Work never divides exactly.
    imbalance_share: float = 0.25
    # With this much of even the busiest rank's time in MPI, a run is under 70% efficient.
    communication_share: float = 0.3
    # Threads that meet after each loop wait for about a tenth of their time. More than this is
    # idleness.
    thread_wait_share: float = 0.3
    # A job is bound by Python with this share of its CPU time in the interpreter, and half as much
    # in one function.
    python_bound_share: float = 0.6
    # The share of CPU time in scalar arithmetic. Wider instructions speed up only that part, so it
    # must be large to be worth a new build.
    unvectorized_share: float = 0.4
    # The share of CPU time in a slow maths library. A tuned one is several times as fast, and saves
    # most of it.
    slow_math_share: float = 0.2
    # The share of a training loop in which it waits for data. A loader that keeps up leaves a few
    # percent.
    data_loader_share: float = 0.25
    # The share of the time in which a thread waits for the GIL. Threads that mostly wait for I/O
    # want it only now and then.
    gil_share: float = 0.5
    # Start-up is worth shortening if it is this long, and this much of the run. Importing PyTorch
    # once takes a few seconds.
    slow_start_s: float = 5
    slow_start_share: float = 0.4
    # The share of the time that goes on checkpoints, and that was lost for want of them.
    checkpoint_share: float = 0.15
    redone_share: float = 0.1
    # A pause is a stall if it is this long, and this much of the run.
    stalled_s: float = 10
    stalled_share: float = 0.3
    # The share of its CPU time that a job lost to others. The system's own daemons take only a few
    # percent of a core.
    contention_share: float = 0.25

    # Memory is worth mentioning when this share went unused, and another job could use so much.
    unused_memory_share: float = 0.5
    unused_memory_mib: float = 512
    # A peak above this share of the limit is a risk: peaks vary by about the rest from run to run.
    near_memory_limit_share: float = 0.9
    # Steady growth by less than this amount, or this share of the peak, is usually a cache that
    # warms up.
    memory_growth_mib: float = 64
    memory_growth_share: float = 0.25
    # Major page faults per second. Cold pages in swap cost nothing, but reading them back this
    # often does.
    swapping_faults_per_s: float = 20

    # A generous limit is prudent. Four times the need only keeps a job out of the queue's gaps.
    unused_time_share: float = 0.75
    unused_time_s: float = 900
    # With this much of its time in I/O, faster storage helps a job more than faster CPUs.
    io_bound_share: float = 0.5
    # The C library buffers this much, so smaller calls on average mean that nothing buffers.
    small_io_bytes: float = 4000
    small_io_share: float = 0.2
    # Files opened per second. Each takes several trips to a metadata server that all users share.
    small_files_per_s: float = 50
    # Traffic to a home folder, which is backed up and is meant for scripts and notes.
    home_io_gib: float = 10

    remote_memory_share: float = 0.3
    # The share of a job's busy threads that shared a core while other cores were idle.
    stacked_share: float = 0.2
    far_gpu_share: float = 0.8

    # A program that only opens a GPU keeps it busy for less than this share of the time.
    gpu_unused_share: float = 0.01
    # A GPU that is busy for less than this waits more than it works.
    gpu_starved_share: float = 0.5
    # A job is bound by copies if they take this share of its time, or move this much: a third of
    # what PCIe 3.0 x16 can carry.
    gpu_transfer_share: float = 0.5
    gpu_transfer_gb_per_s: float = 4
    # How much of a busy card may be filled before it counts as empty. An idle card draws a tenth to
    # a fifth of its power limit, and a full one well over half.
    gpu_underfilled_share: float = 0.3
    # A smaller card is named only if the run can take no more than this share longer on it.
    gpu_oversized_slowdown: float = 0.3
    gpu_imbalance_share: float = 0.25
    # The share of time that a card was throttled. Brief slow-downs are how a card regulates itself.
    gpu_throttled_share: float = 0.1
    # The share of a card's time that other jobs took.
    gpu_contention_share: float = 0.1

    # How many times slower than usual a run must be. Runs on a shared cluster differ by a tenth for
    # no lasting reason.
    regression_ratio: float = 1.25
    # Computing centres commonly ask for this parallel efficiency.
    efficient_share: float = 0.7
