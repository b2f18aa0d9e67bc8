"""The admin's report: partitions side by side, who wastes most, the trend, and slow nodes.

It covers every recording that you may read, and the accounting data that you have imported.
"""

import argparse
import contextlib
import gc
import re
import time

from slurm_profile.cli.support import arguments, output
from slurm_profile.errors import ProfjobError
from slurm_profile.query.job_rows import read_cluster_jobs
from slurm_profile.text.dates import parse_date
from slurm_profile.text.durations import parse_duration
from slurm_profile.text.words import printable

EXAMPLES = (
    "profjob cluster --since 30d -o cluster.html",
    "profjob cluster --since 7d --mail admins@example.org",
)

_TERMINAL_ROWS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    when = "a date such as 2025-03-01, or an age such as 12h, 7d or 4w"
    parser.add_argument("--since", metavar="WHEN", help=f"{when} (default: the first job)")
    parser.add_argument("--until", metavar="WHEN", help="likewise (default: now)")
    parser.add_argument("-o", "--output", metavar="FILE", help="write the page; - for stdout")
    arguments.add_mail_argument(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    since, until = _moment(args.since, "--since"), _moment(args.until, "--until")
    if since and until and since >= until:
        raise ProfjobError("--since must be earlier than --until")
    recipients = arguments.recipients(args.mail)
    settings, finder = output.open_store()
    finder.recover()
    gc.set_threshold(100_000)  # Or it would walk the growing list of rows, again and again.
    known = read_cluster_jobs(
        settings, lambda why: output.warn(f"{why}; skipping it"), output.progress, since
    )
    from slurm_profile.analysis.cluster import review_cluster
    from slurm_profile.report.render.json.cluster import cluster_summary
    from slurm_profile.report.views.cluster import tables, verdict_of

    review, currency = review_cluster(known.rows, settings, since, until), settings.currency
    verdict = verdict_of(review, known.closed)
    if args.output or recipients:
        from slurm_profile.report.render.cluster import cluster_mail, cluster_page
    if args.output:
        output.write_page(args.output, cluster_page(review, verdict, currency))
    if recipients:
        output.send_mail(cluster_mail(review, verdict, currency), recipients, settings)
    verdict = verdict._replace(paragraphs=[verdict.about, *verdict.paragraphs])

    def screen() -> None:
        if not recipients:  # From cron, any output would be a second mail.
            output.print_verdict(verdict, tables(review, currency, _TERMINAL_ROWS))

    output.conclude(args, lambda: cluster_summary(review, currency, verdict.notes), screen)


def _moment(text: str | None, flag: str) -> float | None:
    if text is None:
        return None
    with contextlib.suppress(ValueError):
        # A lone `m` may be minutes or months.
        if age := re.fullmatch(r"(?:now-)?([\d.]+ ?(?!m$)[a-z]+)", text.lower()):
            return max(time.time() - parse_duration(age[1]), 1)
        return max(parse_date(text), 1)
    raise ProfjobError(
        f"{flag} needs a date or an age, not `{printable(text)}`\n"
        "For example: 2025-03-01, 2025-03-01T08:00, 12h, 7d or 4w. Write the year first."
    )
