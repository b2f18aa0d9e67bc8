"""Test each link between Slurm and a user's mail, on this host."""

import grp
import os
import pwd
import shutil
import stat
import sys
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from slurm_profile.collectors.kernel_files import read_text
from slurm_profile.collectors.perf_events import why_forbidden
from slurm_profile.collectors.stacks.permission import ONLY_ANCESTORS, ptrace_scope
from slurm_profile.errors import ProfjobError
from slurm_profile.mail import transport
from slurm_profile.record.agent.registry import node_folder
from slurm_profile.settings.loading import OPT_IN, SITE_FILE, Settings
from slurm_profile.site import installed_code
from slurm_profile.site.check.archive_problems import archive_problems
from slurm_profile.site.check.closed_folders import closed_folders, closed_problem, how_to_open
from slurm_profile.site.check.measurable import MEASURABLE
from slurm_profile.site.install import daemons, hooks
from slurm_profile.site.install.paths import HOOKS, Paths, closed_folder, is_shared
from slurm_profile.site.install.steps import has_option, is_hooked, unmounted_fix
from slurm_profile.slurm.calls import client
from slurm_profile.slurm.config.conf import Conf
from slurm_profile.store.archive import Archive
from slurm_profile.store.user_folders import ROOT_MODE, looks_unmounted, unmounted_problem
from slurm_profile.system.files import list_folder
from slurm_profile.system.privilege import NOBODY, ChildFailed, Identity, call_in_child
from slurm_profile.system.programs import run_bounded
from slurm_profile.system.retrying import attempts
from slurm_profile.text.units import MIB, show_bytes
from slurm_profile.text.words import counted
from slurm_profile.version import __version__

OK = "ok"
WARNING = "warning"
BROKEN = "broken"
_LEAST_FREE_BYTES = 64 * MIB
_CRON_FILE = "/etc/cron.d/profjob"
_TOOLS = ("timeout", "flock", "setsid", "mktemp", "env")
# Anything that has waited this long on the spool is stuck.
_STUCK_S = 120
_STARTING_S = 2
_MOST_CLOSED_FOLDERS = 10


class Link(NamedTuple):
    """One thing that `site check` has tested, and how to mend it."""

    name: str
    status: str
    detail: str
    fix: str = ""


class _Host(NamedTuple):
    paths: Paths
    settings: Settings
    written: Conf | None
    running: Conf | None

    @property
    def conf(self) -> Conf | None:
        return self.running or self.written

    @property
    def reinstall(self) -> str:
        return f"Run `{self.paths.command('install')}`."


# A check yields a status, a cause and a fix for each fault, and a text for what is in order.
_Found = Iterator[tuple[str, str, str] | str]


def check_links(
    paths: Paths, settings: Settings, written: Conf | None, running: Conf | None
) -> Iterator[Link]:
    host = _Host(paths, settings, written, running)
    for name, check in _CHECKS.items():
        try:
            found = list(check(host))
        except OSError as error:
            found = [(BROKEN, f"{error.filename}: {error.strerror}", host.reinstall)]
        faults = [Link(name, *each) for each in found if isinstance(each, tuple)]
        yield from faults or [Link(name, OK, "; ".join(map(str, found)))]
    yield from what_is_measured(settings)


def what_is_measured(settings: Settings) -> Iterator[Link]:
    """A line for each thing that this node may measure.

    Missing hardware is no fault: all are `ok`.
    """
    for name, say in MEASURABLE.items():
        yield Link(name, OK, f"measured? {say(settings)}")


def _settings(host: _Host) -> _Found:
    file = host.paths.settings
    site = host.settings.site
    yield from ((WARNING, text, "Correct or remove it.") for text in host.settings.warnings)
    yield from _only_root_writes(file)
    if not os.stat(file).st_mode & 0o004 or closed_folder(file):
        yield BROKEN, f"users can't read {file}", f"chmod 644 {file}"
    if host.settings.mail.password:
        yield WARNING, "every user can read the mail password", "Use `password_file` instead."
    if os.path.realpath(SITE_FILE) != os.path.realpath(file):
        yield (
            WARNING,
            f"users' commands read {SITE_FILE}",
            f"On login nodes: ln -s {file} {SITE_FILE}",
        )
    known = (client.run(["sinfo", "-aho%R"]) or "").split() if site.partitions else []
    for name in [name for name in site.partitions if known and name not in known]:
        yield BROKEN, f"Slurm has no partition `{name}`", f"Correct `partitions` in {file}."
    which = f"jobs in {', '.join(site.partitions)}" if site.partitions else "all jobs"
    yield f"{file} records {'jobs with --profjob' if site.record == OPT_IN else which}"


