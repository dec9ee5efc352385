"""From a map of classes to what goes into a pathology report: grades, areas and lengths."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from gleason.analysis.cores import positions_along
from gleason.geometry import CELL_MM2, MAP_MPP, Array, Box
from gleason.labels import BENIGN, ClassSet
from gleason.results import Core, Focus, Measurements, Settings, SlideInfo
from gleason.scoring import grade_areas

_BIN_CELLS = 2  # wide enough that cells on a slant leave no bin empty


def measure(
    found: Array,
    numbers: Array,
    cores: Sequence[Core],
    box: Box,
    slide: SlideInfo,
    classes: ClassSet,
    settings: Settings,
) -> Measurements:
    """Measure the classes `found` in `box`, as a whole and in each of `cores`, whose cells `numbers` marks."""
    cells = np.flatnonzero(found)
    values, core_of = found.ravel()[cells], numbers.ravel()[cells]
    measured = []
    for core in cores:
        if (inside := core_of == core.number).any():
            fields = _areas(values[inside], classes, settings)[0]
            if core.axis:
                axis = np.array([slide.to_cells(*point) for point in core.axis]) - (box.x, box.y)
                points = np.column_stack(np.divmod(cells[inside], box.width)[::-1]) + 0.5
                fields |= _lengths(axis, points, values[inside] > BENIGN)
            measured.append(Core(number=core.number, axis=core.axis, repeats=core.repeats, **fields))
    if not len(cells):
        return Measurements(tissue_mm2=0)
    fields, note = _areas(values, classes, settings)
    if with_axis := [core for core in measured if core.axis]:
        for name in ("length_mm", "tumour_length_mm", "tumour_span_mm"):
            fields[name] = round(sum(getattr(core, name) for core in with_axis), 2)
    return Measurements(cores=measured, grade_note=note, **fields)


def _areas(values: Array, classes: ClassSet, settings: Settings) -> tuple[dict[str, Any], str]:
    counts = np.bincount(values, minlength=256).tolist()
    areas = {member.value: counts[member.value] for member in classes.cancers}
    tumour = sum(areas.values())
    grade = grade_areas(areas, classes, settings.specimen, settings.rule)
    fields = {
        "score": str(grade.score) if grade.score else None,
        "grade_group": grade.grade_group,
        "tissue_mm2": round(len(values) * CELL_MM2, 6),
        "tumour_mm2": round(tumour * CELL_MM2, 6),
        "percent": {
            member.name: round(100 * areas[member.value] / (tumour or 1), 2) for member in classes.cancers
        },
    }
    return fields, grade.note


def _lengths(axis: Array, points: Array, is_tumour: Array) -> dict[str, float]:
    """Lengths count the stretches of the axis that have tissue beside them, so a break adds nothing."""
    position = positions_along(axis, points)
    bins = ((position - position.min()) / _BIN_CELLS).astype(int)
    tissue = np.bincount(bins) > 0
    tumour = np.flatnonzero(np.bincount(bins[is_tumour]))
    span = tissue[tumour[0] : tumour[-1] + 1].sum() if len(tumour) else 0
    counts = {"length_mm": tissue.sum(), "tumour_length_mm": len(tumour), "tumour_span_mm": span}
    return {name: round(float(count) * _BIN_CELLS * MAP_MPP / 1000, 2) for name, count in counts.items()}


def find_foci(
    found: Array, probabilities: Array, cores: Array, box: Box, slide: SlideInfo, classes: ClassSet
) -> tuple[Array, list[Focus]]:
    """Number the connected regions of each class: the most aggressive class first, and its largest region first."""
    numbers = np.zeros(found.shape, np.uint32)
    foci: list[Focus] = []
    for member in reversed(classes.cancers):
        extent = Box.around(found == member.value)
        if not extent.area:
            continue
        _, labels, stats, _ = cv2.connectedComponentsWithStats(
            (found[extent.within()] == member.value).view(np.uint8)
        )
        for label in np.argsort(-stats[1:, cv2.CC_STAT_AREA], kind="stable") + 1:
            local = Box(*stats[label, :4].tolist())
            cells, window = labels[local.within()] == label, local.moved(extent.x, extent.y)
            numbers[window.within()][cells] = len(foci) + 1
            depth = cv2.distanceTransform(np.pad(cells, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
            row, column = divmod(int(depth.argmax()), window.width)
            placed = window.moved(box.x, box.y)
            foci.append(
                Focus(
                    number=len(foci) + 1,
                    name=member.name,
                    core=int(cores[window.within()][row, column]),
                    area_mm2=round(stats[label, cv2.CC_STAT_AREA] * CELL_MM2, 6),
                    probability=round(1 - probabilities[window.within()][cells, 0].mean() / 255, 3),
                    centre=slide.to_pixels(placed.x + column + 0.5, placed.y + row + 0.5),
                    bounds=(
                        *slide.to_pixels(placed.x, placed.y),
                        *slide.to_pixels(placed.right, placed.bottom),
                    ),
                )
            )
    return numbers, foci
