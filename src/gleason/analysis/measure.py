"""From a map of classes to what goes into a pathology report: grades, areas and lengths."""

from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import numpy as np

from gleason.analysis.cores import positions_along
from gleason.geometry import CELL_MM2, MAP_MPP, Array, Box, occupied_boxes
from gleason.labels import BENIGN, ClassSet
from gleason.results import Core, Focus, Measurements, Settings, SlideInfo
from gleason.scoring import grade_areas

_CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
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
    examined = found > 0
    if not examined.any():
        return Measurements(tissue_mm2=0)
    pairs = numbers[examined].astype(np.int32) * 256 + found[examined]
    counts = np.bincount(pairs, minlength=256 * (max((core.number for core in cores), default=0) + 1)).reshape(-1, 256)
    # A region reaches as far along an axis as its rim does, and the rim has far fewer cells.
    rim = (
        np.flatnonzero(examined & (cv2.morphologyEx(found, cv2.MORPH_GRADIENT, _CROSS, borderValue=(0,)) > 0))
        if cores
        else np.arange(0)
    )
    core_of = numbers.ravel()[rim]
    measured = []
    for core in cores:
        if counts[core.number].any():
            fields = _areas(counts[core.number], classes, settings)[0]
            if core.axis:
                cells = rim[core_of == core.number]
                axis = np.array([slide.to_cells(*point) for point in core.axis]) - (box.x, box.y)
                points = np.column_stack(np.divmod(cells, box.width)[::-1]) + 0.5
                fields |= _lengths(axis, points, found.ravel()[cells] > BENIGN)
            measured.append(Core(number=core.number, axis=core.axis, repeats=core.repeats, **fields))
    fields, note = _areas(counts.sum(axis=0), classes, settings)
    if with_axis := [core for core in measured if core.axis]:
        for name in ("length_mm", "tumour_length_mm", "tumour_span_mm"):
            fields[name] = round(sum(getattr(core, name) for core in with_axis), 2)
    return Measurements(cores=measured, grade_note=note, **fields)


def _areas(counts: Array, classes: ClassSet, settings: Settings) -> tuple[dict[str, Any], str]:
    areas = {member.value: int(counts[member.value]) for member in classes.cancers}
    tumour = sum(areas.values())
    grade = grade_areas(areas, classes, settings.specimen, settings.rule)
    fields = {
        "score": str(grade.score) if grade.score else None,
        "grade_group": grade.grade_group,
        "tissue_mm2": round(int(counts.sum()) * CELL_MM2, 6),
        "tumour_mm2": round(tumour * CELL_MM2, 6),
        "percent": {member.name: round(100 * areas[member.value] / (tumour or 1), 2) for member in classes.cancers},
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
    regions = [
        (member, *region)
        for member in reversed(classes.cancers)
        for region in sorted(_regions(found == member.value), key=lambda region: -region[1].sum())
    ]
    numbers, foci = np.zeros(found.shape, np.min_scalar_type(len(regions))), []
    for number, (member, window, cells) in enumerate(regions, 1):
        numbers[window.within()][cells] = number
        depth = cv2.distanceTransform(np.pad(cells, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
        row, column = divmod(int(depth.argmax()), window.width)
        placed = window.moved(box.x, box.y)
        foci.append(
            Focus(
                number=number,
                name=member.name,
                core=int(cores[window.within()][row, column]),
                area_mm2=round(cells.sum() * CELL_MM2, 6),
                probability=round(1 - probabilities[window.within()][..., 0][cells].mean() / 255, 3),
                centre=slide.to_pixels(placed.x + column + 0.5, placed.y + row + 0.5),
                bounds=(*slide.to_pixels(placed.x, placed.y), *slide.to_pixels(placed.right, placed.bottom)),
            )
        )
    return numbers, foci


def _regions(mask: Array) -> Iterator[tuple[Box, Array]]:
    for part in occupied_boxes(mask):
        count, labels, stats, _ = cv2.connectedComponentsWithStats(mask[part.within()].astype(np.uint8))
        for label in range(1, count):
            local = Box(*stats[label, :4].tolist())
            yield local.moved(part.x, part.y), labels[local.within()] == label
