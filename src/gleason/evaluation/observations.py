"""Setting what a model says of one image beside what its manifest says."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import ConfigDict, Field, PlainSerializer, PlainValidator

from gleason.datasets import ContradictedMaskError, Entry, read_truth
from gleason.errors import NotGradableError, SlideError
from gleason.evaluation.metrics import confusion_matrix
from gleason.evaluation.raters import rater_confusions
from gleason.features.files import is_feature_file
from gleason.files import checksum, content_id, file_stamp, write_atomically
from gleason.geometry import MAP_MPP, Array, Raster
from gleason.grading import examine_file, grade_slide, interpret
from gleason.labels import CANCER, CRIBRIFORM, GROUP_VALUES, PATTERNS, ClassSet, TissueClass
from gleason.models import Model
from gleason.pictures import fitted, from_jpeg, tinted, to_jpeg
from gleason.records import Record
from gleason.results import Examination, Maps, Result, Settings
from gleason.results.findings import Call
from gleason.running.runner import EntryJob, Runner
from gleason.scoring import Score, parse_score
from gleason.slides import Slide, files_by_slide, open_slide
from gleason.threads import OnCount, OnProgress
from gleason.tissue import Survey
from gleason.version import __version__

UNKNOWN_PATTERN = TissueClass("cancer", "Cancer of unknown pattern", CANCER, (90, 90, 90), ())
CALLS: tuple[Call, ...] = ("benign", "suspicious", "cancer")

_KEPT = ".observations"
_PICTURE_SIDE = 360


# Pydantic stores these as JSON.
_Numbers = Annotated[Array, PlainValidator(np.array), PlainSerializer(np.ndarray.tolist)]
_Score = Annotated[Score, PlainValidator(parse_score), PlainSerializer(str)]


@dataclass(frozen=True)
class Observation:
    """What a model, or a table of predictions, says of an entry. Whatever it does not give is None."""

    entry: Annotated[Entry, Field(exclude=True)] = Entry(Path())  # noqa: RUF009 (it is frozen)
    probabilities: _Numbers | None = None
    """Of each class, averaged over the tissue."""
    call: Call | None = None
    cancer_probability: float | None = None
    score: _Score | None = None
    grade_group: int | None = None
    needs_review: bool | None = None
    has_three_calls: bool = False
    """False from a predictor that only ever says benign or cancer."""
    cribriform: bool | None = None
    is_cribriform_outlined: bool = False
    pixels: _Numbers | None = None
    """The confusion matrix against the entry's mask."""
    raters: Sequence[tuple[str, str, _Numbers]] = ()
    """The confusion matrix of each pair of raters' masks."""
    pictures: tuple[bytes, ...] = ()
    """JPEGs of the image, of its truth if it has a mask, and of the prediction."""
    kept_in: Path | None = None
    """The file that holds it, with its pictures."""
    contradiction: str = ""
    """Why the entry's mask was not used."""
    failure: str = ""
    pattern_4_percent: float | None = None
    tumour_length_mm: float | None = None

    @property
    def counted_group(self) -> int | None:
        """For figures about Grade Groups, in which a suspicious slide counts as one whose cancer was not found."""
        return 0 if self.call == "suspicious" else self.grade_group

    @property
    def true_cribriform(self) -> bool | None:
        return self.is_cribriform_outlined or self.entry.label == CRIBRIFORM or self.entry.cribriform

    @property
    def true_group(self) -> int:
        """0 if it is benign, or has no score."""
        return self.entry.score.grade_group if self.entry.score else 0


def label_value(label: int, classes: ClassSet) -> int:
    """A whole-image label in the terms of `classes`: an image of pattern 4 alone is 4+4, and so Grade Group 4."""
    label = 4 if label == CRIBRIFORM else label
    if classes.name == "grade-groups" and label in PATTERNS:
        return GROUP_VALUES[Score(label, label).grade_group - 1]
    return label


def observe(entry: Entry, model: Model, settings: Settings | None = None, threads: int = 1) -> Observation:
    """What grading says of `entry`. An image that grading gives no grade is a failure, never a benign call."""
    settings = settings or Settings()
    settings = settings.model_copy(update={"specimen": entry.specimen or settings.specimen})
    try:
        if is_feature_file(entry.image):
            return observation_of(entry, interpret(examine_file(entry, model), settings))
        with open_slide(entry.image, entry.mpp) as slide:
            result = grade_slide(slide, model, settings, threads)
            if result.status != "graded" and entry.label:
                means = _mean_probabilities(_examine_whole_frame(slide, model))
                return Observation(entry, means, cribriform=False if model.info.calls_cribriform else None)
            observation = observation_of(entry, result)
            if result.maps and entry.has_mask and not observation.failure:
                return _with_mask(observation, slide, result.maps, result.classes)
            return observation
    except (SlideError, NotGradableError) as error:
        return Observation(entry, failure=str(error))


