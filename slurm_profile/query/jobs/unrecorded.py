"""Jobs that were never recorded: from Slurm's accounting, or from a table of runs."""

import contextlib
import functools
import json
import os
import zlib
from collections.abc import Mapping, Sequence

from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.job import ACCOUNTING, TABLE, Job, Throughput
from slurm_profile.model.recording import LOCAL_CLUSTER
from slurm_profile.model.row import JobRow
from slurm_profile.model.usage import Usage
from slurm_profile.query.jobs.attempts import knowing_attempts
from slurm_profile.slurm import states
from slurm_profile.slurm.accounting.jobs import SAME_JOB_S, AccountedJob
from slurm_profile.slurm.config.conf_files import find_slurm_conf, read_lines
from slurm_profile.slurm.config.node_types import NodeType, node_type
from slurm_profile.slurm.environment import Request
from slurm_profile.store.history import Entry
from slurm_profile.store.imports import Run
from slurm_profile.text.units import show_duration, show_percent, slurm_memory

# This near its limit, a job's memory as Slurm counts it may be page cache that filled the rest.
_FULL_SHARE = 0.9
_LINE_S = 1e-6
# If even the busiest sample of a GPU is below this, so is its mean.
_IDLE_GPU_SHARE = 0.01

Threads = Mapping[str, int]


def accounted_job(known: AccountedJob, seen_time: float, file: str | None, threads: Threads) -> Job:
    """`seen_time` places a job whose start is unknown. `threads` are those of the settings."""
    request = _request(known, threads)
    doubt = not request.threads_per_core and known.cpus == 2 * (known.asked_cpus or -1)
    notes = _notes(known, file, doubt)
    if known.has_impossible_cpu:
        known = known._replace(cpu_s=None, cpu_system_s=None)
    cpu_s = known.cpu_s
    system_s = known.cpu_system_s
    gpu_peak = known.gpu_utilization
    is_probe = known.state == states.COMPLETED and (known.name or "").startswith(
        states.PROBE_PREFIX
    )
    return Job(
        label=known.job,
        job_id=known.job_id or known.job,
        cluster=known.cluster or "",
        attempt=known.attempt,
        name=known.name or "unnamed",
        state=states.PROBED if is_probe else known.state or states.ENDED,
        source=ACCOUNTING,
        request=request,
        cores_in_doubt=doubt,
        used_nodes=known.used_nodes,
        accounted_steps=known.steps,
        killed_steps=known.killed_steps or 0,
        busiest_step_cores=known.busiest_step_cores,
        has_interactive_step=bool(known.interactive),
        has_steps_side_by_side=bool(known.side_by_side),
        held_share=known.held_share,
        unstarted_tasks=_unstarted_tasks(known),
        gpu_peak_utilization=gpu_peak,
        known_gpu_utilization=gpu_peak if (gpu_peak or 0) < _IDLE_GPU_SHARE else None,
        slurm_gpu_mem_bytes=known.gpu_mem_peak_bytes,
        slurm_gpu_model=known.gpu_model,
        slurm_energy_j=known.energy_j,
        elapsed_s=known.elapsed_s,
        start_time=known.start_time or seen_time,
        started=known.start_time,
        user=known.user or "",
        program=known.program,
        exit_code=known.exit_code,
        recorded_s=known.elapsed_s or 0.0,
        allocated_s=known.elapsed_s or 0.0,
        usage=Usage(
            cpu_user_s=None if cpu_s is None or system_s is None else cpu_s - system_s,
            cpu_system_s=system_s,
            mem_bytes=known.mem_peak_bytes,
            read_bytes=known.read_bytes,
            written_bytes=known.written_bytes,
            oom_kills=known.oom_steps,
        ),
        unsplit_cpu_s=cpu_s if system_s is None else None,
        cpu_efficiency=known.cpu_efficiency,
        node_peak_bytes=known.node_mem_peak_bytes,
        node_limit_bytes=known.mem_bytes and known.nodes and known.mem_bytes // known.nodes,
        mem_is_estimate=bool(known.mem_is_estimate),
        mem_is_slurms=True,
        notes=notes,
        imported_from=file,
    )


