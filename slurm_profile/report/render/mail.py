"""A mail, as plain text and as HTML that Gmail and Outlook keep: tables and inline styles."""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from email.message import EmailMessage
from email.policy import SMTP
from typing import NamedTuple

from slurm_profile.analysis.findings import Finding
from slurm_profile.report.render.templating import render
from slurm_profile.report.views.job import Gauge, Table
from slurm_profile.text.units import show_percent
from slurm_profile.text.words import printable

_MOST_SUBJECT_CHARACTERS = 200
_TEXT_WIDTH = 76


class Picture(NamedTuple):
    title: str
    png: bytes
    caption: str = ""


@dataclass(frozen=True)
class Email:
    """Its parts come in this order. `page` is the name and the HTML of the attachment."""

    subject: str
    about: str
    headline: str
    paragraphs: Sequence[str] = ()
    notes: Sequence[str] = ()
    findings: Sequence[Finding] = ()
    gauges: Sequence[Gauge] = ()
    request: Sequence[str] = ()
    tables: Sequence[Table] = ()
    pictures: Sequence[Picture] = ()
    closing: str = ""
    page: tuple[str, str] | None = None


def as_message(mail: Email) -> EmailMessage:
    """Without its sender and its readers."""
    message = EmailMessage(SMTP.clone(cte_type="7bit"))
    # Python decodes what looks like an encoded word, and a line break could hide in one.
    message["Subject"] = printable(mail.subject).replace("=?", "= ?")[:_MOST_SUBJECT_CHARACTERS]
    message.set_content(as_text(mail))
    message.add_alternative(render("mail.html", mail=mail), subtype="html")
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
    prose = [mail.about, mail.headline, *mail.paragraphs, *mail.notes]
    prose += [
        f"{'' if f.headline == mail.headline else f.headline} {f.details} {f.remedy}".strip()
        for f in mail.findings
    ]
    blocks = [_wrapped(text) for text in prose]
    if mail.gauges:
        rows = [
            [g.label, f"{g.used} of {g.of}" if g.of else g.used, _share(g)] for g in mail.gauges
        ]
        blocks.append(_aligned(rows, str.ljust))
    if mail.request:
        lines = [printable(f"#SBATCH {option}") for option in mail.request]
        blocks.append("\n".join(["For the next run:", *lines]))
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
