"""Grading one tumour on its own evidence: that of one needle core, one TMA core or one nodule."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from gleason.geometry import CELL_MM2, MAP_MPP, Array, Box, boxes_by_value, morph, regions, without_specks
from gleason.labels import ClassSet, count_values
from gleason.scoring.likelihood import LEANS, grades_of
from gleason.scoring.patterns import TumourCells
from gleason.scoring.rules import Grade, Specimen
from gleason.thresholds import Certainty, Thresholds

_MAX_PLACES = 5
_SPECK_MM2 = 0.004  # too small to show a pattern
_LIKELY_LEANS = 3  # the first of `LEANS`
_NODULE_STEP = 8  # nodules are told apart on every eighth cell
_NODULE_GAP_MM = 2


@dataclass(frozen=True)
class GradedTumour:
    classes: Array
    scored: Array
    """These two are mask values, as in `Maps`, and 0 outside the tumour."""
    cells: TumourCells
    areas: Array
    """(leans, patterns): the areas that count, at each of the `LEANS`."""
    grade: Grade
    other_grades: list[Grade]
    """Those in another Grade Group that it may well have."""
    doubtful_places: list[Box]
    """Where those differ."""


def grade_tumour(
    probabilities: Array,
    tumour: Array,
    classes: ClassSet,
    thresholds: Thresholds,
    certainty: Certainty,
    specimen: Specimen,
) -> GradedTumour:
    """Grade the cells `tumour`, and find what else they could be."""
    cells, values = TumourCells.of(probabilities, tumour), classes.values[1:]
    by_lean = [cells.scored(thresholds, lean * certainty.pattern_spread) for lean in LEANS]
    areas = np.array([cells.areas(patterns) for patterns in by_lean])

    def draw(of_each_cell: Array) -> Array:
        drawn = np.zeros(tumour.shape, of_each_cell.dtype)
        drawn[tumour] = of_each_cell
        return drawn

    measured = _without_specks(draw(values[cells.patterns(thresholds)]), values)
    scored = np.where(np.isin(measured, values[areas[0] > 0]), measured, draw(values[by_lean[0]]))
    areas[0] = count_values(scored)[values] * CELL_MM2  # less the specks, so that it is the map's own grade
    # What a pathologist might see: the network's reading if it leans a little, or if a pattern needs less to count.
    lenient = (replace(thresholds, pattern_mm2=_SPECK_MM2), replace(thresholds, pattern_share=0))
    readings = [*by_lean[1:_LIKELY_LEANS], *map(cells.scored, lenient)]
    own, *grades = grades_of(np.array([areas[0], *map(cells.areas, readings)]), classes, specimen)
    others = {grade: patterns for grade, patterns in zip(grades, readings, strict=True) if _differs(grade, own)}
    differing = np.any([patterns != by_lean[0] for patterns in others.values()], axis=0)
    places = [box for box, _ in regions(draw(differing))[:_MAX_PLACES]] if others else []
    return GradedTumour(measured, scored, cells, areas, own, list(others), places)


def _differs(grade: Grade, other: Grade) -> bool:
    """A model that gives no Grade Group says in its note what it found."""
    return grade.grade_group != other.grade_group if grade.grade_group else grade != other


def _without_specks(patterns: Array, values: Array) -> Array:
    """A map of mask `values`, in which larger regions have grown into those too small to show a pattern."""
    solid = np.any([without_specks(patterns == value, _SPECK_MM2 / CELL_MM2) for value in values], axis=0)
    grown = cv2.dilate(patterns * solid, np.ones((9, 9), np.uint8))
    return np.where((patterns > 0) & ~solid & (grown > 0), grown, patterns)


def find_nodules(tumour: Array) -> list[tuple[Box, Array]]:
    """The box of each nodule and its cells within that, largest first. Foci within 2 mm of each other are one."""
    widened = cv2.dilate(tumour.view(np.uint8), np.ones((_NODULE_STEP, _NODULE_STEP), np.uint8), anchor=(0, 0))
    reach = round(_NODULE_GAP_MM * 1000 / 2 / MAP_MPP / _NODULE_STEP)
    joined = morph(widened[::_NODULE_STEP, ::_NODULE_STEP], cv2.MORPH_DILATE, reach)
    count, coarse = cv2.connectedComponents(joined.view(np.uint8))
    numbers = coarse.astype(np.min_scalar_type(count)).repeat(_NODULE_STEP, axis=0).repeat(_NODULE_STEP, axis=1)
    numbers = numbers[: tumour.shape[0], : tumour.shape[1]] * tumour
    nodules = [(box, numbers[box.within()] == number) for number, box in boxes_by_value(numbers).items()]
    return sorted(nodules, key=lambda nodule: -np.count_nonzero(nodule[1]))