def _unstarted_tasks(known: AccountedJob) -> Sequence[tuple[str, str]]:
    if not (known.pending_tasks or known.cancelled_tasks):
        return ()
    return [
        (states.PENDING, known.pending_tasks or ""),
        (states.CANCELLED, known.cancelled_tasks or ""),
    ]


def imported_job(run: Run) -> Job:
    elapsed_s = run.elapsed_s or (run.work / run.rate if run.work and run.rate else None)
    rate = run.rate or (run.work / elapsed_s if run.work and elapsed_s else None)
    parameters = {}
    with contextlib.suppress(ValueError, AttributeError):
        parameters = {str(key): str(value) for key, value in json.loads(run.parameters).items()}
    return Job(
        label=run.job,
        job_id=run.job,
        cluster=LOCAL_CLUSTER,
        attempt=0,
        name=run.name,
        state=states.COMPLETED,
        source=TABLE,
        is_named=True,
        request=Request(partition=run.partition, nodes=run.nodes, cpus=run.cpus, gpus=run.gpus),
        elapsed_s=elapsed_s,
        # Of one file's runs, the later lines count as the newer.
        start_time=run.import_time + run.line * _LINE_S,
        parameters=parameters,
        throughput=Throughput(TABLE, run.unit, rate, run.work) if rate else None,
        notes=[f"Imported from line {run.line} of {run.file}. profjob did not measure it."],
        imported_from=run.file,
    )


def from_history(entries: list[Entry], recorded: Sequence[Job], threads: Threads) -> list[Job]:
    """The imported jobs, without those that were `recorded` too: a recording knows better."""
    pairs = ((label, job) for job in recorded for label in {job.label, job.job_id})
    by_id = grouped(pairs, lambda pair: (pair[0], pair[1].attempt))
    jobs = knowing_attempts([accounted_job(e.job, e.time, e.origin.file, threads) for e in entries])
    return [
        job
        for job in jobs
        if not any(is_same_job(job, other) for _, other in by_id.get((job.label, job.attempt), ()))
    ]


def is_same_job(accounted: Job | JobRow, recorded: Job | JobRow) -> bool:
    """Whether two jobs with the same id and attempt are one, by their times and clusters."""
    start_time = recorded.started or 0
    since_s = start_time - (accounted.started or start_time)
    during = -SAME_JOB_S < since_s < (accounted.elapsed_s or 0) + SAME_JOB_S
    return during and accounted.cluster in (None, "", recorded.cluster)


def rules_stamp() -> int:
    """A number that changes with slurm.conf, on which an accounted job's cores depend."""
    with contextlib.suppress(OSError):
        if path := find_slurm_conf():
            return zlib.crc32(repr(read_lines(path)).encode())
    return 0


def _request(known: AccountedJob, threads: Threads) -> Request:
    """What the job was given, with the rules of its partition if that is one of this cluster's."""
    rules = _rules(known.partition, known.cluster, os.environ.get("SLURM_CONF"))
    count = threads.get(known.partition or "") or rules.threads_per_core
    return Request(
        partition=known.partition,
        account=known.account,
        nodes=known.nodes,
        node_list=known.node_list,
        cpus=known.cpus,
        gpus=known.gpus,
        tasks=known.tasks,
        mem_bytes=known.mem_bytes,
        time_limit_s=known.time_limit_s,
        submit_time=known.submit_time,
        eligible_time=known.eligible_time,
        start_time=known.start_time,
        billing=known.billing,
        threads_per_core=count,
        used_threads=1 if count and known.cpus == count * (known.asked_cpus or 0) else None,
        max_mem_per_cpu_bytes=rules.max_mem_per_cpu_bytes,
        whole_nodes=int(rules.whole_nodes) if rules.cpus else None,
        dependency=known.dependency,
        job_name=known.name,
        comment=known.comment,
        workdir=known.workdir,
        energy_j=known.energy_j,
        qos=known.qos,
        reservation=known.reservation,
        max_time_s=rules.max_time_s,
        max_node_cpus=rules.cpus,
        max_node_mem_bytes=rules.max_mem_bytes,
        srun_form=_srun_form(known),
    )


def _srun_form(known: AccountedJob) -> str | None:
    """The memory of a killed step, if srun gave it less than the job had."""
    step_bytes = known.oom_step_mem_bytes
    if step_bytes and step_bytes < (known.mem_bytes or 0) // (known.nodes or 1):
        return f"mem={slurm_memory(step_bytes)}"
    return None


