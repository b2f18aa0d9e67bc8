"""Merge the recordings of one attempt at a job."""

import itertools

from slurm_profile.jobs import combine
from slurm_profile.jobs.combine import grouped
from slurm_profile.jobs.model import Job, NodeUse, Step
from slurm_profile.jobs.state import job_state, recording_state, step_state
from slurm_profile.slurm import states
from slurm_profile.slurm.environment import Request
from slurm_profile.slurm.queries import SlurmJob
from slurm_profile.store.format import SCOPE_STEP, Recording
from slurm_profile.text import counted, listed

WRAP_THE_TASKS = "To record them, put profjob after srun: `srun profjob -- COMMAND`."
# Up to this much of an allocation may go on starting up, and not count as unrecorded work.
UNRECORDED_S, UNRECORDED_SHARE = 60, 0.25


def merge(recordings: list[Recording], slurm: SlurmJob | None, now: float) -> Job:
    """`slurm` is Slurm's own record of the same attempt, if there is one."""
    recordings = sorted(recordings, key=lambda r: r.header.start_time)
    counted_once = combine.outermost(recordings) or recordings
    request = _request(recordings, slurm)
    steps = _steps(recordings, counted_once, slurm, now)
    own_steps = [step for step in steps if not step.nested]
    state, exit_code = job_state(own_steps, slurm)
    by_node = grouped(counted_once, lambda r: r.header.node)
    nodes = [_node(name, by_node[name], request) for name in sorted(by_node, key=natural_order)]
    usage = combine.total_usage([node.usage for node in nodes])
    elapsed_s = combine.covered_s(counted_once)
    own_states = {recording_state(r, slurm, now) for r in counted_once}
    unmeasured = _unmeasured(counted_once, steps, request)
    # Unfinished nodes were last heard from at different times.
    if own_states & {states.RUNNING, states.CUT_SHORT} or any(map(_left_early, counted_once)):
        offered_s = sum(node.elapsed_s * (node.cpus or 0) for node in nodes)
    else:
        offered_s = elapsed_s * (request.cpus or 0)
    known = offered_s and not unmeasured
    first = recordings[0].header
    main = max(own_steps, key=lambda step: step.usage.cpu_s or 0)
    end_time = max(r.end_time for r in recordings)
    if slurm and slurm.state in states.FINAL and slurm.end_time:
        end_time = slurm.end_time
    job = Job(
        job=first.job,
        job_id=first.job_id,
        cluster=first.cluster,
        attempt=first.attempt,
        name=main.name,
        user=first.user,
        command=main.command,
        parameters={k: v for step in [*own_steps, main] for k, v in step.parameters.items()},
        state=state,
        exit_code=exit_code,
        cut_short=states.CUT_SHORT in own_states,
        start_time=first.start_time,
        elapsed_s=elapsed_s,
        allocated_s=max(end_time - (request.start_time or first.start_time), elapsed_s),
        request=request,
        usage=usage,
        cpu_efficiency=usage.cpu_s / offered_s if known and usage.cpu_s is not None else None,
        node_uses=nodes,
        steps=steps,
        commands=combine.busiest_commands(counted_once),
        unmeasured=unmeasured,
        notes=[],
        recordings=counted_once,
    )
    return job._replace(notes=_notes(job, slurm))


def mostly_unrecorded(job: Job) -> bool:
    """Whether the job held its allocation for long outside the recorded commands."""
    return job.allocated_s - job.elapsed_s > max(UNRECORDED_S, UNRECORDED_SHARE * job.allocated_s)


