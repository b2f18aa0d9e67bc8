"""Merge the recordings of one attempt at a job."""

import math
from collections.abc import Sequence

from slurm_profile.model.arithmetic import grouped, overlapping
from slurm_profile.model.job import RECORDING, Job, NodeUse, Step
from slurm_profile.model.recording import LOCAL_CLUSTER, SCOPE_COMMAND, Recording
from slurm_profile.model.usage import PLAIN_LABELLED
from slurm_profile.query.jobs.merge import combine, coverage
from slurm_profile.query.jobs.merge.gpus import count_gpus, merge_gpus
from slurm_profile.query.jobs.merge.program import main_command
from slurm_profile.query.jobs.merge.state import (
    job_state,
    recording_state,
    state_from_agent,
    step_state,
)
from slurm_profile.query.jobs.merge.steps import ran_side_by_side, slurm_steps
from slurm_profile.query.jobs.merge.work import merge_phases, throughput_of
from slurm_profile.slurm import states
from slurm_profile.slurm.environment import Request, SlurmJob
from slurm_profile.text.units import parse_count
from slurm_profile.text.words import natural_order


def merge(recordings: list[Recording], slurm: SlurmJob | None, now: float) -> Job:
    """The job of one attempt's recordings. `slurm` is Slurm's own record of it, if any."""
    watched, wrapped = _usable(recordings, slurm, now)
    recordings = sorted(watched + wrapped, key=lambda r: r.header.start_time)
    counted_once = combine.outermost(recordings) or recordings
    gpus = merge_gpus(counted_once)
    request = _request(recordings, slurm)
    request = request._replace(gpus=count_gpus(request, recordings, gpus))
    whole = _steps(watched, watched, slurm, now)
    steps = _steps(wrapped, combine.outermost(wrapped) or wrapped, slurm, now) or whole
    own_steps = [step for step in steps if not step.nested]
    state, exit_code = job_state(own_steps, state_from_agent(whole[0], slurm) if whole else slurm)
    by_node = grouped(counted_once, lambda r: r.header.node)
    nodes = _nodes(by_node, request)
    usage = combine.total_usage([node.usage for node in nodes])
    if watched and usage.oom_kills and state in (states.FAILED, states.ENDED):
        state = states.OUT_OF_MEMORY
    if not wrapped:  # The agent's one step is the whole job, and ends as that does.
        steps = [step._replace(state=state, exit_code=exit_code) for step in steps]
    elapsed_s = combine.covered_s(counted_once)
    own_states = {recording_state(r, slurm, now) for r in counted_once}
    unmeasured = coverage.what_is_unmeasured(counted_once, [] if watched else steps, request)
    recorded_s = elapsed_s
    if unseen_s := coverage.unseen_end_s(watched, slurm):
        elapsed_s += unseen_s
        unmeasured = unmeasured or coverage.why_end_is_unseen(unseen_s, elapsed_s)
    # Unfinished nodes were last heard from at different times.
    if own_states & {states.RUNNING, states.CUT_SHORT} or any(
        map(coverage.left_early, counted_once)
    ):
        offered_s = sum(node.elapsed_s * (node.cpus or 0) for node in nodes)
    else:
        offered_s = elapsed_s * (request.cpus or 0)
    known = offered_s and not unmeasured
    first = recordings[0].header
    # A node that ran nothing does not learn that its job is a task of an array.
    label = next((r.header.job for r in recordings if r.header.job != first.job_id), first.job)
    main = max(_as_typed(own_steps), key=lambda step: step.usage.cpu_s or 0)
    end_time = max(r.end_time for r in recordings)
    if slurm and slurm.state in states.FINAL and slurm.end_time:
        end_time = slurm.end_time
    suspended_s = combine.suspended_s(counted_once)
    held_s = end_time - (request.start_time or first.start_time) - suspended_s
    left_tasks = any(map(coverage.left_tasks, counted_once))
    if left_tasks:  # The first task's time is not the step's.
        elapsed_s = max(elapsed_s, end_time - first.start_time - suspended_s)
    peaks = [node.usage.mem_bytes or 0 for node in nodes]
    commands = combine.busiest_commands(counted_once)
    busiest = main_command(counted_once, commands)
    job = Job(
        label=label,
        source=RECORDING,
        started=first.start_time,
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
        recorded_s=recorded_s,
        allocated_s=max(held_s, elapsed_s),
        request=request,
        usage=usage,
        cpu_efficiency=usage.cpu_s / offered_s if known and usage.cpu_s is not None else None,
        node_uses=nodes,
        steps=steps,
        commands=commands,
        is_named=None if (named := main.recordings[0].header.named) is None else bool(named),
        program=busiest.program if busiest else None,
        main_command=busiest.command if busiest else None,
        unmeasured=unmeasured,
        node_peak_bytes=max(peaks) if usage.mem_bytes and not unmeasured else None,
        node_limit_bytes=max(node.mem_limit_bytes or 0 for node in nodes) or None,
        mem_doubt=coverage.memory_doubt(by_node, nodes),
        recordings=counted_once,
        gpu_uses=gpus,
        throughput=None if left_tasks else throughput_of(steps),
        labelled={
            n: combine.labelled_totals(t, n, counted_once) for n, t in PLAIN_LABELLED.items()
        },
        slurm_steps=slurm_steps(watched),
        has_steps_side_by_side=ran_side_by_side(recordings),
        suspended_s=suspended_s,
    )
    job = _with_profile(job, counted_once, combine.outermost(wrapped))
    job = job._replace(mem_doubt=job.mem_doubt or coverage.outside_doubt(job))
    if state == states.FAILED or job.cut_short:
        from slurm_profile.query.jobs.merge import cause  # Other jobs are spared this.

        job = cause.with_kept_cause(job)
    return job._replace(notes=coverage.caveats(job, slurm))


