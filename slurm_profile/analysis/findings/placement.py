"""Findings about where on a node a job's threads, its memory and its GPUs are."""

from slurm_profile.analysis.evidence.hardware import COMPUTE_BOUND, MEMORY_BOUND, counted_of
from slurm_profile.analysis.findings.base import INFO, WARNING, Case, Finding
from slurm_profile.analysis.findings.crowding import SLOWED
from slurm_profile.analysis.plan import sizing
from slurm_profile.model.job import NodeUse
from slurm_profile.text.units import HOUR_S, MIB, show_number, show_percent
from slurm_profile.text.words import counted, printable

# A job with less memory than this fits in a processor's caches.
_LEAST_BYTES = 128 * MIB
# A job that keeps fewer cores busy than this is waiting for something other than memory.
_LEAST_CORES = 0.5
# The kernel puts two threads on one core for a moment now and then.
_LEAST_STACKED = 0.5


def stacked_threads(case: Case) -> Finding | None:
    job = case.job

    def stacked(node: NodeUse) -> float:
        """How many threads shared a core while a core of the job's was idle, if that is notable."""
        use = node.usage
        count = use.stacked_threads or 0
        threads = ((use.cpu_s or 0) + (use.cpu_wait_s or 0)) / (node.elapsed_s or 1)
        # Without confinement, the idle cores may be another job's.
        count = min(count, (node.cpus or 0) / job.threads_per_core - (threads - count))
        if count < max(case.thresholds.stacked_share * threads, _LEAST_STACKED):
            return 0
        return count

    if not case.is_measured:
        return None
    worst = max(job.node_uses, key=stacked)
    if not stacked(worst):
        return None
    count = max(round(stacked(worst)), 1)
    spread = "`export OMP_PLACES=cores OMP_PROC_BIND=spread`"
    fix = f"Take out any `taskset` or `mpirun --cpu-set`. For OpenMP, put {spread} first."
    if job.on_slurm:
        options = "--cpu-bind=cores"
        if job.threads_per_core > 1:
            options += " --hint=nomultithread"
        fix = f"Start it with `srun {options}`. {fix}"
    return Finding(
        "busy threads shared a core while other cores sat idle",
        f"On {printable(worst.name)}, {counted(count, 'thread')} ran on a core that had a busy one "
        f"already, and {show_number(count)} of its other cores had none.",
        fix,
        core_hours=sum(stacked(node) * node.elapsed_s for node in job.node_uses) / HOUR_S,
        explains=(*SLOWED, "contention", "idle_cores"),
    )


def remote_memory(case: Case) -> Finding | None:
    job = case.job
    use = job.usage
    counts = counted_of(job)
    share = use.numa_remote_share or 0
    bound = counts and counts.bound
    if not case.is_measured or share < max(case.thresholds.remote_memory_share, 0.01):
        return None
    is_busy = (job.cpu_s or 0) >= _LEAST_CORES * job.recorded_s and not case.works_on_gpu
    if not is_busy or (use.mem_bytes or 0) < _LEAST_BYTES or bound == COMPUTE_BOUND:
        return None
    bind = (
        "`srun --cpu-bind=cores --mem-bind=local`"
        if job.on_slurm
        else "`numactl --cpunodebind=0 --localalloc`"
    )
    fix = f"Start it with {bind}, so that each task stays beside its memory."
    largest = max((each.mem_bytes or 0 for each in job.commands), default=0)
    if largest > (sizing.node_fact(job, "mem_bytes") or 0) / 4:
        fix = (
            "One socket may be too small for it, and to bind its memory there could then kill it. "
        )
        fix += "Run a task on each socket"
        if job.on_slurm:
            fix += ", with `srun --ntasks-per-socket=1 --cpu-bind=sockets`"
        fix += "."
    effect = (
        "It waits for memory, so that slows it."
        if bound == MEMORY_BOUND
        else "That slows a program that waits for memory."
    )
    return Finding(
        f"{show_percent(share)} of the job's memory lay on the far socket",
        f"Its threads had to reach it through the other processor. {effect}",
        fix,
        severity=WARNING if bound == MEMORY_BOUND else INFO,
    )


def gpu_far(case: Case) -> Finding | None:
    job = case.job
    least = max(case.thresholds.far_gpu_share, 0.01)
    far = [gpu for gpu in job.gpu_uses if (gpu.use.far_share or 0) >= least]
    if not (far and case.is_measured and case.works_on_gpu):
        return None
    card = far[0].gpu
    fix = f"Start it with `numactl --cpunodebind={card.numa_node}`."
    if job.on_slurm:
        fix = "Start it with `srun --gpu-bind=closest`, and add "
        fix += "`#SBATCH --gres-flags=enforce-binding` "
        fix += "so that Slurm gives it cores beside its GPUs."
    return Finding(
        f"{'its GPU was' if job.gpus == 1 else f'{len(far):,} of its GPUs were'} on the far socket",
        f"On {printable(far[0].node)}, the GPU is wired to socket {card.socket}, and the "
        f"process that used it ran on another for {show_percent(far[0].use.far_share)} of the "
        "time. That slows copies to and from it.",
        fix,
        severity=INFO,
    )