def step_as_job(recordings: list[Recording], now: float) -> Job:
    """One step on its own, held against the nodes and CPUs that it had and not the whole job's."""
    job = merge(recordings, None, now)
    cpus = [max(r.header.cpus or 0 for r in rs) for rs in grouped(recordings, _node_name).values()]
    if len(cpus) < recordings[0].header.step_nodes and len(cpus) < job.nodes:
        return job
    if len(cpus) == job.nodes and sum(cpus) >= (job.cpus or 0):
        return job
    own = Request(nodes=len(cpus), cpus=sum(cpus) or None)
    resized = [
        r._replace(request=r.request.updated(own)._replace(mem_bytes=None, node_cpus=r.header.cpus))
        for r in recordings
    ]
    return merge(resized, None, now)


def runs_of(job: Job, now: float, name: str | None = None) -> list[Job]:
    """The job, or each of its steps if it repeats a command or labels its steps differently.

    With a `name`, steps of other names are left out.
    """
    # A wrapper around the whole script only frames the steps inside it.
    steps = [s for s in job.steps if not any(_frames(s, other) for other in job.steps)]
    chosen = [step for step in steps if step.name == name] or steps
    labels = {frozenset(step.parameters.items()) for step in chosen}
    in_turn = all(a.end_time <= b.start_time for a, b in itertools.pairwise(chosen))
    repeated = in_turn and len({step.command for step in chosen}) == 1
    if len(chosen) > 1 and (repeated or len(labels) > 1):
        return [
            step_as_job(step.recordings, now)._replace(job=f"{job.job} #{index}")
            for index, step in enumerate(chosen, 1)
        ]
    # As in `salloc`, where the job goes on after its runs have ended.
    ended_inside = job.running and all(step.state != states.RUNNING for step in job.steps)
    if len(chosen) < len(steps) or ended_inside:
        return [merge([r for step in chosen for r in step.recordings], None, now)]
    return [job]


def natural_order(text: str) -> list[tuple[int, str]]:
    """Sorts `node9` before `node10`."""
    pieces = ("".join(piece) for _, piece in itertools.groupby(text, str.isdecimal))
    return [(int(piece[:18]), "") if piece.isdecimal() else (-1, piece) for piece in pieces]


def _frames(outer: Step, inner: Step) -> bool:
    return (inner.nested or any(r.status.sruns for r in outer.recordings)) and (
        outer.start_time < inner.start_time and inner.end_time <= outer.end_time
    )


def _node_name(recording: Recording) -> str:
    return recording.header.node


def _request(recordings: list[Recording], slurm: SlurmJob | None) -> Request:
    # What the controller said (it alone knows the submit time) outranks the environment, and the
    # batch script's environment outranks a step's, which may have only a part of the job.
    request = Request()
    for recording in sorted(
        recordings, key=lambda r: (r.request.submit_time is not None, r.header.step == "batch")
    ):
        request = request.updated(recording.request)
    request = request.updated(slurm.request) if slurm else request
    return request._replace(node_cpus=None, node_mem_bytes=None)


def _node(name: str, recordings: list[Recording], request: Request) -> NodeUse:
    cpus = max(r.request.node_cpus or 0 for r in recordings) or None
    limit_bytes = max(r.request.node_mem_bytes or 0 for r in recordings) or None
    if request.mem_bytes and (request.nodes == 1 or not limit_bytes):
        share = cpus / request.cpus if cpus and request.cpus else 1 / (request.nodes or 1)
        limit_bytes = round(request.mem_bytes * (1 if request.nodes == 1 else share))
    # A wrapper that only waits for srun needs no core, and is no task.
    working = [r for r in recordings if not r.status.sruns or _busy(r)] or recordings
    needed = combine.peak_together(working, lambda r: combine.cores_needed(r.demand))
    return NodeUse(
        name=name,
        cpus=cpus,
        elapsed_s=combine.covered_s(recordings),
        usage=combine.node_usage(recordings),
        mem_limit_bytes=limit_bytes,
        cores_needed=None if needed is None else round(needed),
        tasks=round(combine.peak_together(working, lambda r: r.header.tasks) or 1),
        machine=recordings[0].named("machine"),
    )


