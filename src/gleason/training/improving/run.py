"""One round: gather the labels, set patients aside, race the candidates, and test the winner."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from gleason.cohort import Cohort
from gleason.cohort.exchange.manifest import export_manifest
from gleason.datasets import Entry, mark_twins, read_manifests, write_manifest
from gleason.errors import BundleError, GleasonError, SlideError, UsageError, listing
from gleason.evaluation.observations import observe_all
from gleason.evaluation.summary import has_truth
from gleason.files import StrPath
from gleason.models import Bundle, load_bundle, load_model, record_patients, run_folder
from gleason.models.bundle import require_no_bundle
from gleason.results import Settings
from gleason.results.folder import LAST_MODEL
from gleason.running.runner import Runner
from gleason.training.bundles import copy_bundle, training_data
from gleason.training.held_out import OnStage
from gleason.training.improving.candidates import race
from gleason.training.improving.examined import examine_all
from gleason.training.improving.patients import set_aside
from gleason.training.improving.report import CHANGES, REPORT, Outcome

_REHEARSED = 4  # unreviewed slides of each Grade Group, by the model
_LISTED = ("patient", "case", "part", "site", "split", "part_score", "case_score")  # which a manifest adds to a review

_log = logging.getLogger(__name__)


def improve(
    out: StrPath,
    bundle: StrPath,
    manifests: Sequence[StrPath] = (),
    start_from: StrPath | None = None,
    on_progress: OnStage = lambda stage, done, total: None,
) -> Outcome:
    """Learn from the reviews in `out` and from `manifests`, and write `bundle` if it beats its start."""
    cohort, bundle, run = Cohort.open(out), Path(bundle), run_folder(bundle)
    require_no_bundle(bundle)
    for name in (REPORT, CHANGES):  # if this round is refused, an earlier one's must not pass for its own
        (run / name).unlink(missing_ok=True)
    start = _starting_model(cohort) if start_from is None else load_bundle(start_from)
    labelled = _labelled(cohort, manifests, run)
    entries = [*labelled, *_to_rehearse(cohort, labelled)]
    entries = mark_twins(entries, run / "fingerprints.json", partial(on_progress, "Looking for duplicates"))
    split = set_aside(entries, start, cohort.out, run)
    test = list(filter(has_truth, split.test))
    if test:
        write_manifest(run / "test.csv", test)
    slides = examine_all([*split.train, *split.validation], start, run, on_progress)
    outcome = Outcome(start, race(start, split, slides, run, on_progress))
    if outcome.race.winner:
        with TemporaryDirectory() as scratch:  # it is tested just as it will grade, and kept only if it passes
            learnt = list(filter(has_truth, [*split.train, *split.validation]))
            card = {"name": bundle.resolve().name, "training_data": training_data(learnt, "", start)}
            draft = outcome.race.winner.save(Path(scratch), **card)
            on_slide = partial(on_progress, "Testing")
            before, after = (
                observe_all(test, load_model(each.folder), Settings(), Runner(), run / "test", on_slide)
                for each in (start, draft)
            )
            outcome = replace(outcome, before=before, after=after)
            if outcome.is_kept:
                record_patients(bundle, (entry.patient for entry in learnt), start)
                copy_bundle(draft, bundle, draft.info)
    outcome.write(run, bundle.resolve().name)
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


def _labelled(cohort: Cohort, manifests: Sequence[StrPath], run: Path) -> list[Entry]:
    """A review stands over a manifest's score for the same slide, unless it only accepted the model's answer."""
    entries = {each.image.resolve(): each for each in read_manifests(manifests)}
    if any(row.confirmed for row in cohort.rows):
        exported = export_manifest(cohort, run / "reviews.csv")
        for sentence in exported.left_out:
            _log.warning("Left out: %s", sentence)
        for review in exported.entries:
            listed = entries.setdefault(review.image.resolve(), review)
            if review.label_origin != "accepted" or not listed.score:
                known = {name: getattr(listed, name) for name in _LISTED if getattr(listed, name)}
                entries[review.image.resolve()] = replace(review, **known)
    if missing := [path for path in entries if not path.exists()]:
        _log.warning("%s", listing(f"{len(missing)} slides are gone, and are left out:", list(map(str, missing))))
    labelled = [each for path, each in entries.items() if path not in missing and has_truth(each)]
    if not any(each.patient for each in labelled):
        raise GleasonError(
            f"{cohort.out} has no confirmed review, and no manifest a score, of a slide whose patient is known; "
            "grade from a manifest that has a patient column, and confirm some slides in `gleason view`"
        )
    return labelled


def _to_rehearse(cohort: Cohort, labelled: Sequence[Entry]) -> list[Entry]:
    """Slides without a label, on which the model sees each Grade Group, and whose patient is known."""
    taken = {entry.image.resolve() for entry in labelled}
    by_group: dict[int, list[Entry]] = defaultdict(list)
    for row in cohort.rows:
        result = row.result
        if result.slide and result.patient and result.grade_group is not None and not (result.core or row.confirmed):
            with suppress(SlideError):
                entry = Entry(cohort.slide_path(row.folder), patient=result.patient, mpp=result.slide.given_mpp)
                by_group[result.grade_group] += [] if entry.image.resolve() in taken else [entry]
    return [entry for entries in by_group.values() for entry in entries[:_REHEARSED]]
