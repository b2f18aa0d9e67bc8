"""The admin's page, and the mail that carries it."""

import time

import numpy as np
from matplotlib.ticker import FuncFormatter, MaxNLocator

from slurm_profile.analysis.cluster import ClusterReview, Point
from slurm_profile.report.render.charts.figure import Chart, Plot, time_unit, to_png
from slurm_profile.report.render.mail import Email, Picture
from slurm_profile.report.render.templating import render
from slurm_profile.report.views import cluster as cluster_view
from slurm_profile.report.views.job import Table
from slurm_profile.report.views.overhead import overhead
from slurm_profile.text.units import DAY_S, HOUR_S

_PAGE_ROWS, _MAIL_ROWS = 15, 5
# What fits a mail's width, of each table's columns.
_LEFT_OUT_OF_MAIL = ("Jobs", "Share", "Memory used", "Long wait", "GPU-hours", "Workloads")


def cluster_page(review: ClusterReview, currency: str, notes: list[str]) -> str:
    return _page(review, currency, notes, _charts(review.trend))


def cluster_mail(review: ClusterReview, currency: str, notes: list[str]) -> Email:
    charts, headline = _charts(review.trend), cluster_view.headline(review)
    page = _page(review, currency, notes, charts)
    return Email(
        subject=f"Cluster report: {headline.rstrip('.')}",
        about=cluster_view.about(review),
        headline=headline,
        paragraphs=cluster_view.evidence(review),
        notes=notes,
        tables=[_narrow(t) for t in cluster_view.tables(review, currency, _MAIL_ROWS) if t.rows],
        pictures=[Picture(chart.title, to_png(chart), chart.caption) for chart in charts],
        closing="The full page is attached: open it in a browser.",
        page=("profjob-cluster.html", page),
    )


def _page(review: ClusterReview, currency: str, notes: list[str], charts: list[Chart]) -> str:
    return render(
        "cluster.html",
        overhead=overhead(review.recorded, review.recorder_cpu_s, review.recorded_cpu_s),
        about=cluster_view.about(review),
        headline=cluster_view.headline(review),
        evidence=cluster_view.evidence(review),
        notes=notes,
        tables=cluster_view.tables(review, currency, _PAGE_ROWS),
        charts=charts,
    )


def _narrow(table: Table) -> Table:
    kept = [i for i, heading in enumerate(table.headings) if heading not in _LEFT_OUT_OF_MAIL]
    headings, *rows = ([row[i] for i in kept] for row in (table.headings, *table.rows))
    return Table(table.title, headings, rows)


def _charts(trend: list[Point]) -> list[Chart]:
    if not trend:
        return []
    columns = np.array(trend).T
    first = trend[0].start_time
    edges_s = np.append(columns[0], trend[-1].end_time) - first
    charts = []
    for noun, (held, measured, wasted) in (("Cores", columns[2:5]), ("GPUs", columns[5:8])):
        if not held.any():
            continue
        hours = np.diff(edges_s) / HOUR_S
        plot = Plot(edges_s[-1], 1, noun)
        if measured.any():
            busy = np.where((measured > 0) | (held == 0), measured - wasted, np.nan)
            plot.line(edges_s, busy / hours, "Busy", 0, fill=True)
        plot.line(edges_s, held / hours, "Held by jobs", 1)
        if 0 < measured.sum() < 0.99 * held.sum():
            plot.line(edges_s, measured / hours, "Held, and measured", 2)
        _date_axis(plot, first, edges_s[-1])
        charts.append(plot.chart(f"{noun} over time"))
    return charts


def _date_axis(plot: Plot, first: float, span_s: float) -> None:
    unit_s = time_unit(span_s)[0]
    forms = ((300 * DAY_S, "%Y-%m"), (4 * DAY_S, "%b %d"), (DAY_S / 2, "%a %H:%M"), (600, "%H:%M"))
    form = next((form for least_s, form in forms if span_s >= least_s), "%H:%M:%S")
    plot.axes.xaxis.set_major_locator(MaxNLocator(4))
    plot.axes.xaxis.set_major_formatter(
        FuncFormatter(lambda value, _: time.strftime(form, time.localtime(first + value * unit_s)))
    )
    plot.axes.set_xlabel("")
