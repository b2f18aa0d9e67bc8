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
    # A helper thread or two beside the workers does no harm; this many threads to a CPU do.
    oversubscribed_ratio: float = 1.4
    # Work never divides exactly. This much of the busiest worker's time is more than chance.
    imbalance_share: float = 0.25
    # With this much of even the busiest rank's time in MPI, a run is under 70% efficient.
    communication_share: float = 0.3
    # Threads that meet after each loop wait for a tenth of their time. This much is idleness.
    thread_wait_share: float = 0.3
    # Most of the CPU time is in the interpreter, and half as much in one function.
    python_bound_share: float = 0.6
    # Wider instructions speed up only this part, so it must be large to be worth a new build.
    unvectorized_share: float = 0.4
    # A tuned library is several times as fast, so it saves most of this share.
    slow_math_share: float = 0.2
    # A pause is a stall if it is this long, and this much of the run.
    stalled_s: float = 10
    stalled_share: float = 0.3
    # The system's own daemons take a few percent of a core, never this much.
    contention_share: float = 0.25

    # Memory is worth mentioning when this share went unused, and another job could use so much.
    unused_memory_share: float = 0.5
    unused_memory_mib: float = 512
    # Peaks vary from run to run by about what is left above this.
    near_memory_limit_share: float = 0.9
    # Steady growth by less, in all or of the peak, is usually a cache that warms up.
    memory_growth_mib: float = 64
    memory_growth_share: float = 0.25
    # Cold pages that lie in swap cost nothing. Reading them back this often does.
    swapping_faults_per_s: float = 20

    # A generous limit is prudent. Four times the need only keeps a job out of the queue's gaps.
    unused_time_share: float = 0.75
    unused_time_s: float = 900
    # With this much of its time in I/O, faster storage helps a job more than faster CPUs.
    io_bound_share: float = 0.5
    # The C library buffers this much, so smaller calls on average mean that nothing buffers.
    small_io_bytes: float = 4000
    small_io_share: float = 0.2
    # Each is several trips to a metadata server, which all of a cluster's users share.
    small_files_per_s: float = 50
    # A home folder is backed up, and is made for scripts and notes.
    home_io_gib: float = 10

    remote_memory_share: float = 0.3
    # The share of its busy threads that shared a core while others were idle.
    stacked_share: float = 0.2
    far_gpu_share: float = 0.8

    # A program that only opens a GPU keeps it busy for less than this share of the time.
    gpu_unused_share: float = 0.01
    # A GPU that is busy for less than this waits more than it works.
    gpu_starved_share: float = 0.5
    # Copies take this much of the time, or move a third of what PCIe 3.0 x16 can carry.
    gpu_transfer_share: float = 0.5
    gpu_transfer_gb_per_s: float = 4
    # An idle card draws a tenth to a fifth of its limit, and a full one well over half.
    gpu_underfilled_share: float = 0.3
    gpu_imbalance_share: float = 0.25
    # Brief slow-downs are part of how a card regulates itself.
    gpu_throttled_share: float = 0.1
    # The share of a card's time that other jobs took.
    gpu_contention_share: float = 0.1

    # Runs on a shared cluster differ by a tenth for no lasting reason.
    regression_ratio: float = 1.25
    # Computing centres commonly ask for this parallel efficiency.
    efficient_share: float = 0.7
