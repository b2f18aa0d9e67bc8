"""What a job's recordings do not cover, so that it is called unknown and never idle."""

from collections.abc import Sequence

from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.job import Job, NodeUse, Step
from slurm_profile.model.metrics import GPU, LATE_COLLECTORS, NODE
from slurm_profile.model.profile import NO_SAMPLES, PROFILE, UNKNOWN_PYTHON
from slurm_profile.model.recording import (
    BESIDE_DOUBT,
    CPU_DOUBT,
    GPU_PROBLEM,
    LEFT_DOUBT,
    LOCAL_CLUSTER,
    MEMORY_DOUBT,
    Phase,
    Recording,
    is_much_more,
)
from slurm_profile.model.usage import LABELLED, UNLABELLED, Usage
from slurm_profile.query.jobs.merge.combine import covered_s, lacking, peak_together
from slurm_profile.query.jobs.merge.state import ARRIVAL_S, recording_state
from slurm_profile.slurm import states
from slurm_profile.slurm.environment import Request, SlurmJob
from slurm_profile.system.program_names import LAUNCHERS
from slurm_profile.text.units import show_bytes, show_duration
from slurm_profile.text.words import as_code, counted, listed

# Up to this much of an allocation may go on starting up, and not count as unrecorded work.
UNRECORDED_S = 60
UNRECORDED_SHARE = 0.25
# In a job shorter than that, starting up may still take this long.
_BRIEF_S = 8
# The agent may be away this long, as when it starts, before a note says so.
UNWATCHED_S = 2
UNWATCHED_SHARE = 0.05


def mostly_unrecorded(job: Job) -> bool:
    """Whether the job held its allocation for long outside the recorded commands."""
    return job.allocated_s - job.recorded_s > max(UNRECORDED_S, UNRECORDED_SHARE * job.allocated_s)


def unrecorded_neighbour(job: Job) -> str | None:
    """A process that worked beside a wrapped command, as the other end of its pipe may."""
    return next(filter(None, (r.named("doubt").get(BESIDE_DOUBT) for r in job.recordings)), None)


def has_unrecorded_work(job: Job) -> bool:
    """Whether so much may have run unseen that the recordings can't speak for the request."""
    return bool(mostly_unrecorded(job) or unrecorded_neighbour(job) or unwatched_s(job.recordings))


def outside_doubt(job: Job) -> str | None:
    """Why the job may have needed more memory than its recorded processes had."""
    if any(gpu.gpu.integrated and gpu.use.own_mem_bytes != 0 for gpu in job.gpu_uses):
        return "its GPU's memory is the node's own, and the peak may leave that out"
    if name := unrecorded_neighbour(job):
        return f"{as_code(name)} ran beside it, and was not recorded"
    if ran_long_outside(job):
        return f"{show_duration(job.allocated_s - job.recorded_s)} of the job ran outside profjob"
    return None


def ran_long_outside(job: Job) -> bool:
    """Whether the job spent longer outside its wrapped commands than starting up explains."""
    starting_s = UNRECORDED_S if job.stage else min(max(_BRIEF_S, job.recorded_s), UNRECORDED_S)
    return job.allocated_s - job.recorded_s > starting_s and not job.by_agent


def unwatched_s(recordings: Sequence[Recording]) -> float:
    """How long the agent was away from a node, if that is long enough to matter."""
    longest_s = 0.0
    for on_node in grouped(recordings, lambda r: r.header.node).values():
        away_s = sum(r.status.unwatched_s for r in on_node)
        if away_s > max(UNWATCHED_S, UNWATCHED_SHARE * covered_s(on_node)):
            longest_s = max(longest_s, away_s)
    return longest_s


def has_gaps(watched: list[Recording], slurm: SlurmJob | None, now: float) -> bool:
    """Whether the agent's recordings miss a part of the job."""
    cut_short = any(recording_state(r, slurm, now) == states.CUT_SHORT for r in watched)
    return cut_short or bool(unwatched_s(watched)) or not any(r.header.tasks for r in watched)


