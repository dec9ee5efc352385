"""Applying a reviewer's corrections to a result. This needs neither the slide nor the network.

The corrected map gives every figure, unless the reviewer types a score that differs from the map's. Then:

- benign leaves no tumour;
- a score of one pattern, such as 4+4, makes all the tumour that pattern;
- any other score keeps the tumour's extent, but its patterns are no longer known;
- cancer where the map shows none has no known extent.

A slide without tumour is suspicious, not benign, if its assessments point to cancer.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from gleason.errors import UsageError
from gleason.geometry import Array
from gleason.grading.drawing import drawn_values, parted, redrawn_cores
from gleason.grading.measure import measured_result
from gleason.grading.subtypes import subtype_contradictions, with_reviewed_subtypes
from gleason.labels import BENIGN, CANCER, CRIBRIFORM, GLASS, INTRADUCTAL, UNLABELLED, ClassSet
from gleason.results import Corrections, Findings, Maps, Measurements, Result, Row
from gleason.results.corrections import TISSUE_CLASSES, UNGRADED_CANCER, Assessment
from gleason.results.findings import TUMOUR_SIZES
from gleason.results.provenance import Bounds
from gleason.scoring import BENIGN_SCORE, Score, grade_map, parse_score

_NO_EXTENT = dict.fromkeys(TUMOUR_SIZES)

F = TypeVar("F", bound=Findings)


def corrected(result: Result, corrections: Corrections) -> Result:
    """The reviewer's result, with its foci and maps, and without the model's probabilities, doubts and notes.

    A figure that is not known is None, and `percent` is empty where the shares of the patterns are not.
    """
    revised = result
    if result.maps and (corrections.outlines or corrections.core_outlines or corrections.parted_cores):
        revised = _redrawn(result, result.maps, corrections)
    if corrections.score or corrections.rest_is_benign:
        revised = revised.with_suspected_cores(())
    if corrections.score:
        revised = _with_score(revised, parse_score(corrections.score))
    revised = with_reviewed_subtypes(revised, result, corrections)
    if revised.call in ("benign", "suspicious") and (signs := corrections.as_mapped(revised).signs_of_cancer):
        note = f"No cancer is outlined or scored, but the reviewer found: {'; '.join(signs)}."
        revised = revised.with_suspicion(True).model_copy(update={"grade_note": note})
    if revised.maps and not np.array_equal(revised.maps.classes, revised.maps.scored):
        note = "A pattern that the model drew has too little evidence to count. Paint it to make it count."
        revised = revised.model_copy(update={"grade_note": f"{revised.grade_note} {note}".lstrip()})

    remeasured = {*Measurements.model_fields, "status", "foci", "maps"}
    context = {name: value for name, value in result if name not in remeasured}
    context |= {"group_probabilities": [], "cancer_probability": None, "review_reasons": []}
    if revised.status == "graded":
        context["notes"] = []
    return revised.model_copy(update=context).as_far_as_scale_allows()


def remeasure(result: Result, corrections: Corrections) -> Measurements:
    """The figures of `corrected`, without its foci and maps."""
    revised = corrected(result, corrections)
    return Measurements(**{name: getattr(revised, name) for name in Measurements.model_fields})


def as_reviewed(row: Row) -> Result:
    """What counts for a whole row: the reading that stands, with the map and figures that were signed, or the model."""
    if not (row.confirmed and row.basis):
        return row.result
    return corrected(row.basis, row.confirmed).model_copy(update={**dict(row.final), "status": row.final_status})


def without_the_model(result: Result) -> Result:
    """The tissue and cores of `result` on a clean map, and nothing that tells what the network made of them."""
    if result.maps is None:
        return result
    tissue = np.minimum(result.maps.classes, BENIGN)
    clean = _measured(result, tissue, tissue)
    if clean.total_unexamined_mm2 > (clean.tissue_mm2 or 0):
        clean = _with_grade(clean, None).model_copy(update={"status": "not_gradable"})
    reasons = [reason for reason in result.review_reasons if reason.kind == "unexamined"]
    identity = {name: getattr(result, name) for name in ("image", "core", "core_circle", "patient", "case", "part")}
    return clean.model_copy(update=identity | {"review_reasons": reasons})


def contradictions(result: Result, corrections: Corrections) -> list[str]:
    """A sentence for each way in which a report of `corrections` would contradict itself."""
    found = subtype_contradictions(result, corrections)
    if corrections.intraductal_in_grade and corrections.intraductal is Assessment.ABSENT:
        found.append("Intraductal carcinoma is marked absent, but also as present within the graded tumour.")
    if result.maps and corrections.outlines and corrections.score not in (None, str(BENIGN_SCORE)):
        drawn = drawn_values(corrections.outlines, result.maps, erased=BENIGN)
        could_be_tumour = result.maps.classes > (BENIGN if result.tumour_mm2 else GLASS)
        if np.isin(drawn[could_be_tumour], (BENIGN, UNLABELLED)).all() and not is_cancer(drawn).any():
            found.append(
                f"The score is {corrections.score}, but all that could be tumour is painted benign or excluded. "
                "Paint the cancer, or let the score follow the map."
            )
    return found


def is_cancer(values: Array) -> Array:
    return (values > BENIGN) & (values != UNLABELLED)


def reviewed_mask(result: Result, corrections: Corrections) -> Array:
    """Mask values on the maps' lattice for what a review vouches for, and `UNLABELLED` elsewhere.

    That is the tumour of the corrected map, and as benign only what the reviewer drew or endorsed as benign.
    """
    revised = corrected(result, corrections)
    if result.maps is None or revised.maps is None:
        raise UsageError("this result has no map to correct")
    classes, drawn = revised.maps.classes, drawn_values(corrections.outlines, result.maps)
    has_its_pattern = (classes == revised.maps.scored) & _follows_its_map(revised)
    mask = np.where(classes > BENIGN, np.where(has_its_pattern, classes, np.uint8(CANCER)), np.uint8(UNLABELLED))
    if not corrections.score:  # an outline may say more than the model's classes can
        np.copyto(mask, drawn, where=drawn > BENIGN)
    # Cancer that was scored or suspected, but not drawn, may lie anywhere in the rest.
    is_cancer_unplaced = revised.call in ("cancer", "suspicious") and not revised.tumour_mm2
    if (corrections.score == str(BENIGN_SCORE) or corrections.rest_is_benign) and not is_cancer_unplaced:
        mask[classes == BENIGN] = BENIGN
    else:
        mask[drawn == BENIGN] = BENIGN
    return revised.maps.with_subtypes(mask)


def _redrawn(result: Result, maps: Maps, corrections: Corrections) -> Result:
    """The result of the map with the reviewer's outlines on it. What is excluded counts as if it were glass."""
    drawn = drawn_values(corrections.outlines, maps, erased=BENIGN)
    is_drawn = drawn > 0
    classes, own_values = maps.classes.copy(), _own_values(result.classes)
    own_values[INTRADUCTAL] = own_values[CRIBRIFORM] if corrections.intraductal_in_grade else BENIGN
    classes[is_drawn] = own_values[drawn[is_drawn]]
    # A pattern that does not count goes with another, but only as long as some of that other is left.
    is_left = np.bincount(classes[classes > BENIGN], minlength=256) > 0
    scored = np.where(is_drawn | ~is_left[maps.scored], classes, maps.scored)
    core_outlines = corrections.core_outlines if result.settings.specimen == "biopsy" else []
    core_numbers, cores = redrawn_cores(core_outlines, maps, result.needle_cores)
    cores = parted(cores, corrections.parted_cores)
    examination = replace(maps.examination, examined=classes > 0, unexamined=maps.unexamined * ~is_drawn)
    redrawn_maps = Maps(examination, classes, core_numbers * (drawn != UNLABELLED), maps.foci, scored)
    revised = _measured(result.model_copy(update={"cores": cores, "maps": redrawn_maps}), classes, scored)

    if not revised.tumour_mm2 and revised.total_unexamined_mm2 > (revised.tissue_mm2 or 0):
        return _with_grade(revised, None).model_copy(update={"status": "not_gradable"})
    # The model's score for the whole slide need not be that of its map. It stands until the tumour is changed.
    is_tumour = (classes > BENIGN) | (maps.classes > BENIGN)
    if revised.tumour_mm2 and np.array_equal(scored[is_tumour], maps.scored[is_tumour]):
        revised = revised.model_copy(update={"score": result.score, "grade_group": result.grade_group})
    places = result.suspicious_places
    if result.suspicious and not (places or result.tumour_mm2):  # format 1 does not say where, so no outline answers it
        return revised.with_suspicion(True)
    return revised.with_suspected_cores(_cores_still_suspected(places, redrawn_maps, is_drawn))


