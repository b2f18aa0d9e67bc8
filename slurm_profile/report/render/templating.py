"""Fill a template. Every value is escaped, and users' text stays text."""

import functools
import re
from importlib import resources

import jinja2
from markupsafe import Markup, escape

from slurm_profile.text import units
from slurm_profile.text.words import counted, printable
from slurm_profile.version import __version__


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
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.globals |= {"version": __version__, "counted": counted}
    environment.filters |= {
        "bytes": units.show_bytes,
        "period": units.show_period,
        "precise": units.show_precise,
        "duration": units.show_duration,
        "number": units.show_number,
        "percent": units.show_percent,
        "time": units.show_time,
        "prose": _prose,
        "unbroken": _unbroken,
    }
    return environment


def _prose(text: str) -> Markup:
    """Text in which backticks mark code."""
    parts = [escape(part) for part in printable(text).split("`")]
    return Markup().join(
        Markup("<code>{}</code>").format(p) if i % 2 else p for i, p in enumerate(parts)
    )


def _unbroken(text: str) -> Markup:
    """Keeps each figure on one line with its unit."""
    return Markup("&nbsp;").join(
        re.split(
            r"(?<=^one) (?=run$)|(?<=\d) (?=(?:[mµn]?s|min|h|d|B|.iB|J|k?Wh)\b)", printable(text)
        )
    )
