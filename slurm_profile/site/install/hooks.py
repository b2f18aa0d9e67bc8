"""The scripts that Slurm runs, and the agent's unit.

They are shell scripts, so that they start in milliseconds and work when Python does not.
"""

import os
import re
import shlex
import sys
from importlib import resources

import jinja2

from slurm_profile.record.agent import registry
from slurm_profile.settings.loading import Site
from slurm_profile.site import service
from slurm_profile.site.install.paths import HOOKS, UNIT_NAME, Paths
from slurm_profile.site.mailer import notices
from slurm_profile.slurm.config.conf import commands_folder

# The most that a hook's own work may take, as on a spool that hangs.
LIMIT_S = 2
# An agent that ends sooner than this after its start is likely to do so again.
_QUICK_END_S = 3
_SYSTEM_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")


def source(name: str) -> str:
    return (resources.files(__package__) / "files" / name).read_text("utf-8")


def search_path() -> str:
    """The PATH that the hooks set, since Slurm gives them none."""
    return ":".join(dict.fromkeys(filter(None, [commands_folder(), *_SYSTEM_PATH])))


def python_in(script: str) -> str | None:
    found = re.search(r"exec (.+) -I -m", script)
    return shlex.split(found[1])[0] if found else None


def previous_of(site: Site, hook: str) -> list[str]:
    return list(getattr(site, f"previous_{hook}"))


def rendered(paths: Paths, site: Site, slurm_conf: str, active: bool = True) -> dict[str, str]:
    """Each file's text, by its path. Hooks that are not `active` only run the site's own."""
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(source),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"sh": shlex.quote, "glob": _pattern, "systemd": _unit_word}
    values = {
        "active": active,
        "path": search_path(),
        "python": os.path.abspath(sys.executable),
        "settings": paths.settings,
        "slurm_conf": slurm_conf,
        "spool": site.spool,
        "agent": paths.program("agent"),
        "unit": paths.unit,
        "unit_name": UNIT_NAME,
        "stopped_early": service.STOPPED_EARLY,
        "quick_s": _QUICK_END_S,
        "limit_s": LIMIT_S,
        "job_variables": registry.VARIABLES,
        "last_entry": registry.LAST_ENTRY,
        "mail_variables": notices.VARIABLES,
    }
    files = {paths.program(hook): (f"{hook}.sh", previous_of(site, hook)) for hook in HOOKS}
    if active:
        files |= {paths.program("agent"): ("agent.sh", []), paths.unit: ("agent.service", [])}
    return {
        path: environment.get_template(name).render(values, previous=previous)
        for path, (name, previous) in files.items()
    }


def _pattern(text: str) -> str:
    """Quote a path for the shell, except for the wildcards that Slurm allows."""
    pieces = re.split(r"([*?]|\[!?[\w.-]+\])", text)
    return "".join(p if i % 2 or not p else shlex.quote(p) for i, p in enumerate(pieces))


def _unit_word(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("%", "%%") + '"'