def unseen_end_s(watched: list[Recording], slurm: SlurmJob | None) -> float:
    """How long the job ran on after the agent's last recording, if that one was never closed."""
    if not (watched and slurm and slurm.end_time and slurm.state in states.FINAL):
        return 0.0
    last = max(watched, key=lambda recording: recording.end_time)
    if last.status.state not in (states.RUNNING, states.CUT_SHORT):
        return 0.0
    # Slurm gives up on a dead node minutes after its job has died.
    return 0.0 if slurm.state == "NODE_FAIL" else max(slurm.end_time - last.end_time, 0.0)


def left_tasks(recording: Recording) -> bool:
    """Whether a recorder ended before the node's other tasks, so as not to delay `--wait`."""
    return LEFT_DOUBT in recording.named("doubt")


def why_end_is_unseen(unseen_s: float, elapsed_s: float) -> str | None:
    brief_s = min(_BRIEF_S, UNRECORDED_SHARE * elapsed_s)
    if unseen_s <= max(UNWATCHED_S, brief_s, UNWATCHED_SHARE * elapsed_s):
        return None
    return f"The agent's recording lacks the job's last {show_duration(unseen_s)}."


def still_arriving(job: Job, now: float) -> bool:
    """Whether the job has only just ended, and the agent may have more to say of it."""
    began = job.request.start_time
    if job.state not in states.FINAL | {states.ENDED} or not began:
        return False
    since_s = now - began - job.allocated_s
    if not job.recordings:
        return since_s < UNWATCHED_S
    closing = any(r.status.state == states.RUNNING for r in job.recordings if r.by_agent)
    missing = job.by_agent and len(job.node_uses) < (job.nodes or 0)
    return (closing and since_s < ARRIVAL_S) or (missing and since_s < UNWATCHED_S)


def left_early(recording: Recording) -> bool:
    """Whether a recorder ended before the node's other tasks, because its own task failed."""
    status = recording.status
    return status.state == states.FAILED and status.tasks_unseen > 0


def did_work(recording: Recording) -> bool:
    return (recording.totals.cpu_s or 0) > recording.status.elapsed_s / 4


def _missed_tasks(outer: Recording, recordings: list[Recording]) -> bool:
    """Whether a wrapped command ran srun more often than steps were recorded meanwhile."""
    if not outer.status.sruns:
        return False
    began = outer.header.start_time - UNRECORDED_S
    inner = {r.header.step for r in recordings if began <= r.header.start_time <= outer.end_time}
    return len(inner - {outer.header.step}) < outer.status.sruns


def without_waiting(recording: Recording, recordings: list[Recording]) -> Recording:
    """The recording, with its use unknown if it only waited for tasks that it did not see.

    Such a wrapper measured nothing, and its job must not look idle.
    """
    if did_work(recording) or not _missed_tasks(recording, recordings):
        return recording
    node_wide = {
        name: getattr(recording.totals, name)
        for name, metric in UNLABELLED.metrics.items()
        if metric.scope == NODE
    }
    cards = recording.labelled[GPU.name]
    cards = [use._replace(own_utilization=None, own_mem_bytes=None) for use in cards]
    phases = [Phase(phase.name, phase.times, phase.elapsed_s) for phase in recording.phases]
    return recording._replace(
        totals=Usage(**node_wide),
        commands=[],
        processes=[],
        command_runs=[],
        cores=[],
        labelled={name: cards if name == GPU.name else [] for name in LABELLED},
        phases=phases,
    )


def without_lost_cpu(recording: Recording) -> Recording:
    """The recording, with its CPU time unknown if a part of that was lost."""
    if CPU_DOUBT not in recording.named("doubt"):
        return recording
    lost = dict.fromkeys(("cpu_user_s", "cpu_system_s", "cpu_peak_cores"))
    return recording._replace(totals=recording.totals._replace(**lost), demand=[])


def memory_doubt(by_node: dict[str, list[Recording]], nodes: list[NodeUse]) -> str | None:
    """Why the job may have needed more memory than was measured."""
    for node in nodes:
        held_bytes = max(r.status.cgroup_mem_bytes or 0 for r in by_node[node.name])
        # The cgroup also holds the recorders of any commands that ran side by side.
        ours_bytes = peak_together(by_node[node.name], lambda r: r.status.recorder_mem_bytes)
        if is_much_more(held_bytes - (ours_bytes or 0), node.usage.mem_bytes or 0):
            return f"the kernel counted {show_bytes(held_bytes)} for its whole script"
    doubts = (r.named("doubt").get(MEMORY_DOUBT) for on_node in by_node.values() for r in on_node)
    return next(filter(None, doubts), None)


