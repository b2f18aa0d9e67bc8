"""The cluster report, as a page and as a mail. It is apart because it needs pandas."""

from slurm_profile.analysis.cluster import ClusterReview
from slurm_profile.report.render.charts.cluster import cluster_charts
from slurm_profile.report.render.charts.figure import Chart
from slurm_profile.report.render.mail import PAGE_IS_ATTACHED, Email, pictures_of
from slurm_profile.report.render.templating import render
from slurm_profile.report.views.cluster import summary, tables
from slurm_profile.report.views.overhead import overhead
from slurm_profile.report.views.parts import Table, Verdict

_PAGE_ROWS, _MAIL_ROWS = 15, 5
# What fits a mail's width, of each table's columns.
_LEFT_OUT_OF_MAIL = ("Jobs", "Share", "Memory used", "Long wait", "GPU-hours", "Workloads")


def cluster_page(
    review: ClusterReview, verdict: Verdict, currency: str, drawn: list[Chart] | None = None
) -> str:
    return render(
        "cluster.html",
        verdict=verdict,
        overhead=overhead(review.recorded, review.recorder_cpu_s, review.recorded_cpu_s),
        tables=tables(review, currency, _PAGE_ROWS),
        charts=cluster_charts(review.trend) if drawn is None else drawn,
    )


def cluster_mail(review: ClusterReview, verdict: Verdict, currency: str) -> Email:
    charts = cluster_charts(review.trend)
    return Email(
        f"Cluster report: {summary(review)}",
        verdict,
        [_narrow(table) for table in tables(review, currency, _MAIL_ROWS) if table.rows],
        page=("profjob-cluster.html", cluster_page(review, verdict, currency, charts)),
        pictures=pictures_of(charts),
        closing=PAGE_IS_ATTACHED,
    )


def _narrow(table: Table) -> Table:
    kept = [i for i, heading in enumerate(table.headings) if heading not in _LEFT_OUT_OF_MAIL]
    headings, *rows = ([row[i] for i in kept] for row in (table.headings, *table.rows))
    return Table(table.title, headings, rows)
