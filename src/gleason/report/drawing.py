"""Where things go on the pictures of a report. Positions are in cells of the maps' lattice."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from string import ascii_uppercase
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from pydantic_core import to_json

from gleason.geometry import MAP_MPP, Box
from gleason.labels import TissueClass
from gleason.results import CloseUp, Focus, Maps, Result, ReviewReason
from gleason.results.corrections import TISSUE_CLASSES
from gleason.results.outlines import display_rings, outline

_UPRIGHT = 1.6  # times higher than wide
_LETTERED_PLACES = 4
_LABEL_PIXELS = 23
_SHIFTS = sorted(product(range(-72, 73, 12), repeat=2), key=lambda shift: math.hypot(*shift))
_CLOSE_UP_CELLS = 56
_SMOOTHING_CELLS = 0.45


@dataclass(frozen=True)
class Frame:
    """A picture of `box`. If `is_turned`, it is shown a quarter turn anticlockwise."""

    box: Box
    is_turned: bool = False

    @classmethod
    def lying_down(cls, box: Box) -> "Frame":
        """An upright core would be a thin strip on the page, so it is turned."""
        return cls(box, is_turned=box.height > _UPRIGHT * box.width)

    @property
    def width(self) -> int:
        return self.box.height if self.is_turned else self.box.width

    @property
    def height(self) -> int:
        return self.box.width if self.is_turned else self.box.height

    @property
    def transform(self) -> str:
        """In SVG, from the lattice to the picture."""
        box = self.box
        return f"matrix(0 -1 1 0 {-box.y} {box.right})" if self.is_turned else f"translate({-box.x} {-box.y})"

    def place(self, x: float, y: float) -> tuple[float, float]:
        """From the lattice to the picture."""
        return (y - self.box.y, self.box.right - x) if self.is_turned else (x - self.box.x, y - self.box.y)

    @property
    def scale_bar(self) -> tuple[float, str]:
        """A round length, as a percentage of the width and in words."""
        width_um = self.width * MAP_MPP
        decade = 10 ** math.floor(math.log10(width_um / 4))
        bar_um = max(step * decade for step in (1, 2, 5) if step * decade <= width_um / 4)
        return round(100 * bar_um / width_um, 2), f"{bar_um / 1000:g} mm" if bar_um >= 1000 else f"{bar_um:g} µm"


class Label(NamedTuple):
    """Placed by CSS: unlike text in the SVG, it keeps its size on a small screen."""

    text: str
    kind: str
    anchor: tuple[float, float]
    position: str = ""


@dataclass(frozen=True)
class DrawnFocus:
    focus: Focus
    kind: TissueClass
    path: str
    close_up: CloseUp | None


@dataclass(frozen=True)
class MapDrawing:
    """The outlines of one result, the model's or a reviewer's, as SVG paths."""

    frame: Frame
    tissue: str
    foci: list[DrawnFocus]
    unexamined: dict[str, str]
    """By cause."""
    nodules: list[Box]
    subtypes: list[tuple[TissueClass, str]]

    @classmethod
    def of(cls, result: Result, maps: Maps) -> "MapDrawing":
        close_ups = {maps.focus_in(each): each for each in reversed(maps.examination.close_ups)}
        # Single cells along the rim are slow to outline, and too small to see.
        tissue = cv2.medianBlur((maps.classes > 0).view(np.uint8), 5).view(bool)
        return cls(
            Frame.lying_down(maps.box),
            _svg_path(outline(tissue, maps.box)),
            [
                DrawnFocus(focus, TISSUE_CLASSES[focus.name], _svg_path(shape), close_ups.get(focus.number))
                for focus, shape in result.outlined_foci
            ],
            {cause: _svg_path(maps.unexamined_outline(cause)) for cause in result.unexamined_mm2},
            [maps.examination.slide.to_box(nodule.bounds) for nodule in result.nodules],
            [(kind, _svg_path(shape)) for kind, shape in maps.subtype_outlines],
        )

    @property
    def kinds(self) -> list[TissueClass]:
        """The classes of its foci and subtypes, the lowest first."""
        return sorted({*(drawn.kind for drawn in self.foci), *dict(self.subtypes)}, key=lambda kind: kind.value)

    def labels(self, result: Result, reasons: Sequence["MarkedReason"] = ()) -> list[Label]:
        """The numbers of the cores, nodules and pictured foci of `result`, and the letters of `reasons`."""
        assert result.slide
        to_cells = result.slide.to_cells
        labels = [Label(str(core.number), "core", to_cells(*core.axis[0])) for core in result.needle_cores]
        labels += [Label(f"N{number}", "core", (box.x, box.bottom)) for number, box in enumerate(self.nodules, 1)]
        pictured = [drawn.focus for drawn in self.foci if drawn.close_up]
        labels += [Label(f"F{focus.number}", "", to_cells(*focus.centre)) for focus in pictured]
        for reason in reasons:
            for place in reason.places[:_LETTERED_PLACES]:
                labels.append(
                    Label(reason.letter, "letter", (place.right if self.frame.is_turned else place.x, place.y))
                )
        return list(_spread(self.frame, labels))


@dataclass(frozen=True)
class MarkedReason:
    letter: str
    text: str
    places: list[Box]
    close_up: CloseUp | None
    """Of its most telling place. Without a JPEG of its own, it is cut from the overview."""


def mark_reasons(result: Result) -> list[MarkedReason]:
    """Each reason for review, with the letter that marks it on the map."""
    marked = []
    for index, reason in enumerate(result.review_reasons):
        letter = ascii_uppercase[index] if index < len(ascii_uppercase) else str(index + 1)
        places, close_up = [], None
        if result.maps and result.slide and reason.places:
            places = [result.slide.to_box(bounds) for bounds in reason.places]
            close_up = _close_up_of(reason, places[0], result.maps)
        marked.append(MarkedReason(letter, reason.text, places, close_up))
    return marked


def _spread(frame: Frame, labels: Sequence[Label]) -> Iterator[Label]:
    """Each label, moved as little as keeps it clear of the earlier ones, on a page of any width."""
    narrowest = np.clip(90 * frame.width / frame.height, 250, 600)  # in CSS pixels, as page.css has it
    scales = np.linspace(narrowest, 900, 20)[:, None] / frame.width
    taken = np.empty((0, len(scales), 2))
    for label in labels:
        x, y = frame.place(*label.anchor)
        anchors = scales * (x, y)
        on_the_map = (shift for shift in _SHIFTS if 0 <= anchors[0, 0] + shift[0] <= narrowest)
        clear = (shift for shift in on_the_map if (abs(anchors + shift - taken).max(axis=2) > _LABEL_PIXELS).all())
        right, down = next(clear, (0, 0))
        taken = np.append(taken, [np.add(anchors, (right, down))], axis=0)
        left, top = f"{x / frame.width:.2%} + {right}px", f"{y / frame.height:.2%} + {down}px"
        yield label._replace(position=f"left: calc({left}); top: calc({top})")


def _close_up_of(reason: ReviewReason, place: Box, maps: Maps) -> CloseUp | None:
    def shown_cells(close_up: CloseUp) -> int:
        return (close_up.box & place).area

    best = max(maps.examination.close_ups, key=shown_cells, default=None)
    if best and reason.kind != "unexamined" and 2 * shown_cells(best) >= min(place.area, best.box.area):
        return best
    if reason.kind == "scan":  # its place is all the tissue, which the map shows
        return None
    side = max(_CLOSE_UP_CELLS, round(1.3 * max(place.width, place.height)))
    return CloseUp(Box(place.x + (place.width - side) // 2, place.y + (place.height - side) // 2, side, side), b"")


def _svg_path(shape: shapely.Geometry) -> str:
    rings = display_rings(shape, _SMOOTHING_CELLS)
    return "".join(f"M{to_json(ring.ravel().tolist()).decode()[1:-1]}Z" for ring in rings)
