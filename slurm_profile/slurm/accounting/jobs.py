"""Jobs as Slurm's accounting knows them, from the rows that `sacct` gives for jobs and steps."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from slurm_profile.slurm import states
from slurm_profile.slurm.accounting.devices import GpuFigures, energy_j, gpu_figures, gpu_use
from slurm_profile.slurm.environment import Request
from slurm_profile.slurm.fields import (
    MAX_BYTES,
    count_gpus,
    parse_amount,
    parse_bytes,
    parse_exit_code,
    parse_state,
    parse_time,
    parse_tres,
    remembered,
)
from slurm_profile.slurm.hostlist import expand_hosts
from slurm_profile.slurm.script.dependencies import dependency_in
from slurm_profile.slurm.script.engines import rule_comment
from slurm_profile.slurm.task import SPECIAL_STEPS
from slurm_profile.system.program_names import is_general, program_in
from slurm_profile.system.secrets import masked_name
from slurm_profile.text.durations import parse_slurm_time
from slurm_profile.text.units import MIB, parse_count

# A row's cells that are not empty, under sacct's names for them in lower case.
Row = dict[str, str]

# Every column that is used. All but the first may be missing.
# A text may hold the delimiter, so no two texts are neighbours.
COLUMNS = (
    "JobID,JobIDRaw,Cluster,User,Account,Partition,WorkDir,State,Comment,ExitCode,SubmitLine,"
    "Elapsed,Submit,Eligible,Start,End,Timelimit,NNodes,NodeList,ReqCPUS,AllocCPUS,NTasks,ReqMem,"
    "AllocTRES,TotalCPU,UserCPU,SystemCPU,MaxRSS,TRESUsageInTot,TRESUsageOutTot,ConsumedEnergyRaw,"
    "JobName"
)
JOB_LABEL = re.compile(r"\d{1,10}(?:[_+]\d{1,10})?", re.ASCII)
# After these, a job that has the same id is the same job's next attempt.
_RETRIED = (states.REQUEUED, "NODE_FAIL", "PREEMPTED", "BOOT_FAIL")
# A century. More is a fault of the file, and would not fit a calendar.
_MAX_DURATION_S = 3e9
_MAX_COUNT = 1 << 31


class AccountedJob(NamedTuple):
    """One attempt that started. None is unknown."""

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
    # Without `extern`, which only holds the allocation.
    steps: int | None = None

    @property
    def job_name(self) -> str | None:
        return self.name

    @property
    def cpu_efficiency(self) -> float | None:
        offered_s = (self.elapsed_s or 0) * (self.cpus or 0)
        return self.cpu_s / offered_s if offered_s and self.cpu_s is not None else None

    @property
    def request(self) -> Request:
        return Request._make(getattr(self, name, None) for name in Request._fields)


class _Step(NamedTuple):
    """What a step's row says. `task_bytes` is `MaxRSS`: the peak of one task, the largest."""

    tasks: int | None
    nodes: int | None
    span: tuple[float, float] | None
    cpu_s: float
    system_s: float
    task_bytes: int
    total_bytes: int
    read_bytes: int | None
    written_bytes: int | None
    name: str
    node_list: str | None
    gpus: GpuFigures | None
    energy_j: float | None
    title: str | None


class _Memory(NamedTuple):
    """A step's peak: in all, and on its fullest node."""

    total_bytes: int
    node_bytes: int
    estimated: bool


def accounted_jobs(rows: Iterable[Row]) -> list[AccountedJob]:
    """A job that never started is left out, and so is a step whose job is not among the rows."""
    families: list[tuple[Row, list[_Step]]] = []
    steps_of: dict[tuple[str | None, str], list[_Step]] = {}
    early: dict[tuple[str | None, str], list[_Step]] = {}
    for row in rows:
        label, is_step, _ = row["jobid"].partition(".")
        key = row.get("cluster"), label
        if is_step:
            (steps_of[key] if key in steps_of else early.setdefault(key, [])).append(_step(row))
        else:
            steps_of[key] = early.pop(key, [])
            families += [(row, steps_of[key])] * _started(row)
    jobs = [_job(row, steps) for row, steps in families]
    if any(job.gpus for job in jobs):  # Then the site accounts for GPUs.
        pairs = zip(jobs, (_lists_all(row) for row, _ in families), strict=True)
        jobs = [job._replace(gpus=0) if whole and not job.gpus else job for job, whole in pairs]
    return _number_attempts(list(dict.fromkeys(jobs)))


