"""A workflow in words, tables and bars."""

from collections.abc import Sequence

from slurm_profile.analysis.cost import Cost
from slurm_profile.analysis.findings import INFO, MINOR, Finding
from slurm_profile.analysis.workflow.links import Node
from slurm_profile.analysis.workflow.path import BETWEEN, QUEUE, UNSPLIT, Leg
from slurm_profile.analysis.workflow.review import Workflow
from slurm_profile.analysis.workflow.stages import GOOD_STATES, Stage
from slurm_profile.model.arithmetic import overlapping
from slurm_profile.model.command_run import COMPUTE, COPY, IDLE
from slurm_profile.report.views.parts import (
    BAD,
    GOOD,
    MIXED,
    OPEN,
    Answers,
    Bar,
    Columns,
    Gantt,
    Lane,
    Share,
    Split,
    Table,
    Verdict,
    named,
    table_of,
)
from slurm_profile.slurm import states
from slurm_profile.text.amounts import scale_for
from slurm_profile.text.units import show_bytes, show_duration, show_number, show_percent, show_time
from slurm_profile.text.words import counted, listed

_MOST_LANES = 60
_MOST_ROWS = 40
_MOST_BARS = 150
# Each part's name in a legend and in a sentence, and its colour.
_PARTS = {
    QUEUE: ("queue", "in the queue", 1),
    COMPUTE: ("computing", "computing", 0),
    COPY: ("copying", "copying", 4),
    IDLE: ("idle in a job", "idle in its jobs", 3),
    BETWEEN: ("idle between jobs", "idle between jobs", 2),
    UNSPLIT: ("running, not recorded", "running unrecorded", 5),
}
# The place of each kind of bar among the colours.
_QUEUED = 1
_RUNNING = 5
_CRITICAL = 0
_FAILED = 3
_KEYS = [
    ("in the queue", _QUEUED),
    ("running, on the critical path", _CRITICAL),
    ("running", _RUNNING),
    ("did not complete", _FAILED),
]


def verdict_of(workflow: Workflow, label: str, findings: Sequence[Finding]) -> Verdict:
    elapsed_s = workflow.elapsed_s
    count = len(workflow.nodes)
    about = [f"Workflow of job {label}", (workflow.engine or "").capitalize()]
    about += [counted(len(workflow.stages), "stage"), f"submitted {show_time(workflow.submitted)}"]
    said = (
        f"Its critical path of {counted(len(workflow.legs), 'job')} ran for "
        f"{show_duration(workflow.running_s)}, and waited {show_duration(workflow.queued_s)} in "
        "the queue."
    )
    if workflow.cost is not None:
        said += f" It cost {Cost(workflow.cost, workflow.cost_unit)}."
    paragraphs = [said]
    if count == 1 and not workflow.unstarted:
        paragraphs.append(
            "No other job is linked to this one: by `--dependency`, by submitting it, or as a job "
            "of Snakemake or Nextflow."
        )
    return Verdict(
        f"{counted(count, 'job')} took {show_duration(elapsed_s)}, from submission to the end.",
        " · ".join(filter(None, about)),
        paragraphs,
        workflow.notes,
        findings,
        split=_split(workflow),
    )


def answers_of(workflow: Workflow, verdict: Verdict, config: list[str]) -> Answers:
    """The first screen of a workflow's page. `config` has the requests in its engine's form."""
    count = len(workflow.nodes)
    failed = sum(node.row.state not in GOOD_STATES for node in workflow.nodes)
    running = sum(node.row.state in states.ACTIVE for node in workflow.nodes)
    tone = GOOD
    outcome = f"Yes. {'Its one job' if count == 1 else 'All of its jobs'} completed."
    if failed:
        tone = BAD
        outcome = f"No: {failed:,} of {counted(count, 'job')} did not complete."
    elif running:
        tone = OPEN
        outcome = f"{running:,} of {counted(count, 'job')} still running."
    elif any(finding.loudness not in (MINOR, INFO) for finding in verdict.findings):
        tone = MIXED
        outcome = outcome.replace("Yes", "Partly")
    requests = [f"{s.name}: {' '.join(s.options)}" for s in workflow.stages if s.options]
    lines = config or requests[:_MOST_ROWS]
    change = verdict.findings[0].fix if verdict.findings else "Nothing was found."
    remark = "These are the requests for the next run." if lines else ""
    splits = [verdict.split] if verdict.split else []
    return Answers(
        tone, outcome, verdict.paragraphs, splits, [], change, lines, remark, can_paste=bool(config)
    )


