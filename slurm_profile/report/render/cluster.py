"""The cluster report, as a page and as a mail."""

from slurm_profile.analysis.cluster import ClusterReview
from slurm_profile.report.render.charts.cluster import cluster_charts
from slurm_profile.report.render.charts.figure import Chart
from slurm_profile.report.render.mail import PAGE_IS_ATTACHED, Email, pictures_of
from slurm_profile.report.render.templating import render
from slurm_profile.report.views.cluster import summary
from slurm_profile.report.views.cluster_tables import tables
from slurm_profile.report.views.overhead import overhead
from slurm_profile.report.views.parts import Table, Verdict

_PAGE_ROWS, _MAIL_ROWS, _MAIL_COLUMNS = 15, 5, 6
# What fits a mail's width, of each table's columns.
_LEFT_OUT_OF_MAIL = (
    *("Jobs", "Memory used", "Long wait", "GPU-hours", "Workloads", "Of those, in MPI"),
    "CPU busy",
)


def cluster_page(
    review: ClusterReview, verdict: Verdict, currency: str, drawn: list[Chart] | None = None
) -> str:
    totals = review.totals
    return render(
        "cluster.html",
        verdict=verdict,
        overhead=overhead(totals.recorded, totals.recorder_cpu_s, totals.recorded_cpu_s),
        tables=tables(review, currency, _PAGE_ROWS),
        charts=_charts(review) if drawn is None else drawn,
    )


def cluster_mail(review: ClusterReview, verdict: Verdict, currency: str) -> Email:
    charts = _charts(review)
    return Email(
        f"Cluster report: {summary(review)}",
        verdict,
        [_narrow(table) for table in tables(review, currency, _MAIL_ROWS) if table.rows],
        page=("profjob-cluster.html", cluster_page(review, verdict, currency, charts)),
        pictures=pictures_of(charts),
        closing=PAGE_IS_ATTACHED,
    )


def _charts(review: ClusterReview) -> list[Chart]:
    offered = review.offered
    return cluster_charts(review.totals.trend, (offered.cores, offered.gpus) if offered else (0, 0))


def _narrow(table: Table) -> Table:
    if len(table.headings) <= _MAIL_COLUMNS:
        return table._replace(remark="")
    kept = [i for i, heading in enumerate(table.headings) if heading not in _LEFT_OUT_OF_MAIL]
    headings, *rows = ([row[i] for i in kept] for row in (table.headings, *table.rows))
    return Table(table.title, headings, rows)
