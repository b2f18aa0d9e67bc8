"""The cluster report, as a page and as a mail."""

from slurm_profile.analysis.cluster.review import ClusterReview
from slurm_profile.report.render.mail import PAGE_IS_ATTACHED, Email, pictures_of
from slurm_profile.report.render.templating import Portal, render_page
from slurm_profile.report.views.charts.parts import Chart
from slurm_profile.report.views.cluster.answers import answers_of
from slurm_profile.report.views.cluster.charts import cluster_charts
from slurm_profile.report.views.cluster.summary import summary
from slurm_profile.report.views.cluster.tables import OPTIONAL, is_main, tables
from slurm_profile.report.views.job.overhead import overhead
from slurm_profile.report.views.parts import Verdict, narrowed
from slurm_profile.report.views.unknowns import Unknowns

_PAGE_ROWS = 15
_MAIL_ROWS = 5
_MAIL_WIDTH = 72
_NOT_KNOWN = (
    "These jobs were not recorded, and Slurm's accounting lacks it. "
    "`profjob site install` records every job."
)


def cluster_page(
    review: ClusterReview,
    verdict: Verdict,
    currency: str,
    portal: Portal | None = None,
    template: str = "cluster.html",
    **more: object,
) -> str:
    totals = review.totals
    unknowns = Unknowns(lambda name, carried: _NOT_KNOWN)
    found = [unknowns.table(table) for table in tables(review, currency, _PAGE_ROWS)]
    return render_page(
        template,
        verdict._replace(unknown=unknowns.listed),
        answers_of(review, currency),
        overhead(totals.recorded, totals.recorder_cpu_s, totals.recorded_cpu_s),
        portal,
        tables=[table for table in found if is_main(table)],
        details=[table for table in found if not is_main(table)],
        charts=_charts(review),
        first_time=totals.trend[0].start_time if totals.trend else None,
        **more,
    )


def cluster_mail(review: ClusterReview, verdict: Verdict, currency: str) -> Email:
    shown = []
    for place, table in enumerate(tables(review, currency, _MAIL_ROWS)):
        if table.rows:
            remark = table.remark if place == 0 else ""
            shown.append(narrowed(table, _MAIL_WIDTH, OPTIONAL)._replace(remark=remark))
    return Email(
        f"Cluster report: {summary(review)}",
        verdict,
        shown,
        page=("profjob-cluster.html", cluster_page(review, verdict, currency)),
        pictures=pictures_of(_charts(review)),
        closing=PAGE_IS_ATTACHED,
    )


def _charts(review: ClusterReview) -> list[Chart]:
    offered = review.offered
    return cluster_charts(review.totals.trend, (offered.cores, offered.gpus) if offered else (0, 0))