def _lists_all(row: Row) -> bool:
    return not (row.get("alloctres") or row.get("reqtres") or "+").endswith("+")


def _started(row: Row) -> bool:
    state = parse_state(row.get("state", ""))
    if not JOB_LABEL.fullmatch(row["jobid"]) or state in (states.PENDING, "REVOKED"):
        return False
    if row.get("start") in ("None", "Unknown") or row.get("nodelist", "").startswith("None ass"):
        return False
    given_nothing = row.get("alloccpus") == "0" or row.get("allocnodes") == "0"
    return not given_nothing


def _job(row: Row, steps: list[_Step]) -> AccountedJob:
    tres = parse_tres(row.get("alloctres", ""))
    asked = parse_tres(row.get("reqtres", ""))
    nodes, cpus = _nodes(row, tres), _cpus(row, tres, asked)
    state = parse_state(row.get("state", ""))
    start_time, end_time = parse_time(row.get("start")), parse_time(row.get("end"))
    elapsed_s = _elapsed_s(row, start_time, end_time)
    if start_time is None and end_time and elapsed_s is not None and elapsed_s < end_time:
        start_time = end_time - elapsed_s
    if state is None and row.get("end") == "Unknown":
        state = states.RUNNING
    limit_minutes = parse_count(row.get("timelimitraw"))
    plain_id = row["jobid"] if row["jobid"].isdecimal() else None
    line = row.get("submitline", "")
    job = AccountedJob(
        job=row["jobid"],
        job_id=row["jobidraw"] if row.get("jobidraw", "").isdecimal() else plain_id,
        cluster=row.get("cluster"),
        name=masked_name(row["jobname"]) if "jobname" in row else None,
        user=row.get("user") or row.get("uid"),
        account=row.get("account"),
        partition=row.get("partition"),
        state=state,
        exit_code=parse_exit_code(row.get("exitcode", ""), state),
        nodes=nodes,
        node_list=row.get("nodelist"),
        cpus=cpus,
        gpus=count_gpus(tres) or count_gpus(asked) or _older_gpus(row),
        tasks=max((step.tasks for step in steps if step.tasks), default=None),
        mem_bytes=_memory_given(row, tres, asked, nodes, cpus),
        time_limit_s=_duration(row.get("timelimit")) or (limit_minutes or 0) * 60.0 or None,
        submit_time=parse_time(row.get("submit")),
        eligible_time=parse_time(row.get("eligible")),
        start_time=start_time,
        elapsed_s=elapsed_s,
        asked_cpus=_first_count(row.get("reqcpus"), asked.get("cpu")),
        billing=parse_amount(tres.get("billing")) if len(tres.get("billing", "")) < 10 else None,
        dependency=dependency_in(line) if line else None,
        comment=rule_comment(row.get("comment") or (_comment(line) if line else None)),
        workdir=row.get("workdir"),
        program=_program(line, steps),
        steps=sum(step.name != "extern" for step in steps),
    )
    # Slurm learns of a step's use only when the step ends.
    return job if state in states.ACTIVE else _with_usage(job, row, steps)


def _step(row: Row) -> _Step:
    name = row["jobid"].partition(".")[2]
    tasks, nodes, span = 1, 1, None
    if name not in SPECIAL_STEPS.values():
        tres = parse_tres(row.get("alloctres", ""))
        tasks = _first_count(row.get("ntasks")) or int(_cpus(row, tres, {}) == 1)
        nodes = _nodes(row, tres) or 0
        start, end = parse_time(row.get("start")), parse_time(row.get("end"))
        span = (start, end) if start and end and start < end else None
    used = parse_tres(row.get("tresusageintot", ""))
    return _Step(
        tasks or None,
        nodes or None,
        span,
        _cpu_s(row),
        _duration(row.get("systemcpu")) or 0,
        parse_bytes(row.get("maxrss")) or 0,
        parse_bytes(used.get("mem")) or 0,
        parse_bytes(used.get("fs/disk")),
        parse_bytes(parse_tres(row.get("tresusageouttot", "")).get("fs/disk")),
        name,
        row.get("nodelist"),
        gpu_figures(used, _elapsed_s(row, *span or (None, None)))
        if "gres/gpuutil" in used
        else None,
        energy_j(row),
        row.get("jobname"),
    )


