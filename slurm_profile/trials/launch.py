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
from slurm_profile.system.program_names import MPI_LAUNCHERS, is_shell_code
from slurm_profile.system.secrets import MASK, Masked
from slurm_profile.text.units import slurm_time
from slurm_profile.trials import job_script
from slurm_profile.trials.spec import EXCLUSIVE, RESOURCES, Size, Spec, Values

# How to run our own modules in a job whose Python settings are the user's.
PYTHON = [sys.executable, "-E", "-P", "-m"]
# The shells whose code can take a value from `"${NAME}"`.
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
    """A trial's command with its values filled in, and its variables set by `env`.

    The variables in `exported` are left out, since they are in its environment already.
    """
    variables = [f"{name}={known[name]}" for name in spec.variables if name not in exported]
    words = []
    for index, word in enumerate(spec.command):
        if is_shell_code(spec.command, index, _SHELLS):
            word, passed = _in_shell_code(word, known)
            variables += passed
        else:
            word = _with_values(word, known)
        words.append(word)
    return ["env", *dict.fromkeys(variables), *words] if variables else words


def without_secrets(spec: Spec, values: Values) -> Values:
    """A trial's values, with each secret as `***N`.

    N is the value's place in its list, so that its runs stay apart. A value can be secret by its
    name, or by where it stands in the command.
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
    """A trial's secret variables. They go by the environment, since `ps` shows command lines."""
    shown = without_secrets(spec, values)
    return {name: values[name] for name in spec.variables if shown[name] != values[name]}


def with_secrets_marked(spec: Spec, values: Values, words: list[str]) -> list[str]:
    """Prefix a workload so that its recording masks each secret value in it.

    In `app {password}` only the parameter's name shows that the value is secret. So the value is
    also given to a variable with a secret's name.
    """
    shown = without_secrets(spec, values)
    recorded = Masked(words).command
    secrets = [value for name, value in values.items() if shown[name] != value]
    exposed = [value for value in secrets if any(value in word for word in shlex.split(recorded))]
    marks = [f"PROFJOB_SECRET_{number}={value}" for number, value in enumerate(exposed, 1)]
    return ["env", *marks, *words] if marks else words


def recorder(spec: Spec, values: Values, number: int) -> list[str]:
    """What goes before the workload: the wrapper and its options, without the `--`."""
    known = filled(spec, values, number)
    shown = without_secrets(spec, values)
    options = [f"--name={spec.name}"]
    for name, value in shown.items():
        if name == spec.weak and value == values[name]:
            options.append(f"--set={name}={known[name]}")
        elif name not in RESOURCES or _needs_label(spec, name, value):
            options.append(f"--set={name}={value}")
    options += [
        _with_values(word, known) if word.startswith("--work=") else word for word in spec.wrapper
    ]
    if spec.probe_s:
        options.append(PROBE)
    command = [*profjob_command(), *options]
    sharing = values.get("sharing", EXCLUSIVE)
    if sharing == EXCLUSIVE:
        return command
    return [*PYTHON, f"{__package__}.share", sharing, str(spec.copies), *command]


def _needs_label(spec: Spec, resource: str, value: str) -> bool:
    """Whether a resource must be passed as a label, because the recording would not show it."""
    if resource == "tasks":
        return "tasks" in spec.varied
    if resource == "gpus":
        return spec.local or ":" in value
    return resource == "sharing"


def thread_variables(spec: Spec, values: Values) -> dict[str, str]:
    """The variables from which threaded programs take their count, since they ignore Slurm's."""
    if "cpus" not in values or not spec.recorded:
        return {}
    copies = 1 if values.get("sharing", EXCLUSIVE) == EXCLUSIVE else spec.copies
    # The libraries' own variables outrank OpenMP's, so any that is set has to follow.
    names = [name for name in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS") if name in os.environ]
    if "OMP_NUM_THREADS" in spec.variables:
        names = []
    return dict.fromkeys(["OMP_NUM_THREADS", *names], str(max(Size.of(values).cpus // copies, 1)))


def sbatch_options(spec: Spec, values: Values) -> list[str]:
    size = Size.of(values)
    options = [*spec.sbatch, f"--partition={size.partition}", f"--nodes={size.nodes}"]
    options += [f"--ntasks-per-node={size.tasks}", f"--cpus-per-task={size.cpus}"]
    if size.gpus:
        options.append(f"--gres=gpu:{values['gpus']}")
    if spec.mem:
        options.append(f"--mem={spec.mem}")
    return [*options, f"--time={slurm_time(spec.time_s[size.partition])}"]


def needs_srun(spec: Spec) -> bool:
    """Whether srun must start the tasks. An MPI launcher or a job script starts its own."""
    return not (spec.local or is_mpi_launcher(spec.command[0]) or runs_job_script(spec))


def runs_job_script(spec: Spec) -> bool:
    return not spec.local and job_script.is_job_script(first_command(spec), spec.workdir)


def first_command(spec: Spec) -> list[str]:
    """The command with the values of the first trial."""
    return [_with_values(word, spec.first_values) for word in spec.command]


def _job_script_variables(spec: Spec, values: Values) -> Values:
    """Variables that give a job script's own srun the options that `srun()` would."""
    variables = {"SRUN_CPUS_PER_TASK": str(Size.of(values).cpus)}
    if spec.probe_s:
        variables["SLURM_UNBUFFEREDIO"] = "1"
    return variables


def srun(spec: Spec, values: Values) -> list[str]:
    """A trial's srun command, up to the program that it starts."""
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
    """The script that srun starts, so that Slurm neither stores nor shows the command's values.

    The script's own arguments are more options for the wrapper.
    """
    # The option that names the step also sets the variable that names the job.
    variables = {"SLURM_JOB_NAME": job_name(spec)} | variables
    lines = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
    lines.append(_INNER_SRUN)
    lines.append(f'exec {shlex.join(wrapper)} "$@" -- {shlex.join(words)}')
    return "".join(f"{line}\n" for line in lines)


def is_mpi_launcher(word: str) -> bool:
    """Whether a word names an MPI launcher, also as Debian's `mpirun.openmpi` or `.mpich`."""
    return os.path.basename(word).partition(".")[0] in MPI_LAUNCHERS


def batch_script(spec: Spec, values: Values, command: list[str], claim: str) -> str:
    """A trial's batch script.

    The first job to start writes its id to `claim`, and any other job for this trial does nothing.
    """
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


def _in_shell_code(script: str, known: Values) -> tuple[str, list[str]]:
    """Fill values into shell code, and return the code and the variables that it needs.

    A value that a shell could take for code reaches the script in a variable.
    """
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
