"""Setting what a model says of one image beside what its manifest says."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from gleason.datasets import ContradictedMaskError, Entry, read_truth, scored_groups
from gleason.datasets.entry import GROUP_LEVELS, GroupLevel
from gleason.errors import NotGradableError, SlideError
from gleason.evaluation.metrics import confusion_matrix
from gleason.evaluation.raters import RaterConfusions, rater_confusions
from gleason.evaluation.sections import (
    GROUP_NAMES,
    Measurement,
    Section,
    measure_classes,
    measure_detection,
    measure_patches,
    measure_pixels,
)
from gleason.features.files import is_feature_file
from gleason.geometry import MAP_MPP, Array
from gleason.grading import examine_file, grade_slide, interpret
from gleason.labels import BENIGN, CANCER, GROUP_VALUES, PATTERNS, ClassSet, TissueClass
from gleason.models import Model
from gleason.pictures import fitted, from_jpeg, tinted, to_jpeg
from gleason.results import Examination, Maps, Result, Settings
from gleason.results.findings import Call
from gleason.scoring import Score, parse_score
from gleason.slides import Slide, open_slide
from gleason.tissue import Survey

UNKNOWN_PATTERN = TissueClass("cancer", "Cancer of unknown pattern", CANCER, (90, 90, 90), ())
CALLS: tuple[Call, ...] = ("benign", "suspicious", "cancer")

_PICTURE_SIDE = 360


@dataclass(frozen=True)
class Observation:
    """What was predicted for an entry. Whatever the predictor does not give is None."""

    entry: Entry
    probabilities: Array | None = None
    """Of each class, averaged over the tissue."""
    call: Call | None = None
    cancer_probability: float | None = None
    score: Score | None = None
    grade_group: int | None = None
    needs_review: bool | None = None
    suspicious: bool | None = None
    """None from a predictor that only ever says benign or cancer."""
    pixels: Array | None = None
    """The confusion matrix against the entry's mask."""
    raters: RaterConfusions = field(default_factory=dict)
    pictures: tuple[bytes, ...] = ()
    """JPEGs of the image, of its truth if it has a mask, and of the prediction."""
    kept_in: Path | None = None
    """The file that holds it, with its pictures."""
    contradiction: str = ""
    """Why the entry's mask was not used."""
    failure: str = ""

    @property
    def counted_group(self) -> int | None:
        """For figures about Grade Groups, in which a suspicious slide counts as one whose cancer was not found."""
        return 0 if self.call == "suspicious" else self.grade_group


def label_value(label: int, classes: ClassSet) -> int:
    """A whole-image label in the terms of `classes`: an image of pattern 4 alone is 4+4, and so Grade Group 4."""
    if classes.name == "grade-groups" and label in PATTERNS:
        return GROUP_VALUES[Score(label, label).grade_group - 1]
    return label


def observe(entry: Entry, model: Model, settings: Settings | None = None, threads: int = 1) -> Observation:
    """What grading says of `entry`. An image that grading gives no grade is a failure, never a benign call."""
    settings = settings or Settings()
    try:
        if is_feature_file(entry.image):
            return _observation(entry, interpret(examine_file(entry, model), settings))
        with open_slide(entry.image, entry.mpp) as slide:
            result = grade_slide(slide, model, settings, threads)
            if result.status != "graded" and entry.label:
                return Observation(entry, probabilities=_mean_probabilities(_examine_whole_frame(slide, model)))
            observation = _observation(entry, result)
            if result.maps and entry.has_mask and not observation.failure:
                return _with_mask(observation, slide, result.maps, result.classes)
            return observation
    except (SlideError, NotGradableError) as error:
        return Observation(entry, failure=str(error))


def _observation(entry: Entry, result: Result) -> Observation:
    """What a result says, without regard to the entry's mask."""
    if result.status != "graded" or not result.maps:
        return Observation(entry, failure=" ".join(result.notes))
    maps, probability = result.maps, result.cancer_probability
    if probability is None:  # the max rule calls cancer by the one likeliest cell
        probability = 1 - int(maps.probabilities[maps.classes > 0, 0].min()) / 255
    pictures: tuple[bytes, ...] = ()
    if maps.overview:
        image = _small_overview(maps)
        pictures = (to_jpeg(image), to_jpeg(tinted(image, maps.classes, result.classes.classes)))
    return Observation(
        entry,
        probabilities=_mean_probabilities(maps.examination),
        call=result.call,
        cancer_probability=probability,
        score=parse_score(result.score) if result.score and not result.suspicious else None,
        grade_group=result.grade_group,
        needs_review=result.needs_review,
        suspicious=result.suspicious,
        pictures=pictures,
    )


