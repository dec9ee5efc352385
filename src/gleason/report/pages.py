"""The templates behind every page. Whatever a user wrote is escaped, so it stays text."""

import base64
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, Self

import jinja2
from jinja2.bccache import Bucket
from markupsafe import Markup

from gleason.labels import css_colour
from gleason.report import words
from gleason.report.drawing import Frame
from gleason.results import NOTICE
from gleason.results.corrections import ASSESSMENTS
from gleason.version import __version__

TEMPLATES = Path(__file__).with_name("templates")


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def written_on() -> str:
    return f"Written on {datetime.now(UTC):%Y-%m-%d} by gleason {__version__}."


class _CompiledTemplates(jinja2.FileSystemBytecodeCache):
    """Kept in a temporary folder that only this user can open: compiling them takes longer than the rest of a page."""

    @classmethod
    def if_possible(cls) -> Self | None:
        try:
            return cls(pattern=f"gleason-{__version__}-jinja-{jinja2.__version__}-%s.cache")
        except (OSError, RuntimeError):  # there is no such folder, and none can be made
            return None

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            super().dump_bytecode(bucket)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        optimized=False,  # folding constants takes longer than it saves
        bytecode_cache=_CompiledTemplates.if_possible(),
    )
    environment.globals |= {"notice": NOTICE, "written_on": written_on, "words": words, "stylesheet": _stylesheet()}
    environment.globals |= {"assessments": ASSESSMENTS, "frame_of": Frame}
    environment.filters |= {"data_uri": _data_uri, "css": css_colour, "css_string": _css_string, "number": words.number}
    return environment


def _stylesheet() -> Markup:
    return Markup("".join((TEMPLATES / name).read_text(encoding="utf-8") for name in ("style.css", "page.css")))


def _data_uri(picture: bytes, kind: str = "") -> Markup:
    kind = kind or ("png" if picture.startswith(b"\x89PNG") else "jpeg")
    return Markup(f"data:image/{kind};base64,{base64.b64encode(picture).decode()}")


def _css_string(text: str) -> Markup:
    """`text` in quotes, with an escape for whatever could end the string or the style sheet."""
    escaped = "".join(each if each.isalnum() or each in " .,:-_" else f"\\{ord(each):x} " for each in text)
    return Markup(f'"{escaped}"')