def _python(host: _Host) -> _Found:
    """Check the Python that the hooks name, which may not be the one that runs this command."""
    python = hooks.python_in(read_text(host.paths.program("agent"))) or sys.executable
    done = run_bounded([python, "-I", "-m", installed_code.__name__], 120)
    if done is None or done.status:
        why = done.errors.strip().rpartition("\n")[2] if done else "it does not start"
        yield (
            BROKEN,
            f"{python} can't run profjob: {why}",
            f"Install profjob again. {host.reinstall}",
        )
        return
    installed = installed_code.parse(done.output)
    package = installed.folder
    if installed.version != __version__:
        cause = f"{python} has profjob {installed.version}, and this command is {__version__}"
        yield BROKEN, cause, f"Upgrade it there too. {host.reinstall}"
    for library in installed.lacking:
        if need := _need_of(library, host):
            cause = f"{need} needs {library}, which {python} lacks"
            yield BROKEN, cause, f"Run: {python} -m pip install {library}"
    for name in (daemons.AGENT, daemons.MAILER):
        daemon = daemons.running(host.settings.site, name)
        if daemon and daemon.runs_other_code(python, installed.changed_time):
            yield BROKEN, f"{daemon.title}, runs other code than is installed", host.reinstall
    yield from _only_root_writes(package)
    if closed := closed_folder(python) or closed_folder(package):
        status = WARNING if host.conf is None or host.conf.slurm_user == "root" else BROKEN
        yield status, f"only its owner can enter {closed}", "Install profjob where all can read it."
    yield f"{python}, with profjob {installed.version}"


def _need_of(library: str, host: _Host) -> str | None:
    """What this host has set up that can't run without the library."""
    site = host.settings.site
    if library != installed_code.FOR_METRICS:
        if site.store and (Archive(site.store).is_in_use or Archive(site.store).day_files()):
            return "the archive"
        if site.keep_days:
            return "`keep_days`"
    return _CRON_FILE if os.path.exists(_CRON_FILE) and not host.paths.prefix else None


def _hooks(host: _Host) -> _Found:
    site = host.settings.site
    conf_file = host.written.file if host.written else ""
    for path, text in hooks.rendered(host.paths, site, conf_file).items():
        if not os.path.exists(path):
            yield BROKEN, f"{path} is missing", host.reinstall
        elif path != host.paths.unit and not os.stat(path).st_mode & 0o001:
            yield BROKEN, f"{path} is not executable", host.reinstall
        elif read_text(path) != text.strip():
            yield WARNING, f"{path} does not match this profjob and its settings", host.reinstall
    yield from _only_root_writes(host.paths.programs)
    for tool in [tool for tool in _TOOLS if not shutil.which(tool, path=hooks.search_path())]:
        yield BROKEN, f"the hooks need `{tool}`", "Install coreutils and util-linux."
    yield host.paths.programs


def _slurm(host: _Host) -> _Found:
    if host.running is None:
        yield BROKEN, "the controller does not answer", "See `scontrol ping`, and SLURM_CONF."
    for hook, key in HOOKS.items():
        if host.conf and not is_hooked(host.conf, host.paths, hook):
            fix = f"Put {key}={host.paths.program(hook)} in slurm.conf."
            if host.written and is_hooked(host.written, host.paths, hook):
                fix = "slurm.conf has it. Run `scontrol reconfigure`."
            yield BROKEN, f"Slurm's {key} is {host.conf.last(key) or 'not set'}", fix
    if host.conf and not host.conf.prolog_on_every_node:
        cause = "a node that gets no step is not recorded, and its job's totals are then unknown"
        yield WARNING, cause, "Add Alloc to PrologFlags in slurm.conf."
    flags = [flag.lower() for flag in host.conf.prolog_flags] if host.conf else []
    if "runinjob" in flags:
        cause = "with PrologFlags=RunInJob, an agent that a prolog starts ends with that job"
        yield WARNING, cause, f"On every node: systemctl enable --now {host.paths.unit}"
    yield "it runs the prolog, the epilog and the mail hook"


def _plugin(host: _Host) -> _Found:
    status = BROKEN if host.settings.site.record == OPT_IN else WARNING
    file = host.conf.plugstack if host.conf else "plugstack.conf"
    if not os.path.exists(host.paths.plugin):
        yield (
            status,
            "it is not built",
            f"Install a C compiler and Slurm's headers. {host.reinstall}",
        )
    elif not has_option():
        fix = f"Put `optional {host.paths.plugin}` in {file}."
        if host.paths.plugin in read_text(file):
            fix = f"It may be built for another release of Slurm. {host.reinstall}"
        yield status, "srun has no --profjob", fix
    yield "srun has --profjob"