def _usable(
    recordings: list[Recording], slurm: SlurmJob | None, now: float
) -> tuple[list[Recording], list[Recording]]:
    """The agent's recordings and the wrappers'. Where both exist, the agent's must have no gaps."""
    recordings = [coverage.without_lost_cpu(recording) for recording in recordings]
    recordings.sort(key=lambda r: r.header.start_time)
    wrapped = [r for r in recordings if not r.by_agent]
    wrapped = [coverage.without_waiting(recording, wrapped) for recording in wrapped]
    watched = [r for r in recordings if r.by_agent]
    if wrapped and coverage.has_gaps(watched, slurm, now):
        return [], wrapped
    return watched, wrapped


def _nodes(by_node: dict[str, list[Recording]], request: Request) -> list[NodeUse]:
    # A task's environment leaves out the hardware threads that the job holds and may not use.
    listed = sum(max(r.request.node_cpus or 0 for r in on_node) for on_node in by_node.values())
    spare = request.spare_threads if listed * request.spare_threads <= (request.cpus or 0) else 1
    return [
        _node(name, by_node[name], request, spare) for name in sorted(by_node, key=natural_order)
    ]


def _with_profile(job: Job, *choices: list[Recording]) -> Job:
    """Add the profile. If both the agent and a wrapper sampled the job, the fuller one counts."""
    if any(r.wall_times or r.memory_lines or r.stall_stacks for rs in choices for r in rs):
        from slurm_profile.query.jobs.merge.wall import with_wall

        job = with_wall(job, [recordings for recordings in choices if recordings])
    if job.unmeasured or not any(r.profile_times for rs in choices for r in rs):
        return job
    from slurm_profile.query.jobs.merge import profile  # A quick job is spared this.

    sampled = profile.best_profiled(choices)
    return job._replace(
        profile=profile.merge_profiles(sampled, job.usage, job.start_time), profiled=sampled
    )


