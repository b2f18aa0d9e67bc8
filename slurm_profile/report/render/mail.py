"""A mail, as plain text and as HTML that Gmail and Outlook keep: tables and inline styles."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from email.message import EmailMessage
from email.policy import SMTP
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote

from slurm_profile.report.render.templating import render
from slurm_profile.report.views.parts import Gauge, Table, Verdict
from slurm_profile.settings.loading import Settings
from slurm_profile.text.units import show_percent
from slurm_profile.text.words import printable, storable

if TYPE_CHECKING:
    from slurm_profile.report.views.charts.parts import Chart

_MOST_SUBJECT_CHARACTERS = 200
_TEXT_WIDTH = 76
PAGE_IS_ATTACHED = "The full page is attached: open it in a browser."
_HEAT = " Brighter is busier."


class Picture(NamedTuple):
    title: str
    png: bytes
    caption: str = ""


class Email(NamedTuple):
    """A mail's content. `page` is the name and the HTML of its attachment.

    `last_lines` are those of a failed job's output, by file, and `link` leads to the portal.
    """

    subject: str
    verdict: Verdict
    tables: Sequence[Table] = ()
    pictures: Sequence[Picture] = ()
    closing: str = ""
    page: tuple[str, str] | None = None
    last_lines: Mapping[str, list[str]] = {}
    link: str | None = None


def pictures_of(charts: "Sequence[Chart]") -> list[Picture]:
    from slurm_profile.report.render.chart_png import as_png

    return [
        Picture(chart.title, as_png(chart), chart.caption + _HEAT if chart.heat else chart.caption)
        for chart in charts
    ]


def portal_link(settings: Settings, *parts: str) -> str | None:
    """The address of a page in the portal, or None if the site has not set the portal's URL."""
    url = settings.portal.url
    return url and "/".join(
        [url.rstrip("/"), *(quote(storable(part), "") for part in parts or [""])]
    )


def as_message(mail: Email) -> EmailMessage:
    """Build the MIME message of a mail, as yet without its sender and recipients."""
    message = EmailMessage(SMTP.clone(cte_type="7bit"))
    # Python decodes what looks like an encoded word, and a line break could hide in one.
    message["Subject"] = printable(mail.subject).replace("=?", "= ?")[:_MOST_SUBJECT_CHARACTERS]
    message.set_content(as_text(mail))
    message.add_alternative(render("mail.html", mail=mail, verdict=mail.verdict), subtype="html")
    html = message.get_body(["html"])
    assert html is not None
    for index, picture in enumerate(mail.pictures):
        html.add_related(
            picture.png,
            "image",
            "png",
            cid=f"<chart{index}@profjob>",
            disposition="inline",
            filename=f"chart{index}.png",
        )
    if mail.page:
        name, page = mail.page
        message.add_attachment(page, subtype="html", filename=name, cte="base64")
    return message


def as_text(mail: Email) -> str:
    verdict = mail.verdict
    prose = [verdict.about, verdict.headline, *verdict.paragraphs, *verdict.notes]
    prose += [
        f"{'' if f.headline == verdict.headline else f.headline} {f.details} {f.remedy}".strip()
        for f in verdict.main_findings
    ]
    prose += [f"{f.tag}: {f.headline} {f.remedy}" for f in verdict.minor_findings]
    prose += [split.sentence for split in (verdict.wall, verdict.split) if split]
    blocks = [_wrapped(text) for text in prose]
    for path, lines in mail.last_lines.items():
        blocks.append(
            "\n".join(map(printable, [f"The end of {path}:", *(f"  {n}" for n in lines)]))
        )
    if verdict.gauges:
        rows = [[g.label, g.amount, _share(g)] for g in verdict.gauges]
        blocks.append(_aligned(rows, str.ljust))
    if verdict.request:
        lines = [printable(line) for line in verdict.request_lines]
        blocks.append("\n".join([f"{verdict.request_title}:", *lines]))
        if verdict.request_remark:
            blocks.append(_wrapped(verdict.request_remark))
    for table in mail.tables:
        body = _aligned([table.headings, *table.rows], str.rjust)
        blocks.append("\n".join(filter(None, [f"{table.title}:", body, _wrapped(table.remark)])))
    blocks += [_wrapped(f"Not measured: {what}. {why}") for what, why in verdict.unknown]
    if mail.link:
        blocks.append(f"In the portal: {mail.link}")
    return "\n\n".join(filter(None, [*blocks, _wrapped(mail.closing)])) + "\n"


def _share(gauge: Gauge) -> str:
    return "" if gauge.share is None else show_percent(gauge.share)


def _wrapped(text: str) -> str:
    return textwrap.fill(
        printable(text), _TEXT_WIDTH, break_long_words=False, break_on_hyphens=False
    )


def _aligned(rows: list[list[str]], pad: Callable[[str, int], str]) -> str:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(pad, row[1:], widths[1:])]).rstrip()
        for row in cells
    )