def observation_of(entry: Entry, result: Result) -> Observation:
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
        has_three_calls=True,
        cribriform=result.has_cribriform if result.model.calls_cribriform else None,
        pictures=pictures,
        pattern_4_percent=result.percent.get("4"),
        tumour_length_mm=result.tumour_length_mm,
    )


def _with_mask(observation: Observation, slide: Slide, maps: Maps, classes: ClassSet) -> Observation:
    entry, size = observation.entry, len(classes)
    try:
        values = read_truth(entry, slide, MAP_MPP, classes)[maps.box.within()]
    except ContradictedMaskError as error:
        return replace(observation, contradiction=str(error))
    truth, observation = classes.index[values], replace(observation, is_cribriform_outlined=CRIBRIFORM in values)
    known = (maps.classes > 0) & (truth >= 0)
    shown = np.where(known, np.append(classes.values, CANCER)[truth], 0).astype(np.uint8)
    image, prediction = observation.pictures
    pictures = (image, to_jpeg(tinted(_small_overview(maps), shown, (*classes.classes, UNKNOWN_PATTERN))), prediction)
    pixels = confusion_matrix(truth[known], classes.index[maps.classes[known]], (size + 1, size))
    raters = rater_confusions(entry, slide, classes, Raster(maps.classes, maps.box, MAP_MPP))
    return replace(observation, pixels=pixels, raters=raters, pictures=pictures)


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


def observe_all(
    entries: Sequence[Entry], model: Model, settings: Settings, runner: Runner, out: Path, on_images: OnCount
) -> list[Observation]:
    """An observation for each entry. Each is kept in `out`, so only what is new, changed or failed is graded."""
    files_of, jobs = files_by_slide(entry.image for entry in entries), []
    for entry in entries:
        masks = tuple(mask and mask.absolute() for mask in entry.masks)
        anywhere = replace(entry, image=entry.image.absolute(), masks=masks)
        files = (*files_of[entry.image], *filter(None, masks))
        jobs.append(_EvaluationJob(anywhere, model, files, settings, out.absolute()))
    return [replace(each, entry=entry) for entry, each in zip(entries, runner.run(jobs, on_images), strict=True)]


def kept_pictures(observation: Observation) -> tuple[bytes, ...]:
    """Pictures stay on disk until they are asked for, since a report shows few."""
    path = observation.kept_in
    return (_Kept.model_validate_json(path.read_bytes()).observation if path else observation).pictures


class _Kept(Record):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    stamps: list[str]
    contents: list[str]
    """Of each file in order, since two raters' masks may be swapped."""
    observation: Observation


@dataclass(frozen=True)
class _EvaluationJob(EntryJob[Observation]):
    files: tuple[Path, ...]
    settings: Settings
    out: Path

    def earlier_outcome(self) -> Observation | None:
        with suppress(OSError, ValueError):
            kept = _Kept.model_validate_json(self._path.read_bytes())
            known = dict(zip(kept.stamps, kept.contents, strict=True))
            if kept.contents == [content_id(file, known=known) for file in self.files]:
                return replace(kept.observation, pictures=(), kept_in=self._path)
        return None

    def run(self, threads: int, on_progress: OnProgress | None) -> Observation:
        stamps, contents = list(map(file_stamp, self.files)), list(map(content_id, self.files))
        observation = observe(self.entry, self.model, self.settings, threads)
        if observation.failure:
            return observation
        write_atomically(self._path, _Kept(stamps=stamps, contents=contents, observation=observation).model_dump_json())
        return replace(observation, pictures=(), kept_in=self._path)

    def fail(self, cause: str) -> Observation:
        return Observation(failure=cause)

    @property
    def _path(self) -> Path:
        """The same for as long as the row, the model and the settings are."""
        row = replace(self.entry, patient="", case="", part="", site="", split="", rater_scores=())
        model = f"{self.model.info!r} {self.model.graph_checksum} {self.model.device}"
        return self.out / _KEPT / f"{checksum(f'{row!r} {model} {self.settings!r} {__version__}')[:32]}.json"
