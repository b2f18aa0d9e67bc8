"""`profjob [OPTIONS] -- COMMAND`. Until the workload has started, as little as possible loads."""

import gc
import os
import signal

from slurm_profile.errors import ProfjobError, cause
from slurm_profile.record.wrapper import srun
from slurm_profile.record.wrapper.command import become, say
from slurm_profile.record.wrapper.options import INSERTED, Options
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
    inserted = options.inserted_by is not None
    if _wraps_its_tasks(command):
        handing = {} if inserted else {HANDED_OPTIONS: os.fsencode("\x1f".join(words))}
        return become(command, environment | handing)
    if os.path.basename(command[0]) == "srun":
        changed = srun.with_profjob(command, words if inserted else [*words, f"{INSERTED}=0"])
        if changed or inserted:
            return become(changed or command, environment)
    elif inserted:
        command = srun.as_slurm_finds(command)
    if task.is_follower():
        if options.rate:
            _join_tap()
        return become(command, environment)
    gc.disable()  # Until the recorder has loaded: imports leave no garbage to look for.
    try:
        from slurm_profile.record.wrapper.run import wrap

        if not inserted:
            environment = srun.catching_srun(command, environment, options)
    except Exception as error:  # noqa: BLE001 - a broken install must not cost the job
        say(f"profjob: warning: this job is not recorded: {printable(cause(error))}")
        return become(command, environment)
    return wrap(command, environment, options, _verdict, _mail)


def _join_tap() -> None:
    try:
        from slurm_profile.record.wrapper.rate.tap import join_tap

        join_tap()
    except Exception:  # noqa: BLE001 - the node's first task warns that this one is missing
        return


def _wraps_its_tasks(command: list[str]) -> bool:
    """Whether it is `srun … profjob … -- …`, whose tasks record themselves."""
    names = [os.path.basename(word) for word in command]
    return names[0] == "srun" and "profjob" in names and "--" in command[names.index("profjob") :]


def _verdict(recording: "Recording", settings: "Settings") -> str:
    from slurm_profile.closing.verdict import step_verdict

    return step_verdict(recording, settings)


def _mail(recording: "Recording", addresses: list[str], children: "Children") -> str | None:
    from slurm_profile.closing.mail import mail_report

    return mail_report(recording, addresses, children)
