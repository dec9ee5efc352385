"""The picture of an array, with what was found on it that has no result of its own."""

import cv2
import numpy as np

from gleason.geometry import CELL_MM2, Array, Box
from gleason.pictures import fitted, to_jpeg
from gleason.results import ArrayPicture
from gleason.tissue import Survey
from gleason.tma.layout import Layout
from gleason.tma.spots import Spots

_SIDE = 2000
_RED, _BLUE = (215, 25, 28), (30, 100, 220)


def picture_of_failure(survey: Survey, spots: Spots | None) -> ArrayPicture:
    """The array with a ring round each core that was found."""
    pixels = _overview(survey)
    if spots is None:
        return ArrayPicture(survey.box, to_jpeg(pixels), "No cores were found.")
    _ring(pixels, survey.box, spots.centres, spots.radius, _RED)
    return ArrayPicture(survey.box, to_jpeg(pixels), f"Cores found, and ringed in red: {len(spots.centres)}.")


def picture_of_layout(survey: Survey, layout: Layout, unplaced: Array) -> ArrayPicture:
    """The array with its markers ringed in blue, and its `unplaced` tissue outlined in red."""
    pixels = _overview(survey)
    _ring(pixels, survey.box, layout.markers, layout.radius, _BLUE)
    shrunk = cv2.resize(unplaced.view(np.uint8), pixels.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    outlines, _ = cv2.findContours(shrunk, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(pixels, outlines, -1, _RED, _line_width(pixels), cv2.LINE_AA)
    sentences = []
    if unplaced.any():
        sentences += [unplaced_note(layout, unplaced), "It is outlined in red."]
    if len(layout.markers):
        sentences.append("The map's markers are ringed in blue, and were not graded.")
    return ArrayPicture(survey.box, to_jpeg(pixels), " ".join(sentences))


def unplaced_note(layout: Layout, unplaced: Array) -> str:
    area = np.count_nonzero(unplaced) * CELL_MM2
    note = f"On this slide {area:.2f} mm² of tissue lies at no position, and was not examined"
    if count := len(layout.strays):
        cores = "1 core, perhaps a marker" if count == 1 else f"{count} cores, perhaps markers"
        return f"{note}: it includes {cores}."
    return f"{note}."


def _overview(survey: Survey) -> Array:
    return fitted(survey.overview, min(_SIDE, max(survey.box.width, survey.box.height)))


def _ring(pixels: Array, box: Box, centres: Array, radius: float, colour: tuple[int, int, int]) -> None:
    scale = pixels.shape[1] / box.width
    for x, y in ((centres - (box.x, box.y)) * scale).round().astype(int).tolist():
        cv2.circle(pixels, (x, y), round(1.1 * radius * scale), colour, _line_width(pixels), cv2.LINE_AA)


def _line_width(pixels: Array) -> int:
    return 1 + int(max(pixels.shape)) // 600
