"""The actions of `profjob site` that are run again and again."""

import argparse
import contextlib
import dataclasses
import importlib.util
import json
import math
import os
import re
import sys
import time

from slurm_profile.cli.support import output
from slurm_profile.errors import ProfjobError
from slurm_profile.model.totals import Charge
from slurm_profile.query.tables.filters import moment, month_span
from slurm_profile.report.render.records import write_records
from slurm_profile.report.views.parts import Verdict
from slurm_profile.report.views.site.statement import statement_table
from slurm_profile.settings.loading import Settings, load_settings
from slurm_profile.site.archive.archiving import Archiver
from slurm_profile.site.archive.backlog import run_array
from slurm_profile.site.archive.prune import Limits, Withheld, prune
from slurm_profile.site.archive.verifying import Verified, rebuild_lost_days, verify
from slurm_profile.site.install.paths import Paths
from slurm_profile.site.install.steps import installed_settings
from slurm_profile.site.metrics.dashboard import dashboard
from slurm_profile.site.statement import statement_of
from slurm_profile.store.archive import Archive
from slurm_profile.store.user_folders import all_user_folders, is_for_recordings, require_mounted
from slurm_profile.system.files import locked
from slurm_profile.system.launcher import profjob_command
from slurm_profile.text.units import DAY_S, HOUR_S, show_bytes, show_span
from slurm_profile.text.words import counted, listed, printable

_MOST_REASONS = 10


def _settings(paths: Paths, needs_site: bool = True) -> Settings:
    """The site's own file. Where there is none, PROFJOB_CONFIG may name it."""
    if paths.prefix or os.path.exists(paths.settings):
        settings = installed_settings(paths) if needs_site or paths.prefix else load_settings()
    elif not (settings := load_settings()).site.store and needs_site:
        return installed_settings(paths)
    for message in settings.warnings:
        output.warn(message)
    return settings._replace(store=os.environ.get("PROFJOB_HOME") or settings.store)


def _archive(paths: Paths, args: argparse.Namespace) -> None:
    settings = _settings(paths)
    since = moment(args.since, "--since")
    with contextlib.closing(Archiver(settings, output.warn, output.progress)) as archiver:
        if args.share:
            if not (part := re.fullmatch(r"(\d{1,4})/([1-9]\d{0,3})", args.share)):
                raise ProfjobError("--share needs a task and their count, such as 0/4")
            archiver.read_recordings(int(part[1]), int(part[2]))
            return
        # During a long backlog, cron must not start one run after another.
        wait = not args.quiet
        verified = None
        with contextlib.suppress(BlockingIOError):
            if args.verify:
                # It has a lock of its own, so that the ordinary runs go on meanwhile.
                with locked(archiver.archive.path("verify.lock"), wait):
                    archiver.mend_files(thorough=True)
                    _bring_up_to_date(archiver, paths, args, since, wait=True)
                    verified = verify(archiver)
                if archiver.unread:
                    archiver.faults.append(_unread_fault(archiver.unread))
            else:
                _bring_up_to_date(archiver, paths, args, since, wait)
    if args.json:
        more = {"verified": verified._asdict()} if verified else {}
        output.print_json(archiver.done._asdict() | more)
    elif not args.quiet:
        print(*_archived_lines(archiver, verified), sep="\n")
    if archiver.faults:
        raise ProfjobError("\n".join(dict.fromkeys(archiver.faults)))


def _bring_up_to_date(
    archiver: Archiver, paths: Paths, args: argparse.Namespace, since: float | None, wait: bool
) -> None:
    with locked(archiver.archive.path("run.lock"), wait):
        archiver.mend_files()
        if (args.jobs or 1) > 1:
            command = [*profjob_command(), "site", "archive"]
            if paths.prefix:
                command += ["--prefix", paths.prefix]
            before = archiver.count()
            with output.working(f"Waiting for a job array of {args.jobs} tasks"):
                for line in run_array(archiver.archive, command, args.jobs, args.partition):
                    output.warn(line)
            archiver.join_shares(args.jobs, archiver.count() - before)
        archiver.run(since, must_fetch=args.verify)
        rebuild_lost_days(archiver)
        if archiver.clock_was_ahead and not args.verify:
            verify(archiver)


def _unread_fault(problems: set[str]) -> str:
    lines = [f"the archive was not compared with {counted(len(problems), 'unreadable file')}"]
    lines += map(printable, sorted(problems)[:_MOST_REASONS])
    lines.append("Restore a damaged one from a backup, or move it out of the store.")
    return "\n".join(lines)


def _archived_lines(archiver: Archiver, verified: Verified | None) -> list[str]:
    done = archiver.done
    line = f"Archived {counted(done.new, 'new job')}"
    if done.updated and (verified or not done.new):
        line += f", and brought {done.updated:,} up to date"
    if done.running:
        line += f". {done.running:,} still running"
    lines = [f"{line}."]
    if not (done.history or archiver.faults):
        lines.append("sacct does not answer, so only recorded jobs were added.")
    if verified and not archiver.faults:
        if archiver.closed:
            lines.append(
                f"It was not compared with {counted(len(archiver.closed), 'closed folder')}."
            )
        elif verified.recordings and verified.history:
            lines.append(
                "It has been compared with Slurm's records and the list of all recordings."
            )
        elif verified.recordings and not done.history:
            lines.append("It has been compared with the list of all recordings.")
        else:
            lines.append("A part of it has been compared. The next --verify goes on from there.")
    return lines


