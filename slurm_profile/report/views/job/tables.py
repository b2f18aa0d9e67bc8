"""The job page's tables of steps, nodes and processes."""

from slurm_profile.analysis.evidence.outliers import cpu_outliers, memory_outliers
from slurm_profile.model.job import Job, NodeUse, StepLine
from slurm_profile.model.recording import CommandUse
from slurm_profile.report.views.job import gpu_facts
from slurm_profile.report.views.job.facts import show_io
from slurm_profile.report.views.parts import Columns, Table, named, table_of
from slurm_profile.text.units import (
    UNKNOWN,
    show_bytes,
    show_count,
    show_duration,
    show_number,
    show_percent,
)
from slurm_profile.text.words import shortened

_MOST_ROWS = 100
_MOST_NODES = 1024
_MOST_PROCESSES = 10
_MOST_OUTLIERS = 8


def step_table(job: Job) -> Table:
    lines = job.step_lines
    longest = {id(line) for line in sorted(lines, key=lambda line: -line.elapsed_s)[:_MOST_ROWS]}
    columns: Columns[StepLine] = {
        "Step": lambda line: f"{line.step} (within another)" if line.nested else line.step,
        "Command": lambda line: shortened(line.command or "", 160),
        "Tasks": lambda line: show_count(line.tasks),
        "Time": lambda line: show_duration(line.elapsed_s),
        "CPU time": lambda line: show_duration(line.cpu_s),
        "Peak memory": lambda line: show_bytes(line.mem_bytes),
        "State": (lambda line: line.state or UNKNOWN) if any(x.state for x in lines) else None,
    }
    remark = ""
    if len(lines) > _MOST_ROWS:
        remark = f"The longest {_MOST_ROWS} of {len(lines):,} steps."
    return table_of("Steps", [line for line in lines if id(line) in longest], columns, remark)


def node_table(job: Job) -> tuple[Table, list[str]]:
    """The table of nodes with outliers first, and a sentence for each way in which they differ."""
    said, odd = [], set()
    for what, found, show in (
        ("CPU use", cpu_outliers(job), show_percent),
        ("Peak memory", memory_outliers(job), show_bytes),
    ):
        if found:
            odd |= {each.node for each in found}
            cases = ", ".join(f"{show(o.value)} on {o.node}" for o in found[:_MOST_OUTLIERS])
            more = len(found) - _MOST_OUTLIERS
            if more > 0:
                cases += f", and unusual on {more:,} more"
            said.append(f"{what} was {show(found[0].typical)} on a typical node, but {cases}.")
    columns: Columns[NodeUse] = {
        "Node": lambda n: named("node", n.name, f"{n.name} (outlier)" if n.name in odd else n.name),
        "CPUs": lambda node: show_count(node.cpus),
        "Busy cores": lambda node: show_number(node.busy_cores and round(node.busy_cores, 2)),
        "Peak memory": lambda node: show_bytes(node.usage.mem_bytes),
        "Read": lambda node: show_io(job, node.usage.read_bytes),
        "Written": lambda node: show_io(job, node.usage.written_bytes),
    }
    nodes = sorted(job.node_uses, key=lambda node: node.name not in odd)
    remark = ""
    if len(nodes) > _MOST_NODES:
        remark = f"{_MOST_NODES:,} of {len(nodes):,} nodes. "
        remark += f"`profjob export {job.label}` has them all."
    return table_of("Nodes", nodes[:_MOST_NODES], columns, remark), said


def process_table(job: Job) -> Table:
    shown, cpu_s = job.commands[:_MOST_PROCESSES], job.usage.cpu_s or 0
    columns: Columns[CommandUse] = {
        "Name": lambda use: use.name,
        "CPU time": lambda use: show_duration(use.cpu_s),
        "Processes seen": lambda use: show_count(use.processes),
        "Most threads": lambda use: show_count(use.threads),
        "Largest process": lambda use: show_bytes(use.mem_bytes),
    }
    rest_s = cpu_s - sum(use.cpu_s for use in shown)
    remark = ""
    if rest_s > 0.05 * cpu_s + 0.1:
        remark = f"Another {show_duration(rest_s)} of CPU time went to other processes, "
        remark += "or to some that ended between samples."
    return table_of("Busiest processes", shown, columns, remark)


def gpu_table(job: Job) -> Table:
    """The table of GPUs, the least busy first."""
    gpus = sorted(job.gpu_uses, key=lambda gpu: gpu.use.own_utilization or 0)
    remark = ""
    if len(gpus) > _MOST_ROWS:
        remark = f"The {_MOST_ROWS} least busy of {len(gpus):,} GPUs. "
        remark += f"`profjob show {job.label} --json` has every figure of them all."
    rows = [gpu_facts.gpu_row(gpu) for gpu in gpus[:_MOST_ROWS]]
    return Table("GPUs", list(gpu_facts.HEADINGS), rows, remark)
