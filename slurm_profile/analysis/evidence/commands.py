"""A job's commands over all of its nodes, and what they say of its time."""

from typing import NamedTuple

from slurm_profile.analysis.plan.sizing import SERIAL_CORES
from slurm_profile.model.arithmetic import grouped, overlapping, sum_of_all, union_s
from slurm_profile.model.command_run import (
    COMPUTE,
    COPY,
    IDLE,
    SHORT,
    CommandRun,
    Unattributed,
    as_one,
    at_most,
    side_by_side_as_one,
)
from slurm_profile.model.job import Job
from slurm_profile.text.units import show_duration
from slurm_profile.text.words import as_code, counted, listed

MOST_ROWS = 60
# A command that is seen `_OFTEN` times, for under `_BRIEF_S` each, is merged with the short
# commands around it.
_OFTEN = 3
_BRIEF_S = 0.5
# A part of a job is mentioned if it lasts this long, and takes this share of the job's time.
_NOTABLE_S = 1.0
_NOTABLE_SHARE = 0.03
_MOST_NAMED = 3
# In a pipeline, one stage holds the others up if they wait this much, and it hardly does.
_WAITING_SHARE = 0.4
# A job's bytes are right to within this share, so its commands' may exceed them by as much.
_BYTES_ERROR = 0.05
_BYTES = ("read_bytes", "written_bytes")

Spans = list[tuple[float, float]]


class Commands(NamedTuple):
    """A job's commands, with times from its start. In a gap, it was recorded and ran none.

    `unattributed` is the use that belongs to none of the runs, if the recordings tell it.
    """

    runs: list[CommandRun]
    gaps: Spans
    unattributed: Unattributed | None = None

    @property
    def gaps_s(self) -> float:
        return sum(end_s - start_s for start_s, end_s in self.gaps)

    def slowest_stages(self) -> set[tuple[str | None, str]]:
        """Each pipeline in which one stage held the others up, with that stage's command."""
        return {(run.pipeline, run.command) for run, _ in _bottlenecks(self.runs)}

    def alone_s(self, chosen: list[CommandRun], kinds: tuple[str, ...] = (COMPUTE,)) -> float:
        """How long the `chosen` ran while no other command of these `kinds` did."""
        others = [run for run in self.runs if run not in chosen and run.kind in kinds]
        if not all(map(_is_unbroken, (*chosen, *others))):  # They took turns, as in a loop.
            return _time_s(chosen)
        return _time_s([*chosen, *others]) - _time_s(others)

    def split_s(self) -> dict[str, float]:
        """The time that went only on copying, and only on idling, with no other work beside it."""
        copies, sleeps = ([r for r in self.runs if r.kind == kind] for kind in (COPY, IDLE))
        return {
            COPY: self.alone_s(copies),
            IDLE: self.alone_s(sleeps, (COMPUTE, COPY)) + self.gaps_s,
        }


class _SlowPart(NamedTuple):
    time_s: float
    start_s: float
    sentence: str


def commands_of(job: Job) -> Commands:
    runs: list[CommandRun] = []
    recorded = []
    # The commands that ran when each node's agent last saved, by their places in `runs`.
    open_runs: dict[str, list[int]] = {}
    for recording in job.recordings:
        offset_s = recording.header.start_time - job.start_time
        if recording.command_runs:
            recorded.append((offset_s, offset_s + recording.status.elapsed_s))
        earlier, places = open_runs.get(recording.header.node, []), []
        last_s = max((run.end_s for run in recording.command_runs), default=0)
        for own in _short_ones_as_one(recording.command_runs):
            run = _within(own, job)
            run = run._replace(start_s=run.start_s + offset_s, end_s=run.end_s + offset_s)
            place = next((at for at in earlier if runs[at].command == run.command), None)
            if place is not None and own.start_s == 0:
                runs[place] = _continued(runs[place], run)
            else:
                place = len(runs)
                runs.append(run)
            if recording.by_agent and own.end_s == last_s:
                places.append(place)
        open_runs[recording.header.node] = places
    runs = at_most(side_by_side_as_one(runs), MOST_ROWS)
    # Stages of a pipeline start within one tick, in any order.
    runs = sorted(runs, key=lambda run: (_start_of_pipeline(run, runs), _stage(run), run.start_s))
    are_all_seen = job.by_agent or all(r.command_runs or r.status.sruns for r in job.recordings)
    gaps = _gaps(runs, recorded, _notable_s(job)) if are_all_seen and not job.unmeasured else []
    fitted = runs
    for name in _BYTES:
        fitted = _fitted(fitted, name, getattr(job.usage, name))
    return Commands(fitted, gaps, _unattributed(job, fitted, runs))


def _sum_of(runs: list[CommandRun], name: str) -> float:
    return sum(getattr(run, name) or 0 for run in runs)


