"""The pieces of a specimen that are each judged on their own evidence, so that none changes another's result."""

from dataclasses import dataclass

import numpy as np

from gleason.geometry import Array, Box, boxes_by_value, occupied_boxes
from gleason.results import Core, Examination
from gleason.scoring import Specimen
from gleason.tissue.needle_cores import find_cores


@dataclass(frozen=True, eq=False)
class Piece:
    """A needle core, some loose fragments, or all the tissue of a specimen that has no needle cores."""

    core: int | None
    """0 for loose fragments."""
    window: Box
    """In the examination's arrays."""
    tissue: Array
    """Its examined cells within `window`."""


def needle_cores(examination: Examination, specimen: Specimen) -> tuple[Array, list[Core], list[int]]:
    """Each cell's core number, the cores with their axes, and the numbers of those that touch. Only of a biopsy."""
    # Ink, blur or a missing tile across a core does not break it in two.
    tissue = examination.examined | (examination.unexamined > 0)
    if specimen != "biopsy":
        return np.zeros(tissue.shape, np.uint8), [], []
    found = find_cores(tissue, examination.probabilities)
    origin = (examination.box.x, examination.box.y)
    cores = [
        Core(number=number, axis=[examination.slide.to_pixels(*point) for point in axis + origin], profile=profile)
        for number, (axis, profile) in enumerate(zip(found.axes, found.profiles, strict=True), 1)
    ]
    return found.numbers, cores, found.touching


def pieces_of(examination: Examination, specimen: Specimen, core_numbers: Array) -> list[Piece]:
    examined = examination.examined
    if specimen != "biopsy":
        pieces = [Piece(None, Box(0, 0, *examined.shape[::-1]), examined)]
    else:
        pieces = [
            Piece(number, box, examined[box.within()] & (core_numbers[box.within()] == number))
            for number, box in boxes_by_value(core_numbers).items()
        ]
        loose = examined & (core_numbers == 0)
        pieces += [Piece(0, box, loose[box.within()]) for box in occupied_boxes(loose)]
    return [piece for piece in pieces if piece.tissue.any()]
