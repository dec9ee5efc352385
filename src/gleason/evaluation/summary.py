"""From what predictors say of each image to their figures, and to the differences between them."""

import datetime
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from gleason.datasets import Entry, scored_groups
from gleason.datasets.entry import GROUP_LEVELS, LABEL_ORIGINS, MEASUREMENTS, GroupLevel
from gleason.datasets.recognition import image_ids, images_among
from gleason.evaluation.intervals import Estimate, bootstrap
from gleason.evaluation.metrics import RESAMPLES, Figures
from gleason.evaluation.observations import CALLS, Observation, label_value
from gleason.evaluation.raters import MEAN, RaterPair, mask_agreement, score_agreement
from gleason.evaluation.sections import (
    GROUP_NAMES,
    Agreement,
    Section,
    measure_amounts,
    measure_classes,
    measure_detection,
    measure_patches,
    measure_pixels,
)
from gleason.geometry import Array
from gleason.labels import BENIGN, ClassSet
from gleason.models import Bundle
from gleason.records import Record
from gleason.results import Settings
from gleason.version import __version__


@dataclass(frozen=True)
class Predictor:
    """A model or a table of predictions, with what it says of each row of one manifest."""

    name: str
    observations: Sequence[Observation]
    classes: ClassSet
    bundle: Bundle | None = None
    """Its card says which images and patients the model has learnt from."""
    description: str = ""
    """For the Methods paragraph."""


class Difference(Record):
    """In one section: each figure of `predictor`, less that of `baseline`."""

    predictor: str
    baseline: str
    section: str
    count: int
    patients: int
    metrics: dict[str, Estimate]


class Evaluation(Record):
    """Of one predictor. Where several were given, this is the first, and `others` has the rest."""

    format_version: Literal[1] = 1
    product_version: str = __version__
    date: datetime.date = Field(default_factory=datetime.date.today)
    manifest: str = ""
    manifest_checksum: str = ""
    predictor: str
    model_checksum: str = ""
    settings: Settings | None = None
    warnings: list[str] = []
    images_in_training: int = 0
    patients_in_training: int = 0
    failures: dict[str, str] = {}
    """By image, why it is in no figure."""
    contradicted_masks: dict[str, str] = {}
    """By image, why its mask was not used."""
    sections: dict[str, Section]
    answers: dict[str, dict[str, int]] = {}
    """For the images of each truth, how many got each answer."""
    sites: dict[str, dict[str, Section]] = {}
    label_origins: dict[str, dict[str, Section]] = {}
    raters: list[RaterPair] = []
    rater_means: list[RaterPair] = []
    others: list["Evaluation"] = []
    differences: list[Difference] = []

    @property
    def every_warning(self) -> list[str]:
        """Its own and those of the `others`, gravest first: a model that was tested on its training data leads."""
        ordered = sorted([self, *self.others], key=lambda each: -each.images_in_training - each.patients_in_training)
        return [f"{each.predictor}: {text}" if self.others else text for each in ordered for text in each.warnings]


def evaluation_of(predictor: Predictor) -> Evaluation:
    observations, classes = predictor.observations, predictor.classes
    sections = summarise(observations, classes, RESAMPLES)

    def by(column: str) -> dict[str, dict[str, Section]]:
        parts = {}
        for value in sorted({getattr(each.entry, column) for each in observations} - {""}):
            own = [each for each in observations if getattr(each.entry, column) == value]
            parts[value] = sections if len(own) == len(observations) else summarise(own, classes, RESAMPLES)
        return parts

    entries, groups = [each.entry for each in observations], [each.counted_group for each in observations]
    raters = mask_agreement((each.entry, each.raters) for each in observations)
    raters += score_agreement(entries, predictor.name, groups)
    judged = [each for each in observations if has_truth(each.entry)]
    warnings = [*_about_labels(observations), *_warnings(judged, has_figures=bool(sections))]
    images, patients = in_training(entries, predictor.bundle) if predictor.bundle else (0, 0)
    if images or patients:
        warnings.insert(
            0,
            f"{images} of these images and {patients} of these patients were in the model's training data, or used "
            "to fit its thresholds. The figures flatter it, and say little about new patients.",
        )
    return Evaluation(
        predictor=predictor.name,
        warnings=warnings,
        images_in_training=images,
        patients_in_training=patients,
        failures={str(each.entry.image): each.failure for each in judged if each.failure},
        contradicted_masks={str(each.entry.image): each.contradiction for each in judged if each.contradiction},
        sections=sections,
        answers=_answers(observations),
        sites=by("site"),
        label_origins=by("label_origin"),
        raters=[pair for pair in raters if pair.second != MEAN],
        rater_means=[pair for pair in raters if pair.second == MEAN],
    )


