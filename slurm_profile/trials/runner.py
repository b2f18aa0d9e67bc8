"""Run one trial: `python -m slurm_profile.trials.runner ORDER.json`.

It makes the trial's folder, runs the command there, and keeps what that wrote.
"""

import contextlib
import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from slurm_profile.errors import ProfjobError, cause
from slurm_profile.record.guard import escapes, temporary
from slurm_profile.record.guard.bounds import Bounds, add_note, read_notes
from slurm_profile.record.wrapper.confinement import Rules
from slurm_profile.record.wrapper.identity import local_job_id
from slurm_profile.slurm.config.conf_files import find_slurm_conf, read_lines
from slurm_profile.slurm.states import shell_exit_code
from slurm_profile.system.files import remove, replacing
from slurm_profile.system.launcher import given_environment
from slurm_profile.text.units import parse_count
from slurm_profile.text.words import as_code, printable
from slurm_profile.trials import launch, layout
from slurm_profile.trials.layout import Layout
from slurm_profile.trials.mirror import Mirror
from slurm_profile.trials.outputs import keep_outputs
from slurm_profile.trials.probe.watch import Probe, Watch

# Each cache's variable, and where it lies by default if not in XDG_CACHE_HOME.
_CACHES = {
    "XDG_CACHE_HOME": "~/.cache",
    "XDG_CONFIG_HOME": "~/.config",  # matplotlib makes a folder there as it starts.
    "CUDA_CACHE_PATH": "~/.nv/ComputeCache",
    "CUPY_CACHE_DIR": "~/.cupy/kernel_cache",
    "TRITON_CACHE_DIR": "~/.triton/cache",
    "MPLCONFIGDIR": None,
    "NUMBA_CACHE_DIR": None,
    "TORCH_HOME": None,
    "TORCH_EXTENSIONS_DIR": None,
    "TORCHINDUCTOR_CACHE_DIR": None,
    "HF_HOME": None,
    "HF_HUB_CACHE": None,
    "HF_DATASETS_CACHE": None,
}
# Many scripts begin by going to the folder from which they were submitted.
_SUBMIT_FOLDERS = ("PWD", "SLURM_SUBMIT_DIR", "PBS_O_WORKDIR")
_PASSED_ON = (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_LINK_COMPLAINT = r"(?im)^.*(?:symbolic link|symlink|not a regular file).*"
_CLEANING_S = 20
# A program that requeues itself, to go on from a checkpoint, would never finish.
_MOST_RESTARTS = 3
_LOG_END_BYTES = 1 << 16


class Order(NamedTuple):
    """What a trial runs.

    The paths of its files are `stem` with an ending each. The mirror of `workdir` lies in `tree`,
    which stands for `/`, and becomes `outputs`. Without a `tree` the trial runs in place. `ours`
    are the folders that hold trials. `libraries` are the command's variables that were hidden from
    the runner. `copied` is copied whatever its size. `secrets` are more variables for the command.
    """

    command: list[str]
    libraries: dict[str, str | None]
    stem: str
    workdir: str
    tree: str | None
    outputs: str
    ours: list[str]
    writable: list[str]
    is_confined: bool
    must_be_confined: bool
    probe: dict[str, Any] | None
    copied: Sequence[str] = ()
    secrets: dict[str, str] | None = None

    @property
    def folder(self) -> str:
        return (self.tree or "") + self.workdir


def main(path: str) -> int:
    with open(path, "rb") as file:
        order = Order(**json.load(file))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    work = None
    temporary_name = f"profjob-{os.urandom(5).hex()}"
    try:
        _start_afresh(order)
        work = _mirror_workdir(order)
        status = _run(order, _prepare(order, work, temporary_name))
        if status:
            _explain_failure(order, work)
        return status
    except OSError as error:
        return _fail(order, printable(f"the trial could not run: {error.filename}: {cause(error)}"))
    except ProfjobError as error:
        return _fail(order, str(error))
    except KeyboardInterrupt:
        return 128 + signal.SIGTERM
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if work:
            _keep_outputs(work, order.outputs)
        _remove_temporary(order, temporary_name)


def _fail(order: Order, problem: str) -> int:
    add_note(f"{order.stem}.refused", problem)
    print(f"profjob: {problem}", file=sys.stderr)
    return 1


def _explain_failure(order: Order, work: Mirror | None) -> None:
    """Look in the log for a cause that no guard has seen."""
    refusals = f"{order.stem}.refused"
    if read_notes(refusals):
        return
    with contextlib.suppress(OSError), open(f"{order.stem}.log", "rb") as log:
        log.seek(max(os.path.getsize(log.name) - _LOG_END_BYTES, 0))
        text = log.read().decode("utf-8", "replace")
        if found := re.search(r"profjob: this trial (can't be kept inside its folder: .*)", text):
            message = f"it {found[1].strip()}. Avoid that, or {escapes.ALLOW_ALL}"
            add_note(refusals, printable(message))
        elif order.is_confined and (found := re.search(r".*Permission denied.*", text)):
            message = (
                f"the program said {as_code(found[0].strip(), 300)}. If that was a write outside "
                "the trial's folder, use a path inside it, or allow it with --writable PATH"
            )
            add_note(refusals, message)
        elif work and work.has_links and (found := re.search(_LINK_COMPLAINT, text)):
            message = (
                f"the program said {as_code(found[0].strip(), 300)}. A trial gets large inputs as "
                "links. To give it a real copy of one, add --copy PATH"
            )
            add_note(refusals, message)


def _start_afresh(order: Order) -> None:
    """Set aside what an interrupted or requeued run has left.

    A run that resumed from those files would time only a part of the work.
    """
    remove(f"{order.stem}.refused", f"{order.stem}.delays", f"{order.stem}.seen")
    if not order.tree:
        return
    restarts = parse_count(os.environ.get("SLURM_RESTART_COUNT")) or 0
    if restarts > _MOST_RESTARTS:
        raise ProfjobError(
            f"it was requeued {restarts} times, and a trial starts from the beginning each time. "
            "Give it the time for all of its work, or time its start with --probe"
        )
    for folder in filter(os.path.isdir, (order.tree, order.outputs)):
        names = (f"{folder}.earlier-{count}" for count in itertools.count(1))
        earlier = next(name for name in names if not os.path.lexists(name))
        os.rename(folder, earlier)
        print(f"profjob: this trial starts again. Its files so far are in {earlier}", flush=True)


def _mirror_workdir(order: Order) -> Mirror | None:
    """The mirror of the working folder, not yet filled. None if the trial runs in place."""
    if not order.tree:
        return None
    os.stat(order.workdir)
    budget = layout.CONFINED if order.must_be_confined else layout.UNCONFINED
    return Mirror(
        Layout(order.workdir, budget, order.ours, order.copied, order.writable), order.tree
    )


def _prepare(order: Order, work: Mirror | None, temporary_name: str) -> dict[str, str]:
    """Make the folders and the rules. Returns the command's environment."""
    environment = _users_environment(order) | dict.fromkeys(_SUBMIT_FOLDERS, order.folder)
    environment |= order.secrets or {}
    if work:
        work.fill()
        work.link_surroundings()
        # Or `git status` would rewrite the index, which would be kept as an output.
        environment.setdefault("GIT_OPTIONAL_LOCKS", "0")
        if not order.is_confined:
            environment |= _container_binds(work)
    if not order.is_confined:
        return environment
    caches = _mirror_caches(f"{order.stem}.caches", order.ours)
    mirrors = [f"{order.stem}.caches"]
    if work:
        mirrors += [*work.roots, *work.repositories]
    rules = Rules(
        writable=[order.folder, *mirrors, f"{order.stem}.log"],
        mirrors=mirrors,
        tree=order.tree,
        refusals=f"{order.stem}.refused",
        delays=f"{order.stem}.delays",
        temporary=temporary_name,
        variables=caches,
        required=order.must_be_confined,
        granted=order.writable,
        workdir=order.workdir if order.tree else None,
        pmix_base=_pmix_base(),
    )
    with replacing(f"{order.stem}.rules", durable=True) as file:
        file.write(json.dumps(rules._asdict()).encode())
    if order.command[0] == "srun":
        bounds = Bounds(
            rules.writable,
            mirrors,
            order.tree,
            [],
            rules.refusals,
            rules.delays,
            rules.granted,
            rules.workdir,
        )
        if escape := escapes.escape_of_srun(order.command, environment, order.folder, bounds):
            raise ProfjobError(escape)
    return environment


def _users_environment(order: Order) -> dict[str, str]:
    given = {os.fsdecode(name): os.fsdecode(value) for name, value in given_environment().items()}
    return {name: value for name, value in (given | order.libraries).items() if value is not None}


def _pmix_base() -> str:
    """PMIx's temporary folder: `PMIxCliTmpDirBase` in mpi.conf, or else `TmpFS` in slurm.conf."""
    settings: dict[str, str] = {}
    if conf := find_slurm_conf():
        for path in (conf, os.path.join(os.path.dirname(conf), "mpi.conf")):
            with contextlib.suppress(OSError):
                settings.update(pair for line in read_lines(path) for pair in line)
    return settings.get("pmixclitmpdirbase") or settings.get("tmpfs", "/tmp")


def _mirror_caches(root: str, ours: list[str]) -> dict[str, str]:
    """Mirror the user's caches, and return the variables that lead to the mirrors.

    The trial then finds what the caches hold, and adds only to its own.
    """
    shutil.rmtree(root, ignore_errors=True)
    variables = {}
    for name, default in _CACHES.items():
        if source := os.environ.get(name) or default:
            source = os.path.realpath(os.path.expanduser(source))
            cache = Mirror(Layout(source, layout.CACHE, ours), os.path.join(root, name))
            cache.fill()
            variables[name] = cache.folder
    return variables


def _container_binds(work: Mirror) -> dict[str, str]:
    """Variables that bind the user's folders read-only into Apptainer, so that links still work."""
    if not work.has_links and len(work.roots) == 1:
        return {}
    if any(separator in root for root in work.roots for separator in ",:"):
        return {}
    given = os.environ.get("APPTAINER_BIND") or os.environ.get("SINGULARITY_BIND")
    originals = [f"{root}:{root}:ro" for root in work.layout.roots]
    binds = filter(None, [*originals, *work.roots, given])
    return dict.fromkeys(("APPTAINER_BIND", "SINGULARITY_BIND"), ",".join(binds))


def _run(order: Order, environment: dict[str, str]) -> int:
    watch = Watch(Probe(**order.probe)) if order.probe else None
    output = watch.inlet if watch else None
    process = subprocess.Popen(
        order.command, cwd=order.folder, env=environment, stdout=output, stderr=output
    )
    # Without Slurm, the job's id comes from its wrapper.
    with contextlib.suppress(OSError), open(f"{order.stem}.local", "w") as file:
        file.write(local_job_id(process.pid))
    if watch:
        return watch.follow(process, f"{order.stem}.seen")
    # Slurm and the sweep send SIGTERM to the command too, and its outputs are kept once it ends.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for number in _PASSED_ON:
        signal.signal(number, lambda received, _: process.send_signal(received))
    status = process.wait()
    return shell_exit_code(status, max(-status, 0))


def _keep_outputs(work: Mirror, outputs: str) -> None:
    try:
        keep_outputs(work, outputs)
    except OSError as error:
        print(f"profjob: the outputs stay in {work.folder}: {cause(error)}", file=sys.stderr)


def _remove_temporary(order: Order, name: str) -> None:
    if not order.is_confined:
        return
    shutil.rmtree(f"{order.stem}.caches", ignore_errors=True)
    temporary.remove_temporary(name)
    nodes = os.environ.get("SLURM_JOB_NUM_NODES", "1")
    if nodes != "1":
        srun = ["srun", "--quiet", "--overlap", f"--ntasks={nodes}", "--ntasks-per-node=1"]
        command = [*srun, "--job-name=profjob-clean", *launch.PYTHON, temporary.__name__, name]
        env = {key: value for key, value in os.environ.items() if not key.startswith("SRUN_")}
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(command, env=env, capture_output=True, timeout=_CLEANING_S, check=False)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