def _fitted(runs: list[CommandRun], name: str, job_bytes: float | None) -> list[CommandRun]:
    """Lower the runs' bytes of one direction, so that they add up to no more than the job's.

    An excess went through pipes or devices. If it is large, any one run may hold all of it, so only
    what a run has beyond the excess is certain.
    """
    listed_bytes = _sum_of(runs, name)
    if job_bytes is None or listed_bytes <= job_bytes:
        return runs
    excess_bytes = listed_bytes - job_bytes
    holders = [run for run in runs if getattr(run, name)]
    if len(holders) > 1 and excess_bytes > _BYTES_ERROR * job_bytes:
        return [_as_bound(run, name, excess_bytes) if run in holders else run for run in runs]
    # A bound stays true if it is lowered, so the exact figures are spared where that is enough.
    bounds = [run for run in holders if _is_lower_bound(run, name)]
    if _sum_of(bounds, name) >= excess_bytes:
        holders = bounds
    held_bytes = _sum_of(holders, name)
    left_bytes = held_bytes - excess_bytes
    return [
        _with_bytes(run, name, left_bytes * (getattr(run, name) / held_bytes))
        if run in holders
        else run
        for run in runs
    ]


def _is_lower_bound(run: CommandRun, name: str) -> bool:
    return bool(run.io_is_lower_bound) if name == "read_bytes" else run.written_is_lower_bound


def _as_bound(run: CommandRun, name: str, unsure_bytes: float) -> CommandRun:
    """The run without bytes that may not be those of files, and marked as a lower bound."""
    if name == "read_bytes":
        return run.without_reads(unsure_bytes)
    run = _with_bytes(run, name, (run.written_bytes or 0) - unsure_bytes)
    return run._replace(io_is_lower_bound=1, written_is_exact=0)


def _with_bytes(run: CommandRun, name: str, size_bytes: float) -> CommandRun:
    whole_bytes = max(int(size_bytes), 0)
    if name == "read_bytes":
        return run._replace(read_bytes=whole_bytes)
    return run._replace(written_bytes=whole_bytes)


def _unattributed(
    job: Job, runs: list[CommandRun], recorded: list[CommandRun]
) -> Unattributed | None:
    """The recordings' unattributed use, without the bytes of pipes.

    It includes the bytes that `runs` have lost since they were `recorded`.
    """
    parts = [part for recording in job.recordings for part in recording.unattributed]
    if not parts:
        return None

    def in_files(name: str) -> float | None:
        size_bytes, job_bytes = (
            sum_of_all(getattr(p, name) for p in parts),
            getattr(job.usage, name),
        )
        if size_bytes is None or job_bytes is None:
            return None
        listed_bytes = _sum_of(runs, name)
        size_bytes += _sum_of(recorded, name) - listed_bytes
        return round(min(size_bytes, max(job_bytes - listed_bytes, 0)))

    cpu_s = sum(part.cpu_s for part in parts)
    return Unattributed(cpu_s, in_files("read_bytes"), in_files("written_bytes"))


def _continued(first: CommandRun, rest: CommandRun) -> CommandRun:
    """Join the two parts of a command that ran on through a restart of the agent."""
    whole = as_one([first, rest])
    return whole._replace(
        elapsed_s=whole.end_s - whole.start_s,
        mem_bytes=max(first.mem_bytes or 0, rest.mem_bytes or 0) or None,
        runs=max(first.runs, rest.runs),
        exit_code=rest.exit_code,
    )


def remarks(job: Job, commands: Commands) -> list[str]:
    """Sentences on the parts of a script that used its cores poorly, and on its pipelines."""
    return [*slow_parts(job, commands), *_pipelines(commands.runs, _notable_s(job))]


def slow_parts(job: Job, commands: Commands) -> list[str]:
    """Sentences on the commands that were serial, copied or slept. None if there is only one."""
    if len({run.command for run in commands.runs}) + len(commands.gaps) < 2 or job.unmeasured:
        return []
    parts = []
    for same in grouped(commands.runs, lambda run: run.command).values():
        run = as_one(same)
        time_s = commands.alone_s(same, (COMPUTE, COPY) if run.kind == IDLE else (COMPUTE,))
        if time_s >= _notable_s(job) and (sentence := _slow_sentence(job, run, time_s)):
            parts.append(_SlowPart(time_s, run.start_s, sentence))
    if gaps_s := commands.gaps_s:
        sentence = f"No command ran for {show_duration(gaps_s)}, which left {_held(job)} idle."
        parts.append(_SlowPart(gaps_s, commands.gaps[0][0], sentence))
    longest = sorted(parts, reverse=True)[:_MOST_NAMED]
    return [part.sentence for part in sorted(longest, key=lambda part: part.start_s)]