def _spool(host: _Host) -> _Found:
    spool = host.settings.site.spool
    yield from _only_root_writes(spool)
    if os.path.islink(spool):
        yield BROKEN, f"{spool} is a link", "Give the real folder with --spool."
    if is_shared(spool):
        yield WARNING, f"{spool} is on a network file system", "Give a local folder with --spool."
    yield from _room(spool)


def _store(host: _Host) -> _Found:
    site = host.settings.site
    store = site.store or ""
    group = site.admin_group
    if looks_unmounted(store):
        yield BROKEN, unmounted_problem(store), unmounted_fix(host.paths)
        return
    info = os.stat(store)
    if stat.S_IMODE(info.st_mode) != ROOT_MODE:
        cause = f"{store} has mode {stat.S_IMODE(info.st_mode):o}"
        yield BROKEN, cause, f"chmod {ROOT_MODE:o} {store}"
    if closed := closed_folder(store):
        yield BROKEN, f"users can't enter {closed}", f"chmod o+x {closed}"
    if group not in [each.gr_name for each in _groups([info.st_gid])]:
        yield BROKEN, f"{store} does not belong to the group {group}", f"chgrp {group} {store}"
    else:
        yield from _closed_user_folders(store)
    yield from _room(store)


def _closed_user_folders(store: str) -> _Found:
    try:
        folders = closed_folders(store)
    except ProfjobError as error:
        yield WARNING, str(error), "Run this as root."
        return
    for folder in folders[:_MOST_CLOSED_FOLDERS]:
        yield WARNING, closed_problem(folder), how_to_open(folder)
    if rest := folders[_MOST_CLOSED_FOLDERS:]:
        yield WARNING, f"so do those in {counted(len(rest), 'more folder')}", "Then check again."


def _agent(host: _Host) -> _Found:
    folder = node_folder(host.settings.site.spool)
    if os.geteuid() not in (0, os.stat(host.settings.site.spool).st_uid):
        yield WARNING, "only root can see it", "Run this as root."
        return
    agent = daemons.running(host.settings.site, daemons.AGENT)
    has_jobs = _stuck(f"{folder}/jobs", _STARTING_S) > 0
    # The agent may be restarting.
    for _ in attempts(_STARTING_S if has_jobs and not agent else 0, 0.2):
        if agent := daemons.running(host.settings.site, daemons.AGENT):
            break
    errors = _last_line(f"{folder}/agent.errors")
    hook = host.paths.program("agent")
    if not agent and errors:
        status = BROKEN if has_jobs else WARNING
        yield status, f"it does not run: {errors}", f"To see why, run: {hook} --stay"
    elif not agent and has_jobs:
        yield BROKEN, "it does not run, and jobs wait for it", f"Run: setsid -f {hook} &>/dev/null"
    if stuck := _stuck(f"{folder}/outgoing"):
        why = _last_line(f"{folder}/agent.log") or "see `journalctl -u profjob-agent`"
        yield BROKEN, f"{counted(stuck, 'recording')} can't be published: {why}", "Mend the store."
    yield f"process {agent.pid}" if agent else "not running on this host; a job's prolog starts it"


def _archive(host: _Host) -> _Found:
    for problem in archive_problems(host.settings.site):
        yield WARNING, problem.detail, problem.fix
    is_in_use = Archive(host.settings.site.store or "").is_in_use
    yield "its files are whole" if is_in_use else "there is none that you may read"


def _sampling(host: _Host) -> _Found:
    """Check that users may profile. It is tried as a user, since root may always sample."""
    user = Identity(NOBODY, NOBODY, "nobody") if os.geteuid() == 0 else None
    try:
        why = call_in_child(lambda: (why_forbidden() or "").encode(), user, 10).decode()
    except ChildFailed as error:
        why = f"the process that tried it failed ({error}). Allow the system call `perf_event_open`"
    if why:
        cause, _, fix = why.partition(". ")
        fix = fix.replace("Ask your admin for", "Set").replace("Ask your admin to allow", "Allow")
        yield WARNING, f"users' native code can't be profiled: {cause}", fix and f"{fix}."
    if ptrace_scope() > ONLY_ANCESTORS:
        cause = "users may not read their own processes, so Python's stacks are unknown"
        yield WARNING, cause, "Set `sysctl kernel.yama.ptrace_scope=1`, if your policy allows it."
    yield f"users may sample; the agent does{'' if host.settings.site.profile else ' not'}"