def _with_mask(observation: Observation, slide: Slide, maps: Maps, classes: ClassSet) -> Observation:
    entry, size = observation.entry, len(classes)
    try:
        truth = classes.index[read_truth(entry, slide, MAP_MPP, classes)[maps.box.within()]]
    except ContradictedMaskError as error:
        return replace(observation, contradiction=str(error))
    known = (maps.classes > 0) & (truth >= 0)
    shown = np.where(known, np.append(classes.values, CANCER)[truth], 0).astype(np.uint8)
    image, prediction = observation.pictures
    return replace(
        observation,
        pixels=confusion_matrix(truth[known], classes.index[maps.classes[known]], (size + 1, size)),
        raters=rater_confusions(entry, slide, classes),
        pictures=(
            image,
            to_jpeg(tinted(_small_overview(maps), shown, (*classes.classes, UNKNOWN_PATTERN))),
            prediction,
        ),
    )


def _small_overview(maps: Maps) -> Array:
    return fitted(from_jpeg(maps.overview, _PICTURE_SIDE), _PICTURE_SIDE)


def _examine_whole_frame(slide: Slide, model: Model) -> Examination:
    """For a patch that someone saw tissue in and labelled. Passing over the hard ones would flatter the model."""
    box = slide.box(MAP_MPP)
    everywhere = np.ones((box.height, box.width), bool)
    survey = Survey(box, slide.read(box, MAP_MPP), everywhere, np.zeros(everywhere.shape, np.uint8))
    return model.examine(slide, survey=survey)


def _mean_probabilities(examination: Examination) -> Array:
    means = examination.probabilities[examination.examined].mean(axis=0)
    return means / means.sum()


def group_observations(observations: Sequence[Observation], level: GroupLevel) -> list[Observation]:
    """An observation for each scored part or case: that of its worst slide. It fails if any slide has no answer."""
    of_entry = {each.entry: each for each in observations}
    combined = []
    for group in scored_groups(of_entry, level):
        first, slides = group.entries[0], [of_entry[entry] for entry in group.entries]
        patient = first.patient or f"case {first.case}"
        entry = Entry(Path(f"{level} {group.name}"), score=group.score, patient=patient, site=first.site)
        if not all(slide.call for slide in slides):
            combined.append(Observation(entry, failure="one of its slides has no answer"))
            continue
        worst = max(slides, key=lambda slide: (CALLS.index(slide.call or "benign"), slide.grade_group or 0))
        probabilities = _given([slide.cancer_probability for slide in slides])
        reviews = _given([slide.needs_review for slide in slides])
        combined.append(
            Observation(
                entry,
                call=worst.call,
                cancer_probability=None if probabilities is None else float(probabilities.max()),
                score=worst.score,
                grade_group=worst.grade_group,
                needs_review=None if reviews is None else bool(reviews.any()),
                suspicious=worst.suspicious,
            )
        )
    return combined


def summarise(observations: Sequence[Observation], classes: ClassSet, resamples: int) -> dict[str, Section]:
    """Every section that these observations have both truth and predictions for."""
    return {name: each.section(resamples) for name, each in measurements(observations, classes).items()}


def measurements(observations: Sequence[Observation], classes: ClassSet) -> dict[str, Measurement]:
    """As `summarise`, but before any resampling."""
    found = {}
    if chosen := [each for each in observations if each.pixels is not None]:
        found["pixels"] = measure_pixels(np.array([each.pixels for each in chosen]), _patients(chosen), classes)
    if chosen := [each for each in observations if each.entry.label and each.probabilities is not None]:
        truth = classes.index[[label_value(each.entry.label or BENIGN, classes) for each in chosen]]
        probabilities = np.array([each.probabilities for each in chosen])
        found["patches"] = measure_patches(truth, probabilities, _patients(chosen), classes)
    found |= _against_scores(observations)
    for level in GROUP_LEVELS:
        of_groups = _against_scores(group_observations(observations, level))
        found |= {f"{level}_{name}": each for name, each in of_groups.items()}
    return found


def _against_scores(observations: Sequence[Observation]) -> dict[str, Measurement]:
    chosen = [each for each in observations if each.entry.score and each.call]
    if not chosen:
        return {}
    truth = np.array([each.entry.score.grade_group for each in chosen if each.entry.score])
    calls, reviews = np.array([each.call for each in chosen]), _given([each.needs_review for each in chosen])
    found = {
        "detection": measure_detection(
            truth > 0,
            calls == "cancer",
            _patients(chosen),
            probability=_given([each.cancer_probability for each in chosen]),
            suspicious=_given([each.suspicious for each in chosen]),
            needs_review=None if reviews is None else reviews | (calls == "suspicious"),
        )
    }
    # A model that gives no group for cancer would be judged on its benign calls alone.
    if (groups := _given([each.counted_group for each in chosen])) is not None:
        found["grade_groups"] = measure_classes(truth, groups, _patients(chosen), GROUP_NAMES)
    return found


def _given(values: Sequence[object]) -> Array | None:
    """The values as an array, unless one is missing."""
    return None if None in values else np.array(values)


def _patients(observations: Sequence[Observation]) -> list[str]:
    return [each.entry.patient_or_image for each in observations]