def _slow_sentence(job: Job, run: CommandRun, time_s: float) -> str | None:
    subject = as_code(run.command)
    if run.command == SHORT:
        subject = "Short commands"
    elif not run.runs:
        subject = f"Many short runs of {subject}"
    duration, cores = show_duration(time_s), job.cores or job.cpus or 1
    if run.kind == COPY:
        return f"{subject} spent {duration} on copying files."
    if run.kind == IDLE:
        return f"{subject} left {_held(job)} idle for {duration}."
    is_serial = SERIAL_CORES[0] <= run.cores <= SERIAL_CORES[1] and not run.cpu_is_lower_bound
    if is_serial and cores > 1 and not job.gpus and run.pipeline is None:
        return f"{subject} used 1 of {cores:,} cores for {duration}."
    return None


def _held(job: Job) -> str:
    cores = job.cores or job.cpus or 1
    if cores == 1:
        return "its core"
    return "both cores" if cores == 2 else f"all {cores:,} cores"


def _bottlenecks(runs: list[CommandRun]) -> list[tuple[CommandRun, list[CommandRun]]]:
    """Of each pipeline in which one stage held the others up: that stage, and the others."""
    found = []
    timed = (run for run in runs if run.pipeline and run.pipe_wait_share is not None)
    for same in grouped(timed, lambda run: run.pipeline).values():
        stages = [as_one(each) for each in grouped(same, lambda run: run.command).values()]
        slowest, *others = sorted(stages, key=lambda run: run.pipe_wait_share or 0)
        shares = [run.pipe_wait_share or 0 for run in (slowest, *others)]
        if len(stages) > 1 and shares[0] < _WAITING_SHARE / 2 and shares[1] >= _WAITING_SHARE:
            found.append((slowest, others))
    return found


def _pipelines(runs: list[CommandRun], least_s: float) -> list[str]:
    said = []
    for slowest, others in sorted(_bottlenecks(runs), key=lambda pair: -pair[0].elapsed_s):
        if slowest.elapsed_s < least_s:
            continue
        names = listed([as_code(run.command) for run in others])
        cores = counted(round(slowest.cores, 1), "core")
        if slowest.cpu_is_lower_bound:
            cores = f"at least {cores}"
        said.append(
            f"{as_code(slowest.command)} held its pipeline up, on {cores}: {names} waited for it."
        )
    return said[:_MOST_NAMED]


def _short_ones_as_one(runs: list[CommandRun]) -> list[CommandRun]:
    """Merge the few short commands that were seen with the rows of the many that were not."""
    shorts = [run for run in runs if run.command == SHORT]
    brief = (run for run in runs if run.command != SHORT and run.elapsed_s < _BRIEF_S * run.runs)
    often = [
        run
        for same in grouped(brief, lambda run: run.command).values()
        if sum(run.runs for run in same) >= _OFTEN
        for run in same
    ]
    kept = [run for run in runs if run.command != SHORT and run not in often]
    for batch in overlapping(shorts + often, lambda run: (run.start_s, run.end_s + _BRIEF_S)):
        names = {run.command: run.name for run in batch if run.command != SHORT}
        if any(run.command == SHORT for run in batch):
            one = as_one(batch)._replace(runs=0, pipeline=None, mem_bytes=None)
            command, name = names.popitem() if len(names) == 1 else (SHORT, "")
            kept.append(one._replace(command=command, name=name))
        else:
            kept += map(as_one, grouped(batch, lambda run: run.command).values())
    return kept


def _within(run: CommandRun, job: Job) -> CommandRun:
    """Cap a run's memory at the job's, which counts shared pages once."""
    if run.mem_bytes and job.usage.mem_bytes is not None:
        return run._replace(mem_bytes=min(run.mem_bytes, int(job.usage.mem_bytes)))
    return run


def _gaps(runs: list[CommandRun], recorded: Spans, least_s: float) -> Spans:
    gaps = []
    for batch in overlapping(recorded, lambda span: span):
        reached_s, until_s = batch[0][0], max(end_s for _, end_s in batch)
        inside = sorted((r.start_s, r.end_s) for r in runs if r.start_s < until_s)
        for start_s, end_s in [*inside, (until_s, until_s)]:
            if start_s - reached_s >= least_s:
                gaps.append((reached_s, start_s))
            reached_s = max(reached_s, end_s)
    return gaps


def _time_s(runs: list[CommandRun]) -> float:
    covered_s = union_s((run.start_s, run.end_s - run.start_s) for run in runs)
    return min(covered_s, sum(run.elapsed_s for run in runs))


def _is_unbroken(run: CommandRun) -> bool:
    return run.elapsed_s > 0.9 * (run.end_s - run.start_s) - 0.05


def _start_of_pipeline(run: CommandRun, runs: list[CommandRun]) -> float:
    same = (r for r in runs if r.pipeline == run.pipeline and abs(r.start_s - run.start_s) < 0.2)
    return min(r.start_s for r in same) if run.pipeline else run.start_s


def _stage(run: CommandRun) -> int:
    stages = (run.pipeline or "").split(" | ")
    return stages.index(run.command) if run.command in stages else 0


def _notable_s(job: Job) -> float:
    return max(_NOTABLE_S, _NOTABLE_SHARE * job.recorded_s)
