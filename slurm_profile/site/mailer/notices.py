"""What Slurm tells its mail program, as the mail hook leaves it on the spool."""

import os
import re
from typing import NamedTuple

from slurm_profile.collectors.kernel_files import parse_variables, read_bytes
from slurm_profile.slurm import states
from slurm_profile.slurm.fields import parse_exit_code
from slurm_profile.system.files import list_folder
from slurm_profile.system.privilege import Identity
from slurm_profile.system.secrets import masked_name
from slurm_profile.text.units import parse_count
from slurm_profile.text.words import storable

VARIABLES = (
    "SLURM_JOB_ID",
    "SLURM_JOB_UID",
    "SLURM_JOB_GID",
    "SLURM_JOB_USER",
    "SLURM_CLUSTER_NAME",
    "SLURM_JOB_NAME",
    "SLURM_JOB_PARTITION",
    "SLURM_JOB_NODELIST",
    "SLURM_JOB_RESTART_COUNT",
    "SLURM_JOB_MAIL_TYPE",
    "SLURM_JOB_STATE",
    "SLURM_JOB_EXIT_CODE",
    "SLURM_JOB_RUN_TIME",
    "SLURM_JOB_QUEUED_TIME",
    "SLURM_ARRAY_TASK_COUNT",
    "SLURM_HET_JOB_ID",
)
ENDING = ".notice"

BEGAN = "Began"
ENDED = "Ended"
FAILED = "Failed"
REQUEUED = "Requeued"
TIME_LIMIT = "Reached time limit"
# Slurm's subject. The name is the user's text, so all else is taken from before or after it.
_SUBJECT = re.compile(
    r"Slurm (Array Summary |Array Task )?Job_id=(\d+(?:_\d+)?)(?:_\*)?(?: \((\d+)\))? Name=(.*) "
    r"(Began|Ended|Failed|Requeued|Reached (?:\d+% of )?time limit|Invalid dependency|StageOut\S*)"
    r"((?:,[^,]*)*)",
    re.ASCII | re.DOTALL,
)


class Notice(NamedTuple):
    """Slurm's request for a mail. `label` is empty if its subject is of an unknown kind."""

    time: float
    subject: str
    recipients: str
    variables: dict[str, str]
    label: str = ""
    job_id: str = ""
    name: str = ""
    event: str = ""
    state: str | None = None
    whole_array: bool = False

    @property
    def user(self) -> Identity | None:
        uid = parse_count(self.variables.get("SLURM_JOB_UID"))
        gid = parse_count(self.variables.get("SLURM_JOB_GID"))
        name = self.variables.get("SLURM_JOB_USER")
        return None if uid is None or not name else Identity(uid, uid if gid is None else gid, name)

    @property
    def cluster(self) -> str:
        return self.variables.get("SLURM_CLUSTER_NAME", "cluster")

    @property
    def exit_code(self) -> int | None:
        return parse_exit_code(self.variables.get("SLURM_JOB_EXIT_CODE", ""), self.state or "")

    @property
    def is_end(self) -> bool:
        return self.event in (ENDED, FAILED, REQUEUED, TIME_LIMIT)


def waiting_notices(folder: str) -> list[str]:
    return [os.path.join(folder, name) for name in list_folder(folder) if name.endswith(ENDING)]


def read_notice(path: str) -> Notice:
    found = parse_variables(read_bytes(path))
    variables = {name: storable(text) for name, text in found.items() if text != "(null)"}
    notice = Notice(
        os.stat(path).st_mtime,
        variables.get("SUBJECT", ""),
        variables.get("RECIPIENTS", ""),
        variables,
    )
    if (parts := _SUBJECT.fullmatch(notice.subject)) is None:
        return notice._replace(subject=masked_name(notice.subject))
    kind, label, job_id, name, event, rest = parts.groups()
    event = variables.get("SLURM_JOB_MAIL_TYPE", event)
    state = variables.get("SLURM_JOB_STATE") or next(
        (s for s in states.FINAL if f" {s}" in rest), None
    )
    return notice._replace(
        label=label,
        job_id=job_id or label,
        subject=notice.subject.replace(f"Name={name}", f"Name={masked_name(name)}"),
        name=masked_name(variables.get("SLURM_JOB_NAME", name)),
        event=event,
        state={REQUEUED: states.REQUEUED, TIME_LIMIT: states.TIMEOUT}.get(event, state),
        whole_array=kind == "Array Summary ",
    )