def _own_values(classes: ClassSet) -> Array:
    """For each mask value that can be drawn, the one that stands for it among `classes`, or else `CANCER`."""
    values = np.full(256, CANCER, np.uint8)
    for member in TISSUE_CLASSES.values():
        if 0 <= (index := classes.index[member.value]) < len(classes):
            values[member.value] = classes.values[index]
    values[UNLABELLED] = GLASS
    return values


def _measured(result: Result, classes: Array, scored: Array) -> Result:
    """`result` with another map. If any of its tumour has no pattern, then none of it is graded."""
    assert result.maps
    examination, core_numbers, cores = result.maps.examination, result.maps.cores, result.needle_cores
    if not (classes == CANCER).any():
        return measured_result(examination, result.settings, classes, scored, core_numbers, cores)
    is_tumour = classes > BENIGN
    as_one_class = np.where(is_tumour, result.classes.values[1], classes)
    measured = measured_result(examination, result.settings, as_one_class, as_one_class, core_numbers, cores)
    assert measured.maps
    foci = [focus.model_copy(update={"name": UNGRADED_CANCER.name}) for focus in measured.foci]
    ungraded = np.where(is_tumour, np.uint8(CANCER), classes)
    maps = replace(measured.maps, classes=ungraded, scored=ungraded)
    note = "No score: some of the tumour has no pattern."
    return _with_grade(measured, None).model_copy(update={"foci": foci, "maps": maps, "grade_note": note})


