"""Record every job of a cluster, keep their figures, and tell users of waste.

See docs/how-to/site.md.
"""

import argparse
import os
import pwd
from collections.abc import Iterator
from typing import Any, TypeAlias

from slurm_profile.cli.site import running as site_running
from slurm_profile.cli.support import arguments, output
from slurm_profile.errors import ProfjobError
from slurm_profile.settings.loading import ALL_JOBS, OPT_IN, load_settings
from slurm_profile.site.check.links import BROKEN, Link, check_links, what_is_measured
from slurm_profile.site.check.measurable import MEASURABLE
from slurm_profile.site.check.probe import probe
from slurm_profile.site.install import changes
from slurm_profile.site.install import steps as install
from slurm_profile.site.install.paths import Paths, paths_under
from slurm_profile.slurm.config.conf import running_conf, written_conf
from slurm_profile.text.words import counted, printable

EXAMPLES = (
    "profjob site install --store /shared/profjob --mail-host smtp.example.org",
    "profjob site check --probe --user ada",
    "profjob site archive --jobs 16",
    "profjob site archive --verify",
    "profjob site statement --month 2025-03 --by user --csv",
    "profjob site notify --dry-run",
)


_Actions: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
_POSITIVE = arguments.above_zero(below=1e6)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    _add_setting_up_actions(actions)
    _add_running_actions(actions)


def _add_action(
    actions: _Actions, name: str, text: str, dry_run: bool = True, json: bool = True
) -> argparse.ArgumentParser:
    """Add one action's parser with `--prefix`, and with `--dry-run` and `--json` if it has them."""
    parser = actions.add_parser(name, help=text, description=text, allow_abbrev=False)
    parser.add_argument("--prefix", metavar="FOLDER", help="all files lie under this folder")
    if dry_run:
        parser.add_argument("--dry-run", action="store_true", help="only say what would change")
    if json:
        parser.add_argument("--json", action="store_true", help="print JSON")
    return parser


def _add_setting_up_actions(actions: _Actions) -> None:
    port = arguments.above_zero("a port from 1 to 65535", 1 << 16, whole=True)
    text = "write the hooks, settings, unit and plugin; safe to repeat"
    add = _add_action(actions, "install", text).add_argument
    add("--store", metavar="FOLDER", type=_path, help="for recordings, on a shared file system")
    add("--spool", metavar="FOLDER", type=_path, help="on each host's own disk")
    add("--admin-group", metavar="GROUP", help="who reads all jobs (default: Slurm's own group)")
    add("--record", choices=(ALL_JOBS, OPT_IN), help="opt-in: only jobs with --profjob")
    add("--partitions", metavar="A,B", type=_names, help="record only these; '' for all")
    add("--keep-days", metavar="N", type=_POSITIVE, help="the retention period, for `site prune`")
    add("--mail-host", metavar="HOST", help="an SMTP server (default: the system's sendmail)")
    add("--mail-port", metavar="PORT", type=port)
    add("--mail-sender", metavar="ADDRESS")

    text = "test each link on this host, and say how to mend it"
    add = _add_action(actions, "check", text, dry_run=False).add_argument
    add("--probe", action="store_true", help="also submit a 2-second job, and find its recording")
    add("--user", metavar="NAME", help="submit the probe as this user")
    add("--partition", metavar="NAME", help="submit the probe there")
    add("--mail", metavar="ADDRESS", action="append", help="have Slurm mail the probe's report")
    add("--timeout", metavar="S", type=_POSITIVE, default=120, help="for the probe (default: 120)")

    text = "remove what install wrote, but for the settings and recordings"
    _add_action(actions, "uninstall", text)


def _add_running_actions(actions: _Actions) -> None:
    quiet: dict[str, Any] = {"action": "store_true", "help": "print only problems, as for cron"}
    text = "add new jobs and Slurm's history to the archive"
    add = _add_action(actions, "archive", text, dry_run=False).add_argument
    tasks = arguments.above_zero("a whole number from 1 to 1000", 1001, whole=True)
    add("--jobs", metavar="N", type=tasks, help="read the recordings in a job array of N tasks")
    add("--partition", metavar="NAME", help="submit that array there")
    add(
        "--since",
        metavar="WHEN",
        help="fetch Slurm's history from then on, again (first run: 400d)",
    )
    add("--verify", action="store_true", help="compare it with Slurm and the recordings; mend it")
    add("--share", help=argparse.SUPPRESS)
    add("--quiet", **quiet)

    text = "pack old recordings; remove archived ones past retention"
    add = _add_action(actions, "prune", text).add_argument
    add("--pack-days", metavar="N", type=_POSITIVE, help="pack older ones (default: pack_days, 7)")
    add("--keep-days", metavar="N", type=_POSITIVE, help="remove older ones (default: keep_days)")
    add("--quiet", **quiet)

    text = "what each account or user held in a month"
    statement = _add_action(actions, "statement", text, dry_run=False, json=False)
    add = statement.add_argument
    form = statement.add_mutually_exclusive_group()
    add("--month", metavar="YYYY-MM", required=True, help="or `last`")
    add("--by", choices=("account", "user"), default="account", help="default: account")
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument("--csv", action="store_true", help="print CSV")

    text = "warn of idle jobs, and send the weekly digests"
    add = _add_action(actions, "notify", text).add_argument
    add("--quiet", **quiet)

    text = "running jobs and agents, for Prometheus"
    add = _add_action(actions, "metrics", text, dry_run=False, json=False).add_argument
    add("-o", "--output", metavar="FILE", default="-", help="node_exporter's textfile, *.prom")
    add("--dashboard", action="store_true", help="give the Grafana dashboard instead")


