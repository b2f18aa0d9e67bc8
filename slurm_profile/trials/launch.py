"""The command of a trial, and its batch script. A value is an argument, and never shell code."""

import os
import re
import shlex
import sys
from collections.abc import Collection

from slurm_profile.record.identity import program_name
from slurm_profile.record.wrapper.options import PROBE
from slurm_profile.slurm.states import PROBE_PREFIX
from slurm_profile.system.launcher import profjob_command
from slurm_profile.system.program_names import MPI_LAUNCHERS
from slurm_profile.system.secrets import MASK, Masked
from slurm_profile.text.units import slurm_time
from slurm_profile.trials import job_script
from slurm_profile.trials.spec import EXCLUSIVE, RESOURCES, Size, Spec, Values

# Our own modules, in a job whose Python settings are the user's.
PYTHON = [sys.executable, "-E", "-P", "-m"]
_SHELLS = ("sh", "bash", "dash", "ash", "ksh", "zsh", "csh", "tcsh")
# What is escaped or in closed quotes, or else all that follows a quote which is still open.
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|(['"].*)""", re.DOTALL)
# A task's own srun would wait for ever for the CPUs that the task holds, so the only task shares
# them. Several would each start the whole work, and the guard stops their srun.
_INNER_SRUN = '[ "$SLURM_NTASKS" != 1 ] || export SLURM_OVERLAP=1'
_PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")


def placeholders(words: list[str]) -> set[str]:
    return {name for word in words for name in _PLACEHOLDER.findall(word)}


def filled(spec: Spec, values: Values, number: int) -> Values:
    """What each `{name}` stands for."""
    size = Size.of(values)
    known = {name: str(value) for name, value in size._asdict().items()} | values
    known |= {"gpus": str(size.gpus), "trial": str(number)}
    known.setdefault("ranks", str(size.cpus if spec.local else size.nodes * size.tasks))
    if spec.weak:
        least = min(_extent(spec, Size.of(point)) for point in spec.points)
        amount = float(values[spec.weak]) * _extent(spec, size) / least
        known[spec.weak] = str(round(amount)) if values[spec.weak].isdecimal() else f"{amount:.12g}"
    return known


def workload(spec: Spec, known: Values, exported: Collection[str] = ()) -> list[str]:
    """The variables in `exported` are in its environment already."""
    variables = [f"{name}={known[name]}" for name in spec.variables if name not in exported]
    words = []
    for index, word in enumerate(spec.command):
        if _is_shell_code(spec.command, index):
            word, passed = _in_shell_code(word, known)
            variables += passed
        else:
            word = _with_values(word, known)
        words.append(word)
    return ["env", *dict.fromkeys(variables), *words] if variables else words


def without_secrets(spec: Spec, values: Values) -> Values:
    """Each secret value as `***N`, where N is its place in its list, so that its runs stay apart.

    The command can tell that a value is a password.
    """
    parameters = {name: value for name, value in values.items() if name not in RESOURCES}
    if not parameters:
        return values
    masked = Masked(workload(spec, filled(spec, values, 1)), parameters).labels
    shown = dict(values)
    for name, value in parameters.items():
        if masked[name] != value:
            choices = spec.axes.get(name, [])
            shown[name] = f"{MASK}{choices.index(value) + 1 if value in choices else 1}"
    return shown


def secret_variables(spec: Spec, values: Values) -> Values:
    """These reach the command through its environment, since `ps` shows every command line."""
    shown = without_secrets(spec, values)
    return {name: values[name] for name in spec.variables if shown[name] != values[name]}


def with_secrets_marked(spec: Spec, values: Values, words: list[str]) -> list[str]:
    """The workload, such that its recording masks each secret value in it.

    In `app {password}` only the parameter's name tells that it is one, so a variable says so.
    """
    shown, recorded = without_secrets(spec, values), Masked(words).command
    secrets = [value for name, value in values.items() if shown[name] != value]
    exposed = [value for value in secrets if any(value in word for word in shlex.split(recorded))]
    marks = [f"PROFJOB_SECRET_{number}={value}" for number, value in enumerate(exposed, 1)]
    return ["env", *marks, *words] if marks else words


def recorder(spec: Spec, values: Values, number: int) -> list[str]:
    """What goes before the workload: the wrapper and its options, without the `--`."""
    known, shown = filled(spec, values, number), without_secrets(spec, values)
    options = [f"--name={spec.name}"]
    for name, value in shown.items():
        if name == spec.weak and value == values[name]:
            options.append(f"--set={name}={known[name]}")
        elif name not in RESOURCES or _is_untold(spec, name, value):
            options.append(f"--set={name}={value}")
    options += [
        _with_values(word, known) if word.startswith("--work=") else word for word in spec.wrapper
    ]
    if spec.probe_s:
        options.append(PROBE)
    command = [*profjob_command(), *options]
    if (sharing := values.get("sharing", EXCLUSIVE)) == EXCLUSIVE:
        return command
    return [*PYTHON, f"{__package__}.share", sharing, str(spec.copies), *command]


def _is_untold(spec: Spec, resource: str, value: str) -> bool:
    """A recording knows its resources by itself, but not these."""
    if resource == "tasks":
        return "tasks" in spec.varied
    if resource == "gpus":
        return spec.local or ":" in value
    return resource == "sharing"


def thread_variables(spec: Spec, values: Values) -> dict[str, str]:
    """Threaded programs take their count from these, and not from Slurm."""
    if "cpus" not in values or not spec.recorded:
        return {}
    copies = 1 if values.get("sharing", EXCLUSIVE) == EXCLUSIVE else spec.copies
    # The libraries' own variables outrank OpenMP's, so any that is set has to follow.
    names = [name for name in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS") if name in os.environ]
    names = [] if "OMP_NUM_THREADS" in spec.variables else names
    return dict.fromkeys(["OMP_NUM_THREADS", *names], str(max(Size.of(values).cpus // copies, 1)))


def sbatch_options(spec: Spec, values: Values) -> list[str]:
    size = Size.of(values)
    options = [*spec.sbatch, f"--partition={size.partition}", f"--nodes={size.nodes}"]
    options += [f"--ntasks-per-node={size.tasks}", f"--cpus-per-task={size.cpus}"]
    options += [f"--gres=gpu:{values['gpus']}"] if size.gpus else []
    options += [f"--mem={spec.mem}"] if spec.mem else []
    return [*options, f"--time={slurm_time(spec.time_s[size.partition])}"]


def needs_srun(spec: Spec) -> bool:
    """An MPI launcher or a job script starts the tasks itself, so it runs once."""
    return not (spec.local or is_mpi_launcher(spec.command[0]) or runs_job_script(spec))


def runs_job_script(spec: Spec) -> bool:
    return not spec.local and job_script.is_job_script(first_command(spec), spec.workdir)


def first_command(spec: Spec) -> list[str]:
    """The command with the first value of each list."""
    values = {name: choices[0] for name, choices in spec.axes.items()}
    return [_with_values(word, values) for word in spec.command]


def _job_script_variables(spec: Spec, values: Values) -> Values:
    """What `srun()` gives as options, for the srun that a job script calls."""
    variables = {"SRUN_CPUS_PER_TASK": str(Size.of(values).cpus)}
    if spec.probe_s:
        variables["SLURM_UNBUFFEREDIO"] = "1"
    return variables


def srun(spec: Spec, values: Values) -> list[str]:
    """Without the program that it starts."""
    known = filled(spec, values, 1)
    program = program_name([_with_values(word, known) for word in spec.command])
    # Since Slurm 22.05, srun may not take the CPUs per task over from sbatch.
    options = [f"--cpus-per-task={Size.of(values).cpus}", f"--job-name={program}"]
    if spec.probe_s:
        options.append("--unbuffered")
    return ["srun", *options, *spec.srun]


def job_name(spec: Spec) -> str:
    return PROBE_PREFIX + spec.name if spec.probe_s else spec.name


def task_script(spec: Spec, variables: Values, wrapper: list[str], words: list[str]) -> str:
    """What srun starts, so that Slurm neither stores nor shows the command and its values.

    Its arguments are more options for the wrapper.
    """
    # The option that names the step also sets the variable that names the job.
    variables = {"SLURM_JOB_NAME": job_name(spec)} | variables
    lines = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
    lines.append(_INNER_SRUN)
    lines.append(f'exec {shlex.join(wrapper)} "$@" -- {shlex.join(words)}')
    return "".join(f"{line}\n" for line in lines)


def is_mpi_launcher(word: str) -> bool:
    """Debian also has `mpirun.openmpi` and `mpirun.mpich`."""
    return os.path.basename(word).partition(".")[0] in MPI_LAUNCHERS


def batch_script(spec: Spec, values: Values, command: list[str], claim: str) -> str:
    """The first job to start writes its id to `claim`. Any other for this trial does nothing."""
    variables = thread_variables(spec, values)
    if runs_job_script(spec):
        variables |= _job_script_variables(spec, values)
    exports = (f"export {name}={value}\n" for name, value in variables.items())
    return (
        f"#!/bin/sh\nclaim={shlex.quote(claim)}\n"
        '(set -C; echo "$SLURM_JOB_ID" >"$claim") 2>/dev/null\n'
        '[ ! -s "$claim" ] || [ "$(cat "$claim")" = "$SLURM_JOB_ID" ] || exit 0\n'
        f"{''.join(exports)}exec {shlex.join(command)}\n"
    )


def _with_values(word: str, known: Values) -> str:
    return _PLACEHOLDER.sub(lambda found: known.get(found[1], found[0]), word)


def _extent(spec: Spec, size: Size) -> int:
    return size.nodes * (max(size.gpus, 1) if "gpus" in spec.varied else size.tasks * size.cpus)


def _is_shell_code(command: list[str], index: int) -> bool:
    """Whether this word is the script of a `sh -c`."""
    start = index
    while start and (
        command[start - 1].startswith("-") or command[start - 2 : start - 1] == ["-o"]
    ):
        start -= 1
    is_shell = start > 0 and os.path.basename(command[start - 1]) in _SHELLS
    return is_shell and any(re.fullmatch(r"-[a-z]*c[a-z]*", flag) for flag in command[start:index])


def _in_shell_code(script: str, known: Values) -> tuple[str, list[str]]:
    """A value that a shell could take for code reaches the script in a variable."""
    variables = []

    def reference(found: re.Match[str]) -> str:
        value = known.get(found[1])
        if value is None or shlex.quote(value) == value:
            return value or found[0]
        variables.append(f"PROFJOB_{found[1]}={value}")
        closed = _QUOTED.sub(r"\1", script[: found.start()])
        quote = next((character for character in closed if character in "'\""), "")
        return f'{quote}"${{PROFJOB_{found[1]}}}"{quote}'

    return _PLACEHOLDER.sub(reference, script), variables