def what_is_unmeasured(
    recordings: list[Recording], steps: list[Step], request: Request
) -> str | None:
    """Why the recordings do not hold the whole job's use, if they don't."""
    if all(r.header.command.partition(" ")[0].rpartition("/")[2] == "sbatch" for r in recordings):
        return "sbatch only submits a job. To record the job, put `profjob --` inside its script."
    return (
        _missed_by_wrapper(recordings)
        or _missed_by_agent(recordings)
        or _missing_nodes(recordings, request)
        or _missing_tasks(steps)
    )


def _missed_by_wrapper(recordings: list[Recording]) -> str | None:
    if outer := next((r for r in recordings if _missed_tasks(r, recordings)), None):
        return _why_tasks_are_missing(outer)
    if left := [r.header.node for r in recordings if left_tasks(r)]:
        return (
            f"On {listed(left, 3)}, tasks ran on unrecorded after the first had ended. Waiting for "
            "them could have delayed srun's `--wait`. The job's time runs to its end in Slurm."
        )
    return None


def _missed_by_agent(recordings: list[Recording]) -> str | None:
    if all(r.by_agent and not r.header.tasks for r in recordings):
        return "No step of this job was seen. It ran none, or they ended too quickly."
    away_s = unwatched_s(recordings)
    if away_s and any(r.status.steps_lost for r in recordings):
        return f"Steps ended unseen, while the agent was away for {show_duration(away_s)}."
    return None


def _missing_nodes(recordings: list[Recording], request: Request) -> str | None:
    nodes = len({r.header.node for r in recordings})
    if not request.nodes or nodes >= request.nodes:
        return None
    text = f"The recordings cover only {nodes:,} of the job's {request.nodes:,} nodes."
    wrapped_all = any(r.header.step_nodes == request.nodes for r in recordings)
    return text if wrapped_all else f"{text} Use `srun profjob -- COMMAND` to record them all."


def _missing_tasks(steps: list[Step]) -> str | None:
    for step in steps:
        tasks = sum(r.header.tasks for r in step.recordings)
        if tasks < step.tasks and not step.nested and "+" not in step.recordings[0].header.job:
            return (
                f"The recordings cover only {tasks:,} of step {step.step}'s {step.tasks:,} tasks."
            )
    return None


def _why_tasks_are_missing(outer: Recording) -> str:
    """The note on tasks that srun started unrecorded, maybe for an MPI launcher."""
    names = [word.rpartition("/")[2].strip("'") for word in outer.header.command.split()]
    launcher = next((name for name in names if name in LAUNCHERS), None)
    started = f"The tasks that {launcher or 'the command'} started"
    if outer.header.cluster == LOCAL_CLUSTER:
        return f"{started} ran in a Slurm job, and are not in this recording. See `profjob list`."
    return (
        f"{started} are not in this recording. To record them, put profjob just before the "
        f"program: `{launcher or 'srun'} profjob -- COMMAND`."
    )


def _unread(job: Job) -> list[str]:
    """A note for each thing that the recorders warned of."""
    problems = {what: why for r in job.recordings for what, why in r.named("problem").items()}
    return [f"profjob could not read {what}: {why}." for what, why in problems.items()]


def _unsampled(job: Job) -> list[str]:
    gaps = {k: v for r in (*job.profiled, *job.recordings) for k, v in r.named(PROFILE).items()}
    notes = []
    if why := gaps.get(NO_SAMPLES):
        notes.append(f"Its native code could not be profiled: {why}.")
    if why := gaps.get(UNKNOWN_PYTHON):
        notes.append(f"Python's stacks could not be read: {why}.")
    return notes


def _on_some_nodes(job: Job) -> list[str]:
    """Why figures that some nodes have are unknown for the job."""
    uses = [node.usage for node in job.node_uses]
    titles = {}
    for name, metric in UNLABELLED.metrics.items() if len(uses) > 1 else ():
        if metric.collector in LATE_COLLECTORS:  # A brief step lacks these, and that is no fault.
            continue
        if getattr(job.usage, name) is None and (places := lacking(uses, metric)):
            titles[f"“{metric.title}”"] = listed([job.node_uses[i].name for i in places])
    return [
        f"The job's total is unknown for {listed(same, 3)}, which could not be measured on {nodes}."
        for nodes, same in grouped(titles, titles.__getitem__).items()
        if not (job.unmeasured or job.running)
    ]