def _mailer(host: _Host) -> _Found:
    site = host.settings.site
    folder = os.path.join(host.settings.site.spool, "mail")
    name = host.conf.slurm_user if host.conf else "root"
    try:
        user = pwd.getpwnam(name)
    except KeyError:
        yield WARNING, f"this host has no user {name}", "Check again on the controller."
        return
    if os.stat(folder).st_uid != user.pw_uid:
        yield BROKEN, f"{folder} is not {name}'s", host.reinstall
    groups = [group.gr_name for group in _groups(os.getgrouplist(name, user.pw_gid))]
    if user.pw_uid and site.admin_group not in groups:
        fix = f"Run `usermod -aG {site.admin_group} {name}`, and restart slurmctld."
        yield BROKEN, f"{name} can't read the recordings", fix
    secret = host.settings.mail.password_file
    if secret and (
        os.stat(secret).st_mode & 0o004 or user.pw_uid not in (0, os.stat(secret).st_uid)
    ):
        yield (
            WARNING,
            f"{secret} is not for {name} alone",
            f"chown {name} {secret}; chmod 600 {secret}",
        )
    if (errors := _last_line(f"{folder}/mailer.errors")) and "font cache" not in errors:
        yield (
            WARNING,
            f"it last ended with: {errors}",
            "Put that right. The next mail starts it again.",
        )
    elif kept := len(list_folder(f"{folder}/outbox")) + _stuck(f"{folder}/notices"):
        why = _last_line(f"{folder}/mailer.log")
        yield (
            WARNING,
            f"{counted(kept, 'mail')} not sent so far: {why}",
            f"See {folder}/mailer.log.",
        )
    yield f"it runs as {name}"


def _mail_server(host: _Host) -> _Found:
    try:
        yield transport.probe(host.settings.mail)
    except transport.Unreachable as error:
        yield BROKEN, str(error), f"Correct [mail] in {host.paths.settings}."


def _accounting(host: _Host) -> _Found:
    if not host.conf or "slurmdbd" not in (host.conf.last("AccountingStorageType") or ""):
        yield "there is none, so a job that is not recorded gets a mail without figures"
    elif client.ask_usage("1") is None:
        yield WARNING, "sacct does not answer", "See that slurmdbd runs."
    else:
        yield "sacct answers"


_CHECKS: dict[str, Callable[[_Host], _Found]] = {
    "settings": _settings,
    "Python": _python,
    "hooks": _hooks,
    "slurm.conf": _slurm,
    "SPANK plugin": _plugin,
    "spool": _spool,
    "store": _store,
    "archive": _archive,
    "agent": _agent,
    "profiling": _sampling,
    "mailer": _mailer,
    "mail server": _mail_server,
    "accounting": _accounting,
}


def _only_root_writes(path: str) -> _Found:
    """Check that only root can change `path` and the folders above it.

    Root runs or trusts what is there, so whoever can replace it can become root.
    """
    parts = os.path.realpath(path).split("/")
    for each in ("/".join(parts[:depth]) or "/" for depth in range(len(parts), 0, -1)):
        info = os.stat(each)
        sticky = info.st_mode & stat.S_ISVTX and each != os.path.realpath(path)
        by_others = info.st_mode & 0o002 or (info.st_mode & 0o020 and info.st_gid)
        if info.st_uid not in (0, os.geteuid()) or (by_others and not sticky):
            fix = f"chown root {each}; chmod go-w {each}"
            yield BROKEN if by_others & 0o002 else WARNING, f"not only root can change {each}", fix
            return


def _room(folder: str) -> _Found:
    free_bytes = shutil.disk_usage(folder).free
    if free_bytes < _LEAST_FREE_BYTES:
        yield BROKEN, f"{folder} has only {show_bytes(free_bytes)} free", "Make room there."
    yield f"{folder}, with {show_bytes(free_bytes)} free"


def _groups(gids: list[int]) -> Iterator[grp.struct_group]:
    for gid in gids:
        try:
            yield grp.getgrgid(gid)
        except KeyError:
            continue


def _stuck(folder: str, least_s: float = _STUCK_S) -> int:
    def is_old(name: str) -> bool:
        try:
            return time.time() - os.stat(os.path.join(folder, name)).st_mtime > least_s
        except FileNotFoundError:
            return False

    return sum(map(is_old, list_folder(folder)))


def _last_line(path: str) -> str:
    return read_text(path).rpartition("\n")[2]