def step_as_job(recordings: list[Recording], now: float) -> Job:
    """One step on its own, held against the resources that it had and not the whole job's."""
    job = merge(recordings, None, now)
    by_node = grouped(recordings, _node_name)
    cpus = {n.name: _cpus_held(by_node[n.name], n, job.threads_per_core) for n in job.node_uses}
    if len(cpus) < recordings[0].header.step_nodes and len(cpus) < (job.nodes or 0):
        return job
    if len(cpus) < (job.nodes or 0) or sum(cpus.values()) < (job.cpus or 0):
        own = Request(nodes=len(cpus), cpus=sum(cpus.values()) or None)
        recordings = [
            r._replace(
                request=r.request.updated(own)._replace(
                    mem_bytes=None, node_cpus=cpus[r.header.node] or None
                )
            )
            for r in recordings
        ]
    # Without the job's count of GPUs, the step's own is taken from its nodes.
    return merge([r._replace(request=r.request._replace(gpus=None)) for r in recordings], None, now)


def runs_of(job: Job, now: float, name: str | None = None) -> list[Job]:
    """The job, or each of its steps if it repeats a command or labels its steps differently.

    Steps that run together with the same labels are one run. With a `name`, steps of other names
    are left out.
    """
    if not job.recordings:
        return [job]
    steps = _without_frames(_as_typed(job.steps))
    chosen = [step for step in steps if step.name == name] or steps
    by_label = grouped(chosen, lambda step: frozenset(step.parameters.items()))
    batches = [batch for alike in by_label.values() for batch in _batches(alike)]
    batches.sort(key=lambda batch: batch[0].header.start_time)
    same_size = len({len(batch) for batch in batches}) == 1
    repeated = same_size and len({step.command for step in chosen}) == 1
    if len(batches) > 1 and (repeated or len(by_label) > 1):
        return [
            step_as_job(batch, now)._replace(label=f"{job.label} #{index}")
            for index, batch in enumerate(batches, 1)
        ]
    # As in `salloc`, where the job goes on after its runs have ended.
    ended_inside = job.running and all(step.state != states.RUNNING for step in job.steps)
    # A wrapper marks the run off from the rest of the job, which the agent has too.
    marked_off = job.by_agent and not all(r.by_agent for step in steps for r in step.recordings)
    if len(chosen) < len(steps) or ended_inside or marked_off:
        return [merge([r for step in chosen for r in step.recordings], None, now)]
    return [job]


def _as_typed(steps: Sequence[Step]) -> list[Step]:
    """The commands that the user wrapped, each with the sruns that it ran as a part of it."""
    inserted = [step for step in steps if step.recordings[0].header.outer_pid]
    if not inserted:
        return list(steps)
    typed = []
    taken = set()
    for step in (step for step in steps if not step.recordings[0].header.outer_pid):
        parts = [step, *filter(step.has_started, inserted)]
        taken |= set(map(id, parts))
        recordings = [recording for part in parts for recording in part.recordings]
        usage = combine.total_usage([part.usage for part in parts])
        typed.append(step._replace(recordings=recordings, usage=usage))
    return typed + [step for step in inserted if id(step) not in taken]


def _without_frames(steps: Sequence[Step]) -> list[Step]:
    """The steps, without a wrapper around the whole script, which only encloses the others."""
    nested = [step for step in steps if step.nested]

    def is_frame(outer: Step) -> bool:
        ran_srun = any(r.status.sruns for r in outer.recordings)
        return any(
            outer.start_time < inner.start_time and inner.end_time <= outer.end_time
            for inner in (steps if ran_srun else nested)
        )

    return [step for step in steps if not is_frame(step)]


def _batches(steps: list[Step]) -> list[list[Recording]]:
    """The recordings of each set of steps that overlap in time."""
    batches = overlapping(steps, lambda step: (step.start_time, step.end_time))
    return [[r for step in batch for r in step.recordings] for batch in batches]


