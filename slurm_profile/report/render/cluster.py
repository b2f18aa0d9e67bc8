"""The cluster report, as a page and as a mail."""

from slurm_profile.analysis.cluster import ClusterReview
from slurm_profile.report.render.charts.cluster import cluster_charts
from slurm_profile.report.render.charts.figure import Chart
from slurm_profile.report.render.mail import PAGE_IS_ATTACHED, Email, pictures_of
from slurm_profile.report.render.templating import render
from slurm_profile.report.views.cluster import summary
from slurm_profile.report.views.cluster_tables import OPTIONAL, tables
from slurm_profile.report.views.overhead import overhead
from slurm_profile.report.views.parts import Verdict, narrowed

_PAGE_ROWS, _MAIL_ROWS, _MAIL_WIDTH = 15, 5, 72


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
        [
            narrowed(table, _MAIL_WIDTH, OPTIONAL)._replace(remark=table.remark * (not place))
            for place, table in enumerate(tables(review, currency, _MAIL_ROWS))
            if table.rows
        ],
        page=("profjob-cluster.html", cluster_page(review, verdict, currency, charts)),
        pictures=pictures_of(charts),
        closing=PAGE_IS_ATTACHED,
    )


def _charts(review: ClusterReview) -> list[Chart]:
    offered = review.offered
    return cluster_charts(review.totals.trend, (offered.cores, offered.gpus) if offered else (0, 0))
