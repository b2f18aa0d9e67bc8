"""The lines for cron that keep a site running."""

import os
import shlex

from slurm_profile.settings.loading import Site
from slurm_profile.site.install.paths import Paths
from slurm_profile.slurm.config.conf import Conf, commands_folder
from slurm_profile.system.launcher import profjob_command

HOME = "home"  # The folder in the spool that serves as HOME for these commands.
_TEXTFILE = "/var/lib/prometheus/node-exporter/profjob.prom"


def cron_lines(paths: Paths, site: Site, conf: Conf | None, user: str) -> list[str]:
    """The lines for a file in /etc/cron.d.

    They set HOME and PATH, since Slurm's user often has no home and cron has a short PATH. Those
    that mail users or need a choice are commented out.
    """
    folders = dict.fromkeys(filter(None, [commands_folder(), "/usr/bin", "/bin", "/usr/sbin"]))
    variables = {"PATH": ":".join(folders)}
    if conf:
        variables["SLURM_CONF"] = conf.file
    if paths.prefix:
        variables["PROFJOB_CONFIG"] = paths.settings
    prefix = ["--prefix", paths.prefix] if paths.prefix else []

    def line(when: str, who: str, *words: str) -> str:
        home = [f"HOME={os.path.join(site.spool, HOME)}"] if "prune" not in words else []
        command = shlex.join(["env", *home, *profjob_command(), *words])
        return f"{when:<13} {who} " + command.replace("%", "\\%")

    return [
        *(f"{name}={value}" for name, value in variables.items()),
        line("*/10 * * * *", user, "site", "archive", *prefix, "--quiet"),
        line("43 0 * * *", user, "site", "archive", *prefix, "--verify", "--quiet"),
        line("17 3 * * *", "root", "site", "prune", *prefix, "--quiet"),
        "#" + line("5-59/10 * * * *", user, "site", "notify", *prefix, "--quiet"),
        "#" + line("*/2 * * * *", user, "site", "metrics", *prefix, "-o", _TEXTFILE),
        "#" + line("0 7 * * 1", user, "cluster", "--since", "7d", "--mail", "hpc@example.org"),
    ]
