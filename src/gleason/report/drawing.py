"""Where things go on the pictures of a report. Positions are in cells of the maps' lattice."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase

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
_CLOSE_UP_CELLS = 56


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

    def position(self, x: float, y: float) -> str:
        """In CSS, for a label: unlike text in the SVG, it keeps its size on a small screen."""
        left, top = (y - self.box.y, self.box.right - x) if self.is_turned else (x - self.box.x, y - self.box.y)
        return f"left: {100 * left / self.width:.2f}%; top: {100 * top / self.height:.2f}%"

    @property
    def scale_bar(self) -> tuple[float, str]:
        """A round length, as a percentage of the width and in words."""
        width_um = self.width * MAP_MPP
        decade = 10 ** math.floor(math.log10(width_um / 4))
        bar_um = max(step * decade for step in (1, 2, 5) if step * decade <= width_um / 4)
        return round(100 * bar_um / width_um, 2), f"{bar_um / 1000:g} mm" if bar_um >= 1000 else f"{bar_um:g} µm"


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
        )

    @property
    def kinds(self) -> list[TissueClass]:
        """The classes of its foci, the lowest first."""
        return sorted({drawn.kind for drawn in self.foci}, key=lambda kind: kind.value)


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


def letters_by_place(reasons: Sequence[MarkedReason]) -> dict[Box, str]:
    """What to write at each place. Reasons that share one would otherwise hide each other's letter."""
    letters = defaultdict(list)
    for reason in reasons:
        for place in reason.places[:_LETTERED_PLACES]:
            letters[place].append(reason.letter)
    return {place: " ".join(each) for place, each in letters.items()}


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
    return "".join(f"M{to_json(ring.ravel().tolist()).decode()[1:-1]}Z" for ring in display_rings(shape))
