"""Jobs as Slurm's accounting knows them, from the lines that `sacct` gives for jobs and steps."""

import itertools
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from slurm_profile.slurm import states
from slurm_profile.slurm.accounting import usage
from slurm_profile.slurm.accounting.cells import Row, duration_in, first_count, time_in
from slurm_profile.slurm.accounting.devices import gpu_model, gpu_use
from slurm_profile.slurm.accounting.usage import Step
from slurm_profile.slurm.fields import (
    MAX_BYTES,
    count_gpus,
    parse_amount,
    parse_bytes,
    parse_exit_code,
    parse_state,
    parse_tres,
    remembered,
)
from slurm_profile.slurm.script.dependencies import dependency_in
from slurm_profile.slurm.script.engines import rule_comment
from slurm_profile.slurm.task import STACKS_STEP
from slurm_profile.system.program_names import is_general, program_in
from slurm_profile.system.secrets import masked_name
from slurm_profile.text.units import MIB, parse_count

JOB_LABEL = re.compile(r"\d{1,10}(?:[_+]\d{1,10})?", re.ASCII)
# Two records of one job agree on its start to within this, even if read in different time zones.
SAME_JOB_S = 26 * 3600
# Time zones differ by multiples of this.
TIME_ZONE_S = 900
# After these, a job that has the same id is the same job's next attempt.
_RETRIED = (states.REQUEUED, "NODE_FAIL", "PREEMPTED", "BOOT_FAIL")
_MOST_EFFICIENCY = 1.1
_ROUNDING_S = 2
_UNSTARTED_TASKS = re.compile(r"(\d{1,10})_\[?(\d[\d,:-]*)", re.ASCII)
_UNSTARTED_FIELDS = {states.PENDING: "pending_tasks", states.CANCELLED: "cancelled_tasks"}
_WRAPPED_COMMAND = re.compile(r"--wrap[= ](?:srun )?([\w./-]+)([^;&|\n]*)$")
_RULE_COMMENT = re.compile(r"--comment[= ]['\"]?(rule_[^\s'\"]+)")


class AccountedJob(NamedTuple):
    """One attempt at a job that started. None is unknown. An import stores these fields."""

    job: str
    job_id: str | None = None
    cluster: str | None = None
    attempt: int = 0
    name: str | None = None
    user: str | None = None
    account: str | None = None
    partition: str | None = None
    state: str | None = None
    exit_code: int | None = None
    nodes: int | None = None
    node_list: str | None = None
    cpus: int | None = None
    gpus: int | None = None
    tasks: int | None = None
    mem_bytes: int | None = None
    time_limit_s: float | None = None
    submit_time: float | None = None
    eligible_time: float | None = None
    start_time: float | None = None
    elapsed_s: float | None = None
    cpu_s: float | None = None
    cpu_system_s: float | None = None
    mem_peak_bytes: int | None = None
    node_mem_peak_bytes: int | None = None
    mem_is_estimate: int | None = None
    read_bytes: int | None = None
    written_bytes: int | None = None
    asked_cpus: int | None = None
    billing: int | None = None
    used_nodes: int | None = None
    gpu_utilization: float | None = None
    gpu_mem_peak_bytes: int | None = None
    energy_j: float | None = None
    dependency: str | None = None
    comment: str | None = None
    workdir: str | None = None
    program: str | None = None
    # How many steps it had, without `extern`, which only holds the allocation.
    steps: int | None = None
    qos: str | None = None
    reservation: str | None = None
    gpu_model: str | None = None
    # How many of its steps were killed, and how many of those for their memory. None if none was.
    killed_steps: int | None = None
    oom_steps: int | None = None
    # 1 if it had the shell of an `salloc`.
    interactive: int | None = None
    # If it was resized: the mean share of its first size that it held.
    held_share: float | None = None
    # The indices of its array's tasks that the export had as pending, or as cancelled before they
    # started: `2-5,8`.
    pending_tasks: str | None = None
    cancelled_tasks: str | None = None
    # The memory on a node of a step that was killed for it.
    oom_step_mem_bytes: int | None = None
    # 1 if its peak is that of steps that ran at the same time.
    side_by_side: int | None = None
    busiest_step_cores: float | None = None

    @property
    def has_impossible_cpu(self) -> bool:
        """Whether it has more CPU time than its CPUs could give. Slurm rounds its time down."""
        if not (self.cpu_s and self.cpus) or self.elapsed_s is None:
            return False
        return self.cpu_s > _MOST_EFFICIENCY * self.cpus * (self.elapsed_s + _ROUNDING_S)

    @property
    def cpu_efficiency(self) -> float | None:
        offered_s = (self.elapsed_s or 0) * (self.cpus or 0) * (self.held_share or 1)
        return self.cpu_s / offered_s if offered_s and self.cpu_s is not None else None


