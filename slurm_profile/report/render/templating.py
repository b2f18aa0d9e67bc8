"""Fill a template. Every value is escaped, and users' text stays text."""

import base64
import functools
import hashlib
import re
import time
from importlib import resources
from typing import Protocol

import jinja2
from markupsafe import Markup

from slurm_profile.report.views.parts import Answers, Name, Verdict
from slurm_profile.text import units
from slurm_profile.text.words import counted, listed, printable
from slurm_profile.version import __version__

# Each page has these scripts.
_SCRIPTS = ("timeline.js", "tables.js", "page.js")

_UNBROKEN = Markup('<span style="white-space:nowrap">{}</span>')
# Longer code may be broken, or it would not fit a phone.
_MOST_UNBROKEN_CHARACTERS = 28


class Portal(Protocol):
    """What the portal adds to a page. The template `portal_top.html` uses further members."""

    def link(self, kind: str, key: str) -> str | None:
        """The address of a job, a user, an account or the like, if there is a page of it."""


def render_page(
    template: str,
    verdict: Verdict | None,
    answers: Answers | None,
    overhead: str,
    portal: Portal | None,
    **values: object,
) -> str:
    # Imported here, so that a mail without charts is spared them.
    from slurm_profile.report.render.chart_html import (
        drawing_of,
        ticks_of,
    )
    from slurm_profile.report.views.charts.axes import TIME_STEPS_S

    values |= {"verdict": verdict, "answers": answers, "overhead": overhead, "portal": portal}
    values |= {"drawing_of": drawing_of, "ticks_of": ticks_of, "time_steps_s": TIME_STEPS_S}
    return render(template, page_script=_script(), policy=content_policy(bool(portal)), **values)


@functools.cache
def content_policy(is_served: bool) -> str:
    """The Content-Security-Policy: a page runs only its own script, and asks only its server."""
    digest = base64.b64encode(hashlib.sha256(_script().encode()).digest()).decode()
    source = "'self'" if is_served else "'none'"
    return (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; "
        f"img-src data:; base-uri 'none'; connect-src {source}; form-action {source}"
    )


@functools.cache
def _script() -> Markup:
    folder = resources.files("slurm_profile.templates") / "static"
    return Markup("".join((folder / name).read_text("utf-8") for name in _SCRIPTS))


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


@functools.cache
def _environment() -> jinja2.Environment:
    folder = resources.files("slurm_profile.templates")
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (folder / name).read_text("utf-8")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) in (str, Name) else value,
    )
    environment.globals |= {"version": __version__, "counted": counted, "listed": listed}
    environment.filters |= {
        "bytes": units.show_bytes,
        "period": units.show_period,
        "whole": units.show_count,
        "utc_offset_s": lambda unix_time: time.localtime(unix_time).tm_gmtoff,
        "duration": units.show_duration,
        "number": units.show_number,
        "percent": units.show_percent,
        "time": units.show_time,
        "prose": _prose,
        "code": _code,
        "unbroken": _unbroken,
    }
    return environment


def _prose(text: str) -> Markup:
    """Turn text in which backticks mark code into HTML."""
    parts = printable(text).split("`")
    return Markup().join(
        _code(part) if i % 2 else _whole_options(part) for i, part in enumerate(parts)
    )


def _code(text: str) -> Markup:
    inside = (
        _UNBROKEN.format(text) if len(text) <= _MOST_UNBROKEN_CHARACTERS else _whole_options(text)
    )
    return Markup("<code>{}</code>").format(inside)


def _whole_options(text: str) -> Markup:
    """Keep each option on one line. A browser would break it after its dashes."""
    words = text.split(" ")
    return Markup(" ").join(
        _UNBROKEN.format(w) if w[:1] == "-" and len(w) <= _MOST_UNBROKEN_CHARACTERS else w
        for w in words
    )


def _unbroken(text: str) -> Markup:
    """Keeps each figure on one line with its unit."""
    return Markup("&nbsp;").join(
        re.split(
            r"(?<=^one) (?=run$)|(?<=\d) (?=(?:[mµn]?s|min|h|d|B|.iB|J|k?Wh)\b)", printable(text)
        )
    )