def _left_early(recording: Recording) -> bool:
    """A recorder whose own task fails does not wait for the others."""
    status = recording.status
    return status.state == states.FAILED and status.tasks_unseen > 0


def _busy(recording: Recording) -> bool:
    return (recording.totals.cpu_s or 0) > recording.status.elapsed_s / 4


def _steps(
    recordings: list[Recording], counted_once: list[Recording], slurm: SlurmJob | None, now: float
) -> list[Step]:
    paths = {recording.path for recording in counted_once}
    steps = []
    for members in grouped(recordings, lambda r: (r.path in paths, _step_key(r))).values():
        first = members[0]
        by_node = grouped(members, _node_name)
        state, exit_code = step_state(members, slurm, now)
        steps.append(
            Step(
                step=first.header.step,
                name=first.header.name,
                command=first.header.command,
                parameters=first.named("parameter"),
                state=state,
                exit_code=exit_code,
                start_time=first.header.start_time,
                elapsed_s=combine.covered_s(members),
                nodes=len(by_node),
                tasks=first.header.step_tasks,
                usage=combine.total_usage([combine.node_usage(rs) for rs in by_node.values()]),
                nested=first.path not in paths,
                recordings=members,
            )
        )
    return steps


def _step_key(recording: Recording) -> tuple[str, str]:
    """Commands wrapped one by one in a script share Slurm's step, but are steps of their own."""
    header = recording.header
    if header.scope == SCOPE_STEP:
        return header.step, ""
    return header.step, header.command if header.step_tasks > 1 else recording.path


def _unmeasured(recordings: list[Recording], steps: list[Step], request: Request) -> str | None:
    if all(r.header.command.partition(" ")[0].rpartition("/")[2] == "sbatch" for r in recordings):
        return "sbatch only submits a job. To record the job, put `profjob --` inside its script."
    for outer in (r for r in recordings if r.status.sruns):
        inner = {
            step.step
            for step in steps
            if step.step != outer.header.step
            and outer.header.start_time - UNRECORDED_S <= step.start_time <= outer.end_time
        }
        if len(inner) < outer.status.sruns:
            return f"The tasks that srun started are not in this recording. {WRAP_THE_TASKS}"
    nodes = len({r.header.node for r in recordings})
    if request.nodes and nodes < request.nodes:
        text = f"The recordings cover only {nodes:,} of the job's {request.nodes:,} nodes."
        wrapped_all = any(r.header.step_nodes == request.nodes for r in recordings)
        return text if wrapped_all else f"{text} Use `srun profjob -- COMMAND` to record them all."
    for step in steps:
        tasks = sum(r.header.tasks for r in step.recordings)
        if tasks < step.tasks and not step.nested and "+" not in step.recordings[0].header.job:
            return (
                f"The recordings cover only {tasks:,} of step {step.step}'s {step.tasks:,} tasks."
            )
    return None


def _notes(job: Job, slurm: SlurmJob | None) -> list[str]:
    notes = [job.unmeasured] if job.unmeasured else []
    if job.cut_short:
        notes.append("The recording was cut short: its figures stop at the last saved sample.")
    if early := [r.header.node for r in job.recordings if _left_early(r)]:
        notes.append(
            f"On {listed(early)}, tasks that outlived the failure were recorded until then."
        )
    if mostly_unrecorded(job):
        notes.append(
            "Much of the job ran outside profjob, so the figures cover only the wrapped commands."
        )
    if job.state == states.COMPLETED:
        if failed := sum(bool(step.exit_code) for step in job.steps):
            notes.append(f"The job went on after {counted(failed, 'failed step')}.")
        unseen = sum(r.status.tasks_unseen for r in job.recordings)
        if unseen and not (slurm and slurm.state in states.FINAL):
            notes.append(f"How {counted(unseen, 'other task')} ended is known only to Slurm.")
    elif slurm and slurm.state == states.COMPLETED:
        notes.append("Slurm lists this job as COMPLETED, because its script hid the failure.")
    return notes
