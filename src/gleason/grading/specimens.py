"""Grading a file: as one specimen, or core by core if it is a tissue microarray."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gleason.datasets import Entry
from gleason.errors import GleasonError, NotGradableError, SlideError
from gleason.features.files import is_feature_file, read_features
from gleason.geometry import Box
from gleason.grading.interpretation import interpret
from gleason.models import Model
from gleason.results import ArrayPicture, Examination, Result, ReviewReason, Settings, SlideInfo
from gleason.results.findings import ReasonKind
from gleason.results.result import Status
from gleason.slides import Slide, open_slide
from gleason.threads import OnProgress
from gleason.tissue import Survey, inspect_tissue, survey_slide
from gleason.tma.layout import GridPlace, Layout, lay_out
from gleason.tma.picture import picture_of_failure, picture_of_layout, unplaced_note
from gleason.tma.spots import find_spots
from gleason.tma.tissue import core_survey, pieces_like_cores, placed_tissue, unplaced_tissue

_NO_PATIENT = "The map has no patient at this position, though it holds tissue: is the map flipped or turned?"
_MAY_HAVE_FLOATED = "This core is missing, and may be the tissue that lies at no position and was not examined."


class GradedFile(NamedTuple):
    results: list[Result]
    array: ArrayPicture | None = None
    """Of a microarray. Its results are one for each position, or a single failure with no `core`."""


def examine(slide: Slide, model: Model, threads: int = 1) -> Examination:
    """The model's probabilities for all the tissue that can be examined, and the cause for all that cannot."""
    return model.examine(slide, threads)


def examine_file(entry: Entry, model: Model, threads: int = 1) -> Examination:
    """Of a slide as one specimen, or of the feature file that was made from one."""
    if is_feature_file(entry.image):
        return model.examine_features(str(entry.image), read_features(entry.image, entry.mpp))
    with open_slide(entry.image, entry.mpp) as slide:
        return model.examine(slide, threads)


def grade_entry(
    entry: Entry, model: Model, settings: Settings, threads: int = 1, on_progress: OnProgress | None = None
) -> GradedFile:
    """Raises SlideError if the file cannot be read."""
    if is_feature_file(entry.image):
        if settings.specimen == "tma":
            raise SlideError("a whole microarray cannot be graded from features; grade the slide itself")
        return GradedFile([interpret(examine_file(entry, model), settings)])
    with open_slide(entry.image, entry.mpp) as slide:
        grader = _Grader(slide, model, settings, threads)
        if settings.specimen == "tma":
            return grader.array(entry, on_progress)
        return GradedFile([grader.whole(on_progress)])


def grade_slide(slide: Slide, model: Model, settings: Settings, threads: int = 1) -> Result:
    """The result of an open slide, as one specimen. Raises SlideError if it cannot be read."""
    return _Grader(slide, model, settings, threads).whole()


@dataclass(frozen=True)
class _Grader:
    slide: Slide
    model: Model
    settings: Settings
    threads: int

    def whole(self, on_progress: OnProgress | None = None, survey: Survey | None = None) -> Result:
        try:
            return interpret(self.model.examine(self.slide, self.threads, on_progress, survey), self.settings)
        except NotGradableError as error:
            return self._ungraded("not_gradable", str(error))

    def array(self, entry: Entry, on_progress: OnProgress | None) -> GradedFile:
        try:
            survey = survey_slide(self.slide, self.threads)
        except NotGradableError as error:
            return GradedFile([self._ungraded("not_gradable", str(error))])
        if not survey.tissue.any():
            return GradedFile([self.whole(survey=survey)])
        spots = None
        try:
            spots = find_spots(survey)
            layout = lay_out(spots, entry.tma_map)
        except GleasonError as error:
            return GradedFile([self._ungraded("failed", str(error))], picture_of_failure(survey, spots))

        cores = [core_survey(survey, position, layout) for position in layout.positions]
        placed = np.zeros_like(survey.tissue)
        for core in cores:
            placed[core.box.within(survey.box)] |= placed_tissue(core)
        unplaced = unplaced_tissue(survey, layout, placed)
        notes = [unplaced_note(layout, unplaced)] if unplaced.any() else []
        floated = pieces_like_cores(survey, layout, unplaced)

        results = []
        for position, core in zip(layout.positions, cores, strict=True):
            is_unused = bool(entry.tma_map) and not position.patient
            result = self._core(core, [self._reason("other", _NO_PATIENT, [core.box])] if is_unused else [], notes)
            if floated and result.status == "no_tissue" and not is_unused:
                result = result.with_remarks([self._reason("unexamined", _MAY_HAVE_FLOATED, floated)])
            results.append(self._at_position(result, position, layout))
            if on_progress:
                on_progress(len(results) / len(cores))
        return GradedFile(results, picture_of_layout(survey, layout, unplaced))

    def _core(self, survey: Survey, warnings: list[ReviewReason], notes: list[str]) -> Result:
        if not survey.all_tissue.any():  # the position may even lie beyond the scan
            empty = self._ungraded("no_tissue", "no core lies at this position")
            return empty.model_copy(update={"tissue_mm2": 0.0}).with_remarks(notes=notes)
        try:
            survey = inspect_tissue(self.slide, survey, self.threads)
            examination = self.model.examine(self.slide, self.threads, survey=survey)
        except (NotGradableError, SlideError) as error:
            status: Status = "failed" if isinstance(error, SlideError) else "not_gradable"
            return self._ungraded(status, str(error)).with_remarks(notes=notes)
        return interpret(replace(examination, warnings=warnings, notes=notes), self.settings)

    def _ungraded(self, status: Status, cause: str) -> Result:
        context = {"slide": SlideInfo.of(self.slide), "model": self.model.info, "settings": self.settings}
        return Result.blank(str(self.slide.path), status, cause, **context)

    def _reason(self, kind: ReasonKind, text: str, boxes: list[Box]) -> ReviewReason:
        return ReviewReason(kind=kind, text=text, places=[SlideInfo.of(self.slide).to_bounds(box) for box in boxes])

    def _at_position(self, result: Result, position: GridPlace, layout: Layout) -> Result:
        info = SlideInfo.of(self.slide)
        circle = (*info.to_pixels(position.x, position.y), info.to_pixels(layout.radius, 0)[0])
        place = {"core": position.name, "core_circle": circle, "patient": position.patient, "case": position.patient}
        return result.model_copy(update=place)
