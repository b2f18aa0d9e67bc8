"""What others may read of a command: its program, its script or subcommand, and a digest.

Any argument may be a secret, so the agent's recordings, the archive, the site's portal and mails
have none. This goes by what is known to be harmless, and not by what is known to be secret.
"""

import hashlib
import re
import shlex

from slurm_profile.model.command_run import SHORT, CommandRun
from slurm_profile.model.job import Job, Step, StepLine
from slurm_profile.model.recording import LAUNCH, Detail, ProcessUse, Recording, StepUse
from slurm_profile.model.stacks import StackGroup
from slurm_profile.system.program_names import (
    SCRIPT_ENDINGS,
    SHELLS,
    is_plain_name,
    program_in,
    runs_scripts,
    script_in,
)
from slurm_profile.system.secrets import MASK

# The agent's recordings have this if the site wants arguments kept.
ARGUMENTS_KEPT = Detail(LAUNCH, "arguments", "kept")

# The first argument of these is always a subcommand.
_WITH_SUBCOMMANDS = (
    "bwa",
    "bwa-mem2",
    "samtools",
    "bcftools",
    "bedtools",
    "sambamba",
    "seqkit",
    "seqtk",
    "gatk",
    "picard",
    "salmon",
    "kallisto",
    "diamond",
    "mmseqs",
    "cellranger",
    "qiime",
    "macs2",
    "macs3",
    "gmx",
    "gmx_mpi",
    "gmx_d",
    "gmx_mpi_d",
    "dorado",
    "nextflow",
    "accelerate",
    "vllm",
    "ollama",
    "git",
    "pip",
    "conda",
    "mamba",
    "micromamba",
    "uv",
    "pixi",
    "cargo",
    "spack",
    "jupyter",
    "aws",
    "gcloud",
    "gsutil",
    "rclone",
    "globus",
    "wandb",
    "huggingface-cli",
    "hf",
    "profjob",
    "apptainer",
    "singularity",
    "docker",
    "podman",
)
# After any other program, only these words are taken for one.
_USUAL_SUBCOMMANDS = (
    "run",
    "train",
    "fit",
    "eval",
    "evaluate",
    "test",
    "predict",
    "infer",
    "generate",
    "serve",
    "build",
    "index",
    "align",
    "map",
    "sort",
    "merge",
    "split",
    "filter",
    "count",
    "call",
    "convert",
    "extract",
    "prepare",
    "preprocess",
    "process",
    "analyze",
    "analyse",
    "simulate",
    "solve",
    "search",
    "download",
    "upload",
    "export",
    "import",
    "plot",
    "stats",
    "view",
    "init",
)
# It is short, so that it can't confirm a guess at a password that the masks have missed.
_DIGEST_BYTES = 2
_REDUCED = r"(?s).* … \([0-9a-f]{4}\)"
_MOST_CHARACTERS = 64


def public_command(command: str) -> str:
    """A recorded command without its arguments, as in `python train.py … (3fa9)`."""
    if not command or re.fullmatch(_REDUCED, command):
        return command
    try:
        words = shlex.split(command) or [""]
    except ValueError:
        words = command.split()[:1]
    program = program_in(words[0])[:_MOST_CHARACTERS]
    if runs_scripts(program) or program in SHELLS:
        what = script_in(program, words[1:])
    else:
        what = words[1] if words[1:] and _is_subcommand(program, words[1]) else ""
    name = f"{program} {what[:_MOST_CHARACTERS]}".strip()
    if name == command:
        return name
    digest = hashlib.blake2b(command.encode(errors="replace"), digest_size=_DIGEST_BYTES)
    return f"{name} … ({digest.hexdigest()})"


def public_label(label: str) -> str:
    """A label such as `bwa mem`, without a second word that only looks like a subcommand."""
    program, _, word = label.partition(" ")
    if (
        label == SHORT
        or (runs_scripts(program) and is_plain_name(word))
        or _is_subcommand(program, word)
    ):
        return label
    return program