def stage_table(workflow: Workflow) -> Table:
    def peak(stage: Stage) -> str:
        return show_bytes(max(node.row.mem_peak_bytes or 0 for node in stage.nodes) or None)

    scale = scale_for(max(stage.cost or 0 for stage in workflow.stages), workflow.cost_unit)
    columns: Columns[Stage] = {
        "Stage": lambda stage: stage.name,
        "Jobs": lambda stage: f"{len(stage.nodes):,}",
        "Usual time": lambda stage: show_duration(round(stage.typical_s, 1)),
        "Longest": lambda stage: show_duration(round(max(n.held_s for n in stage.nodes), 1)),
        "Busy cores": lambda s: (
            f"{show_number(s.busy_cores and round(s.busy_cores, 1))} of {s.cores:,}"
        ),
        "Peak memory": peak,
        scale.heading: lambda stage: scale.cell(stage.cost),
        "Next request": lambda stage: " ".join(stage.options),
    }
    stages = workflow.stages
    longest = {id(s) for s in sorted(stages, key=lambda stage: -stage.elapsed_s)[:_MOST_ROWS]}
    remark = "Each request is enough for the stage's job that needed the most."
    if len(stages) > _MOST_ROWS:
        remark += f" These are the longest {_MOST_ROWS} of {len(stages):,}."
    return table_of("Stages", [s for s in stages if id(s) in longest], columns, remark)


def path_table(workflow: Workflow) -> Table:
    names = _stage_names(workflow)
    legs = workflow.legs
    columns: Columns[Leg] = {
        "Job": lambda leg: named("job", leg.node.row.label),
        "Stage": lambda leg: _title(leg.node, names),
        "Before it was ready": lambda leg: show_duration(round(leg.between_s, 1)),
        "In the queue": lambda leg: show_duration(round(leg.queued_s, 1)),
        "Running": lambda leg: show_duration(round(leg.running_s, 1)),
    }
    longest = set(sorted(legs, key=lambda leg: -sum(leg[1:]))[:_MOST_ROWS])
    remark = "Each of these jobs waited for the one above. Only they set when the workflow ends."
    if workflow.engine:
        remark += " Which job waited for which is told from their times and tags."
    if len(legs) > _MOST_ROWS:
        remark += f" These are the longest {_MOST_ROWS} of {len(legs):,}."
    return table_of("The critical path", [leg for leg in legs if leg in longest], columns, remark)


def gantt_of(workflow: Workflow) -> Gantt:
    """A Gantt chart with a lane for each job.

    With too many jobs, it has a lane for each stage and one for the critical path.
    """
    critical = {leg.node.row.label for leg in workflow.legs}
    names = _stage_names(workflow)
    start = workflow.submitted
    span_s = workflow.elapsed_s or 1
    least_gap_s = span_s / _MOST_BARS / 4

    def lane(label: str, nodes: list[Node], is_marked: bool) -> Lane:
        spans = {
            _QUEUED: [(n.ready, n.begun) for n in nodes if n.begun > n.ready],
            _CRITICAL if is_marked else _RUNNING: [(n.begun, n.ended) for n in nodes],
            _FAILED: [(n.begun, n.ended) for n in nodes if n.row.state not in GOOD_STATES],
        }
        meanings = {place: text for text, place in _KEYS}
        bars = []
        for place, each in spans.items():
            for batch in overlapping(each, lambda span: (span[0], span[1] + least_gap_s)):
                first = batch[0][0]
                last = max(end for _, end in batch)
                text = f"{meanings[place]}: {show_duration(last - first)}"
                bars.append(Bar(first - start, last - start, place, text))
        return Lane(label, bars, is_marked)

    if len(workflow.nodes) <= _MOST_LANES:
        lanes = [
            lane(f"{node.row.label} {_title(node, names)}", [node], node.row.label in critical)
            for node in sorted(workflow.nodes, key=lambda node: (node.ready, node.begun))
        ]
    else:
        longest = sorted(workflow.stages, key=lambda stage: -stage.elapsed_s)[:_MOST_LANES]
        longest.sort(key=lambda stage: stage.nodes[0].begun)
        lanes = [lane("The critical path", [leg.node for leg in workflow.legs], True)]
        lanes += [lane(f"{s.name} (×{len(s.nodes):,})", s.nodes, False) for s in longest]
    used = {bar.place for each in lanes for bar in each.bars}
    return Gantt(span_s, lanes, [key for key in _KEYS if key[1] in used])


def _split(workflow: Workflow) -> Split | None:
    whole_s = workflow.elapsed_s
    shares = {k: s / whole_s for k, s in workflow.split_s.items() if s > 0.005 * whole_s > 0}
    words = [
        f"{show_percent(share)} {_PARTS[kind][1]}"
        for kind, share in sorted(shares.items(), key=lambda pair: -pair[1])
    ]
    parts = [Share(_PARTS[kind][0], share, _PARTS[kind][2]) for kind, share in shares.items()]
    return Split(f"Along its critical path, it spent {listed(words, 6)}.", parts) if parts else None


def _stage_names(workflow: Workflow) -> dict[str, str]:
    return {node.row.label: stage.name for stage in workflow.stages for node in stage.nodes}


def _title(node: Node, names: dict[str, str]) -> str:
    return names[node.row.label] + (f" ({node.row.tag[:40]})" if node.row.tag else "")
