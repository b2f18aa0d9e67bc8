"""The cases: job scripts whose true cause is known. They are read from `cases/*.toml`."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


@dataclass(frozen=True)
class Case:
    # The name of its file, a hyphen, and the name of its table.
    name: str
    about: str
    script: str
    # Findings or kinds of failure, any of which names the cause. A healthy job has none.
    cause: list[str] = field(default_factory=list)
    # Other findings that are true of the job.
    also: list[str] = field(default_factory=list)
    # Texts that the finding must have, such as the function that is to blame.
    says: list[str] = field(default_factory=list)
    # Slurm's state after the first run. Another one means that the case itself is broken.
    ends: str = "COMPLETED"
    # Shell commands that make the input, before the first run.
    prepare: str = ""
    # A file without which the work is not done, whatever the script's exit status.
    result: str | None = None
    # For `workers` and `threads`, the text that stands before that number in the script.
    knobs: dict[str, str] = field(default_factory=dict)
    # A text of the script, and what a person who was told the cause puts in its place.
    mend: list[str] = field(default_factory=list)
    # A key of `clusters.SETTINGS`.
    cluster: str = "plain"
    # No time limit is enough for it.
    is_endless: bool = False
    is_quick: bool = False

    @property
    def is_healthy(self):
        return not self.cause


def read_cases():
    cases = []
    for path in sorted((HERE / "cases").glob("*.toml")):
        for name, table in tomllib.loads(path.read_text()).items():
            cases.append(Case(f"{path.stem}-{name}", **table))
    return cases
