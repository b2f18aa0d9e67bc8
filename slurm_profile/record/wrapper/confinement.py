"""Keep a trial's writes inside its own folder. This runs in its process, just before `exec`."""

import contextlib
import json
import os
from collections.abc import Mapping
from typing import NamedTuple

from slurm_profile.errors import ProfjobError
from slurm_profile.record.guard import client, temporary
from slurm_profile.record.guard.bounds import (
    KERNEL_FOLDERS,
    MEMORY_FOLDERS,
    SHARED_MEMORY,
    Bounds,
)
from slurm_profile.system import landlock, seccomp
from slurm_profile.system.files import list_folder, remove

# Landlock also keeps one task out of another's memory and descriptors. So MPI libraries are told
# to pass a node's messages through shared memory, and not with process_vm_readv.
_WITHOUT_MEMORY_ACCESS = {
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_smsc": "^cma",
    "UCX_TLS": "^cma",
    "UCX_POSIX_USE_PROC_LINK": "n",
    "FI_SHM_DISABLE_CMA": "1",
    "MPIR_CVAR_CH4_CMA_ENABLE": "0",
    "MV2_SMP_USE_CMA": "0",
    "PSM2_KASSIST_MODE": "none",
    "PSM3_KASSIST_MODE": "none",
}
# These name the folders of a server for this one step or job, in which its clients write.
_SERVER_FOLDERS = ("PMIX_SERVER_TMPDIR", "CUDA_MPS_PIPE_DIRECTORY", "PALS_SPOOL_DIR")


class Rules(NamedTuple):
    """The content of the file that `--confined` names. See `Bounds` for the fields of both.

    `temporary` is the name of the trial's folder in TMPDIR. `variables` go to its environment.
    Unless confinement is `required`, a trial also runs on a node that can't confine it. Slurm makes
    each step's folder for PMIx in `pmix_base`, where %n is the node's name and %h its host's.
    """

    writable: list[str]
    mirrors: list[str]
    tree: str | None
    refusals: str
    delays: str
    temporary: str
    variables: dict[str, str]
    required: bool
    granted: list[str]
    workdir: str | None
    pmix_base: str = "/tmp"


def can_confine() -> bool:
    return landlock.abi() > 0 and seccomp.can_hold_calls()


def confine(path: str, environment: dict[bytes, bytes]) -> None:
    """Confine this process and adjust its `environment`.

    Raises ProfjobError or OSError, and the command must then not run.
    """
    with open(path, "rb") as file:
        rules = Rules(**json.load(file))
    if not can_confine():
        if not rules.required:
            return
        raise ProfjobError(f"the kernel of {os.uname().nodename} can't confine its writes")
    given = {os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()}
    folders = temporary.temporary_folders(rules.temporary, given)
    for folder in folders.values():
        temporary.make_private(folder)
    folders["TMPDIR"] = temporary.short_path(folders["TMPDIR"], rules.temporary)
    variables = _WITHOUT_MEMORY_ACCESS | given | rules.variables | folders
    variables["PROFJOB_TRIAL"] = "1"  # Tells a wrapper inside the trial that it has one already.
    variables["JAVA_TOOL_OPTIONS"] = _java_options(given, folders["TMPDIR"])
    environment.update({os.fsencode(name): os.fsencode(text) for name, text in variables.items()})

    writable = [*rules.writable, *folders.values(), *_server_folders(given, rules.pmix_base)]
    writable = [os.path.realpath(place) for place in writable]
    shared_memory = _users_shared_memory(folders["TMPDIR"])
    bounds = Bounds(
        writable=writable,
        mirrors=[*rules.mirrors, *folders.values()],  # `cp -r` takes links along to TMPDIR.
        tree=rules.tree,
        shared_memory=shared_memory,
        refusals=rules.refusals,
        delays=rules.delays,
        granted=rules.granted,
        workdir=rules.workdir,
    )
    client.submit_to_guard(bounds)
    landlock.restrict([*writable, *rules.granted, *MEMORY_FOLDERS], KERNEL_FOLDERS)


def _java_options(environment: Mapping[str, str], folder: str) -> str:
    """JAVA_TOOL_OPTIONS with the trial's temporary folder, since Java ignores TMPDIR."""
    options = environment.get("JAVA_TOOL_OPTIONS", "")
    if "-Djava.io.tmpdir=" in options:
        return options
    return f'{options} "-Djava.io.tmpdir={folder}"'.lstrip()


def _server_folders(environment: Mapping[str, str], pmix_base: str) -> list[str]:
    named = (environment.get(name, "") for name in _SERVER_FOLDERS)
    folders = [path for path in named if path.rstrip("/") not in ("", "/tmp", "/var/tmp")]
    # Slurm's own folder is named pmix.JOB.STEP. No variable names the one for its tasks.
    step = os.path.basename(environment.get("PMIX_SERVER_TMPDIR", "").rstrip("/"))
    if step.startswith("pmix."):
        base = environment.get("SLURM_PMIX_TMPDIR", pmix_base)
        base = base.replace("%n", environment.get("SLURMD_NODENAME", ""))
        base = base.replace("%h", os.uname().nodename.partition(".")[0])
        step = step.removeprefix("pmix.")
        folders += [f"{base}/spmix_appdir_{os.getuid()}_{step}", f"{base}/spmix_appdir_{step}"]
    return folders


def _users_shared_memory(folder: str) -> list[str]:
    """What was in /dev/shm when the trial's first task on this node began."""
    path = os.path.join(folder, f".shared-memory-{os.uname().nodename}")
    staged = f"{path}.{os.getpid()}"
    with open(staged, "w") as file:
        json.dump(list_folder(SHARED_MEMORY), file)
    with contextlib.suppress(FileExistsError):
        os.link(staged, path)
    remove(staged)
    with open(path, "rb") as stored:
        return list(json.load(stored))
