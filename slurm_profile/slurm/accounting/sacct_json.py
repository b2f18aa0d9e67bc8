"""Turn the output of `sacct --json` into the rows that its text would have had."""

import json
from typing import Any

from slurm_profile.slurm import states
from slurm_profile.slurm.accounting.cells import Row
from slurm_profile.slurm.task import SPECIAL_STEPS
from slurm_profile.text.units import parse_count

# Slurm's marks for "not set" and "no limit" lie just under 2**32 or 2**64.
_NO_VALUE = 0xFFFFFFFE


class _Job(list[Row]):
    """A job's row, and those of its steps."""


def json_rows(text: str) -> list[Row]:
    """Raises ValueError, with the reason."""
    try:
        # Each job shrinks to its rows as soon as it is parsed, for it is a hundred times larger.
        found = json.loads(text, object_hook=_shrunk)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    jobs = found.get("jobs") if isinstance(found, dict) else found
    jobs = [found] if isinstance(found, _Job) else jobs
    if not isinstance(jobs, list) or not all(isinstance(job, _Job) for job in jobs):
        raise ValueError("it has no list of `jobs` as sacct writes them")
    return [row for job in jobs for row in job]


def _shrunk(value: dict[str, Any]) -> Any:
    """The rows of an object that is a job. Any other object stays as it is."""
    if "job_id" not in value or not isinstance(value.get("time"), dict):
        return value
    job = _job_row(value)
    rows = [job]
    steps = _at(value, "steps")
    if isinstance(steps, list):
        rows += [_step_row(job, step) for step in steps]
    return _Job(map(_as_row, rows))


def _as_row(cells: dict[str, Any]) -> Row:
    return Row(**{name: str(cell) for name, cell in cells.items() if cell is not None})


def _job_row(job: dict[str, Any]) -> dict[str, Any]:
    label = str(job_id := _number(job, "job_id"))
    array_id = _number(job, "array", "job_id")
    task = _number(job, "array", "task_id")
    het_id = _number(job, "het", "job_id")
    offset = _number(job, "het", "job_offset")
    if array_id:
        unstarted = f"[{_text(job, 'array', 'task') or ''}]"
        label = f"{array_id}_{unstarted if task is None else task}"
    elif het_id and offset is not None:
        label = f"{het_id}+{offset}"
    # Slurm 22.05 writes the wait status, or just 0.
    code = _number(job, "exit_code", "return_code")
    signal = _signal(job)
    return _shared(job) | {
        "jobid": label,
        "jobidraw": job_id,
        "jobname": _text(job, "name"),
        "cluster": _text(job, "cluster"),
        "user": _text(job, "user") or _text(job, "association", "user"),
        "account": _text(job, "account"),
        "partition": _text(job, "partition"),
        "qos": _text(job, "qos"),
        "reservation": _text(job, "reservation", "name"),
        "state": _state(job),
        "exitcode": code if (code or 0) > 255 else f"{code or 0}:{signal or 0}",
        "submit": _number(job, "time", "submission"),
        "eligible": _number(job, "time", "eligible"),
        "start": _number(job, "time", "start") or "None",
        "timelimitraw": _number(job, "time", "limit"),
        "nnodes": _number(job, "allocation_nodes"),
        "nodelist": _text(job, "nodes"),
        "reqcpus": _number(job, "required", "CPUs"),
        "reqtres": _tres(job, "tres", "requested"),
        "comment": _text(job, "comment", "job"),
        "workdir": _text(job, "working_directory"),
        "submitline": _text(job, "submit_line"),
    }


def _step_row(job: dict[str, Any], step: Any) -> dict[str, Any]:
    name = _at(step, "step", "id")
    name = name.get("step_id") if isinstance(name, dict) else name
    name = SPECIAL_STEPS.get(str(name), str(name).rpartition(".")[2])
    largest = _counts(_at(step, "tres", "requested", "max"))
    return _shared(step) | {
        "jobid": f"{job['jobid']}.{name}",
        "cluster": job["cluster"],
        "jobname": _text(step, "step", "name"),
        "state": _first_word(_at(step, "state")),
        "start": _number(step, "time", "start"),
        "nnodes": _number(step, "nodes", "count"),
        "ntasks": _number(step, "tasks", "count"),
        "maxrss": largest.get("mem"),
        "tresusageintot": _tres(step, "tres", "requested", "total"),
        "tresusageouttot": _tres(step, "tres", "consumed", "total"),
    }


def _shared(value: Any) -> dict[str, Any]:
    """The cells that a job and a step have alike."""

    def clock(kind: str) -> str:
        whole_s = _number(value, "time", kind, "seconds", most=1 << 53) or 0
        part_us = _number(value, "time", kind, "microseconds", most=1 << 53) or 0
        return f"0:{whole_s + part_us / 1e6:.6f}"

    return {
        "end": _number(value, "time", "end"),
        "elapsedraw": _number(value, "time", "elapsed"),
        "totalcpu": clock("total"),
        "usercpu": clock("user"),
        "systemcpu": clock("system"),
        "alloctres": _tres(value, "tres", "allocated"),
    }


def _state(job: dict[str, Any]) -> str | None:
    """The job's state. Newer releases give a list, which for a requeue begins with `PENDING`."""
    found = _at(job, "state", "current")
    if isinstance(found, list):
        for flag in (states.REQUEUED, states.RESIZING):
            if flag in found:
                return flag
    return _first_word(found)


def _first_word(found: Any) -> str | None:
    words = found if isinstance(found, list) else [found]
    return next((word for word in words if isinstance(word, str)), None)


def _signal(job: dict[str, Any]) -> int | None:
    return _number(job, "exit_code", "signal", "id") or _number(
        job, "exit_code", "signal", "signal_id"
    )


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _number(value: Any, *keys: str, most: int = _NO_VALUE) -> int | None:
    """The whole number under these keys, if it is set.

    Since Slurm 23.02 many are written as `{"set": true, "infinite": false, "number": 5}`.
    """
    found = _at(value, *keys)
    if isinstance(found, dict):
        found = found.get("number") if found.get("set") and not found.get("infinite") else None
    found = parse_count(found) if isinstance(found, str) else found
    return int(found) if isinstance(found, int | float) and 0 <= found < most else None


def _text(value: Any, *keys: str) -> str | None:
    found = _at(value, *keys)
    return found if isinstance(found, str) else None


def _counts(items: Any) -> dict[str, int]:
    return {
        "/".join(filter(None, (_text(item, "type"), _text(item, "name")))): count
        for item in (items if isinstance(items, list) else ())
        if (count := _number(item, "count", most=1 << 62)) is not None
    }


def _tres(value: Any, *keys: str) -> str:
    return ",".join(f"{name}={count}" for name, count in _counts(_at(value, *keys)).items())
