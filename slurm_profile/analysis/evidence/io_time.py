"""What a job's threads were doing, worked out from its totals."""

from slurm_profile.model.job import Job, NodeUse
from slurm_profile.text.units import KIB, MIB

# A node that moves less than this to or from storage is not waiting for storage.
_LEAST_DISK_BYTES_PER_S = 100 * KIB
# System time counts as I/O if each second of it moves this much to or from storage.
_BYTES_PER_SYSTEM_S = 20 * MIB
# Waits on Lustre and its like are not counted by the kernel. They are inferred from file traffic
# above this rate with about as much traffic on the network.
_LEAST_REMOTE_BYTES_PER_S = 5 * MIB


def io_share(job: Job) -> float:
    """The share of the job's thread time that was spent moving data to or from storage."""
    parts = [_io_time_s(node) for node in job.node_uses]
    whole_s = sum(whole_s for _, whole_s in parts)
    return min(sum(io_s for io_s, _ in parts) / whole_s, 1) if whole_s else 0


def _io_time_s(node: NodeUse) -> tuple[float, float]:
    """Return a node's time in I/O, and the time of all its threads, at least the wall time."""
    use = node.usage
    elapsed_s = node.elapsed_s
    active_s = (use.cpu_s or 0) + (use.cpu_wait_s or 0)
    free_s = max(elapsed_s - active_s, 0)
    file_bytes = (use.read_bytes or 0) + (use.written_bytes or 0)
    disk_bytes = (use.disk_read_bytes or 0) + (use.disk_written_bytes or 0)
    wires = use.node_net_received_bytes, use.node_net_sent_bytes
    net_bytes = sum(filter(None, (*wires, use.node_ib_received_bytes, use.node_ib_sent_bytes)))
    remote = file_bytes > _LEAST_REMOTE_BYTES_PER_S * elapsed_s and net_bytes > file_bytes / 2
    waited_s = use.blocked_s or 0
    if disk_bytes > _LEAST_DISK_BYTES_PER_S * elapsed_s:
        # Only main threads are seen to block, so the node's own figure speaks for the others.
        stalled_s = use.node_io_pressure_s or use.node_iowait_s or 0
        waited_s = max(waited_s, min(stalled_s, free_s))
    elif not remote:  # With no data moved, a wait counts only while nothing else went on.
        waited_s = min(waited_s, free_s)
    moved_bytes = disk_bytes
    if remote:
        waited_s = max(waited_s, free_s)
        moved_bytes = max(disk_bytes, file_bytes)
    # Pipes and devices such as /dev/urandom take system time too.
    piped_bytes = (use.piped_read_bytes or 0) + (use.piped_written_bytes or 0)
    system_s = (use.cpu_system_s or 0) * moved_bytes / (moved_bytes + piped_bytes or 1)
    copying_s = min(system_s, moved_bytes / _BYTES_PER_SYSTEM_S)
    return waited_s + copying_s, max(active_s + waited_s, elapsed_s)
