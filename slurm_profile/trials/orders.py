"""What a trial's runner is told, and what it leaves behind."""

import contextlib
import json
import os
import re
import shlex

from slurm_profile.record.guard.bounds import is_within, read_notes
from slurm_profile.record.wrapper.options import CONFINED
from slurm_profile.system.launcher import users_environment
from slurm_profile.text.words import parse_float
from slurm_profile.trials import launch
from slurm_profile.trials.journal import Journal, Trial
from slurm_profile.trials.probe.experiment import probe_of
from slurm_profile.trials.runner import Order

# Where a full path begins in a word, and where one of its names may end.
_PATH_START = re.compile(r"""(?:^-\w+|^|[\s=:,<>'"])(?=/)""")
_NAME_END = re.compile(r"""[/\s:,;'"]|$""")
_MOST_NAME_CHARACTERS = 255
_LIBRARY_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD")


def command_of(journal: Journal, trial: Trial) -> list[str]:
    """Write a trial's order, and return the command that starts the runner with it."""
    spec = journal.spec
    known = launch.filled(spec, trial.values, trial.number)
    if not spec.recorded:  # A calibration runs only our own kernels.
        return launch.workload(spec, known)
    stem = os.path.join(os.path.realpath(journal.folder), str(trial.number))
    tree = None if spec.in_place else _path(journal, trial, "tree")
    secrets = launch.secret_variables(spec, trial.values)
    words = launch.workload(spec, known, secrets)
    wrapper = launch.recorder(spec, trial.values, trial.number)
    confinement = [f"{CONFINED}={stem}.rules"] if spec.is_confined else []
    led = _redirected(tree, words, spec.workdir) if tree else words
    led = launch.with_secrets_marked(spec, trial.values, led)
    needs_srun = launch.needs_srun(spec)
    if needs_srun:
        script = f"{stem}.task"
        with open(script, "wb") as task:
            task.write(os.fsencode(launch.task_script(spec, secrets, wrapper, led)))
        command = [*launch.srun(spec, trial.values), "/bin/sh", script, *confinement]
    else:
        command = [*wrapper, *confinement, "--", *led]
    probe = probe_of(spec, words)
    store = os.path.dirname(os.path.dirname(os.path.dirname(stem)))
    given = users_environment()
    # The folder is private: it may lie on a shared file system, and gets copies of files that a
    # closed folder has hidden.
    os.makedirs(outputs_root(journal), 0o700, exist_ok=True)
    order = Order(
        command=command,
        libraries={name: given.get(name) for name in _LIBRARY_VARIABLES},
        stem=stem,
        workdir=os.path.realpath(spec.workdir),
        tree=tree,
        outputs=_path(journal, trial, "files"),
        ours=[store, os.path.join(store, "sweeps"), outputs_root(journal)],
        writable=spec.writable,
        is_confined=spec.is_confined,
        must_be_confined=not spec.unconfined,
        probe=probe._asdict() if probe else None,
        copied=spec.copied,
        secrets=None if needs_srun else secrets,
    )
    path = journal.path(trial, "order")
    with open(path, "w") as file:
        json.dump(order._asdict(), file)
    return [*_with_our_libraries(), *launch.PYTHON, f"{__package__}.runner", path]


def _with_our_libraries() -> list[str]:
    """An `env` command that swaps the job's library paths, which could stop Python, for ours.

    The runner puts the job's own back for the workload.
    """
    unset = [word for name in _LIBRARY_VARIABLES for word in ("-u", name)]
    ours = [f"{name}={os.environ[name]}" for name in _LIBRARY_VARIABLES if name in os.environ]
    return ["/usr/bin/env", *unset, *ours]


def outputs_root(journal: Journal) -> str:
    """The folder that holds the folders of all of an experiment's trials."""
    if journal.spec.outputs:
        return os.path.join(journal.spec.outputs, f"profjob-{journal.id}")
    return os.path.realpath(journal.folder)


def outputs_of(journal: Journal, trial: Trial) -> str | None:
    """The folder of the files that a trial wrote. A killed one left them among its inputs."""
    if journal.spec.in_place:
        return journal.spec.workdir
    places = _path(journal, trial, "files"), _path(journal, trial, "tree") + journal.spec.workdir
    return next(filter(os.path.isdir, places), None)


def refusals_of(journal: Journal, trial: Trial) -> list[str]:
    return read_notes(journal.path(trial, "refused"))


def delay_s(journal: Journal, trial: Trial) -> float:
    """The longest time that one of a trial's tasks has waited for the guard."""
    notes = map(parse_float, read_notes(journal.path(trial, "delays")))
    return max((seconds for seconds in notes if seconds > 0), default=0)


def local_job_of(journal: Journal, trial: Trial) -> str | None:
    with contextlib.suppress(OSError), open(journal.path(trial, "local")) as file:
        return file.read()
    return None


def _path(journal: Journal, trial: Trial, kind: str) -> str:
    return os.path.join(outputs_root(journal), f"{trial.number}.{kind}")


def _redirected(tree: str, words: list[str], workdir: str) -> list[str]:
    """Redirect paths that name the working folder in full, such as `$PWD/out`, to its mirror.

    This spares the user a refusal. Nothing depends on it for safety.
    """
    if shlex.quote(tree) != tree:  # It could break a script's quoting.
        return words
    return [_redirected_word(tree, word, os.path.realpath(workdir)) for word in words]


def _redirected_word(tree: str, word: str, workdir: str) -> str:
    pieces = []
    done = 0
    for found in _PATH_START.finditer(word):
        start = found.end()
        if start < done or not (path := _path_into(workdir, word[start:])):
            continue
        real = os.path.realpath(path)
        if real == path or shlex.quote(real) == real:
            pieces += [word[done:start], tree + real]
            done = start + len(path)
    return "".join([*pieces, word[done:]])


def _path_into(workdir: str, text: str) -> str | None:
    """The shortest start of `text` that is a path into the working folder, also through links."""
    folder_end = 0
    for found in _NAME_END.finditer(text, 1):
        path = text[: found.start()]
        if len(path) - folder_end > _MOST_NAME_CHARACTERS + 1:
            return None
        if os.path.exists(path) and is_within(os.path.realpath(path), [workdir]):
            return path
        if found[0] == "/":
            if not os.path.isdir(path):
                return None
            folder_end = len(path)
    return None
