"""How an experiment's trials are kept from the user's files, and what risks remain."""

import dataclasses
import itertools
import os
import re

from slurm_profile.errors import ProfjobError
from slurm_profile.record.guard.bounds import is_within
from slurm_profile.record.wrapper.confinement import can_confine
from slurm_profile.system.host_mounts import file_system_of
from slurm_profile.system.program_names import CONTAINER_RUNTIMES, SHELLS, STARTERS
from slurm_profile.text.words import listed, printable
from slurm_profile.trials import layout
from slurm_profile.trials.layout import Layout
from slurm_profile.trials.spec import ASKED, CONTAINER, KERNEL, Spec

_MOST_NAMED = 10
_MOST_NAMED_IN_FOLDER = 3
_WHY_UNCONFINED = {
    ASKED: "With --unconfined, nothing confines the trials' writes",
    CONTAINER: "A container must mount file systems, so the trials' writes can't be confined",
    KERNEL: "This computer's kernel can't confine writes, and the nodes' may not either",
}


def isolated(
    spec: Spec,
    in_place: bool,
    unconfined: bool,
    writable: list[str],
    outputs: str | None,
    copied: list[str],
) -> Spec:
    """The experiment with these options of isolation, in place of any that it had."""
    for path in writable:
        if not os.path.exists(path):
            raise ProfjobError(
                f"--writable: {printable(path)} does not exist\nName a folder or a file that does."
            )
    for path in copied:
        names = os.path.abspath(path), os.path.realpath(path)
        is_inside = any(is_within(name, [os.path.realpath(spec.workdir)]) for name in names)
        if not (is_inside and os.path.exists(path)):
            raise ProfjobError(
                f"--copy: {printable(path)} is not in {printable(spec.workdir)}\n"
                "Name a file or a folder that is."
            )
    if outputs and in_place:
        raise ProfjobError("--outputs and --in-place don't go together\nLeave one out.")
    if outputs and not (os.path.isdir(outputs) and os.access(outputs, os.W_OK)):
        raise ProfjobError(f"--outputs: {printable(outputs)} is not a folder that you can write to")
    return dataclasses.replace(
        spec,
        in_place=in_place,
        unconfined=ASKED if unconfined else _obstacle(spec),
        writable=[os.path.realpath(path) for path in writable],
        outputs=os.path.realpath(outputs) if outputs else None,
        copied=[os.path.realpath(path) for path in copied],
    )


def risks(spec: Spec) -> list[str]:
    """Each way in which the trials could change the user's files. Any needs the user's yes."""
    found = []
    if spec.in_place:
        found.append(f"The trials run in {spec.workdir} itself, and may overwrite its files.")
    if spec.unconfined:
        why = _WHY_UNCONFINED[spec.unconfined]
        if spec.local and spec.unconfined == KERNEL:
            why = "This computer's kernel can't confine writes"
        found.append(
            f"{why}. They may overwrite any file of yours that they name in full, or reach by `..` "
            f"or a link, also in {spec.workdir}."
        )
    if spec.writable:
        found.append(f"The trials may overwrite what is in {listed(spec.writable, 20)}.")
    return [printable(text) for text in found]


def folder_lines(spec: Spec, store: str) -> list[str]:
    """The plan's lines on where the trials run."""
    if spec.in_place or not spec.recorded:
        return []
    root = spec.outputs or os.path.join(store, "sweeps")
    line = f"Each runs in a copy of {spec.workdir}"
    if not (spec.unconfined or spec.writable):
        line += ", and can't change your files"
    lines = [f"{line}. What it writes is kept in {root}."]
    if not spec.outputs and not _share_file_system(spec.workdir, root):
        lines.append(
            "That is another file system, whose speed and quota may differ. --outputs FOLDER "
            "chooses the place."
        )
    if linked := linked_inputs(spec, store):
        lines.append(
            f"Too large to copy, and so linked: {listed(_by_folder(linked), _MOST_NAMED)}. "
            "`find -type f`, tar and gzip treat a link otherwise. --copy PATH copies it."
        )
    return lines


def linked_inputs(spec: Spec, store: str) -> list[str]:
    """The names of the files and folders that a trial gets as links, for their size."""
    if spec.in_place or not spec.recorded:
        return []
    budget = layout.UNCONFINED if spec.unconfined else layout.CONFINED
    store = os.path.realpath(store)
    ours = [store, os.path.join(store, "sweeps")]
    found = Layout(os.path.realpath(spec.workdir), budget, ours, spec.copied, spec.writable)
    return sorted(found.name_of(path) for path in found.too_large)


def _by_folder(names: list[str]) -> list[str]:
    """Shorten a list of paths: many below one subfolder are replaced by their count."""
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(name.partition("/")[0], []).append(name)
    phrases = []
    for folder, group in groups.items():
        if len(group) > _MOST_NAMED_IN_FOLDER:
            phrases.append(f"{len(group):,} names in {folder}")
        else:
            phrases += group
    return phrases


def _obstacle(spec: Spec) -> str | None:
    if _starts_container(spec.command):
        return CONTAINER
    if any(option.startswith("--container") for option in (*spec.srun, *spec.sbatch)):
        return CONTAINER
    return None if can_confine() else KERNEL


def _starts_container(command: list[str]) -> bool:
    """Whether a command first of all starts a container, also through `mpirun`, `env` or `sh -c`.

    A script may mention a container and never start it, so it stays confined. If it does start one,
    the guard refuses that with a message that names --unconfined.
    """
    names = [os.path.basename(word) for word in command]
    if names[0] in CONTAINER_RUNTIMES or names[0].endswith(".sif"):
        return True
    if names[0] in SHELLS and command[2:] and re.fullmatch(r"-[a-z]*c", command[1]):
        return _starts_container(command[2].removeprefix("exec ").split()[:1] or [""])
    if names[0].partition(".")[0] not in STARTERS:
        return False
    pairs = itertools.pairwise(names)
    return any(name in CONTAINER_RUNTIMES and verb in ("exec", "run") for name, verb in pairs)


def _share_file_system(one: str, other: str) -> bool:
    first = file_system_of(one)
    second = file_system_of(other)
    return first is None or second is None or first == second
