"""The templates behind every page. Whatever a user wrote is escaped, so it stays text."""

import base64
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from gleason.labels import css_colour
from gleason.results import NOTICE
from gleason.version import __version__

PAGE_MARK = 'name="generator" content="gleason"'
TEMPLATES = Path(__file__).with_name("templates")


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"notice": NOTICE, "version": __version__}
    environment.filters |= {"data_uri": _data_uri, "css": css_colour, "number": _number}
    return environment


def _data_uri(picture: bytes) -> str:
    kind = "png" if picture.startswith(b"\x89PNG") else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"


def _number(value: float | None, digits: int = 1, unit: str = "") -> str:
    """Rounded for reading, but never so that something present looks absent."""
    if value is None:
        return "–"
    smallest = 10**-digits
    return f"<{smallest:.{digits}f}{unit}" if 0 < value < smallest / 2 else f"{value:.{digits}f}{unit}"