def run(args: argparse.Namespace) -> None:
    paths = paths_under(args.prefix and _path(args.prefix, ProfjobError))
    actions = {"install": _install, "check": _check, "uninstall": _uninstall}
    (actions | site_running.ACTIONS)[args.action](paths, args)


def _install(paths: Paths, args: argparse.Namespace) -> None:
    site_keys = ("store", "spool", "admin_group", "record", "partitions", "keep_days")
    site = {key: getattr(args, key) for key in site_keys}
    mail = {key: getattr(args, f"mail_{key}") for key in ("host", "port", "sender")}
    chosen: dict[str, dict[str, Any]] = {
        "site": {key: value for key, value in site.items() if value is not None},
        "mail": {key: value for key, value in mail.items() if value is not None},
    }
    conf = written_conf()
    plan = install.plan_install(paths, conf, chosen)
    if _carry_out(plan, args):
        return
    print(f"\nIn {conf.file if conf else 'slurm.conf'}, in place of any lines for the same keys:\n")
    print(*plan.conf_lines, sep="\n")
    if plan.plugstack_lines:
        print(f"\nFor `--profjob`, in {conf.plugstack if conf else 'plugstack.conf'}:\n")
        print(*plan.plugstack_lines, sep="\n")
    print("\nOn one host, in /etc/cron.d/profjob. Take the # off those that you want too:\n")
    print(*plan.cron_lines, sep="\n")
    print(
        f"\nEvery node needs {paths.programs} before Slurm is told of it, or it drains."
        f"\nThen run `scontrol reconfigure`, and `{paths.command('check')} --probe`."
        f"\nThe prolog starts the agent. Under systemd, prefer: systemctl enable --now {paths.unit}"
    )


def _uninstall(paths: Paths, args: argparse.Namespace) -> None:
    plan = install.plan_uninstall(paths, list(filter(None, [written_conf(), running_conf()])))
    if _carry_out(plan, args):
        return
    if plan.conf_lines:
        print("\nSlurm may still run the hooks, so they stay, and now only run the site's own.")
        print("In slurm.conf, in place of profjob's lines:\n", *plan.conf_lines, sep="\n")
    if plan.plugstack_lines:
        print(
            "\nThe plugin stays until this is out of plugstack.conf:\n",
            *plan.plugstack_lines,
            sep="\n",
        )
    if plan.conf_lines or plan.plugstack_lines:
        print(f"\nThen run `scontrol reconfigure`, and `{paths.command('uninstall')}` again.")


def _carry_out(plan: install.Plan, args: argparse.Namespace) -> bool:
    """Apply the plan's changes and report them.

    Return whether JSON was printed, which ends the output.
    """
    for change in plan.changes:
        if not args.dry_run:
            changes.apply(change)
        if not args.json:
            action = f"would {change.action}" if args.dry_run else change.action
            print(f"{action} {change.path}")
    if args.json:
        done = [{"action": change.action, "path": change.path} for change in plan.changes]
        output.print_json(plan._asdict() | {"changes": done, "dry_run": args.dry_run})
    else:
        print("" if plan.changes else "Nothing to change.\n", *plan.notes, sep="\n")
    return bool(args.json)


def _check(paths: Paths, args: argparse.Namespace) -> None:
    links = []
    for link in _links(paths, args):
        links.append(link)
        if not args.json:
            status = "info" if link.name in MEASURABLE else link.status
            print(printable(f"{status:<8}{link.name:<14}{link.detail}"), flush=True)
        if link.fix and not args.json:
            print(printable(f"{'':<22}{link.fix}"))
    if args.json:
        output.print_json([link._asdict() for link in links])
    if broken := list(dict.fromkeys(link.name for link in links if link.status == BROKEN)):
        raise ProfjobError(f"{counted(len(broken), 'link')} broken: {', '.join(broken)}")


def _links(paths: Paths, args: argparse.Namespace) -> Iterator[Link]:
    recipients = arguments.recipients(args.mail)
    try:
        settings = install.installed_settings(paths)
    except ProfjobError:  # Even without an install, a user can learn what this node can measure.
        yield from what_is_measured(load_settings(tolerant=True))
        raise
    try:
        user = pwd.getpwnam(args.user) if args.user else pwd.getpwuid(os.getuid())
    except KeyError:
        raise ProfjobError(f"there is no user `{printable(args.user or '')}`") from None
    yield from check_links(paths, settings, written_conf(), running_conf())
    if args.probe or args.user or args.partition or recipients:
        site = settings.site
        partition = args.partition or next(iter(site.partitions), None)
        options = [f"--partition={partition}"] if partition else []
        if not site.records(partition, False):
            options.append("--profjob")
        if recipients:
            options += ["--mail-type=END", f"--mail-user={','.join(recipients)}"]
        yield probe(paths, settings, user, options, args.timeout)


def _path(text: str, fault: type[Exception] = argparse.ArgumentTypeError) -> str:
    """Make a path absolute, and refuse one that slurm.conf and plugstack.conf can't quote."""
    if not text.isprintable() or set(text) & set(" #\"'\\$*?["):
        raise fault(f"`{printable(text)}` has a character that Slurm's files can't hold")
    return os.path.abspath(os.path.expanduser(text))


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]