def in_training(entries: Sequence[Entry], bundle: Bundle) -> tuple[int, int]:
    """How many of these images, and of their patients, the bundle has learnt from."""
    images = images_among(image_ids(entries), set(bundle.card.training_data.images))
    return len(set(images.values())), sum(map(bundle.knows, {entry.patient for entry in entries}))


def _about_labels(observations: Sequence[Observation]) -> list[str]:
    entries = [each.entry for each in observations]
    origins = Counter(entry.label_origin for entry in entries if entry.score or entry.has_pixel_truth)
    unscored = [each for each in observations if not (each.entry.score or each.entry.has_pixel_truth)]
    warnings = []
    blind, corrected, accepted = (origins[origin] for origin in LABEL_ORIGINS)
    if accepted or corrected:
        warnings.append(
            f"Of {origins.total()} labels, {accepted} are a model's own answer that a reviewer accepted, {corrected} "
            f"were corrected from it, and {blind} were read blind. The first two kinds flatter that model."
        )
    if calls := [each.call for each in unscored if each.entry.label_origin]:
        warnings.append(
            f"{len(calls)} reviewed images have no score, as when one is confirmed as suspicious, and are in no "
            f"figure. They may hide false alarms: {calls.count('cancer')} are called cancer, and "
            f"{calls.count('suspicious')} suspicious."
        )
    votes = [Counter(score.grade_group for score in entry.rater_scores if score) for entry in entries]
    if split := sum(2 * max(each.values()) <= each.total() for each in votes if each):
        warnings.append(f"On {split} images the raters have no majority. See the agreement with each, and its mean.")
    return warnings


def _warnings(observations: Sequence[Observation], has_figures: bool) -> list[str]:
    warnings = []
    if failed := sum(bool(each.failure) for each in observations):
        warnings.append(f"{failed} of {len(observations)} images could not be evaluated, and are in no figure.")
    elif not has_figures:
        warnings.append("The predictions and the truth are of different kinds, so there is no figure to give.")
    if unanswered := sum(bool(each.entry.score) and not (each.call or each.failure) for each in observations):
        warnings.append(f"{unanswered} scored images were given no score, and are in no figure about scores.")
    for name in MEASUREMENTS:
        measured = [each for each in observations if getattr(each.entry, name) is not None and not each.failure]
        if unmeasured := sum(_amount(each, name) is None for each in measured):
            warnings.append(f"{unmeasured} images were given no {name}, and are in no figure about that.")
    for level in GROUP_LEVELS:
        if failed := sum(bool(each.failure) for each in group_observations(observations, level)):
            warnings.append(f"{failed} scored {level}s have a slide without an answer, and are in no figure.")
    if contradicted := sum(bool(each.contradiction) for each in observations):
        warnings.append(f"{contradicted} masks contradict their image, score or label, and are not used as truth.")
    outlined = [each.pixels for each in observations if each.pixels is not None and not each.entry.score]
    if outlined and not any(each.pixels is not None and each.pixels[1:].any() for each in observations):
        warnings.append("No mask shows cancer. If they mark it with 1, write '0=benign | 1=cancer' as the class_map.")
    matrices = [each.pixels for each in observations if each.pixels is not None]
    if any(pixels.any() for pixels in matrices) and not any(pixels[0].any() for pixels in matrices):
        warnings.append("No mask shows benign tissue, so false alarms do not count. If 0 is benign, add '0=benign'.")
    if blank := sum(not pixels.any() for pixels in matrices):
        warnings.append(f"{blank} masks label none of the tissue in their image.")
    if anonymous := sum(not each.entry.patient for each in observations):
        warnings.append(f"{anonymous} images have no patient and count as one each, so intervals may be too narrow.")
    return warnings


