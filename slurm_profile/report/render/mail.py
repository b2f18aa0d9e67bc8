"""A mail, as plain text and as HTML that Gmail and Outlook keep: tables and inline styles."""

import textwrap
from collections.abc import Callable, Sequence
from email.message import EmailMessage
from email.policy import SMTP
from typing import TYPE_CHECKING, NamedTuple

from slurm_profile.report.render.templating import render
from slurm_profile.report.views.parts import Gauge, Table, Verdict
from slurm_profile.text.units import show_percent
from slurm_profile.text.words import printable

if TYPE_CHECKING:
    from slurm_profile.report.render.charts.figure import Chart

_MOST_SUBJECT_CHARACTERS = 200
_TEXT_WIDTH = 76
PAGE_IS_ATTACHED = "The full page is attached: open it in a browser."


class Picture(NamedTuple):
    title: str
    png: bytes
    caption: str = ""


class Email(NamedTuple):
    """A mail's content. `page` is the name and the HTML of its attachment."""

    subject: str
    verdict: Verdict
    tables: Sequence[Table] = ()
    pictures: Sequence[Picture] = ()
    closing: str = ""
    page: tuple[str, str] | None = None


def pictures_of(charts: "Sequence[Chart]") -> list[Picture]:
    """Draw them after the page, since this changes their size."""
    return [Picture(chart.title, chart.png, chart.caption) for chart in charts]


def as_message(mail: Email) -> EmailMessage:
    """Without its sender and its readers."""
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
        for f in verdict.findings
    ]
    prose += [verdict.split.sentence] if verdict.split else []
    blocks = [_wrapped(text) for text in prose]
    if verdict.gauges:
        rows = [[g.label, g.amount, _share(g)] for g in verdict.gauges]
        blocks.append(_aligned(rows, str.ljust))
    if verdict.request:
        lines = [printable(f"#SBATCH {option}") for option in verdict.request]
        blocks.append("\n".join([f"{verdict.request_title}:", *lines]))
        blocks += [_wrapped(verdict.request_remark)] if verdict.request_remark else []
    for table in mail.tables:
        body = _aligned([table.headings, *table.rows], str.rjust)
        blocks.append("\n".join(filter(None, [f"{table.title}:", body, _wrapped(table.remark)])))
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