class Family(NamedTuple):
    """A job's line, and those of its steps."""

    job: Row
    steps: list[Row]


class UnstartedTasks(NamedTuple):
    """Tasks of an array that have not started. `field` is where `AccountedJob` keeps them."""

    array: str
    field: str
    indices: str


class Families(NamedTuple):
    """The jobs that started. `strays` are the labels of those of which there are only steps."""

    started: list[Family]
    strays: set[str]
    unstarted: list[UnstartedTasks]


class _Held(NamedTuple):
    """What a job was given. It `lists_all` if its list of resources is there, and not cut off."""

    gpus: int | None
    gpu_model: str | None
    mem_bytes: int | None
    asked_cpus: int | None
    billing: int | None
    lists_all: bool


class _Used(NamedTuple):
    cpu_s: float | None = None
    cpu_system_s: float | None = None
    memory: usage.Memory | None = None
    read_bytes: int | None = None
    written_bytes: int | None = None
    used_nodes: int | None = None
    gpu_utilization: float | None = None
    gpu_mem_peak_bytes: int | None = None
    energy_j: float | None = None


def accounted_jobs(rows: Iterable[Row]) -> list[AccountedJob]:
    """A job that never started is left out, and so is a step whose job is not among the rows."""
    return jobs_of(families_in(rows).started)


def families_in(rows: Iterable[Row]) -> Families:
    families = []
    unstarted = []
    steps_of: dict[tuple[str, str], list[Row]] = {}
    early_steps: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        label, dot, _ = row.jobid.partition(".")
        key = row.cluster, label
        if not dot:
            steps = steps_of[key] = early_steps.pop(key, [])
            if _started(row):
                families.append(Family(row, steps))
            elif tasks := _unstarted_tasks(row):
                unstarted.append(tasks)
        elif key in steps_of:
            steps_of[key].append(row)
        else:
            early_steps.setdefault(key, []).append(row)
    return Families(families, {label for _, label in early_steps}, unstarted)


def _unstarted_tasks(row: Row) -> UnstartedTasks | None:
    found = _UNSTARTED_TASKS.match(row.jobid)
    field = _UNSTARTED_FIELDS.get(parse_state(row.state) or "")
    return UnstartedTasks(found[1], field, found[2]) if found and field else None


def jobs_of(families: list[Family], counts_gpus: bool = False) -> list[AccountedJob]:
    """Slurm lists GPUs only at a site that `counts_gpus`. One job that has any shows that too."""
    counts_gpus = counts_gpus or any(_held(job, None, None).gpus for job, _ in families)
    return with_attempts([_job(job, steps, counts_gpus) for job, steps in families])


def with_attempts(jobs: list[AccountedJob]) -> list[AccountedJob]:
    """Drop the jobs that are listed twice, join the parts of resized ones, and number attempts.

    The attempts must all be 0 so far.
    """
    if len({job.job for job in jobs}) == len(jobs):
        return jobs
    jobs = list(dict.fromkeys(jobs))
    same_id: dict[tuple[str | None, str], list[int]] = {}
    for index, job in enumerate(jobs):
        same_id.setdefault((job.cluster, job.job), []).append(index)
    joined = set()
    for indices in same_id.values():
        indices.sort(key=lambda index: _order(jobs[index]))
        for before, index in itertools.pairwise(indices):
            # While it runs, its earlier records stay apart, so that the archive bills them now.
            if jobs[before].state == states.RESIZING and jobs[indices[-1]].state in states.FINAL:
                jobs[index] = _resized(jobs[before], since_resize(jobs[index]))
                joined.add(before)
            elif jobs[before].state in _RETRIED or jobs[index].start_time is None:
                jobs[index] = jobs[index]._replace(attempt=jobs[before].attempt + 1)
    return [job for index, job in enumerate(jobs) if index not in joined]


