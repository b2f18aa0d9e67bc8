"""An experiment's folder, `sweeps/ID` in the store, from which any login can take it up again.

A trial is written down before it is submitted, so none is ever submitted unawares.
"""

import contextlib
import dataclasses
import errno
import fcntl
import itertools
import json
import os
import time
from dataclasses import dataclass
from typing import Any

from slurm_profile.errors import ProfjobError, cause
from slurm_profile.slurm import states
from slurm_profile.store import layout
from slurm_profile.system.retrying import attempts
from slurm_profile.text.words import printable
from slurm_profile.trials.spec import Spec, Values

# Since format 2, the plan of each experiment has named its risks to the user's files.
FORMAT_VERSION = 2
SWEEP = "sweep"
CALIBRATION = "calibration"
VERIFICATION = "verification"
PROBES = "set of probes"
# A trial that is written down but not yet in the queue, and one that never got there.
PLANNED = "PLANNED"
REFUSED = "REFUSED"
# The states of a trial that has gone as it should.
GOOD = (states.COMPLETED, states.PROBED)
# An sbatch that a lost login has left behind holds the lock for a moment.
_LOCK_WAIT_S = 5


@dataclass
class Trial:
    """One job of an experiment.

    It has `ended` once its state is its last. `reason` is why it waits, or what went wrong.
    """

    number: int
    values: Values
    job: str | None = None
    state: str = PLANNED
    reason: str | None = None
    ended: bool = False
    pid: int | None = None


class Journal:
    """An experiment's files: what it runs, and how far each trial has got."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.id = os.path.basename(folder)
        self.lock: int | None = None
        try:
            head = self._read("sweep.json")
            if head["format"] > FORMAT_VERSION:
                raise ValueError("it is of a newer profjob")
            self.has_named_risks: bool = head["format"] >= 2
            self.kind: str = head["kind"]
            self.start_time = float(head["start_time"])
            self.spec = Spec(**head["spec"])
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise self._damaged(error) from error
        self.trials: list[Trial] = []

    @classmethod
    def create(cls, store: str, spec: Spec, kind: str) -> "Journal":
        folder = os.path.join(store, "sweeps", os.urandom(3).hex())
        os.makedirs(store, 0o700, exist_ok=True)
        os.makedirs(os.path.dirname(folder), 0o700, exist_ok=True)
        os.mkdir(folder)
        head = {"format": FORMAT_VERSION, "kind": kind, "start_time": time.time()}
        text = json.dumps(head | {"spec": dataclasses.asdict(spec)}, indent=1)
        layout.put(store, os.path.join(folder, "sweep.json"), text.encode())
        return cls(folder)

    def path(self, trial: Trial, kind: str) -> str:
        """The path of one of a trial's files.

        `kind` is `json`, `sh`, `log`, `job` (written by sbatch), `claim` (written by the job), or
        an ending of the runner's.
        """
        return os.path.join(self.folder, f"{trial.number}.{kind}")

    def load(self) -> "Journal":
        self.trials = []
        try:
            for number in itertools.count(1):
                name = f"{number}.json"
                if not os.path.exists(os.path.join(self.folder, name)):
                    break
                self.trials.append(Trial(**self._read(name)))
        except (OSError, ValueError, TypeError) as error:
            raise self._damaged(error) from error
        return self

    def add(self, values: Values) -> Trial:
        trial = Trial(len(self.trials) + 1, values)
        self.trials.append(trial)
        self.save(trial)
        return trial

    def save(self, trial: Trial) -> None:
        layout.put(self.folder, self.path(trial, "json"), json.dumps(vars(trial)).encode())

    def has(self, mark: str) -> bool:
        """Whether the experiment has a mark: `finished` or `cancelled`."""
        return os.path.exists(os.path.join(self.folder, mark))

    def mark(self, mark: str) -> None:
        layout.put(self.folder, os.path.join(self.folder, mark), b"")

    @property
    def is_over(self) -> bool:
        return self.has("finished") or self.has("cancelled")

    def take(self) -> "Journal":
        """Become the only one who submits its trials, until this process ends."""
        self.lock = os.open(os.path.join(self.folder, "lock"), os.O_RDWR | os.O_CREAT, 0o600)
        for _ in attempts(_LOCK_WAIT_S, 0.2):
            try:
                fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return self.load()
            except OSError as error:
                if error.errno not in (errno.EAGAIN, errno.EACCES):  # A file system without locks.
                    return self.load()
        raise ProfjobError(
            f"{self.kind} {self.id} is being followed by another profjob\n"
            f"Stop that one first, or end it all with `profjob sweep --cancel {self.id}`."
        )

    def _read(self, name: str) -> dict[str, Any]:
        with open(os.path.join(self.folder, name), "rb") as file:
            return dict(json.load(file))

    def _damaged(self, error: Exception) -> ProfjobError:
        return ProfjobError(f"the sweep in {self.folder} can't be read ({cause(error)})")


def journals(store: str) -> list[Journal]:
    """The store's experiments that can be read, the newest first."""
    root = os.path.join(store, "sweeps")
    found = []
    for name in os.listdir(root) if os.path.isdir(root) else []:
        with contextlib.suppress(ProfjobError):
            found.append(Journal(os.path.join(root, name)))
    return sorted(found, key=lambda journal: -journal.start_time)


def find(store: str, wanted: str) -> Journal:
    """Find a sweep by its id, by its name, or as `last`. Of several, the newest unfinished one."""
    folder = os.path.join(store, "sweeps", wanted)
    if wanted.isalnum() and os.path.isdir(folder):
        return Journal(folder)
    named = [j for j in journals(store) if j.kind == SWEEP and wanted in ("last", j.spec.name)]
    if not named:
        what = "no sweep" if wanted == "last" else f"no sweep `{printable(wanted)}`"
        raise ProfjobError(f"{what} in {store}\n`profjob sweep --list` shows the sweeps.")
    return min(named, key=lambda journal: journal.is_over)


def unfinished(store: str, spec: Spec, kind: str) -> Journal | None:
    """An interrupted experiment that equals `spec`, apart from its time and queue limits."""

    def essence(each: Spec) -> Spec:
        return dataclasses.replace(each, time_s={}, max_queued=0)

    same = (j for j in journals(store) if j.kind == kind and essence(j.spec) == essence(spec))
    return next((journal for journal in same if not journal.is_over), None)
