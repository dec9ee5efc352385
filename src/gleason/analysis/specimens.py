"""Grading a file: as one specimen, or core by core if it is a tissue microarray."""

from dataclasses import dataclass

import numpy as np

from gleason.analysis.inference import OnProgress
from gleason.analysis.pipeline import Grader, describe
from gleason.analysis.survey import Survey, survey_slide
from gleason.analysis.tma import Position, core_survey, find_positions
from gleason.datasets import Entry
from gleason.datasets.tma_map import read_tma_map
from gleason.errors import NotGradableError, SlideError
from gleason.geometry import CELL_MM2
from gleason.pictures import fitted, to_jpeg
from gleason.results import ArrayPicture, Result
from gleason.results.result import Status
from gleason.slides import Slide, open_slide

_PICTURE_SIDE = 2000
_MUCH_UNASSIGNED = 0.03


@dataclass(frozen=True)
class Graded:
    results: list[Result]
    array: ArrayPicture | None = None


def grade_entry(entry: Entry, grader: Grader, on_progress: OnProgress | None = None) -> Graded:
    """Raises SlideError if the file cannot be read, or TableError if its TMA map does not fit."""
    with open_slide(entry.image, entry.mpp) as slide:
        try:
            if grader.settings.specimen != "tma":
                grader.check_scale(slide)
            survey = survey_slide(slide, grader.threads)
        except NotGradableError as error:
            return Graded([grader.blank(str(entry.image), "not_gradable", str(error), slide=describe(slide))])
        if grader.settings.specimen == "tma" and survey.tissue.any():
            return _grade_array(slide, survey, entry, grader, on_progress)
        return Graded([grader.grade(slide, survey, on_progress)])


def _grade_array(slide: Slide, survey: Survey, entry: Entry, grader: Grader, on_progress: OnProgress | None) -> Graded:
    positions, rows, columns = find_positions(survey)
    patients = read_tma_map(entry.tma_map, rows, columns) if entry.tma_map else {}
    results, assigned = [], 0
    for position in positions:
        part = core_survey(survey, position, positions)
        assigned += int(part.tissue.sum())
        patient = patients.get(position.name, "")
        result = _grade_core(slide, part, grader)
        place = {"core": position.name, "core_circle": _circle(slide, position), "patient": patient, "case": patient}
        if entry.tma_map and not patient and result.status == "graded":
            doubt = "The map has no patient at this position, though it holds tissue: is the map flipped or turned?"
            result = result.model_copy(update={"review_reasons": [*result.review_reasons, doubt]})
        results.append(result.model_copy(update=place))
        if on_progress:
            on_progress(len(results) / len(positions))
    total = np.count_nonzero(survey.tissue)
    note = f"{(total - assigned) * CELL_MM2:.2f} mm² of tissue lies at no position, and was not examined."
    picture = to_jpeg(fitted(survey.overview, min(_PICTURE_SIDE, max(survey.box.width, survey.box.height))))
    return Graded(results, ArrayPicture(survey.box, picture, note if assigned < (1 - _MUCH_UNASSIGNED) * total else ""))


def _grade_core(slide: Slide, survey: Survey, grader: Grader) -> Result:
    try:
        if survey.tissue.any():
            grader.check_scale(slide)
        return grader.grade(slide, survey)
    except (NotGradableError, SlideError) as error:
        status: Status = "failed" if isinstance(error, SlideError) else "not_gradable"
        return grader.blank(str(slide.path), status, str(error), slide=describe(slide))


def _circle(slide: Slide, position: Position) -> tuple[float, float, float]:
    info = describe(slide)
    return (*info.to_pixels(position.x, position.y), info.to_pixels(position.radius, 0)[0])
