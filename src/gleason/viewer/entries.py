"""What the page sends: a reviewer's entries, in which an outline may still be a stroke of the brush."""

from functools import lru_cache
from typing import Any

import shapely
from pydantic import Field

from gleason.records import Record
from gleason.results import Corrections
from gleason.results.corrections import MAX_OUTLINES, Coordinate, Outline

_MAX_STROKE_POINTS = 10_000


class Stroke(Record):
    """In level-0 pixels."""

    label: str
    path: tuple[tuple[Coordinate, Coordinate], ...] = Field(min_length=1, max_length=_MAX_STROKE_POINTS)
    radius: float = Field(ge=0.1, le=1e6)


@lru_cache(maxsize=1024)  # each edit sends the earlier strokes again
def _outline_of(stroke: Stroke) -> Outline:
    line = shapely.LineString([stroke.path[0], *stroke.path])  # a dab has one point, and a line needs two
    return Outline.of(line.buffer(stroke.radius, quad_segs=6), label=stroke.label)


class Edit(Record):
    version: str = ""
    """Of the row that the page last saw."""
    entries: dict[str, Any] = {}
    """The fields of `Corrections`, but for its outlines."""
    outlines: list[Stroke | Outline] = Field([], max_length=MAX_OUTLINES)
    keep_draft: bool = False
    """Whether it sets the draft aside, and does not merely continue it."""
    accepts: str = ""
    """The verdict that the reader has agreed to put in place of a signed one."""
    cores: list[int] = []
    """The numbers of the cores to outline."""

    def corrections(self) -> Corrections:
        outlines = [_outline_of(each) if isinstance(each, Stroke) else each for each in self.outlines]
        return Corrections.model_validate(self.entries | {"outlines": outlines})