def _gpu_caveats(job: Job) -> list[str]:
    notes = []
    seen = len(job.gpu_uses)
    held = job.gpus or 0
    explained = job.unmeasured or any(GPU_PROBLEM in r.named("problem") for r in job.recordings)
    if seen < held and not (explained or job.running):
        notes.append(f"The recordings cover {seen:,} of the job's {counted(held, 'GPU')}.")
    if crowded := [gpu for gpu in job.gpu_uses if gpu.use.other_processes]:
        unsplit = any(g.use.utilization and g.use.own_utilization is None for g in crowded)
        where = "its GPU" if held == 1 else "its GPUs"
        what = "the busy time or the energy" if unsplit else "the energy"
        notes.append(
            f"Processes of another job ran on {where} too. "
            f"The driver can't split {what}, so the job's share is unknown."
        )
    if any(g.use.own_processes is None and g.use.own_utilization for g in job.gpu_uses):
        notes.append("The driver did not say whose the GPU's processes are, so all were counted.")
    return notes


def caveats(job: Job, slurm: SlurmJob | None) -> list[str]:
    """The job's notes: all that a reader must know so as not to misread its figures."""
    return [
        *_time_caveats(job),
        *_use_caveats(job),
        *_unsampled(job),
        *_unread(job),
        *_on_some_nodes(job),
        *_gpu_caveats(job),
        *_ending_caveats(job, slurm),
    ]


def _time_caveats(job: Job) -> list[str]:
    """Which parts of the job's time the recordings lack."""
    notes = [job.unmeasured] if job.unmeasured else []
    if job.state == states.PROBED:
        notes.append(
            "This was a probe, which is stopped early on purpose. `profjob advise` has the request "
            "for a whole run."
        )
    if job.cut_short:
        notes.append("The recording was cut short: its figures stop at the last saved sample.")
    closing = any(r.by_agent and r.status.state == states.RUNNING for r in job.recordings)
    if closing and not (job.running or job.cut_short):
        notes.append("The job has only just ended, and its last figures are still on their way.")
    if (away_s := unwatched_s(job.recordings)) and not job.unmeasured:
        notes.append(
            f"The agent was away for {show_duration(away_s)}. "
            "A peak of memory in that time is missing, and so is a step that began and ended in it."
        )
    if job.suspended_s:
        notes.append(
            f"The job was suspended for {show_duration(job.suspended_s)}, which its times leave "
            "out."
        )
    if early := [r.header.node for r in job.recordings if left_early(r)]:
        notes.append(
            f"On {listed(early)}, tasks that outlived the failure were recorded until then."
        )
    if mostly_unrecorded(job):
        notes.append(
            "Much of the job ran outside profjob, so the figures cover only the wrapped commands."
        )
    return notes


def _use_caveats(job: Job) -> list[str]:
    notes = []
    if job.mem_doubt and not job.unmeasured:
        notes.append(f"Its peak memory may be too low: {job.mem_doubt}. No less is advised.")
    if unrecorded_neighbour(job):
        notes.append(
            "To record all of a pipeline, wrap all of it: `profjob -- bash -c 'first | second'`."
        )
    if doubt := next(filter(None, (r.named("doubt").get(CPU_DOUBT) for r in job.recordings)), None):
        notes.append(f"Its CPU time is unknown: {doubt}.")
    return notes


def _ending_caveats(job: Job, slurm: SlurmJob | None) -> list[str]:
    notes = []
    if job.state == states.COMPLETED:
        if failed := sum(bool(step.exit_code) for step in job.steps):
            notes.append(f"The job went on after {counted(failed, 'failed step')}.")
        unseen = sum(r.status.tasks_unseen for r in job.recordings)
        if unseen and not (slurm and slurm.state in states.FINAL):
            notes.append(f"How {counted(unseen, 'other task')} ended is known only to Slurm.")
    elif slurm and slurm.state == states.COMPLETED and job.state != states.PROBED:
        notes.append("Slurm lists this job as COMPLETED, because its script hid the failure.")
    return notes