def _follows_its_map(result: Result) -> bool:
    """False if the model found another score likelier for the slide than the one that its patterns give."""
    if not (result.maps and result.score and result.foci and result.percent):
        return True
    return str(grade_map(result.maps.scored, result.classes, result.settings.specimen).score) == result.score


def _with_score(result: Result, score: Score) -> Result:
    if result.score == str(score) and _follows_its_map(result):
        if not result.maps or np.array_equal(result.maps.classes, result.maps.scored):
            return result
        return _measured(result, result.maps.scored, result.maps.scored)  # the reviewer rules the other patterns out
    note = ""
    if result.maps and result.foci:
        value = CANCER
        if score == BENIGN_SCORE:
            value = BENIGN
        elif score.primary == score.secondary:
            value = _own_values(result.classes)[score.primary]
        repainted = np.where(result.maps.classes > BENIGN, np.uint8(value), result.maps.classes)
        result = _measured(result, repainted, repainted)
        if value == CANCER:
            note = "The score is the reviewer's. The shares of its patterns were not measured."
    elif score != BENIGN_SCORE:
        cores = [core.model_copy(update=_NO_EXTENT) for core in result.cores]
        result = result.model_copy(update=_NO_EXTENT | {"cores": cores})
        note = "The score is the reviewer's. The cancer was not outlined, so its extent was not measured."
    if result.score != str(score) or note:
        result = _with_grade(result, score)
    return result.model_copy(update={"status": "graded", "grade_note": note})


def _with_grade(result: Result, score: Score | None) -> Result:
    """`result` with a grade that its map does not give. A core or nodule shares it only if no other could hold it."""

    def graded(findings: F, grade: Score | None) -> F:
        fields = {"score": str(grade) if grade else None, "grade_group": grade.grade_group if grade else None}
        return findings.model_copy(update=fields | {"percent": {}, "suspicious": False})

    def regraded(parts: Sequence[F]) -> list[F]:
        if score == BENIGN_SCORE:
            return [graded(part, score) for part in parts]
        holders = [part for part in parts if part.tumour_mm2 or not result.tumour_mm2]
        own_score = score if len(holders) == 1 else None
        return [graded(part, own_score) if part in holders else part for part in parts]

    update: dict[str, Any] = {"cores": regraded(result.cores), "nodules": regraded(result.nodules)}
    return graded(result, score).model_copy(update=update)


def _cores_still_suspected(places: Sequence[Bounds], maps: Maps, is_drawn: Array) -> set[int]:
    """The cores, or 0 for other tissue, with a suspicious focus of which the reviewer has drawn on under half."""
    slide, suspected = maps.examination.slide, set()
    for place in places:
        window = (slide.to_box(place) & maps.box).within(maps.box)
        undecided = (maps.classes[window] > 0) & ~is_drawn[window]
        if np.count_nonzero(undecided) > np.count_nonzero(is_drawn[window]):
            suspected.add(int(np.bincount(maps.cores[window][undecided]).argmax()))
    return suspected
