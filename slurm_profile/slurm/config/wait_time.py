"""How long srun lets a step's other tasks run once the first has ended: its `--wait`."""

from collections.abc import Mapping

from slurm_profile.slurm.config import conf_files
from slurm_profile.slurm.script.srun_options import wait_option


def wait_limit_s(arguments: list[str], environment: Mapping[str, str]) -> int | None:
    """The limit for an srun with these arguments and variables, where 0 is no limit.

    It is None if the site's `WaitTime` applies and slurm.conf can't be read.
    """
    given = wait_option(arguments)
    if given is not None:
        return given
    variable = environment.get("SLURM_WAIT", "")
    if variable.isdecimal():
        return int(variable)
    path = conf_files.find_slurm_conf(environment)
    if path is None:
        return None
    try:
        lines = conf_files.read_lines(path)
    except OSError:
        return None
    values = [value for line in lines for key, value in line if key == "waittime"]
    if not values:
        return 0
    return int(values[-1]) if values[-1].isdecimal() else None


def site_wait_time_s(config: str) -> int | None:
    """`WaitTime`, in what `scontrol show config` prints."""
    for line in config.splitlines():
        name, _, value = line.partition("=")
        number = value.strip().removesuffix(" sec")
        if name.strip() == "WaitTime" and number.isdecimal():
            return int(number)
    return None