def _prune(paths: Paths, args: argparse.Namespace) -> None:
    site = _settings(paths).site
    now = time.time()
    keep_days = args.keep_days or site.keep_days
    pack_days = args.pack_days or site.pack_days
    root = site.store or ""
    limits = Limits(
        # A running job is published more often than this.
        pack_time=now - max(pack_days * DAY_S, HOUR_S) if pack_days else -math.inf,
        remove_time=now - keep_days * DAY_S if keep_days else -math.inf,
    )
    require_mounted(root)
    others = (each for each in all_user_folders(root) if each.owner != os.geteuid())
    if os.geteuid() and any(map(is_for_recordings, others)):
        raise ProfjobError("`site prune` works as each user in turn, so it needs root")
    done = prune(root, limits, args.dry_run, output.warn)
    _warn_of_withheld(done.withheld)
    if args.json:
        withheld = [each._asdict() for each in done.withheld]
        more = {"unarchived": len(withheld), "withheld": withheld, "dry_run": args.dry_run}
        output.print_json(dataclasses.asdict(done) | more)
    elif not args.quiet:
        removed = f"{counted(done.jobs, 'job')} ({show_bytes(done.size_bytes)})"
        if args.dry_run:
            print(f"Would remove {removed}, keep {done.kept:,} and pack {done.packed:,} of those.")
        else:
            print(f"Removed {removed}, and kept {done.kept:,}. Packed {done.packed:,} of those.")
        if not keep_days:
            print(f"To remove old jobs, give --keep-days N, or set keep_days in {paths.settings}.")
    if done.faults:
        raise ProfjobError("`site prune` could not finish\nRun it again once that is put right.")


def _warn_of_withheld(withheld: list[Withheld]) -> None:
    waiting = [each.path for each in withheld if each.why is None]
    if waiting:
        output.warn(
            f"keeping {counted(len(waiting), 'job')} past the retention period, with recordings "
            f"that no row could be read for: {listed(waiting, 3)}. Such a job is removed only "
            "once `profjob site archive` has run and taken it"
        )
    reasons = [each.why for each in withheld if each.why is not None]
    for why in reasons[:_MOST_REASONS]:
        output.warn(f"keeping a job past the retention period: {why}")
    if rest := reasons[_MOST_REASONS:]:
        output.warn(f"keeping {len(rest):,} more for such reasons; --json lists them all")


def _statement(paths: Paths, args: argparse.Namespace) -> None:
    since, until = month_span(args.month)
    settings = _settings(paths, needs_site=False)
    month = time.strftime("%Y-%m", time.localtime(since))
    found = statement_of(settings, since, until, args.by, output.warn)
    names = (args.by, *Charge._fields[1:])
    if args.json:
        lines = [{"name": c.name} | dict(zip(names, c, strict=True)) for c in found.charges]
        output.print_json(
            {"month": month, "since": since, "until": until, "by": args.by}
            | {"cost_unit": settings.currency, "notes": found.notes, "lines": lines}
            | {"total": dict(zip(names[1:], found.total[1:], strict=True))}
        )
    elif args.csv:
        rows = ((month, *charge, settings.currency) for charge in found.charges)
        write_records(("month", *names, "cost_unit"), rows, sys.stdout)
        for note in found.notes:
            output.warn(note)
    else:
        table = statement_table(found.charges, found.total, args.by, settings.currency)
        said = [] if found.charges else ["No job is known to have run in it."]
        verdict = Verdict(f"Statement for {show_span(since, until)}.", "", said, found.notes)
        output.print_verdict(verdict, [table] if found.charges else [])


def _notify(paths: Paths, args: argparse.Namespace) -> None:
    from slurm_profile.site.notify.digests import send_digests
    from slurm_profile.site.notify.idle import warn_of_idle_jobs
    from slurm_profile.site.notify.post import Post
    from slurm_profile.site.notify.rules import policy_of

    settings = _settings(paths)
    policy = policy_of(settings)
    archive = Archive(settings.site.store or "")
    archive.make()
    os.makedirs(folder := archive.path("notices"), exist_ok=True)
    with locked(os.path.join(folder, "lock")):
        if not args.dry_run:
            # A notice that can't be logged would be sent again by every run.
            with archive.writing(), archive.replacing(os.path.join(folder, "last-run")) as file:
                file.write(time.strftime("%Y-%m-%d %H:%M:%S\n").encode())
        post = Post(folder, settings.mail, args.dry_run, output.warn)
        warn_of_idle_jobs(settings, policy, post)
        send_digests(settings, policy, post)
    if args.json:
        output.print_json({"dry_run": args.dry_run, "notices": post.done})
    elif not args.quiet:
        for entry in post.done:
            if args.dry_run:
                verb = "Would send"
            elif entry["delivered"]:
                verb = "Sent"
            else:
                verb = "Could not send"
            print(printable(f"{verb} a {entry['event']} to {entry['user']}: {entry['subject']}"))
        if not post.done:
            print("Nothing to send.")


def _metrics(paths: Paths, args: argparse.Namespace) -> None:
    if args.dashboard:
        data = json.dumps(dashboard(), indent=2).encode() + b"\n"
    elif importlib.util.find_spec("prometheus_client") is None:
        raise ProfjobError("metrics need prometheus-client\nInstall it with: pip install '.[site]'")
    else:
        from slurm_profile.site.metrics.prometheus import metrics_text

        data = metrics_text(_settings(paths).site)
    with output.output_file(args.output) as file:
        file.write(data)


ACTIONS = {
    "archive": _archive,
    "prune": _prune,
    "statement": _statement,
    "notify": _notify,
    "metrics": _metrics,
}
