"""The run that checks a piece of advice."""

import dataclasses
import itertools
import os
import re
import shlex

from slurm_profile.analysis.predict.evidence import Evidence
from slurm_profile.analysis.predict.shapes import Ask
from slurm_profile.errors import ProfjobError
from slurm_profile.model.job import Job
from slurm_profile.model.recording import FROM_OPTION, LAUNCH
from slurm_profile.system.program_names import THREAD_OPTION
from slurm_profile.system.secrets import MASK
from slurm_profile.text.units import slurm_memory
from slurm_profile.text.words import printable
from slurm_profile.trials.journal import journals
from slurm_profile.trials.launch import is_mpi_launcher
from slurm_profile.trials.spec import RESOURCES, Spec, Values


def verification_spec(
    evidence: Evidence, ask: Ask, node_cpus: int, command: list[str], store: str
) -> Spec:
    """The experiment that runs `ask` once.

    Without a `command`, it repeats that of the latest run like it. `node_cpus` is the number of
    tasks that fill a node, for a request that names none.
    """
    points = [p for family in evidence.families for p in family.points]
    runs = [point.run for point in points if bool(point.shape.gpus) == bool(ask.gpus)]
    spec, values = _from_sweep(runs[-1], store) or (None, {})
    if command or spec is None:
        work = runs[-1].throughput
        values = {} if command else dict(runs[-1].parameters)
        wrapper = []
        if work and work.source == FROM_OPTION and work.amount:
            wrapper.append(f"--work={work.amount!r}")
            if work.unit:
                wrapper.append(f"--unit={work.unit}")
        workdir = os.getcwd()
        launch = {k: v for r in runs[-1].recordings for k, v in r.named(LAUNCH).items()}
        srun = [f"--mpi={launch['mpi']}"] if "mpi" in launch else []
        if not command:
            command, workdir = _recorded_command(runs)
        values = {key: value for key, value in values.items() if key not in RESOURCES}
        spec = Spec(runs[-1].name, command, {}, workdir, local=False, wrapper=wrapper, srun=srun)
    size = {"cpus": str(ask.cpus or 1)}
    if ask.partition:
        tasks = str(ask.tasks or node_cpus)
        size = {"partition": ask.partition, "nodes": str(ask.nodes), "tasks": tasks} | size
    values = size | ({"gpus": str(ask.gpus)} if ask.gpus else {}) | values
    if not os.path.isdir(spec.workdir):
        raise _cannot_repeat(runs[-1], f"its folder, {spec.workdir}, is gone")
    return dataclasses.replace(
        spec,
        axes={name: [value] for name, value in values.items()},
        points=[values],
        local=not ask.partition,
        time_s={ask.partition or "": ask.time_s or 0},
        mem=slurm_memory(ask.mem_bytes) if ask.mem_bytes else spec.mem,
        sbatch=[*spec.sbatch, *(o for o in ask.options if o.startswith("--threads-per-core"))],
        tune=None,
        weak=None,
        repeats=1,
        probe_s=None,
    )


def _from_sweep(run: Job, store: str) -> tuple[Spec, Values] | None:
    """The sweep that made a run, if any, and the run's parameters.

    A sweep knows the whole command, and where the sizes go in it.
    """
    for journal in journals(store):
        if journal.spec.name == run.name and journal.start_time <= run.start_time + 300:
            for trial in journal.load().trials:
                if trial.job == run.job_id:
                    own = {k: v for k, v in trial.values.items() if k not in RESOURCES}
                    weak = journal.spec.weak
                    return journal.spec, own | ({weak: run.parameters[weak]} if weak else {})
    return None


def _recorded_command(runs: list[Job]) -> tuple[list[str], str]:
    run = runs[-1]
    wrapped = [r for step in run.steps for r in step.recordings if not r.by_agent]
    wrapped = [recording for recording in wrapped if not recording.header.outer_pid]
    if not wrapped:
        raise _cannot_repeat(run, "it did not run under `profjob --`")
    if len({recording.header.command for recording in wrapped}) > 1:
        raise _cannot_repeat(run, "it ran several commands")
    is_masked = any(MASK in text for text in (run.command, *run.parameters.values()))
    if is_masked or run.command.endswith("…") or "\\x" in run.command:
        raise _cannot_repeat(run, "a part of its command was not kept")
    command = _for_any_size(run)
    others = (
        each for each in runs if each.recordings and each.cpus != run.cpus and not each.projection
    )
    if any(each.command != run.command and _for_any_size(each) != command for each in others):
        raise _cannot_repeat(run, "its command differs from size to size")
    if os.path.basename(command[0]) == "srun":
        raise _cannot_repeat(run, "its command has options for srun")
    return command, wrapped[0].header.workdir or os.getcwd()


def _for_any_size(run: Job) -> list[str]:
    """A run's command, with placeholders for its counts of ranks and threads."""
    try:
        words = shlex.split(run.command)
    except ValueError:
        return []
    threads = str((run.usable_cpus or 1) // (run.request.tasks or 1))
    for at, (option, value) in enumerate(itertools.pairwise(words)):
        if re.fullmatch(THREAD_OPTION, option) and value == threads:
            words[at + 1] = "{cpus}"
        elif option in ("-np", "-n") and is_mpi_launcher(words[0]) and "{ranks}" not in words:
            words[at + 1] = "{ranks}"
    return words


def _cannot_repeat(run: Job, why: str) -> ProfjobError:
    name = printable(shlex.quote(run.name))
    return ProfjobError(
        f"job {printable(run.label)} can't be repeated: {printable(why)}\n"
        f"Give the command, in which {{cpus}} may stand for its CPUs: profjob advise {name} "
        "--verify -- COMMAND"
    )
