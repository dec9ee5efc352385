"""Interpreting an examination: a pure function, first for each core and then for the slide.

One rule gives the answer. Tissue is cancer if that is likelier than not, and then has its likeliest Grade Group.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gleason.geometry import Array
from gleason.grading import doubts
from gleason.grading.calls import PieceCall, call_pieces, needle_cores, pieces_of, tumours_or_strongest
from gleason.grading.measure import measured_result
from gleason.grading.subtypes import with_called_cribriform
from gleason.labels import BENIGN
from gleason.results import Examination, Result, Settings
from gleason.results.scan import UNEXAMINED
from gleason.scoring.foci import raw_classes
from gleason.scoring.likelihood import grades_of, group_shares

_USUAL_SCORES = {1: "3+3", 2: "3+4", 3: "4+3", 4: "4+4", 5: "4+5"}


def interpret(examination: Examination, settings: Settings) -> Result:
    """The result of an examination, by its model's thresholds and by `settings`."""
    result = with_called_cribriform(_findings(examination, settings))
    warnings = examination.warnings if result.status == "graded" else []
    return result.with_remarks(warnings, examination.notes).as_far_as_scale_allows()


def _findings(examination: Examination, settings: Settings) -> Result:
    if not examination.all_tissue.any():
        context = {"slide": examination.slide, "model": examination.model, "settings": settings}
        return Result.blank(examination.image, "no_tissue", "no H&E tissue was found", tissue_mm2=0, **context)

    core_numbers, cores, touching = needle_cores(examination, settings.specimen)
    calls = []
    if settings.rule == "max" or not examination.examined.any():
        probabilities, class_set = examination.probabilities, examination.model.classes
        classes = scored = raw_classes(probabilities, examination.examined, class_set, settings.cleanup_um)
    else:
        calls = call_pieces(examination, pieces_of(examination, settings.specimen, core_numbers), settings.specimen)
        classes, scored = _maps_of(examination, calls)
    result = measured_result(examination, settings, classes, scored, core_numbers, cores)

    reasons = [*doubts.about_unexamined_tissue(examination), *doubts.about_suspicious_foci(examination, calls)]
    if not result.tumour_mm2 and result.total_unexamined_mm2 > (result.tissue_mm2 or 0):
        return _too_little_seen(result).model_copy(update={"review_reasons": reasons})
    mapped = result
    if calls:
        result = result.model_copy(update=_likeliest_answer(examination, calls, mapped))
        result = result.with_suspected_cores({call.piece.core for call in calls if call.is_suspicious})
    reasons += doubts.about_the_scan(examination)
    reasons += doubts.about_the_cores(examination, result, touching)
    reasons += doubts.about_the_grade(examination, calls, result, mapped)
    return result.model_copy(update={"review_reasons": reasons, "notes": doubts.notes_on(result)})


def _maps_of(examination: Examination, calls: Sequence[PieceCall]) -> tuple[Array, Array]:
    """`Maps.classes` and `Maps.scored`."""
    classes = examination.examined * np.uint8(BENIGN)
    scored = classes.copy()
    for tumour in (tumour for call in calls for tumour in call.tumours):
        cells, window = tumour.graded.classes > 0, tumour.window.within()
        np.copyto(classes[window], tumour.graded.classes, where=cells)
        np.copyto(scored[window], tumour.graded.scored, where=cells)
    return classes, scored


def _too_little_seen(result: Result) -> Result:
    """In place of benign, where most of the tissue was not examined."""
    cause = UNEXAMINED[max(result.unexamined_mm2, key=result.unexamined_mm2.__getitem__)]
    return Result.blank(
        result.image,
        "not_gradable",
        f"most or all of the tissue is {cause.words}; {cause.remedy}",
        tissue_mm2=result.tissue_mm2,
        unexamined_mm2=result.unexamined_mm2,
        cores=[core.model_copy(update={"score": None, "grade_group": None}) for core in result.cores],
        slide=result.slide,
        model=result.model,
        settings=result.settings,
        maps=result.maps,
    )


def _likeliest_answer(examination: Examination, calls: Sequence[PieceCall], mapped: Result) -> dict[str, Any]:
    """The slide's probabilities, with the score and group that follow from them if those are not the map's."""
    groups = examination.calibrated_groups
    cancer = 1 - groups[0] if groups else calls[0].cancer_probability
    answer: dict[str, Any] = {"cancer_probability": round(cancer, 4)}
    if mapped.classes.name == "three-class":  # which gives no Grade Group
        return answer
    specimen = mapped.settings.specimen
    areas = np.sum([tumour.graded.areas for tumour in tumours_or_strongest(examination, calls, specimen)], axis=0)
    grades = grades_of(areas, mapped.classes, specimen)
    groups = groups or [1 - cancer, *(cancer * group_shares(grades)).tolist()]
    answer["group_probabilities"] = [round(share, 3) for share in groups]
    likeliest = 1 + int(np.argmax(groups[1:]))
    if mapped.grade_group and likeliest != mapped.grade_group:
        nearest = next((grade.score for grade in grades if grade.grade_group == likeliest), None)
        score = str(nearest or _USUAL_SCORES[likeliest])
        answer |= {"grade_group": likeliest, "score": score if mapped.score else None, "grade_note": ""}
    return answer