def public_run(run: CommandRun) -> CommandRun:
    pipeline = run.pipeline and " | ".join(map(public_label, run.pipeline.split(" | ")))
    return run._replace(command=public_label(run.command), pipeline=pipeline)


def public_process(process: ProcessUse) -> ProcessUse:
    word = process.command or ""
    is_script = word.endswith((*SCRIPT_ENDINGS, ".sh")) and is_plain_name(word)
    if is_script or _is_subcommand(process.name, word):
        return process
    return process._replace(command=None)


def public_recording(recording: Recording) -> Recording:
    header = recording.header
    command = recording.header.command
    name = header.name if header.named else _public_name(header.name, command)
    return recording._replace(
        header=header._replace(name=name, command=public_command(command)),
        details=[_public_detail(detail, command) for detail in recording.details],
        steps=[public_step(step) for step in recording.steps],
        processes=[public_process(process) for process in recording.processes],
        command_runs=[public_run(run) for run in recording.command_runs],
    )


def public_step(step: StepUse) -> StepUse:
    return step._replace(command=step.command and public_command(step.command))


def public_job(job: Job) -> Job:
    """The job without arguments, in all of its parts and in its other runs."""
    commands = " ".join(step.command for step in job.steps)
    return job._replace(
        name=job.name if job.is_named else _public_name(job.name, commands),
        command=public_command(job.command),
        main_command=job.main_command and public_label(job.main_command),
        parameters={key: _public_value(value, commands) for key, value in job.parameters.items()},
        steps=[_public_wrapped(step) for step in job.steps],
        slurm_steps=[_public_line(line) for line in job.slurm_steps],
        recordings=[public_recording(recording) for recording in job.recordings],
        profiled=[public_recording(recording) for recording in job.profiled],
        walled=[public_recording(recording) for recording in job.walled],
        stalls=[stall._replace(groups=public_groups(stall.groups)) for stall in job.stalls],
        other_runs=[public_job(run) for run in job.other_runs],
    )


def public_groups(groups: list[StackGroup]) -> list[StackGroup]:
    return [group._replace(program=public_label(group.program)) for group in groups]


def _public_wrapped(step: Step) -> Step:
    return step._replace(
        command=public_command(step.command),
        parameters={k: _public_value(value, step.command) for k, value in step.parameters.items()},
        recordings=[public_recording(recording) for recording in step.recordings],
    )


def _public_line(line: StepLine) -> StepLine:
    return line._replace(command=line.command and public_command(line.command))


def _public_name(name: str, command: str) -> str:
    """The job's name, unless release 0.1.0 took it from code on the command line."""
    start = name.partition("'")[0].partition("*")[0][:12]
    if is_plain_name(name) or not start or start not in command:
        return name
    return public_command(command).partition(" ")[0]


def public_machine(machine: dict[str, str]) -> dict[str, str]:
    """The machine's facts, without the address of a container's image, which may be private."""
    if "container" not in machine:
        return machine
    return machine | {"container": machine["container"].rpartition("/")[2]}


def _public_detail(detail: Detail, command: str) -> Detail:
    if detail.kind == "machine":
        return detail._replace(value=public_machine({detail.key: detail.value})[detail.key])
    if detail.kind != "parameter":
        return detail
    return detail._replace(value=_public_value(detail.value, command))


def _public_value(value: str, command: str) -> str:
    """A label's value. One that a sweep took from an argument is kept only if it is a number."""
    is_argument = value and shlex.quote(value).strip("'") in command
    if is_argument and not re.fullmatch(r"-?\d{1,5}(\.\d+)?([eE][-+]?\d+)?", value):
        return MASK
    return value


def _is_subcommand(program: str, word: str) -> bool:
    if program in _WITH_SUBCOMMANDS:
        return bool(re.fullmatch(r"[A-Za-z][\w-]{0,31}", word))
    return word in _USUAL_SUBCOMMANDS