def _answers(observations: Sequence[Observation]) -> dict[str, dict[str, int]]:
    """For the benign images, those with cancer and the rest: how many got each answer. Empty if none got one."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for each in observations:
        entry, truth = each.entry, "not_stated"
        if entry.score:
            truth = "cancer" if entry.score.grade_group else "benign"
        elif entry.label:
            truth = "benign" if entry.label == BENIGN else "cancer"
        is_flagged = each.needs_review and each.call != "suspicious"  # which always asks for review
        counts[truth][f"{each.call}_with_review" if each.call and is_flagged else each.call or "none"] += 1
    return {truth: dict(counts[truth]) for truth in sorted(counts)} if any(each.call for each in observations) else {}


def has_truth(entry: Entry) -> bool:
    has_finding = any(getattr(entry, name) is not None for name in ("cribriform", *MEASUREMENTS))
    return bool(entry.has_pixel_truth or entry.any_score or has_finding)


def _amount(observation: Observation, name: str) -> float | None:
    """A missed cancer is measured as none, and so counts as an error."""
    return 0 if observation.call in ("benign", "suspicious") else getattr(observation, name)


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
        probability = None if probabilities is None else float(probabilities.max())
        needs_review = None if reviews is None else bool(reviews.any())
        combined.append(
            replace(worst, entry=entry, cancer_probability=probability, needs_review=needs_review, pixels=None)
        )
    return combined


def summarise(observations: Sequence[Observation], classes: ClassSet, resamples: int) -> dict[str, Section]:
    """Every section that these observations have both truth and predictions for."""
    return {name: each.section(resamples) for name, each in agreements(observations, classes).items()}


def agreements(observations: Sequence[Observation], classes: ClassSet) -> dict[str, Agreement]:
    """As `summarise`, but before any resampling."""
    found = {}
    if chosen := [each for each in observations if each.pixels is not None]:
        found["pixels"] = measure_pixels(np.array([each.pixels for each in chosen]), _patients(chosen), classes)
    if chosen := [each for each in observations if each.entry.label and each.probabilities is not None]:
        truth = classes.index[[label_value(each.entry.label or BENIGN, classes) for each in chosen]]
        probabilities = np.array([each.probabilities for each in chosen])
        found["patches"] = measure_patches(truth, probabilities, _patients(chosen), classes)
    if chosen := [each for each in observations if None not in (each.true_cribriform, each.cribriform)]:
        truth, called = np.array([(each.true_cribriform, each.cribriform) for each in chosen], int).T
        found["cribriform"] = measure_classes(truth, called, _patients(chosen), ["absent", "present"])
    found |= _against_scores(observations)
    for level in GROUP_LEVELS:
        of_groups = _against_scores(group_observations(observations, level))
        found |= {f"{level}_{name}": each for name, each in of_groups.items()}
    for name in MEASUREMENTS:
        chosen = [each for each in observations if None not in (getattr(each.entry, name), _amount(each, name))]
        # Benign slides that are rightly called so would pass for perfect measurements.
        if chosen := [each for each in chosen if getattr(each.entry, name) or each.true_group or each.call == "cancer"]:
            pairs = np.array([(getattr(each.entry, name), _amount(each, name)) for each in chosen])
            found[name] = measure_amounts(pairs[:, 0], pairs[:, 1], _patients(chosen))
    return found


def _against_scores(observations: Sequence[Observation]) -> dict[str, Agreement]:
    chosen = [each for each in observations if each.entry.score and each.call]
    if not chosen:
        return {}
    truth = np.array([each.true_group for each in chosen])
    calls, reviews = np.array([each.call for each in chosen]), _given([each.needs_review for each in chosen])
    found = {
        "detection": measure_detection(
            truth > 0,
            calls == "cancer",
            _patients(chosen),
            probability=_given([each.cancer_probability for each in chosen]),
            suspicious=calls == "suspicious" if all(each.has_three_calls for each in chosen) else None,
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


def differences(predictor: Predictor, baseline: Predictor) -> list[Difference]:
    """For each section that both have, in the same classes. Each resample draws the same patients for both."""
    pairs = list(zip(predictor.observations, baseline.observations, strict=True))
    ours = agreements([_where_both_answer(own, other) for own, other in pairs], predictor.classes)
    theirs = agreements([_where_both_answer(other, own) for own, other in pairs], baseline.classes)
    return [
        Difference(
            predictor=predictor.name,
            baseline=baseline.name,
            section=name,
            count=len(own.patients),
            patients=len(set(own.patients)),
            metrics=_paired(own, theirs[name]),
        )
        for name, own in ours.items()
        if name in theirs and own.classes == theirs[name].classes and name not in MEASUREMENTS
    ]


def _where_both_answer(own: Observation, other: Observation) -> Observation:
    answers = ("call", "probabilities", "cribriform", "pixels")
    return replace(own, **{name: getattr(other, name) for name in answers if getattr(other, name) is None})


def _paired(own: Agreement, other: Agreement) -> dict[str, Estimate]:
    def figures(weights: Array) -> Figures:
        ours, theirs = own.figures(weights), other.figures(weights)
        return {name: ours[name] - theirs[name] for name in ours if name in theirs}

    scarce = {name for each in (own, other) for name, figure in each.section(0).metrics.items() if figure.too_few}
    found = bootstrap(figures, own.patients, RESAMPLES)
    return {name: change.model_copy(update={"too_few": name in scarce}) for name, change in found.items()}
