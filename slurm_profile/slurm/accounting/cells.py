"""A line of `sacct` as cells, and the values in them. What is cut off or means nothing is None.

An import reads millions of cells, so each function tries sacct's own form of a value first.
"""

import datetime
from typing import NamedTuple

from slurm_profile.slurm.fields import MAX_BYTES, parse_amount, parse_bytes, remembered
from slurm_profile.text.dates import parse_date
from slurm_profile.text.durations import parse_slurm_time
from slurm_profile.text.units import DAY_S, HOUR_S

# The columns to ask sacct for. All but the first may be missing from a file.
# A text may hold the delimiter, so no two texts are neighbours.
COLUMNS = (
    "JobID,JobIDRaw,Cluster,User,Account,Partition,WorkDir,State,Comment,ExitCode,SubmitLine,"
    "Elapsed,Submit,Eligible,Start,End,Timelimit,NNodes,NodeList,ReqCPUS,AllocCPUS,NTasks,ReqMem,"
    "AllocTRES,TotalCPU,UserCPU,SystemCPU,MaxRSS,TRESUsageInTot,TRESUsageOutTot,QOS,Reservation,"
    "ConsumedEnergyRaw,JobName"
)
# From above a spreadsheet's count of days, to the last second that a calendar can show.
_LEAST_TIME = 10**6
_MAX_TIME = 10**11 - 1
# A century. More is a fault of the file, and would not fit a calendar.
MAX_DURATION_S = 3e9
_MAX_CPU_TIME_S = MAX_DURATION_S * 1e6
_MAX_COUNT = 1 << 31
_UNIT_BYTES = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30}


class Row(NamedTuple):
    """The cells that profjob uses, under sacct's headings in lower case. A missing one is empty."""

    jobid: str = ""
    jobidraw: str = ""
    jobname: str = ""
    cluster: str = ""
    user: str = ""
    uid: str = ""
    account: str = ""
    partition: str = ""
    qos: str = ""
    reservation: str = ""
    workdir: str = ""
    comment: str = ""
    submitline: str = ""
    state: str = ""
    exitcode: str = ""
    submit: str = ""
    eligible: str = ""
    start: str = ""
    end: str = ""
    elapsed: str = ""
    elapsedraw: str = ""
    timelimit: str = ""
    timelimitraw: str = ""
    nnodes: str = ""
    allocnodes: str = ""
    reqnodes: str = ""
    nodelist: str = ""
    alloccpus: str = ""
    ncpus: str = ""
    reqcpus: str = ""
    ntasks: str = ""
    reqmem: str = ""
    alloctres: str = ""
    reqtres: str = ""
    allocgres: str = ""
    totalcpu: str = ""
    usercpu: str = ""
    systemcpu: str = ""
    avecpu: str = ""
    maxrss: str = ""
    tresusageintot: str = ""
    tresusageouttot: str = ""
    consumedenergy: str = ""
    consumedenergyraw: str = ""


def time_in(text: str) -> float | None:
    """A Unix time, from one or from a date such as `2024-03-01T12:00:00` in this time zone."""
    try:
        if text.isdecimal():
            seconds = float(text)
        elif len(text) == 19 and text[10] == "T":
            seconds = datetime.datetime.fromisoformat(text).timestamp()
        elif ":" in text:
            seconds = _other_date(text)
        else:
            return None
    except (ValueError, OverflowError, OSError):
        return None
    return seconds if _LEAST_TIME < seconds < _MAX_TIME else None


@remembered
def duration_in(text: str) -> float | None:
    """The seconds in `[D-]HH:MM:SS` or `MM:SS.mmm`, or in another form that Slurm takes."""
    if not text:
        return None
    days, _, clock = text.rpartition("-")
    digits = days + clock[:2] + clock[3:5] + clock[6:]
    is_usual = len(clock) == 8 and clock[2::3] == "::" and digits.isdecimal() and len(days) < 9
    if is_usual and text[0] != "-":
        seconds = int(clock[:2]) * HOUR_S + int(clock[3:5]) * 60 + int(clock[6:])
        return float(seconds + int(days) * DAY_S if days else seconds)
    found = parse_slurm_time(text)
    return found if found is not None and found < _MAX_CPU_TIME_S else None


@remembered
def bytes_in(text: str) -> int | None:
    """A size such as `512K`, or a bare count of bytes."""
    if not text:
        return None
    if len(text) < 10 and text[-1] in _UNIT_BYTES and text[:-1].isdecimal():
        return int(text[:-1]) * _UNIT_BYTES[text[-1]]
    if len(text) < 19 and text.isdecimal():
        return min(int(text), MAX_BYTES)
    return parse_bytes(text)


def item_in(tres: str, name: str) -> str:
    """The value of one item of a list such as `cpu=4,mem=8G`, or an empty text."""
    _, _, rest = f",{tres}".partition(f",{name}=")
    value, comma, _ = rest.partition(",")
    is_cut_off = not comma and value.endswith("+")
    return "" if is_cut_off else value


@remembered
def first_count(*texts: str | None) -> int | None:
    """The first of these cells that holds a count above 0."""
    for text in texts:
        count = parse_amount(text)
        if count and count < _MAX_COUNT:
            return count
    return None


@remembered
def _other_date(text: str) -> float:
    return parse_date(text)
