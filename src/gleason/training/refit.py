"""Fitting a bundle's thresholds and probabilities to a lab's own scores, without training."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from gleason.datasets import Entry, read_manifests
from gleason.datasets.recognition import image_ids
from gleason.errors import RefusedModelError, UsageError
from gleason.files import StrPath
from gleason.grading.calibration import HeldOutSlide, calibrated
from gleason.models import Bundle, load_bundle, load_model, record_patients, run_folder
from gleason.models.bundle import RECIPE, require_no_bundle
from gleason.results import ModelInfo
from gleason.threads import OnStage
from gleason.training.bundles import copy_bundle, training_data
from gleason.training.from_scores.sources import find_features
from gleason.training.held_out import gather_all, require_better_than_chance
from gleason.training.improving.patients import Identities, PatientSides
from gleason.training.recipe import own_recipe

_log = logging.getLogger(__name__)


def refit(
    manifests: Sequence[StrPath],
    out: StrPath,
    model: StrPath | None = None,
    features: StrPath | None = None,
    on_progress: OnStage = lambda stage, done, total: None,
) -> Bundle:
    """Write the bundle `out`: the network of `model`, with thresholds that suit the manifests' slides."""
    start, out = load_bundle(model), Path(out)
    require_no_bundle(out)
    listed = read_manifests(manifests, must_exist=features is None)
    entries = _once_each([entry for entry in listed if entry.any_score])
    sides, ids = PatientSides.read(run_folder(start.folder)), Identities(listed)
    tested = ids.among(sides.test).union(entry for entry in listed if entry.split == "test")
    if aside := {entry.patient_or_image for entry in tested}:
        _log.warning("%d patients are left out, since they are set aside for testing.", len(aside))
        # Another row may list one of their slides without its patient.
        theirs = ids.among(ids.of([entry for entry in listed if entry.patient_or_image in aside]))
        entries = [entry for entry in entries if entry not in theirs]
    if known := {entry.patient for entry in entries if start.knows(entry.patient)}:
        _log.warning("The model has learnt from %d of these patients, so it will seem surer than it is.", len(known))
    graded = entries
    if features is not None:
        graded = list(find_features(entries, Path(features), partial(on_progress, "Finding features")).values())
    other_organs = own_recipe(start).other_organ_sites if RECIPE in start.card.checksums else ()
    evidence = gather_all(graded, load_model(start.folder), partial(on_progress, "Examining"), other_organs)
    fitted, count = calibrated(start.info, evidence)
    if not count:
        raise UsageError("refitting needs both benign slides and slides with cancer, each with its score")
    fitted = fitted.model_copy(update={"is_unproven": not require_better_than_chance(fitted, evidence)})
    _require_no_worse(start.info, fitted, [each for each in evidence if each.score])

    # The figures of its tests were for the old thresholds.
    metrics = {name: value for name, value in start.card.metrics.items() if name.startswith("int8")}
    sides.write(run_folder(out))
    record_patients(out, (entry.patient for entry in entries), start)
    data, metrics = training_data(entries, "", start), metrics | {"threshold_slides": count}
    return copy_bundle(start, out, fitted, name=out.resolve().name, training_data=data, metrics=metrics)


def _once_each(entries: Sequence[Entry]) -> list[Entry]:
    """A slide that is listed again, or as a copy, would pass for a further patient. A row that names one is kept."""
    ids, kept = image_ids(entries), dict[object, Entry]()
    for entry in sorted(entries, key=lambda entry: bool(entry.patient)):
        is_in_group = entry.part_score or entry.case_score  # whose score would go to another of its slides
        kept[entry if is_in_group else (ids.get(entry, entry.image), entry.score)] = entry
    return list(kept.values())


def _require_no_worse(old: ModelInfo, new: ModelInfo, slides: Sequence[HeldOutSlide]) -> None:
    """By McNemar's test, on the slides that only one of the two calls rightly."""
    before, after = (
        np.array([(each.cancer_probability(model) >= 0.5) != (each.grade_group > 0) for each in slides])
        for model in (old, new)
    )
    if after.sum() - before.sum() > 2 * np.sqrt(np.sum(before != after)):
        raise RefusedModelError(
            f"it calls {after.sum()} of these slides wrongly, and the model that it started from {before.sum()}. "
            "Small images are taken for fragments of biopsies: check the manifest's specimen column."
        )
