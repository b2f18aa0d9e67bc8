"""A job as Slurm knows it, and its allocation as a task's environment describes it."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from slurm_profile.slurm import states
from slurm_profile.slurm.gres import gpu_ids, read_grant
from slurm_profile.slurm.hostlist import expand_counts, expand_hosts
from slurm_profile.slurm.task import step_name
from slurm_profile.text.units import parse_count, parse_slurm_memory

_T = TypeVar("_T")
_MOST_CHARACTERS = 100_000


class Request(NamedTuple):
    """What a job was given. Times are Unix times, and None is unknown."""

    partition: str | None = None
    account: str | None = None
    nodes: int | None = None
    node_list: str | None = None
    cpus: int | None = None
    gpus: int | None = None
    tasks: int | None = None
    cpus_per_task: int | None = None
    mem_bytes: int | None = None
    node_cpus: int | None = None
    node_mem_bytes: int | None = None
    node_gpus: int | None = None
    time_limit_s: float | None = None
    submit_time: float | None = None
    eligible_time: float | None = None
    start_time: float | None = None
    billing: int | None = None
    # How many of `cpus` make a core, and how many of those the job asked to use.
    threads_per_core: int | None = None
    used_threads: int | None = None
    max_mem_per_cpu_bytes: int | None = None
    whole_nodes: int | None = None
    # The options by which the job asked, where there is more than one way: `gres=gpu:2 exclusive`.
    form: str | None = None
    # What links the job to others. The `comment` is kept only if it names a Snakemake rule.
    dependency: str | None = None
    job_name: str | None = None
    comment: str | None = None
    workdir: str | None = None
    # The Unix session from which the job was submitted, and that of its own script.
    submit_session: int | None = None
    script_session: int | None = None
    # The files in which Slurm keeps a batch job's standard output, and its errors if apart.
    output: str | None = None
    errors: str | None = None
    # The energy that Slurm measured on the job's nodes, with any other jobs there. It is known only
    # after the end.
    energy_j: float | None = None
    qos: str | None = None
    reservation: str | None = None
    # The most that its partition gives: time, and CPUs and memory on a node like the job's.
    max_time_s: float | None = None
    max_node_cpus: int | None = None
    max_node_mem_bytes: int | None = None
    # What only its script tells. `--signal` is sent this long before the time limit.
    warning_s: int | None = None
    # The options by which its sruns size their own steps: `cpus-per-task mem=200M`.
    srun_form: str | None = None
    # The first line that runs a program without profjob.
    unwrapped_line: int | None = None
    # 1 if its array has fewer tasks than the script's own `--array`.
    is_array_part: int | None = None
    # 1 if Slurm limits the sum of its processes' resident sizes, as `OverMemoryKill` does.
    kills_by_rss: int | None = None
    # For a job with one GPU, the kinds that its request could have: `partition:type:model ...`.
    gpu_offers: str | None = None

    @property
    def spare_threads(self) -> int:
        """How many CPUs the job holds for each that it may use: 2 with `--hint=nomultithread`."""
        return max((self.threads_per_core or 1) // (self.used_threads or 1 << 8), 1)

    @property
    def queue_wait_s(self) -> float | None:
        """The wait since the job could have started, so a hold or a dependency does not count."""
        ready = self.eligible_time or self.submit_time
        return max(self.start_time - ready, 0) if ready and self.start_time else None

    def updated(self, newer: "Request") -> "Request":
        """This request, with whatever `newer` knows laid over it."""
        return self._replace(**{k: v for k, v in newer._asdict().items() if v is not None})


class Allocation(NamedTuple):
    cluster: str
    job_id: str
    job: str
    attempt: int
    job_name: str | None
    step: str
    step_nodes: int
    step_tasks: int
    node: str | None
    node_step_cpus: int | None
    request: Request


def read_allocation(environment: Mapping[str, str]) -> Allocation:
    """Describe the job in `environment`, which must have SLURM_JOB_ID."""
    node = environment.get("SLURMD_NODENAME")
    env, het_job = _own_component(dict(environment), node)
    job = het_job or env["SLURM_JOB_ID"]
    if "SLURM_ARRAY_JOB_ID" in env and "SLURM_ARRAY_TASK_ID" in env:
        job = f"{env['SLURM_ARRAY_JOB_ID']}_{env['SLURM_ARRAY_TASK_ID']}"
    return Allocation(
        cluster=env.get("SLURM_CLUSTER_NAME") or "cluster",
        job_id=env["SLURM_JOB_ID"],
        job=job,
        attempt=parse_count(env.get("SLURM_RESTART_COUNT")) or 0,
        job_name=env.get("SLURM_JOB_NAME"),
        step=step_name(env),
        step_nodes=parse_count(env.get("SLURM_STEP_NUM_NODES")) or 1,
        step_tasks=parse_count(env.get("SLURM_STEP_NUM_TASKS")) or 1,
        node=node,
        node_step_cpus=parse_count(env.get("SLURM_CPUS_ON_NODE")),
        request=_read_request(env, node),
    )


def _read_request(env: dict[str, str], node: str | None) -> Request:
    def count(*names: str) -> int | None:
        return next(filter(None, (parse_count(env.get(name)) for name in names)), None)

    hosts = _tolerantly(expand_hosts, env.get("SLURM_JOB_NODELIST"))
    cpus_by_node = _tolerantly(expand_counts, env.get("SLURM_JOB_CPUS_PER_NODE"))
    nodes = len(hosts) or count("SLURM_JOB_NUM_NODES") or len(cpus_by_node) or 1
    node_cpus = dict(zip(hosts, cpus_by_node, strict=False)).get(node or "")
    node_cpus = node_cpus or count("SLURM_CPUS_ON_NODE", "SLURM_CPUS_PER_TASK")
    cpus = sum(cpus_by_node) or (node_cpus if nodes == 1 else None)
    # `--mem=0` means all of a node, which only the controller can put a figure on.
    node_mem_bytes = parse_slurm_memory(env.get("SLURM_MEM_PER_NODE", "")) or None
    mem_bytes = node_mem_bytes and node_mem_bytes * nodes
    if not mem_bytes and (per_cpu := parse_slurm_memory(env.get("SLURM_MEM_PER_CPU", ""))):
        mem_bytes = cpus and cpus * per_cpu
        node_mem_bytes = node_cpus and node_cpus * per_cpu
    # Slurm sets these two since 23.02.
    start = count("SLURM_JOB_START_TIME")
    end = count("SLURM_JOB_END_TIME")
    node_gpus = read_grant(env).on_node
    return Request(
        partition=env.get("SLURM_JOB_PARTITION"),
        account=env.get("SLURM_JOB_ACCOUNT"),
        nodes=nodes,
        node_list=env.get("SLURM_JOB_NODELIST"),
        cpus=cpus,
        gpus=max(node_gpus, len(gpu_ids(env, "SLURM_JOB_GPUS"))) if nodes == 1 else None,
        tasks=count("SLURM_NTASKS"),
        cpus_per_task=count("SLURM_CPUS_PER_TASK"),
        mem_bytes=mem_bytes,
        node_cpus=node_cpus,
        node_mem_bytes=node_mem_bytes,
        node_gpus=node_gpus,
        # Slurm ends a job that has no limit a year after its start.
        time_limit_s=end - start if start and end and 0 < end - start < 364 * 86400 else None,
        start_time=start,
        dependency=env.get("SLURM_JOB_DEPENDENCY", "")[:_MOST_CHARACTERS] or None,
        qos=env.get("SLURM_JOB_QOS") or None,
        reservation=env.get("SLURM_JOB_RESERVATION") or None,
    )


def _own_component(env: dict[str, str], node: str | None) -> tuple[dict[str, str], str | None]:
    """The environment and label of the part of a heterogeneous job that runs on `node`.

    Every task is told the first part's id, so the part is found by its node.
    """
    parts = []
    for offset in range(min(parse_count(env.get("SLURM_HET_SIZE")) or 0, 128)):
        suffixes = (f"_HET_GROUP_{offset}", f"_PACK_GROUP_{offset}")
        parts.append({k.removesuffix(s): env[k] for s in suffixes for k in env if k.endswith(s)})
    ours = [p for p in parts if node in _tolerantly(expand_hosts, p.get("SLURM_JOB_NODELIST"))]
    if not ours or "SLURM_JOB_ID" not in parts[0]:
        return env, None
    part = next((p for p in ours if p.get("SLURM_JOB_ID") == env["SLURM_JOB_ID"]), ours[0])
    return env | part, f"{parts[0]['SLURM_JOB_ID']}+{parts.index(part)}"


def _tolerantly(expand: Callable[[str], list[_T]], text: str | None) -> list[_T]:
    try:
        return expand(text or "")
    except ValueError:
        return []


class SlurmJob(NamedTuple):
    """One attempt at a job, as Slurm knows it."""

    job_id: str
    job: str
    state: str
    exit_code: int | None
    attempt: int | None
    end_time: float | None
    request: Request
    user: str | None = None
    name: str | None = None
    # squeue's cells of `queries.FORM_FIELDS`, with a bar between them.
    asked: str | None = None

    @property
    def known_exit_code(self) -> int | None:
        return states.known_exit_code(self.state, self.exit_code)
