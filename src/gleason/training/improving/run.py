"""One round: gather the labels, set patients aside, compare the candidates, and test the best."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from gleason.cohort import Cohort
from gleason.cohort.exchange.manifest import export_manifest
from gleason.datasets import Entry, mark_twins, read_manifests, write_manifest
from gleason.datasets.entry import GROUP_LEVELS
from gleason.datasets.ids import ManifestRow, with_settled_ids
from gleason.datasets.manifest import SPLITS
from gleason.datasets.recognition import image_ids
from gleason.datasets.tables.rows import column_name, is_placeholder
from gleason.errors import BundleError, GleasonError, SlideError, UsageError, listing
from gleason.evaluation.observations import observe_all
from gleason.evaluation.summary import has_truth
from gleason.files import StrPath, Written
from gleason.models import Bundle, load_bundle, load_model, record_patients, run_folder
from gleason.models.bundle import require_no_bundle
from gleason.results import Row, Settings
from gleason.results.folder import LAST_MODEL
from gleason.running.runner import Runner
from gleason.scoring import BENIGN_SCORE
from gleason.slides import files_by_slide, slide_path
from gleason.threads import OnStage
from gleason.training.bundles import copy_bundle, training_data
from gleason.training.held_out import own_score
from gleason.training.improving.candidates import select_model
from gleason.training.improving.examined import examine_all
from gleason.training.improving.patients import set_aside
from gleason.training.improving.report import CHANGES, REPORT, Round

_REHEARSED = 4  # unreviewed slides of each Grade Group, by the model
_LISTED = ("patient", "case", "part", "site", "split", "part_score", "case_score")  # which a manifest adds to a review
_GRADED = ("patient", "mpp", "specimen")  # which the folder adds to a manifest

_log = logging.getLogger(__name__)


def improve(
    out: StrPath,
    bundle: StrPath,
    manifests: Sequence[StrPath] = (),
    start_from: StrPath | None = None,
    on_progress: OnStage = lambda stage, done, total: None,
) -> Round:
    """Learn from the reviews in `out` and from `manifests`, and write `bundle` if it beats its start."""
    cohort, bundle, run = Cohort.open(out), Path(bundle), run_folder(bundle)
    require_no_bundle(bundle)
    for name in (REPORT, CHANGES):  # if this round is refused, an earlier one's must not pass for its own
        Written(run).remove(name)
    start = _starting_model(cohort) if start_from is None else load_bundle(start_from)
    entries = _entries(cohort, manifests, run)
    entries = mark_twins(entries, run / "fingerprints.json", partial(on_progress, "Looking for duplicates"))
    split = set_aside(entries, start, cohort.out, run)
    if lost := {each.patient for each in set(entries).difference(split.train, split.validation, split.test)}:
        _log.warning("%d test patients are left out, since %s has learnt from them.", len(lost), start.card.name)
    if not (split.train or split.validation):
        raise UsageError("every patient is set aside for testing, so there is none to learn from; review some more")
    test = list(filter(has_truth, split.test))
    if test:
        write_manifest(run / "test.csv", test)
    slides = examine_all([*split.train, *split.validation], start, run, on_progress)
    outcome = Round(start, select_model(start, split, slides, run, on_progress))
    learnt, name = list(filter(has_truth, [*split.train, *split.validation])), bundle.resolve().name
    with TemporaryDirectory() as scratch:  # it is tested just as it will grade, and kept only if it passes
        if chosen := outcome.selection.chosen:
            draft = chosen.save(Path(scratch), name=name, training_data=training_data(learnt, "", start))
            on_slide = partial(on_progress, "Testing")
            before, after = (
                observe_all(test, load_model(each.folder), Settings(), Runner(), run / "test", on_slide)
                for each in (start, draft)
            )
            outcome = replace(outcome, before=before, after=after)
        outcome.write(run, name)  # first, since a round cannot be resumed once it has its bundle
        if outcome.is_kept:
            record_patients(bundle, (entry.patient for entry in learnt), start)
            copy_bundle(draft, bundle, draft.info)
    return outcome


def _starting_model(cohort: Cohort) -> Bundle:
    """That of the folder's last run. To beat any other would prove nothing to its user."""
    noted = cohort.out / LAST_MODEL
    with suppress(BundleError):
        start = load_bundle(os.fsdecode(noted.read_bytes()) if noted.exists() else None)
        if any(row.result.model.checksum == start.checksum for row in cohort.rows):
            return start
    raise UsageError(
        f"the model that graded {cohort.out} was not found; name the one to start from with --from "
        "(the built-in one is `default`)"
    )


