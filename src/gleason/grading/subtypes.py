"""Cribriform glands and intraductal carcinoma: a layer over the patterns, which a model or a reviewer marks."""

from dataclasses import replace

import cv2
import numpy as np
import shapely

from gleason.geometry import MAP_MPP, Array, cells_to_mm2, morph
from gleason.grading.drawing import drawn_values
from gleason.labels import COULD_BE_4, CRIBRIFORM, SUBTYPES
from gleason.results import Corrections, Maps, Result
from gleason.results.corrections import ASSESSMENTS, Assessment

_SMALLEST_RADIUS_CELLS = 4  # anything narrower than about 70 µm has no room for several lumens


def with_called_cribriform(result: Result) -> Result:
    """With the cribriform glands that the model finds in its own pattern 4, if it calls them."""
    if not result.maps or (called := result.maps.examination.cribriform) is None:
        return result
    glands = morph(called & COULD_BE_4[result.maps.classes], cv2.MORPH_OPEN, _SMALLEST_RADIUS_CELLS)
    return _measured(result, glands * np.uint8(CRIBRIFORM), is_none_known=result.status == "graded")


def with_reviewed_subtypes(revised: Result, original: Result, corrections: Corrections) -> Result:
    """With what the reviewer outlined, and those of the model's glands that no outline, score or tick rules out."""
    is_absent = corrections.cribriform is Assessment.ABSENT
    if not (revised.maps and original.maps):
        return revised.model_copy(update={"cribriform_mm2": 0.0}) if is_absent else revised
    called, subtypes = original.maps.subtypes, None
    if called is not None or _outlined(original.maps, corrections):
        drawn = drawn_values(corrections.outlines, original.maps, erased=1)
        subtypes = drawn * np.isin(drawn, list(SUBTYPES))
        if called is not None and not is_absent:
            subtypes += called * (drawn == 0) * COULD_BE_4[revised.maps.classes]
    is_none_known = is_absent or (original.cribriform_mm2 is not None and not corrections.cribriform)
    revised = _measured(revised, subtypes, is_none_known=is_none_known)
    if not revised.intraductal_mm2:
        return revised
    counted = "graded as pattern 4" if corrections.intraductal_in_grade else "left out of the grade and the extent"
    return revised.model_copy(
        update={"grade_note": f"{revised.grade_note} Intraductal carcinoma is {counted}.".lstrip()}
    )


def subtype_contradictions(result: Result, corrections: Corrections) -> list[str]:
    """A sentence for each tick or score that denies an outline."""
    outlined = _outlined(result.maps, corrections) if result.maps else []
    found = [
        f"{ASSESSMENTS[name]}: outlined, but marked absent. Change the answer, or remove the outline."
        for name in outlined
        if getattr(corrections, name) is Assessment.ABSENT
    ]
    if "cribriform" in outlined and corrections.score in ("benign", "3+3"):
        found.append(f"The score is {corrections.score}, but cribriform glands, which are pattern 4, are outlined.")
    return found


def _outlined(maps: Maps, corrections: Corrections) -> list[str]:
    """The names of the subtypes whose outlines lie on tissue, and have not been painted over."""
    labels = {each.label for each in corrections.outlines}
    used = [kind for kind in SUBTYPES.values() if kind.name in labels]
    return [kind.name for kind in used if kind.value in drawn_values(corrections.outlines, maps)]


def _measured(result: Result, subtypes: Array | None, *, is_none_known: bool) -> Result:
    """`is_none_known` says whether a map without cribriform glands means that there are none."""
    assert result.maps
    maps = replace(result.maps, subtypes=subtypes)
    glands = [shape for kind, shape in maps.subtype_outlines if kind.value == CRIBRIFORM]
    pattern_4 = np.count_nonzero(maps.classes == 4) if glands and "4" in result.percent else 0
    cribriform = np.count_nonzero(subtypes == CRIBRIFORM)
    figures = _areas(subtypes) | {
        "cribriform_mm2": cells_to_mm2(cribriform) if glands or is_none_known else None,
        "cribriform_percent": round(100 * cribriform / pattern_4, 2) if pattern_4 else None,
        "cribriform_diameter_mm": max(map(_diameter_mm, glands), default=None),
    }
    cores = result.cores
    if subtypes is not None:
        cores = [core.model_copy(update=_areas(subtypes[maps.cores == core.number])) for core in cores]
    return result.model_copy(update=figures | {"cores": cores, "maps": maps})


def _areas(subtypes: Array | None) -> dict[str, float | None]:
    cells = {kind.name: np.count_nonzero(subtypes == kind.value) for kind in SUBTYPES.values()}
    return {f"{name}_mm2": cells_to_mm2(count) or None for name, count in cells.items()}


def _diameter_mm(shape: shapely.Geometry) -> float:
    corners = shapely.get_coordinates(shape.convex_hull)
    return round(float(np.linalg.norm(corners[:, None] - corners, axis=2).max()) * MAP_MPP / 1000, 2)
