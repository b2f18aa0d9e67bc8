"""What `site install` and `site uninstall` change, and what they leave to the admin."""

import contextlib
import functools
import glob
import grp
import importlib.util
import os
import pwd
import signal
import stat
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import tomlkit

from slurm_profile.collectors.kernel_files import read_text
from slurm_profile.errors import ProfjobError
from slurm_profile.settings.loading import Settings, Site, load_site_settings, settings_text
from slurm_profile.site import installed_code
from slurm_profile.site.install import daemons, hooks, schedule, spank
from slurm_profile.site.install.changes import Change, file_with, folder_with, removal
from slurm_profile.site.install.paths import HOOKS, UNIT_NAME, Paths, closed_folder, is_shared
from slurm_profile.slurm.calls import client
from slurm_profile.slurm.config.conf import Conf
from slurm_profile.store import archive
from slurm_profile.store.user_folders import MOUNT_IT, ROOT_MODE, looks_unmounted, unmounted_problem
from slurm_profile.system.files import list_folder

# Mail programs that only send Slurm's one line, or that and `seff`. If the hook still ran them,
# each job would get two mails.
_PLAIN_MAILERS = ("mail", "mailx", "s-nail", "mutt", "smail")
_COMMENTS = {
    "store": "every node and the controller must share it",
    "spool": "on each host's own disk; after a change, install again",
    "admin_group": "reads every user's jobs; Slurm's user must be in it",
    "record": 'or "opt-in": only jobs with --profjob',
    "partitions": "only these; empty for all",
}


class Plan(NamedTuple):
    """The changes that an install makes, and the lines that the admin must add by hand."""

    changes: list[Change]
    conf_lines: list[str]
    plugstack_lines: list[str]
    notes: list[str]
    cron_lines: Sequence[str] = ()


def installed_settings(paths: Paths) -> Settings:
    if os.path.exists(paths.settings):
        found = load_site_settings(paths.settings)
        if found.site.store:
            return found
    raise ProfjobError(
        f"{paths.settings} has no [site] store, so profjob is not installed here\n"
        "Run `profjob site install`, or give the --prefix that it was given."
    )


def is_hooked(conf: Conf, paths: Paths, hook: str) -> bool:
    return any(_is_ours(pattern, paths.program(hook)) for pattern in conf.paths(HOOKS[hook]))


def plan_install(paths: Paths, conf: Conf | None, chosen: dict[str, dict[str, Any]]) -> Plan:
    """Plan an install. `chosen` has the settings that were given as options, by their table."""
    exists = os.path.exists(paths.settings)
    before = load_site_settings(paths.settings).site if exists else Site()
    slurm_user = _account(conf.slurm_user if conf else None)
    wanted: dict[str, Any] = {
        "store": before.store or paths.store,
        "spool": before.spool if before.store else paths.spool,
        "admin_group": before.admin_group or _own_group(slurm_user),
        "record": before.record,
        "partitions": list(before.partitions),
    }
    wanted |= {f"previous_{hook}": _previous(conf, paths, before, hook) for hook in HOOKS}
    wanted |= chosen["site"]
    site = before._replace(**wanted)
    _refuse_mount_point(paths, before, site.store or "")
    text = _settings_with(paths.settings, {"site": wanted, "mail": chosen["mail"]})
    mode = stat.S_IMODE(os.stat(paths.settings).st_mode) if exists else 0o644
    changes = [*_folders(site, slurm_user), *file_with(paths.settings, text.encode(), mode)]
    for path, script in hooks.rendered(paths, site, conf.file if conf else "").items():
        changes += file_with(path, os.fsencode(script), 0o644 if path == paths.unit else 0o755)
    notes = _warnings(paths, site, conf)
    plugstack_lines = [f"optional {paths.plugin}"]
    try:
        changes += file_with(paths.plugin, spank.build_plugin(), 0o644)
    except spank.NotBuilt as error:
        notes.append(f"The SPANK plugin, which adds `--profjob`, was not built: {error}.")
        plugstack_lines = []
    changes += _restarts(paths, site)
    conf_lines = [f"{key}={paths.program(hook)}" for hook, key in HOOKS.items()]
    if not (conf and conf.prolog_on_every_node):
        flags = conf.prolog_flags if conf else []
        conf_lines.append("PrologFlags=" + ",".join([*flags, "Alloc"]))
    if importlib.util.find_spec("prometheus_client") is None:
        notes.append("The metrics need: pip install '.[site]'")
    cron_lines = schedule.cron_lines(paths, site, conf, slurm_user.pw_name)
    return Plan(changes, conf_lines, plugstack_lines, notes, cron_lines)


