"""slurmstepd, the parent of a step's tasks on each node."""

STEPD = "slurmstepd"


def read_title(pid: int, proc: str = "/proc") -> tuple[str, str] | None:
    """The job id and step in `slurmstepd: [42.batch]`, `[42.0+1]` or `[42.extern stepmgr]`."""
    try:
        with open(f"{proc}/{pid}/cmdline", "rb") as file:
            title = file.read(256).decode("ascii", "replace")
    except OSError:
        return None
    inside, closed, _ = title.partition("[")[2].partition("]")
    job_id, _, step = inside.partition(" ")[0].partition(".")
    step = step.partition("+")[0]
    return (job_id, step) if closed and job_id.isdigit() and step.isalnum() else None