def _entries(cohort: Cohort, manifests: Sequence[StrPath], run: Path) -> list[Entry]:
    """The slides that have a label, and a few of known patients for each Grade Group that the model sees."""
    listed_rows, graded_rows = read_manifests(manifests), list(_graded(cohort))
    entries = _by_slide(listed_rows, [graded for _, graded in graded_rows])
    unreviewed: dict[int, list[Entry]] = defaultdict(list)
    for row, graded in graded_rows:
        listed = entries.get(graded.image, graded)
        # Under no name or another, a slide of a test patient could be trained on.
        if listed.patient and graded.patient not in ("", listed.patient):
            raise UsageError(f"{graded.image} was graded for {graded.patient}, but is listed for {listed.patient}")
        if graded.image in entries:
            entries[graded.image] = replace(listed, **_stated(graded, _GRADED) | _stated(listed, _GRADED))
        if graded.patient and row.result.grade_group is not None and not (row.confirmed or has_truth(listed)):
            unreviewed[row.result.grade_group].append(graded)
    sides = _stated_sides(cohort, [*listed_rows, *entries.values()])
    slides = [*_labelled(cohort, entries, run), *(each for own in unreviewed.values() for each in own[:_REHEARSED])]
    settled = with_settled_ids([ManifestRow(each, each.image.name) for each in slides], uses_cases=False)
    return [replace(each, split=sides.get(each.patient, each.split)) for each in settled]


def _by_slide(listed: Sequence[Entry], graded: Sequence[Entry]) -> dict[Path, Entry]:
    """The rows by their slides' real paths. A copy stands for a graded slide that no row names itself."""
    files_of = files_by_slide(each.image for each in listed)
    by_slide = {slide_path(files_of[each.image]): each for each in listed}
    unlisted, graded_paths = [each for each in graded if each.image not in by_slide], {each.image for each in graded}
    ungraded = {each: path for path, each in by_slide.items() if path not in graded_paths}
    copies = {image_id: ungraded[each] for each, image_id in image_ids(list(ungraded)).items()}
    for each, image_id in image_ids(unlisted if copies else []).items():
        if image_id in copies:
            by_slide[each.image] = by_slide.pop(copies.pop(image_id))
    return by_slide


def _stated_sides(cohort: Cohort, listed: Iterable[Entry]) -> dict[str, str]:
    """By patient, what a `split` column says of any of their slides: here, or when they were graded."""
    stated = [(each.patient, each.split) for each in listed]
    file_rows = [row.for_file(copy) for row in cohort.rows for copy in (None, *row.copies)]
    for row in file_rows:
        for heading, side in row.carried.items():
            if column_name(heading) != "split" or is_placeholder(side):
                continue
            if side.lower() not in SPLITS:  # it may well mean test
                raise UsageError(
                    f"{row.title} was graded with the split {side!r}, which is not one of {', '.join(SPLITS)}; "
                    "correct or empty that column, and grade its manifest again"
                )
            stated.append((row.result.patient, side.lower()))
    test_last = sorted(stated, key=lambda pair: pair[1] == "test")
    return {patient: side for patient, side in test_last if patient and side}


def _graded(cohort: Cohort) -> Iterator[tuple[Row, Entry]]:
    for row in cohort.rows:
        if row.result.slide and not row.result.core:
            with suppress(SlideError):
                image, mpp = cohort.slide_path(row.folder).resolve(), row.result.slide.given_mpp
                yield row, Entry(image, patient=row.result.patient, mpp=mpp, specimen=row.specimen)


def _labelled(cohort: Cohort, entries: dict[Path, Entry], run: Path) -> list[Entry]:
    """A review stands over a manifest's score for the same slide, unless it only accepted the model's answer."""
    if disputed := [row.title for row in cohort.rows if row.reviews.is_disputed]:
        _log.warning("%s", listing("Their readers disagree, so until that is settled the latest counts:", disputed))
    if any(row.confirmed for row in cohort.rows):
        exported = export_manifest(cohort, run / "reviews.csv")
        for sentence in exported.left_out:
            _log.warning("Left out: %s", sentence)
        for review in exported.entries:
            listed = entries.setdefault(review.image.resolve(), review)
            if review.label_origin != "accepted" or not own_score(listed):
                entries[review.image.resolve()] = replace(review, **_stated(listed, _LISTED))
    if missing := [path for path in entries if not path.exists()]:
        _log.warning("%s", listing(f"{len(missing)} slides are gone, and are left out:", list(map(str, missing))))
    labelled = [each for path, each in entries.items() if path not in missing and has_truth(each)]
    if not any(each.patient for each in labelled):
        raise GleasonError(
            f"{cohort.out} has no confirmed review, and no manifest a score, of a slide whose patient is known; "
            "grade from a manifest that has a patient column, and confirm some slides in `gleason view`"
        )
    return _without_refuted_scores(labelled)


def _without_refuted_scores(entries: list[Entry]) -> list[Entry]:
    """A part or a case is not benign, whatever its report says, once a review has found cancer in it."""
    for level in GROUP_LEVELS:
        benign = {each.group_key(level) for each in entries if each.group_score(level) == BENIGN_SCORE}
        refuted = benign & {each.group_key(level) for each in entries if each.score and each.score.grade_group}
        unscored: dict[str, Any] = {f"{level}_score": None}
        entries = [replace(each, **unscored) if each.group_key(level) in refuted else each for each in entries]
    return entries


def _stated(entry: Entry, names: Sequence[str]) -> dict[str, Any]:
    return {name: getattr(entry, name) for name in names if getattr(entry, name)}