def plan_uninstall(paths: Paths, confs: list[Conf]) -> Plan:
    """Plan an uninstall.

    A missing hook drains its node. So a hook that Slurm still names stays, and only runs the site's
    own.
    """
    site = installed_settings(paths).site
    stubs = hooks.rendered(paths, site, "", active=False)
    changes = []
    conf_lines = []
    for hook, key in HOOKS.items():
        path = paths.program(hook)
        if any(is_hooked(conf, paths, hook) for conf in confs) or (not confs and hook != "mail"):
            changes += file_with(path, os.fsencode(stubs[path]), 0o755)
            earlier = [f"{key}={previous}" for previous in hooks.previous_of(site, hook)]
            conf_lines += earlier or [f"#{key}="]
        else:
            changes += removal(path)
    wanted = os.path.join(os.path.dirname(paths.unit), "multi-user.target.wants", UNIT_NAME)
    # Without a plugin that it is told to load, Slurm writes errors into every job's output.
    listed = any(paths.plugin in read_text(conf.plugstack) for conf in confs)
    loaded = os.path.exists(paths.plugin) and (listed or not confs or has_option())
    removed = [paths.program("agent"), paths.unit, wanted]
    if not loaded:
        removed.append(paths.plugin)
    for path in removed:
        changes += removal(path)
    if agent := daemons.running(site, daemons.AGENT):
        changes.append(Change("stop", agent.title, lambda: os.kill(agent.pid, signal.SIGTERM)))
    notes = [
        f"The recordings stay in {site.store}, and {paths.settings} still leads users to them."
    ]
    notes.append("Take profjob's lines out of cron.")
    if os.path.isdir("/run/systemd/system"):
        notes.append(f"On every node, run: systemctl disable --now {UNIT_NAME}")
    plugstack_lines = [f"optional {paths.plugin}"] if loaded else []
    return Plan(changes, conf_lines, plugstack_lines, notes)


def unmounted_fix(paths: Paths) -> str:
    uninstall = paths.command("uninstall")
    return f"{MOUNT_IT} If the store is gone for good, run `{uninstall}`, and install again."


def has_option() -> bool:
    return "--profjob" in (client.run(["srun", "--help"]) or "")


def _refuse_mount_point(paths: Paths, before: Site, store: str) -> None:
    """Refuse to install onto the bare mount point of a store that is not mounted.

    A new store's folder looks like a mount point too, so only an installed store is tested.
    """
    if not before.store or not os.path.exists(paths.program("agent")):
        return
    if os.path.realpath(store) == os.path.realpath(before.store) and looks_unmounted(store):
        raise ProfjobError(f"{unmounted_problem(store)}\n{unmounted_fix(paths)}")


def _restarts(paths: Paths, site: Site) -> Iterator[Change]:
    for name in (daemons.AGENT, daemons.MAILER):
        daemon = daemons.running(site, name)
        python = os.path.abspath(sys.executable)
        if daemon and daemon.runs_other_code(python, installed_code.changed_time()):
            yield Change("restart", daemon.title, functools.partial(daemons.restart, daemon, paths))


def _is_ours(pattern: str, hook: str) -> bool:
    real = os.path.realpath(hook)
    return real in map(os.path.realpath, [pattern, *glob.glob(pattern)])


def _previous(conf: Conf | None, paths: Paths, before: Site, hook: str) -> list[str]:
    """What Slurm would run if it were not for our hook."""
    known = hooks.previous_of(before, hook)
    named = conf.paths(HOOKS[hook]) if conf else []
    if conf is None or is_hooked(conf, paths, hook):
        return [each for each in known if each not in named]  # Slurm runs the named ones itself.
    plain = _PLAIN_MAILERS if hook == "mail" else ()
    return [each for each in named if os.path.basename(each) not in plain]