def _cpus_held(recordings: list[Recording], node: NodeUse, threads: int) -> int:
    """The CPUs that these recordings had on one node.

    Each of Slurm's steps has CPUs of its own, and the commands within one step share them.
    """
    by_step = grouped(recordings, lambda r: r.header.step).values()
    cores = sum(
        max(
            math.ceil((r.header.cpus or 0) / min(r.header.used_threads or threads, threads))
            for r in same
        )
        for same in by_step
    )
    return min(cores * threads, node.cpus or cores * threads)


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
    counts = [request.gpus, *(r.request.gpus for r in recordings)]
    gpus = max((count for count in counts if count is not None), default=None)
    threads = request.threads_per_core or _threads_seen(recordings[0], request)
    return request._replace(
        gpus=gpus, threads_per_core=threads, node_cpus=None, node_mem_bytes=None, node_gpus=None
    )


def _threads_seen(recording: Recording, request: Request) -> int | None:
    """Threads to a core, for when Slurm's settings could not be read: those of the machine."""
    threads = parse_count(recording.named("machine").get("threads_per_core"))
    if not (threads and request.cpus) or recording.header.cluster == LOCAL_CLUSTER:
        return None
    # Slurm counts cores, not threads, if the job was bound to a whole core for each of its CPUs.
    counts_cores = len(recording.cores) == threads * (recording.header.cpus or 0) > 0
    return 1 if counts_cores or request.cpus % threads else threads


def _node(name: str, recordings: list[Recording], request: Request, spare: int) -> NodeUse:
    cpus = spare * max(r.request.node_cpus or 0 for r in recordings) or None
    limit_bytes = max(r.request.node_mem_bytes or 0 for r in recordings) or None
    if request.mem_bytes and (request.nodes == 1 or not limit_bytes):
        share = cpus / request.cpus if cpus and request.cpus else 1 / (request.nodes or 1)
        limit_bytes = round(request.mem_bytes * (1 if request.nodes == 1 else share))
    # A wrapper that only waits for srun needs no core, and is no task.
    working = [r for r in recordings if not r.status.sruns or coverage.did_work(r)] or recordings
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


def _steps(
    recordings: list[Recording], counted_once: list[Recording], slurm: SlurmJob | None, now: float
) -> list[Step]:
    paths = {recording.path for recording in counted_once}
    steps = []
    for members in grouped(recordings, lambda r: (r.path in paths, _step_key(r))).values():
        first = members[0]
        named = max(members, key=_knows_job) if first.by_agent else first
        by_node = grouped(members, _node_name)
        state, exit_code = step_state(members, slurm, now)
        steps.append(
            Step(
                step=first.header.step,
                name=named.header.name,
                command=named.header.command,
                parameters=first.named("parameter"),
                state=state,
                exit_code=exit_code,
                start_time=first.header.start_time,
                elapsed_s=combine.covered_s(members),
                nodes=len(by_node),
                tasks=first.header.step_tasks,
                usage=combine.total_usage([combine.node_usage(rs) for rs in by_node.values()]),
                nested=first.path not in paths,
                phases=merge_phases(members),
                marks=next((r.marks for r in members if r.marks), []),
                recordings=members,
            )
        )
    return steps


def _knows_job(recording: Recording) -> tuple[bool, float]:
    """How much an agent's recording knows of the job's name and command.

    The first node's has asked Slurm, and the busiest one saw what ran.
    """
    return recording.request.submit_time is not None, recording.totals.cpu_s or 0


def _step_key(recording: Recording) -> tuple[str, str]:
    """What the recordings of one step share.

    Commands that a script wraps one by one share Slurm's step, but count as steps of their own.
    """
    header = recording.header
    if header.scope != SCOPE_COMMAND:
        return header.step, ""
    return header.step, header.command if header.step_tasks > 1 else recording.path