def _program(submit_line: str, steps: list[_Step]) -> str | None:
    """Slurm names a step after its program. Else `--wrap` tells, if it has just one command."""
    busiest = max(steps, key=lambda step: (step.cpu_s, step.name.isdecimal()), default=None)
    if busiest and busiest.name.isdecimal() and busiest.title:
        program = masked_name(program_in(busiest.title))
        return None if is_general(program) else program or None
    wrapped = re.search(r"--wrap[= ](?:srun )?([\w./-]+)([^;&|\n]*)$", submit_line)
    words = [wrapped[1], *wrapped[2].split()[:1]] if wrapped else []
    names = (word.rpartition("/")[2] for word in words if "=" not in word)  # Or it is a value.
    return next((name for name in names if not is_general(name) and name[:1] != "-"), None)


def _comment(submit_line: str) -> str | None:
    """Slurm keeps comments only where a site asks it to."""
    found = re.search(r"--comment[= ]['\"]?(rule_[^\s'\"]+)", submit_line)
    return found[1] if found else None


def _with_usage(job: AccountedJob, row: Row, steps: list[_Step]) -> AccountedJob:
    memory = _peak_memory(steps, job.nodes or 1)
    if not steps and (size := parse_bytes(row.get("maxrss"))):  # Someone has merged the rows.
        total_bytes = size * (_first_count(row.get("ntasks")) or 1)
        memory = _Memory(total_bytes, max(size, total_bytes // (job.nodes or 1)), True)
    if memory and memory.total_bytes >= MAX_BYTES:
        memory = None
    cpu_s = _cpu_s(row) or sum(step.cpu_s for step in steps)
    system_s = _duration(row.get("systemcpu")) or sum(step.system_s for step in steps)
    # Where nothing is gathered sacct prints 00:00:00, and so it does for a job without its steps.
    idle = memory is not None and row.get("totalcpu") == "00:00:00"
    tres = parse_tres(row.get("alloctres", ""))
    cards = [step.gpus for step in steps if step.gpus]
    gpu_utilization, gpu_mem_bytes = gpu_use(cards, tres, job.gpus, job.elapsed_s)
    return job._replace(
        used_nodes=_used_nodes(steps, job.nodes) if (job.nodes or 0) > 1 else None,
        gpu_utilization=gpu_utilization,
        gpu_mem_peak_bytes=gpu_mem_bytes,
        energy_j=energy_j(row) or next((s.energy_j for s in steps if s.name == "extern"), None),
        cpu_s=float(cpu_s) if cpu_s or idle else None,
        cpu_system_s=min(float(system_s), cpu_s) if cpu_s and "systemcpu" in row else None,
        mem_peak_bytes=memory.total_bytes if memory else None,
        node_mem_peak_bytes=memory.node_bytes if memory else None,
        mem_is_estimate=int(memory.estimated) if memory else None,
        read_bytes=_sum_of_known([step.read_bytes for step in steps]),
        written_bytes=_sum_of_known([step.written_bytes for step in steps]),
    )


def _used_nodes(steps: list[_Step], nodes: int | None) -> int | None:
    """On how many nodes its script and its steps ran, if the rows tell."""
    working = [step for step in steps if step.name != "extern"]
    if any(step.nodes == nodes for step in working):
        return nodes
    if len(working) < 2:
        return working[0].nodes if working else None
    try:
        lists = [step.node_list or "+" for step in working]
        known = not any(text.endswith("+") for text in lists)
        return len({host for text in set(lists) for host in expand_hosts(text)}) if known else None
    except ValueError:
        return None


def _peak_memory(steps: list[_Step], nodes: int) -> _Memory | None:
    """The largest step's, or the sum over steps that srun ran side by side."""
    steps = [step for step in steps if step.task_bytes or step.total_bytes]
    if not steps or not all(step.total_bytes or step.tasks for step in steps):
        return None  # One task's peak, of who knows how many, says nothing.
    peaks = [_step_memory(step, nodes) for step in steps]
    total_bytes, _, estimated = max(peaks)
    node_bytes = max(peak.node_bytes for peak in peaks)
    events = []
    for step, peak in zip(steps, peaks, strict=True):
        if step.span:
            events += [(step.span[0], peak.total_bytes), (step.span[1], -peak.total_bytes)]
    together = max(itertools.accumulate(change for _, change in sorted(events)), default=0)
    if together <= total_bytes:
        return _Memory(total_bytes, node_bytes, estimated)
    return _Memory(together, max(node_bytes, together // nodes), True)


def _step_memory(step: _Step, job_nodes: int) -> _Memory:
    tasks = step.tasks or 1
    total_bytes = step.total_bytes or step.task_bytes * tasks
    nodes = 1 if step.tasks == 1 else step.nodes or job_nodes
    fullest_bytes = max(step.task_bytes * math.ceil(tasks / nodes), total_bytes // nodes)
    return _Memory(total_bytes, min(fullest_bytes, total_bytes), not step.total_bytes and tasks > 1)


def _memory_given(
    row: Row, tres: Mapping[str, str], asked: Mapping[str, str], nodes: int | None, cpus: int | None
) -> int | None:
    """Since Slurm 21.08 `ReqMem` is the whole job's. Before, it ended in `c` or `n`."""
    text = row.get("reqmem", "")
    times = {"c": cpus, "n": nodes}.get(text[-1:], 1)
    requested = (parse_bytes(text.rstrip("cn"), MIB) or 0) * (times or 0)
    given = parse_bytes(tres.get("mem"), MIB) or requested
    return min(given, MAX_BYTES) or parse_bytes(asked.get("mem"), MIB) or None


def _number_attempts(jobs: list[AccountedJob]) -> list[AccountedJob]:
    same_id: dict[tuple[str | None, str], list[int]] = {}
    for index, job in enumerate(jobs):
        same_id.setdefault((job.cluster, job.job), []).append(index)
    for indices in same_id.values():
        indices.sort(key=lambda index: jobs[index].start_time or 0)
        for before, index in itertools.pairwise(indices):
            if jobs[before].state in _RETRIED or jobs[index].start_time is None:
                jobs[index] = jobs[index]._replace(attempt=jobs[before].attempt + 1)
    return jobs


def _nodes(row: Row, tres: Mapping[str, str]) -> int | None:
    if count := _first_count(row.get("nnodes"), row.get("allocnodes"), tres.get("node")):
        return count
    try:
        text = row.get("nodelist", "+")
        return _first_count(row.get("reqnodes")) if text[-1] == "+" else len(expand_hosts(text))
    except ValueError:
        return None


def _cpus(row: Row, tres: Mapping[str, str], asked: Mapping[str, str]) -> int | None:
    given = row.get("alloccpus"), row.get("ncpus"), tres.get("cpu")
    return _first_count(*given, row.get("reqcpus"), asked.get("cpu"))


def _older_gpus(row: Row) -> int | None:
    """`AllocGRES`, such as `gpu:a100:2`, was dropped in Slurm 20.11."""
    text = row.get("allocgres", "")
    items = [item.split(":") for item in text.split(",") if item.startswith("gpu:")]
    return sum(parse_count(item[-1]) or 0 for item in items) or None


@remembered
def _first_count(*texts: str | None) -> int | None:
    for text in texts:
        if (count := parse_amount(text)) and count < _MAX_COUNT:
            return count
    return None


@remembered
def _duration(text: str | None) -> float | None:
    seconds = parse_slurm_time(text) if text else None
    return seconds if seconds is not None and seconds < _MAX_DURATION_S * 1e6 else None


def _elapsed_s(row: Row, start_time: float | None, end_time: float | None) -> float | None:
    span_s = end_time - start_time if start_time and end_time else None
    for seconds in (_duration(row.get("elapsed")), parse_count(row.get("elapsedraw")), span_s):
        if seconds is not None and 0 <= seconds < _MAX_DURATION_S:
            return float(seconds)
    return None


def _cpu_s(row: Row) -> float:
    if total_s := _duration(row.get("totalcpu")):
        return total_s
    user_s, system_s = _duration(row.get("usercpu")), _duration(row.get("systemcpu"))
    return user_s + system_s if user_s is not None and system_s is not None else 0.0


def _sum_of_known(sizes: list[int | None]) -> int | None:
    known = [size for size in sizes if size is not None]
    return min(sum(known), MAX_BYTES) if known else None