@functools.lru_cache(1024)
def _rules(partition: str | None, cluster: str | None, _slurm_conf: str | None) -> NodeType:
    """What slurm.conf says of a partition. It is remembered, as a history has millions of jobs."""
    rules = node_type(partition, None) if partition else NodeType()
    is_of_this_cluster = bool(rules.cpus) and cluster in (None, rules.cluster)
    return rules if is_of_this_cluster else NodeType()


def _notes(known: AccountedJob, file: str | None, cores_in_doubt: bool) -> list[str]:
    origin = f", imported from {file}" if file else ""
    notes = [
        f"profjob did not record this job. These figures are Slurm's accounting data{origin}: "
        "totals, with no curves."
    ]
    notes += _why_use_is_unknown(known)
    if known.held_share:
        notes.append(
            f"It was resized, and held {show_percent(known.held_share)} of its CPUs on average."
        )
    if cores_in_doubt:
        notes.append(
            "Slurm gave it twice the CPUs that it asked for, as it does where a core has two "
            "hardware threads. So how busy its cores were is unknown, and its cost counts each CPU "
            "as a core, until the settings give "
            f"`threads_per_core` under `[partitions.{known.partition or 'NAME'}]`."
        )
    if known.gpu_utilization:
        notes.append(
            "Slurm keeps only each task's busiest sample of its GPUs, which was "
            f"{show_percent(known.gpu_utilization)}. Their mean may be far lower."
        )
    if known.energy_j:
        notes.append(
            "Slurm's figure for energy is that of whole nodes, with any other jobs on them."
        )
    if known.mem_is_estimate:
        notes.append(
            "Its peak memory is an estimate, likely too high: Slurm gives each step's largest "
            "task, and every task is taken to have been as large, at the same time."
        )
    if known.mem_bytes and (known.mem_peak_bytes or 0) >= _FULL_SHARE * known.mem_bytes:
        notes.append(
            "Slurm's figure for memory can include page cache, which fills whatever is free. "
            "It does not show that the job needs so much."
        )
    return notes


def _why_use_is_unknown(known: AccountedJob) -> list[str]:
    notes = []
    if known.state in states.ACTIVE:
        notes.append("Slurm tells what a job used only when the job has ended.")
    elif known.cpu_s is None and known.mem_peak_bytes is None:
        notes.append("The accounting data holds no usage for it.")
    elif known.cpu_s is None and known.killed_steps:
        notes.append(
            "Its CPU time is unknown: `TotalCPU` lacks the time of processes that were killed. "
            "sacct's column `TRESUsageInTot` has it."
        )
    elif known.has_impossible_cpu:
        notes.append(
            f"Its CPU time is unknown: Slurm counted {show_duration(known.cpu_s)}, which is more "
            "than its CPUs could give. That is a fault of the count, or it ran on others' CPUs."
        )
    return notes


def job_from_row(row: JobRow, threads: Threads) -> Job:
    """A job of which only its row is left."""
    names = set(AccountedJob._fields) & set(JobRow._fields)
    held_s = (row.elapsed_s or 0) * (row.cpus or 0) * (row.held_share or 1)
    known = AccountedJob(
        job=row.label,
        start_time=row.started,
        submit_time=row.submitted,
        eligible_time=row.eligible,
        cpu_s=None if row.cpu_efficiency is None else row.cpu_efficiency * held_s,
        **{name: getattr(row, name) for name in names},
    )
    if row.gpu_peak_utilization is not None or row.recorded:
        known = known._replace(gpu_utilization=row.gpu_peak_utilization)
    job = accounted_job(known, row.started or 0, None, threads)._replace(archived_row=row._asdict())
    if row.recorded:  # Unlike Slurm's, a recording's figures are means, and need no check.
        job = job._replace(
            known_gpu_utilization=row.gpu_utilization,
            cpu_efficiency=row.cpu_efficiency,
            unsplit_cpu_s=known.cpu_s,
        )
    if row.threads_per_core:
        job = job._replace(request=job.request._replace(threads_per_core=row.threads_per_core))
    else:
        job = job._replace(cores_in_doubt=True)
    gone = "Its recording has been removed. These totals are from the site's archive."
    return job._replace(notes=[gone]) if row.recorded else job