def _order(job: AccountedJob) -> tuple[float, float]:
    return job.start_time or 0, job.submit_time or 0


def since_resize(job: AccountedJob) -> AccountedJob:
    """Cut a resized job's record down to the time for which the job had that size.

    There is a record for each size. sacct gives a later one the job's first start, and the time
    of the resize as `Submit`.
    """
    if not (job.start_time and job.submit_time and job.elapsed_s is not None):
        return job
    before_s = job.submit_time - job.start_time
    if not 0 < before_s <= job.elapsed_s:
        return job
    # The steps that ran on are listed with the earlier record.
    return job._replace(start_time=job.submit_time, elapsed_s=job.elapsed_s - before_s, steps=None)


def _resized(first: AccountedJob, rest: AccountedJob) -> AccountedJob:
    """One job of its records before and after a change of size. It keeps its first size."""
    parts = (first, rest)
    elapsed_s = sum(part.elapsed_s or 0 for part in parts)
    held_s = sum((p.elapsed_s or 0) * (p.cpus or 0) * (p.held_share or 1) for p in parts)
    joined: dict[str, Any] = {"state": rest.state, "exit_code": rest.exit_code}
    joined["elapsed_s"] = elapsed_s
    joined["held_share"] = held_s / (elapsed_s * first.cpus) if held_s and first.cpus else 1.0
    for name in ("cpu_s", "cpu_system_s", "read_bytes", "written_bytes", "energy_j"):
        joined[name] = sum(getattr(part, name) or 0 for part in parts) or None
    for name in ("mem_peak_bytes", "node_mem_peak_bytes", "killed_steps", "oom_steps"):
        joined[name] = max(getattr(part, name) or 0 for part in parts) or None
    if first.cpu_s is None:
        joined["cpu_s"] = joined["cpu_system_s"] = None
    return first._replace(**joined)


def _started(row: Row) -> bool:
    if not JOB_LABEL.fullmatch(row.jobid) or parse_state(row.state) in (states.PENDING, "REVOKED"):
        return False
    if row.start in ("None", "Unknown") or row.nodelist.startswith("None ass"):
        return False
    return row.alloccpus != "0" and row.allocnodes != "0"


