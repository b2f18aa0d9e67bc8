"""The admin's report: use against capacity, waste, waits, outcomes, programs and bad nodes.

It covers every job that you may read: the site's archive, recordings, and what you have imported.
"""

import argparse

from slurm_profile.cli.support import arguments, filters, output
from slurm_profile.query.tables.source import known_jobs
from slurm_profile.report.views.parts import narrowed

EXAMPLES = (
    "profjob cluster --since 30d -o cluster.html",
    "profjob cluster --month 2025-03 --account chem",
    "profjob cluster --since 7d --mail admins@example.org",
)

_TERMINAL_ROWS = 10
_MOST_SHOWN = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", help="write the page; - for stdout")
    arguments.add_mail_argument(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")
    filters.add_filters(parser)


def run(args: argparse.Namespace) -> None:
    choice = filters.choice_of(args)
    recipients = arguments.recipients(args.mail)
    settings, finder = output.open_store()
    from slurm_profile.report.cluster_review import period_before, review_cluster
    from slurm_profile.report.render.json.cluster import cluster_summary
    from slurm_profile.report.views.cluster.summary import verdict_of
    from slurm_profile.report.views.cluster.tables import OPTIONAL, tables

    with known_jobs(filters.reading_of(finder), period_before(choice) or choice) as known:
        review = review_cluster(known, choice, settings, None if args.json else _MOST_SHOWN)
    currency = settings.currency
    verdict = verdict_of(review, known.gaps, currency)
    if args.output or recipients:
        from slurm_profile.report.render.cluster_page import cluster_mail, cluster_page
        from slurm_profile.report.render.mail import portal_link
    if args.output:
        output.write_page(args.output, cluster_page(review, verdict, currency))
    if recipients:
        mail = cluster_mail(review, verdict, currency)._replace(link=portal_link(settings))
        output.send_mail(mail, recipients, settings)
    verdict = verdict._replace(paragraphs=[verdict.about, *verdict.paragraphs])

    def screen() -> None:
        if not recipients:  # From cron, any output would be a second mail.
            found = tables(review, currency, _TERMINAL_ROWS)
            width = output.console().width
            output.print_verdict(verdict, [narrowed(each, width, OPTIONAL) for each in found])

    output.conclude(args, lambda: cluster_summary(review, currency, verdict.notes), screen)