def _folders(site: Site, slurm_user: pwd.struct_passwd) -> list[Change]:
    store = site.store or ""
    try:
        gid = grp.getgrnam(site.admin_group or "").gr_gid
    except KeyError:
        raise ProfjobError(
            f"there is no group `{site.admin_group}`\nName another with --admin-group."
        ) from None
    contents = set(list_folder(store)) - {"lost+found"}
    if contents and stat.S_IMODE(os.stat(store).st_mode) != ROOT_MODE:
        raise ProfjobError(
            f"{store} is in use, and a store must be open to all\n"
            f"Name an empty folder with --store. If it is the store: chmod {ROOT_MODE:o} {store}"
        )
    if foreign := sorted(set(list_folder(site.spool)) - {"mail", "nodes", schedule.HOME}):
        raise ProfjobError(
            f"{site.spool} is in use: it holds {foreign[0]}\nName an empty folder with --spool."
        )
    owner = slurm_user.pw_uid if os.geteuid() == 0 else -1
    return [
        *folder_with(os.path.realpath(store), ROOT_MODE, gid=gid),
        *_archive(store, owner, gid),
        *folder_with(site.spool, 0o755, os.geteuid()),
        *folder_with(os.path.join(site.spool, "mail"), 0o700, owner),
        *folder_with(os.path.join(site.spool, "mail", "notices"), 0o700, owner),
        *folder_with(os.path.join(site.spool, schedule.HOME), 0o700, owner),
    ]


def _archive(store: str, owner: int, gid: int) -> list[Change]:
    """The change that makes the archive's folder, before any user can take its name.

    It is skipped where root has no rights, as on a file server that maps root to nobody.
    """
    path = archive.Archive(store).path()
    if os.path.lexists(path):
        return []

    def make() -> None:
        with contextlib.suppress(PermissionError):
            try:
                change.make()
            except PermissionError:
                os.rmdir(path)

    (change,) = folder_with(path, archive.MODE, owner, gid)
    return [change._replace(make=make)]


def _settings_with(path: str, tables: dict[str, dict[str, Any]]) -> str:
    """The text of the settings file with these values set, and all else kept, comments too."""
    document = tomlkit.parse(settings_text(path) if os.path.exists(path) else "")
    for name, values in tables.items():
        for key, value in values.items():
            table = document.setdefault(name, tomlkit.table())
            if table.get(key) != value and (key in table or value or key in _COMMENTS):
                item = tomlkit.item(value)
                inline = isinstance(table, tomlkit.items.InlineTable)
                table[key] = (
                    item.comment(_COMMENTS[key]) if key in _COMMENTS and not inline else item
                )
    return tomlkit.dumps(document)


def _warnings(paths: Paths, site: Site, conf: Conf | None) -> list[str]:
    notes = [
        f"The {hook} hook still runs {', '.join(earlier)}."
        for hook in HOOKS
        if (earlier := hooks.previous_of(site, hook))
    ]
    if conf is None:
        notes.append(
            "slurm.conf was not found, so any hooks that it has are not kept. Set SLURM_CONF."
        )
    if not is_shared(site.store or ""):
        notes.append(
            f"The store, {site.store}, is on this host's own disk. Unless this host exports it, "
            "name a shared folder with --store."
        )
    if closed := closed_folder(sys.executable) or closed_folder(os.path.dirname(__file__)):
        notes.append(f"Only its owner can enter {closed}, so others can't run this profjob.")
    if paths.prefix:
        notes.append(
            f"Users find their jobs once /etc/profjob.toml links to {paths.settings}, "
            "or PROFJOB_CONFIG names it."
        )
    return notes


def _account(name: str | None) -> pwd.struct_passwd:
    with contextlib.suppress(KeyError):
        if name:
            return pwd.getpwuid(int(name)) if name.isdecimal() else pwd.getpwnam(name)
    return pwd.getpwuid(os.geteuid())


def _own_group(user: pwd.struct_passwd) -> str:
    """The default admin group: that of Slurm's user if it is private, and else our own.

    A shared group such as `users` would let everybody read all recordings.
    """
    with contextlib.suppress(KeyError):
        if grp.getgrgid(user.pw_gid).gr_name == user.pw_name:
            return user.pw_name
    return grp.getgrgid(os.getegid()).gr_name