def _job(row: Row, step_rows: list[Row], counts_gpus: bool) -> AccountedJob:
    nodes = usage.nodes_of(row)
    cpus = usage.cpus_of(row)
    held = _held(row, nodes, cpus)
    gpus = 0 if counts_gpus and held.lists_all and not held.gpus else held.gpus
    state = parse_state(row.state)
    if state is None and row.end == "Unknown":
        state = states.RUNNING
    start_time = time_in(row.start)
    elapsed_s = usage.elapsed_s_of(row, start_time)
    submit_time = time_in(row.submit)
    steps = [Step(each) for each in step_rows if each.jobname != STACKS_STEP]
    killed = [step for step in steps if step.was_killed]
    # Slurm learns of a step's use only when the step ends.
    used = _Used()
    if state not in states.ACTIVE:
        used = _used(row, steps, killed, nodes or 1, gpus, elapsed_s)
    names = [step.name for step in steps]
    memory = used.memory
    return AccountedJob(
        job=row.jobid,
        job_id=_plain_id(row),
        cluster=row.cluster or None,
        name=masked_name(row.jobname) if row.jobname else None,
        user=row.user or row.uid or None,
        account=row.account or None,
        partition=row.partition or None,
        state=state,
        exit_code=_exit_code(row.exitcode, state),
        nodes=nodes,
        node_list=row.nodelist or None,
        cpus=cpus,
        gpus=gpus,
        tasks=max([step.tasks or 0 for step in steps] or [0]) or None,
        mem_bytes=held.mem_bytes,
        time_limit_s=_time_limit_s(row.timelimit, row.timelimitraw),
        submit_time=submit_time,
        eligible_time=submit_time if row.eligible == row.submit else time_in(row.eligible),
        start_time=start_time or _start_by_end(row, elapsed_s),
        elapsed_s=elapsed_s,
        cpu_s=used.cpu_s,
        cpu_system_s=used.cpu_system_s,
        mem_peak_bytes=memory.total_bytes if memory else None,
        node_mem_peak_bytes=memory.node_bytes if memory else None,
        mem_is_estimate=int(memory.estimated) if memory else None,
        read_bytes=used.read_bytes,
        written_bytes=used.written_bytes,
        asked_cpus=held.asked_cpus,
        billing=held.billing,
        used_nodes=used.used_nodes,
        gpu_utilization=used.gpu_utilization,
        gpu_mem_peak_bytes=used.gpu_mem_peak_bytes,
        energy_j=used.energy_j,
        dependency=dependency_in(row.submitline) if row.submitline else None,
        comment=_comment(row),
        workdir=row.workdir or None,
        program=_program(row.submitline, steps),
        steps=len(names) - names.count(usage.EXTERN),
        qos=row.qos or None,
        reservation=row.reservation or None,
        gpu_model=held.gpu_model,
        killed_steps=len(killed) or None,
        oom_steps=_oom_steps(killed) if killed else None,
        interactive=1 if usage.INTERACTIVE in names else None,
        oom_step_mem_bytes=usage.exceeded_limit_bytes(killed) if killed else None,
        side_by_side=1 if memory and memory.side_by_side else None,
        busiest_step_cores=usage.busiest_step_cores(steps, used.cpu_s),
    )


def _oom_steps(killed: list[Step]) -> int | None:
    return [parse_state(step.row.state) for step in killed].count(states.OUT_OF_MEMORY) or None


def _used(
    row: Row,
    steps: list[Step],
    killed: list[Step],
    nodes: int,
    gpus: int | None,
    elapsed_s: float | None,
) -> _Used:
    memory = usage.peak_memory(steps, nodes) if steps else usage.merged_memory(row, nodes)
    if memory and memory.total_bytes >= MAX_BYTES:
        memory = None
    cpu_s = usage.job_cpu_s(row, steps, killed)
    system_s = None
    # Slurm's samples do not split the time into user and system time.
    if cpu_s and row.systemcpu and _is_counted(cpu_s, row, steps):
        system_s = duration_in(row.systemcpu)
        if not system_s:
            system_s = sum(duration_in(step.row.systemcpu) or 0 for step in steps)
        system_s = float(min(system_s, cpu_s))
    # sacct prints 00:00:00 where nothing is gathered, and for a job without its steps.
    was_idle = memory is not None and row.totalcpu == "00:00:00"
    # Work that was started over ssh, in a job without steps, is counted only at some sites.
    ran_no_step = len(steps) == 1 and steps[0].name == usage.EXTERN and (cpu_s or 0) < 1
    # Slurm may never fill in the use of a step that ran on through a change of size.
    lacks_a_step = row.state == states.RESIZING and any(s.row.state == row.state for s in steps)
    if ran_no_step or lacks_a_step:
        return _Used(energy_j=usage.energy_of(row, steps))
    gpu_utilization = None
    gpu_mem_bytes = None
    if cards := usage.gpu_steps(steps):
        gpu_utilization, gpu_mem_bytes = gpu_use(cards, parse_tres(row.alloctres), gpus, elapsed_s)
    return _Used(
        cpu_s=float(cpu_s) if cpu_s or (was_idle and cpu_s is not None) else None,
        cpu_system_s=system_s,
        memory=memory,
        read_bytes=usage.read_bytes(steps),
        written_bytes=usage.written_bytes(steps),
        used_nodes=usage.used_nodes(steps, nodes) if nodes > 1 else None,
        gpu_utilization=gpu_utilization,
        gpu_mem_peak_bytes=gpu_mem_bytes,
        energy_j=usage.energy_of(row, steps),
    )


