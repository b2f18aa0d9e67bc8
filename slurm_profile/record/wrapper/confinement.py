"""Keep a trial's writes inside its folder."""

from slurm_profile.errors import ProfjobError


def confine(rules: str, environment: dict[bytes, bytes]) -> None:
    """In the workload's process, just before it starts. Raises if that can't be done."""
    raise ProfjobError("writes can't be confined here")
