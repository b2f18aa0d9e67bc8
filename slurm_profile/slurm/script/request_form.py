"""Complete a job's request with how it was written, and with the rules of its node."""

import math
import re
from collections.abc import Mapping

from slurm_profile.slurm.calls.queries import FORM_FIELDS
from slurm_profile.slurm.config.node_types import NodeType, node_type
from slurm_profile.slurm.environment import Request, SlurmJob
from slurm_profile.text.units import parse_count, parse_slurm_memory, slurm_memory

# A site may keep some of a node's CPUs for its system.
_WHOLE_SHARE = 0.9


def completed_request(own: Request, job: SlurmJob, node: str, env: Mapping[str, str]) -> Request:
    """Combine `own`, the request in the job's environment `env`, with the controller's `job`."""
    request = own.updated(job.request)
    if job.asked is None:
        return request
    asked = dict(zip(FORM_FIELDS, job.asked.split("|"), strict=False))
    rules = node_type(request.partition, node)
    used = parse_count(asked.get("Threads"))
    # The environment counts only the threads that may be used.
    inferred = (request.cpus or 0) // own.cpus if used == 1 and own.cpus else None
    request = request._replace(
        threads_per_core=rules.threads_per_core or inferred or None,
        used_threads=used or None,
        max_mem_per_cpu_bytes=rules.max_mem_per_cpu_bytes,
        whole_nodes=int(rules.whole_nodes) if rules.cluster else None,
        max_time_s=rules.max_time_s,
        max_node_cpus=rules.cpus,
        max_node_mem_bytes=rules.max_mem_bytes,
        kills_by_rss=1 if rules.kills_by_rss else None,
    )
    # The controller counts GPUs only where the site accounts for them.
    if request.nodes == 1 and (request.gpus or request.node_gpus) == 1:
        from slurm_profile.slurm.config.gpu_offers import offers_for  # Other jobs are spared this.

        request = request._replace(gpu_offers=offers_for(request))
    form = _tasks(asked, env) | _gpus(asked, env) | _memory(asked, env, request, rules)
    if _is_exclusive(asked, env, request, rules, "cpus-per-gpu" in form):
        form["exclusive"] = ""
    if "cpus-per-gpu" not in form and _has_least_cpus(asked, request):
        form["mincpus"] = asked["MinCpus"]
    words = (f"{name}={value}" if value else name for name, value in form.items())
    return request._replace(form=" ".join(words))


def _tasks(asked: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    counts = {
        "ntasks-per-node": asked.get("NTPerNode"),
        "ntasks-per-gpu": env.get("SLURM_NTASKS_PER_GPU"),
        "cpus-per-gpu": _gpu_part(asked.get("cpus-per-tres", "")),
    }
    return {name: text for name, text in counts.items() if text and parse_count(text)}


def _gpus(asked: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    names = {"job": "gpus", "node": "gpus-per-node", "task": "gpus-per-task"}
    names["socket"] = "gpus-per-socket"
    parts = {name: _gpu_part(asked.get(f"tres-per-{scope}", "")) for scope, name in names.items()}
    form = {name: part for name, part in parts.items() if part}
    # The controller stores `--gres` and `--gpus-per-node` alike. Only the latter sets a variable.
    if "gpus-per-node" in form and "SLURM_GPUS_PER_NODE" not in env:
        del form["gpus-per-node"]
        form["gres"] = re.sub(r"gres[:/]|\s", "", asked["tres-per-node"]).replace("=", ":")
    return form


def _gpu_part(tres: str) -> str | None:
    """The GPUs in a TRES text: `a100:2` in `gres/gpu:a100:2` or in `cpu=4,gres/gpu:a100=2`."""
    found = re.search(r"(?:^|,)(?:gres[:/])?gpu(?:[:=]([^,\s]+))?(?:,|$)", tres)
    if found is None:
        return None
    part = (found[1] or "1").replace("=", ":")
    return part if part.rpartition(":")[2].isdecimal() else f"{part}:1"


def _memory(
    asked: Mapping[str, str], env: Mapping[str, str], request: Request, rules: NodeType
) -> dict[str, str]:
    """The option by which the job asked for memory. Empty if it may have had the site's default."""
    if per_gpu := parse_slurm_memory(_gpu_part(asked.get("mem-per-tres", "")) or ""):
        return {"mem-per-gpu": slurm_memory(per_gpu)}
    size = parse_slurm_memory(asked.get("MinMemory", "")) or 0
    nodes = request.nodes or 1
    if size and ("SLURM_MEM_PER_CPU" in env or 1.5 * size * nodes < (request.mem_bytes or 0)):
        # Tasks may be laid out otherwise next time, so several nodes keep memory by the CPU.
        default = size == rules.default_mem_per_cpu_bytes and nodes == 1
        return {} if default else {"mem-per-cpu": slurm_memory(size)}
    plain = "SLURM_MEM_PER_NODE" in env or (request.cpus or 0) > nodes * request.spare_threads
    return {"mem": slurm_memory(size) if size else "0"} if plain else {}


def _has_least_cpus(asked: Mapping[str, str], request: Request) -> bool:
    """Whether the job gave `--mincpus`: more CPUs on a node than its tasks and memory need."""
    nodes = request.nodes or 1
    threads = request.threads_per_core or 1
    by_tasks = math.ceil((request.tasks or 1) / nodes) * (request.cpus_per_task or 1)
    by_memory = (request.mem_bytes or 0) / nodes / (request.max_mem_per_cpu_bytes or math.inf)
    least = parse_count(asked.get("MinCpus")) or 0
    return least > math.ceil(max(by_tasks * request.spare_threads, by_memory) / threads) * threads


def _is_exclusive(
    asked: Mapping[str, str],
    env: Mapping[str, str],
    request: Request,
    rules: NodeType,
    by_gpu: bool,
) -> bool:
    """Whether the job gave `--exclusive`.

    Until Slurm 26.05, `OverSubscribe=NO` says so. Since then, only a batch script is told.
    """
    if rules.whole_nodes or asked.get("OverSubscribe") != "NO":
        return False
    if "SLURM_JOB_EXCLUSIVE" in env:
        return env["SLURM_JOB_EXCLUSIVE"] in ("NODE", "TOPO")
    nodes = request.nodes or 1
    threads = request.threads_per_core or 1
    held = (request.cpus or 0) / nodes
    each = (request.cpus_per_task or 1) * request.spare_threads
    wanted = math.ceil(math.ceil((request.tasks or 1) / nodes) * each / threads) * threads
    if rules.cpus and held < _WHOLE_SHARE * rules.cpus:
        return False
    is_recent = "SLURM_JOB_SLUID" in env
    return not is_recent or (held > wanted and not by_gpu)
