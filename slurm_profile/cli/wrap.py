"""`profjob [OPTIONS] -- COMMAND`. It imports as little as it can before the workload starts."""

import gc
import os
import signal

from slurm_profile.errors import ProfjobError, cause
from slurm_profile.record.wrapper.command import become, refuse_trial, say
from slurm_profile.record.wrapper.options import CAUGHT_BY, INSERTED, Options
from slurm_profile.slurm import task
from slurm_profile.system.launcher import given_environment
from slurm_profile.text.words import printable

TYPE_CHECKING = False  # Spares the other tasks the import of `typing`.
if TYPE_CHECKING:
    from slurm_profile.model.recording import Recording
    from slurm_profile.record.children import Children
    from slurm_profile.settings.loading import Settings

# Carries an outer wrapper's options through srun. The workload never sees it.
HANDED_OPTIONS = b"PROFJOB_OUTER_OPTIONS"
# Each task's parent takes about 5 MiB of the job's memory.
_MOST_PARENTS = 16


def run(words: list[str], command: list[str]) -> int:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    environment = given_environment()
    handed = os.fsdecode(environment.pop(HANDED_OPTIONS, b""))
    words = [*filter(None, handed.split("\x1f")), *words]
    try:
        options = Options(words)
        if not command:
            raise ProfjobError("no command after `--`\nFor example: profjob -- python workload.py")
    except ProfjobError as error:
        if task.is_first_rank():
            say(f"profjob: {error}")
        return 2
    try:
        os.environ.update(options.own_variables)
        status = _run_unrecorded(command, environment, words, options)
        if status is not None:
            return status
        if task.is_follower():
            return _run_as_follower(command, environment, options)
        environment = _catching_srun(command, environment, options)
        gc.disable()  # Until the recorder has loaded: imports leave no garbage to look for.
        from slurm_profile.record.wrapper.run import wrap
    except Exception as error:  # noqa: BLE001 - a broken install must not cost the job
        if options.confined:
            return refuse_trial(cause(error))
        say(f"profjob: warning: this job is not recorded: {printable(cause(error))}")
        return become(command, environment, options)
    return wrap(command, environment, options, _verdict, _mail)


def _run_unrecorded(
    command: list[str], environment: dict[bytes, bytes], words: list[str], options: Options
) -> int | None:
    """Exec the command if other wrappers record it. Returns None if this one has to."""
    name = os.path.basename(command[0])
    if b"PROFJOB_TRIAL" in environment and not options.confined:
        # The trial's own wrapper records it, and this one could not write to the store.
        return become(command, environment, options)
    if options.confined:
        from slurm_profile.system.program_names import SLURM_SUBMITTERS

        if name in SLURM_SUBMITTERS:
            return refuse_trial(f"it runs {name}")
    if name == "srun" and not options.is_inserted_task:
        status = _become_srun(command, environment, words, options)
        if status is not None:
            return status
    if options.caught_by:
        return become(command, environment, options)
    return None


def _run_as_follower(command: list[str], environment: dict[bytes, bytes], options: Options) -> int:
    """Exec the command of a task that the node's first task records."""
    if options.confined:
        environment = _catching_srun(command, environment, options)
    if options.rate:
        _join_tap()
    if _needs_parent(command, options):
        from slurm_profile.record.profile.task_parent import stay_as_parent

        stay_as_parent(command, environment, options)
    return become(command, environment, options)


def _needs_parent(command: list[str], options: Options) -> bool:
    """Whether the task may run Python, whose stacks only an ancestor may read here."""
    if options.profile is False or task.local_tasks() > _MOST_PARENTS:
        return False
    from slurm_profile.collectors.stacks.permission import ONLY_ANCESTORS, ptrace_scope

    if ptrace_scope() != ONLY_ANCESTORS:
        return False
    from slurm_profile.record.wrapper.command_text import command_text

    line, *scripts = command_text(command)
    return bool(scripts) or b"python" in line or b".py" in line


def _catching_srun(
    command: list[str], environment: dict[bytes, bytes], options: Options
) -> dict[bytes, bytes]:
    from slurm_profile.record.wrapper.srun_path import catching_srun

    return catching_srun(command, environment, options)


def _become_srun(
    command: list[str], environment: dict[bytes, bytes], words: list[str], options: Options
) -> int | None:
    """Exec srun with a wrapper before each task. Returns None if that can't be done."""
    from slurm_profile.record.wrapper.srun import with_profjob

    if _wraps_its_tasks(command) and not options.confined:
        if not options.caught_by:
            environment = environment | {HANDED_OPTIONS: os.fsencode("\x1f".join(words))}
        return become(command, environment, options)
    if options.caught_by:
        from slurm_profile.record.wrapper.srun_path import descends_from

        if not (options.confined or descends_from(options.caught_by)):
            return None
        task_words = [word for word in words if not word.startswith(f"{CAUGHT_BY}=")]
    else:
        task_words = [*words, f"{INSERTED}=0"]
    if changed := with_profjob(command, task_words, options):
        return become(changed, environment, options)
    if options.confined:
        return refuse_trial("profjob can't tell which program this srun starts")
    return None


def _join_tap() -> None:
    try:
        from slurm_profile.record.wrapper.rate.tap import join_tap

        join_tap()
    except Exception:  # noqa: BLE001 - the node's first task warns that this one is missing
        return


def _wraps_its_tasks(command: list[str]) -> bool:
    """Whether it is `srun … profjob … -- …`, whose tasks record themselves."""
    names = [os.path.basename(word) for word in command]
    return "profjob" in names and "--" in command[names.index("profjob") :]


def _verdict(recording: "Recording", settings: "Settings") -> str:
    from slurm_profile.closing.verdict import step_verdict

    return step_verdict(recording, settings)


def _mail(recording: "Recording", addresses: list[str], children: "Children") -> str | None:
    from slurm_profile.closing.mail import mail_report

    return mail_report(recording, addresses, children)