def _is_counted(cpu_s: float, row: Row, steps: list[Step]) -> bool:
    """Whether that CPU time is in `TotalCPU`, give or take the rounding of Slurm's samples."""
    counted_s = usage.cpu_s_of(row) or sum(usage.cpu_s_of(step.row) for step in steps)
    return cpu_s <= counted_s + len(steps)


def _held(row: Row, nodes: int | None, cpus: int | None) -> _Held:
    return _held_by(row.alloctres, row.reqtres, row.allocgres, row.reqmem, row.reqcpus, nodes, cpus)


@remembered
def _held_by(
    alloctres: str,
    reqtres: str,
    allocgres: str,
    reqmem: str,
    reqcpus: str,
    nodes: int | None,
    cpus: int | None,
) -> _Held:
    given = parse_tres(alloctres)
    asked = parse_tres(reqtres)
    # Since Slurm 21.08 `ReqMem` is the whole job's. Before, it ended in `c` or `n`.
    times = {"c": cpus, "n": nodes}.get(reqmem[-1:], 1)
    requested_bytes = (parse_bytes(reqmem.rstrip("cn"), MIB) or 0) * (times or 0)
    mem_bytes = min(parse_bytes(given.get("mem"), MIB) or requested_bytes, MAX_BYTES)
    billing = given.get("billing", "")
    return _Held(
        gpus=count_gpus(given) or count_gpus(asked) or _older_gpus(allocgres),
        gpu_model=gpu_model(given),
        mem_bytes=mem_bytes or parse_bytes(asked.get("mem"), MIB) or None,
        asked_cpus=first_count(reqcpus, asked.get("cpu")),
        billing=parse_amount(billing) if len(billing) < 10 else None,
        lists_all=not (alloctres or reqtres or "+").endswith("+"),
    )


def _older_gpus(allocgres: str) -> int | None:
    """The GPUs in `AllocGRES`, such as `gpu:a100:2`. Slurm 20.11 dropped that column."""
    items = [item.split(":") for item in allocgres.split(",") if item.startswith("gpu:")]
    return sum(parse_count(item[-1]) or 0 for item in items) or None


def _plain_id(row: Row) -> str | None:
    if row.jobidraw.isdecimal():
        return row.jobidraw
    return row.jobid if row.jobid.isdecimal() else None


def _start_by_end(row: Row, elapsed_s: float | None) -> float | None:
    end_time = time_in(row.end)
    if end_time and elapsed_s is not None and elapsed_s < end_time:
        return end_time - elapsed_s
    return None


@remembered
def _exit_code(text: str, state: str | None) -> int | None:
    return parse_exit_code(text, state)


@remembered
def _time_limit_s(timelimit: str, minutes: str) -> float | None:
    return duration_in(timelimit) or (parse_count(minutes) or 0) * 60.0 or None


def _program(submit_line: str, steps: list[Step]) -> str | None:
    """The program of the busiest step, after which Slurm names it, or else that of `--wrap`."""
    if any(step.name.isdecimal() for step in reversed(steps)):
        busiest = max(steps, key=_work_of)
        if busiest.name.isdecimal() and busiest.row.jobname:
            return _program_named(busiest.row.jobname)
    wrapped = _WRAPPED_COMMAND.search(submit_line) if submit_line else None
    if not wrapped:
        return None
    for word in [wrapped[1], *wrapped[2].split()[:1]]:
        name = word.rpartition("/")[2]
        # A word with `=` sets a variable or an option.
        if "=" not in word and not is_general(name) and not name.startswith("-"):
            return name
    return None


def _work_of(step: Step) -> tuple[float, bool]:
    """How busy a step was. In a tie, one that srun started counts for more."""
    return usage.cpu_s_of(step.row), step.name.isdecimal()


@remembered
def _program_named(step_name: str) -> str | None:
    program = masked_name(program_in(step_name))
    return None if is_general(program) else program or None


def _comment(row: Row) -> str | None:
    """Snakemake's comment. Where Slurm keeps no comments, the submit line may still have it."""
    if row.comment:
        return rule_comment(row.comment)
    found = _RULE_COMMENT.search(row.submitline) if row.submitline else None
    return rule_comment(found[1]) if found else None
