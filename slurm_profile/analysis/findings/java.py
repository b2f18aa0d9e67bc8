"""Findings about Java's heap, which has a limit of its own inside the job's."""

from slurm_profile.analysis.findings.base import CRITICAL, REQUEST, Case, Finding
from slurm_profile.analysis.findings.memory import ABOUT_MEMORY, NO_LARGER_NODE
from slurm_profile.analysis.plan import own_settings, sizing
from slurm_profile.analysis.plan.needs import Needs
from slurm_profile.model.failure_cause import JAVA_HEAP
from slurm_profile.text.units import show_bytes, slurm_memory


def java_heap(case: Case) -> Finding | None:
    job = case.job
    if not job.failure_cause or job.failure_cause.kind != JAVA_HEAP:
        return None
    heap = own_settings.heap_bytes(job)
    java = own_settings.java_of(job)
    evidence = "Without `-Xmx`, its heap gets only a quarter of the memory."
    if heap:
        evidence = (
            f"`-Xmx` allowed it {show_bytes(heap)}. More memory for the job alone won't help."
        )
    needs = Needs()
    fix = "Raise `-Xmx`, and keep the job's memory a quarter above it."
    if full_bytes := heap or (java and java.mem_bytes):
        needs = Needs(heap_bytes=sizing.round_memory(2 * full_bytes))
        fix = f"Give Java `-Xmx{slurm_memory(needs.heap_bytes or 0).lower()}`."
    return Finding(
        "Java ran out of its heap",
        evidence,
        f"{fix} Request {REQUEST}, so that it fits.",
        needs,
        fix,
        severity=CRITICAL,
        explains=(*ABOUT_MEMORY, "heap_over_limit"),
    ).with_stake(job)


def heap_over_limit(case: Case) -> Finding | None:
    job = case.job
    heap = own_settings.heap_bytes(job)
    limit = job.node_limit_bytes
    if not (heap and limit and job.on_slurm):
        return None
    need_bytes = own_settings.mem_with_heap_bytes(job, heap)
    if need_bytes <= limit:
        return None
    return Finding(
        "Java's heap does not fit in the job's memory",
        f"`-Xmx` allows it {show_bytes(heap)}, Java needs some more beside that, and the job has "
        f"{show_bytes(limit)}. Java fills its heap before it frees any, and would then be killed.",
        f"Request {REQUEST}, or lower `-Xmx`.",
        Needs(least_mem_bytes=need_bytes),
        f"Lower `-Xmx`. {NO_LARGER_NODE}",
        explains=ABOUT_MEMORY,
    ).with_stake(job)
