"""An examination's pictures: an overview, and the places that a result is likely to rest on under any thresholds."""

from dataclasses import replace

import cv2
import numpy as np

from gleason.geometry import MAP_MPP, Array, Box
from gleason.pictures import to_jpeg
from gleason.results import CloseUp, Examination
from gleason.slides import Slide
from gleason.threads import map_in_threads

_OVERVIEW_SIDE = 1400
_SIDE_CELLS = 56
_STEP = 4  # places are sought on every fourth cell
_MIN_PROBABILITY = 0.35
_FOR_EACH_PATTERN = 2
_IN_ALL = 8


def with_pictures(examination: Examination, slide: Slide, overview: Array, threads: int) -> Examination:
    """`overview` has a pixel for each cell. A small specimen is read more finely, or it would look blurred."""
    box = examination.box
    factor = next((each for each in (4, 2) if each * max(box.width, box.height) <= _OVERVIEW_SIDE), 1)
    if factor > 1:
        overview = slide.read(box.scaled(factor), MAP_MPP / factor)
    close_ups = _take_close_ups(slide, box, examination.examined, examination.probabilities, threads)
    return replace(examination, overview=to_jpeg(overview), close_ups=close_ups)


def _take_close_ups(slide: Slide, box: Box, tissue: Array, probabilities: Array, threads: int) -> list[CloseUp]:
    """Where each pattern is likeliest, the highest first, and then where any cancer is."""

    def take(place: Box) -> CloseUp:
        return CloseUp(place, to_jpeg(slide.read(place.scaled(MAP_MPP), 1.0)))

    centres = _likeliest_places(tissue[::_STEP, ::_STEP], probabilities[::_STEP, ::_STEP])
    places = [Box(box.x + _STEP * x, box.y + _STEP * y, 0, 0).grown(_SIDE_CELLS // 2) for x, y in centres]
    return map_in_threads(take, places, threads)


def _likeliest_places(tissue: Array, probabilities: Array) -> list[tuple[int, int]]:
    square = (_SIDE_CELLS // _STEP // 2,) * 2
    # A sliver is not outshone merely for having glass beside it.
    cover = np.maximum(cv2.blur(tissue * np.uint8(255), square), 100)
    free = tissue.astype(np.uint8)
    centres: list[tuple[int, int]] = []

    def add_peaks(plane: Array, count: int) -> None:
        strength = cv2.divide(cv2.blur(plane * tissue, square), cover, scale=255)
        for _ in range(min(count, _IN_ALL - len(centres))):
            _, peak, _, (x, y) = cv2.minMaxLoc(strength, free)
            if peak < 255 * _MIN_PROBABILITY:
                return
            centres.append((x, y))
            cv2.circle(free, (x, y), _SIDE_CELLS // _STEP, (0,), -1)

    for index in reversed(range(1, probabilities.shape[2])):
        add_peaks(probabilities[..., index], _FOR_EACH_PATTERN)
    add_peaks(255 - probabilities[..., 0], _IN_ALL)
    return centres
