"""Taking a manifest's outlines, masks and scores as reviews. Either every row is taken, or none is."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from gleason.cohort.exchange.qupath import exported_checksums, map_checksum
from gleason.cohort.identity import SlideFiles
from gleason.cohort.listing import Listing
from gleason.cohort.migrations.slides import files_as_recorded
from gleason.cohort.review_file import ReviewFile
from gleason.cohort.store import Cohort
from gleason.datasets import Entry
from gleason.datasets.entry import ANSWER_COLUMNS
from gleason.datasets.manifest import read_rows
from gleason.datasets.outlines.annotations import ANNOTATION_SUFFIXES
from gleason.datasets.outlines.masks import read_correction
from gleason.errors import GleasonError, SlideError, UsageError, explain, listing
from gleason.files import StrPath
from gleason.geometry import MAP_MPP, Array, Raster, cells_to_mm2, regions, regions_with
from gleason.grading.corrections import is_cancer
from gleason.grading.imported_maps import mask_as_values, with_map
from gleason.grading.subtypes import subtype_contradictions
from gleason.labels import GLASS
from gleason.results import Corrections, Result, Row
from gleason.results.corrections import default_reviewer
from gleason.scoring import BENIGN_SCORE
from gleason.slides import open_slide, slide_files
from gleason.thresholds import SMALLEST_FOCUS_MM2

_OF_THE_MAP = {"outlines", "core_outlines", "parted_cores", "score", "rest_is_benign", "intraductal_in_grade"}


@dataclass(frozen=True)
class ImportedReviews:
    rows: list[Row]
    """Those that were reviewed, as they are now."""
    passed_over: list[Path]
    """The images whose rows have neither a mask nor a score."""
    kept: list[Row]
    """Those whose rows change nothing and give no score, and whose reviews therefore stay as they are."""


def import_reviews(
    manifest: StrPath, out: StrPath, *, confirm: bool = False, reviewer: str = "", all_rows: bool = False
) -> ImportedReviews:
    """The results in `out` that got a review from `manifest`: a draft, unless `confirm` is set.

    Only what was changed or scored gets one, unless `all_rows` is set.
    Raises UsageError, and saves nothing, if any row cannot be taken.
    """
    entries, cohort = [row.entry for row in read_rows(Path(manifest))], Cohort.open(out)
    reviewed = [entry for entry in entries if entry.has_mask or _typed(entry)]
    if not reviewed:
        raise UsageError(f"no row of {manifest} has a mask or a score")
    slides = _Slides(cohort)
    mask_folders = {path.parent for entry in reviewed for path in entry.masks if path}
    exported = {each for folder in mask_folders for each in exported_checksums(folder)}
    signature = {"confirmed": confirm, "reviewer": reviewer or default_reviewer()}
    reviews: dict[str, Corrections | None] = {}
    faults = []
    for entry in reviewed:
        try:
            rows = slides.rows_of(entry)
            for folder, corrections in _corrections(cohort, entry, rows, exported, reviewer, all_rows).items():
                if folder in reviews:
                    raise SlideError("an earlier row is of the same image")
                reviews[folder] = signed = corrections and Corrections(**dict(corrections) | signature)
                if signed:
                    cohort.review_file(folder).require_consistent(signed)
        except GleasonError as error:
            faults.append(f"{entry.image}: {error}")
        except ValidationError as error:
            faults.append(f"{entry.image}: {explain(error)}")
    if faults:
        raise UsageError(listing(f"no review was saved, as these rows of {manifest} cannot be taken:", faults))
    taken = {folder: corrections for folder, corrections in reviews.items() if corrections}
    cohort.save_reviews(taken)
    passed_over = [entry.image for entry in entries if not (entry.has_mask or _typed(entry))]
    kept = [row for row in cohort.rows if row.folder in reviews and row.folder not in taken]
    return ImportedReviews([row for row in cohort.rows if row.folder in taken], passed_over, kept)


class _Slides:
    """Finds an image among a cohort's slides by its content, whatever it is called now."""

    def __init__(self, cohort: Cohort) -> None:
        self._out, self._records = cohort.out, [each.record for each in cohort.listings.values()]
        self._by_sample: dict[str, list[Listing]] = defaultdict(list)
        self._by_path: dict[Path, list[Listing]] = defaultdict(list)
        for each in cohort.listings.values():
            if each.rows:
                self._by_sample[each.record.sample].append(each)
                self._by_path[Path(each.record.path)].append(each)

    def rows_of(self, entry: Entry) -> list[Row]:
        found = self._by_path[entry.image.resolve()]
        if entry.image.exists():
            files = SlideFiles(files_as_recorded(slide_files(entry.image), self._records))
            alike = [each for sample in files.samples - {""} for each in self._by_sample[sample]]
            alike += [each for each in found if not each.record.sample]
            found = [each for each in alike if files.are(each.record, self._out / each.name)]
        elif entry.has_mask or not found:  # the score of a slide that was archived needs no pixels
            raise SlideError("there is no such file")
        if len(found) > 1 and entry.patient:
            found = [each for each in found if each.record.patient == entry.patient]
        if not found:
            raise SlideError(f"no result in {self._out} is of this image; grade it there first")
        if len(found) > 1:
            raise SlideError("several results are of this image; name the one in the patient column")
        if entry.patient and found[0].record.patient not in ("", entry.patient):
            raise SlideError(f"it was graded as patient {found[0].record.patient}, not {entry.patient}")
        return found[0].rows


def _corrections(
    cohort: Cohort, entry: Entry, rows: list[Row], exported: set[str], reviewer: str, all_rows: bool
) -> dict[str, Corrections | None]:
    """By folder: each result's latest review, with the row's map and score in place of its own. None if it stays."""
    typed = _typed(entry)
    if typed and rows[0].result.core:
        raise SlideError("one score or answer cannot be that of a whole microarray; give outlines, or use the viewer")
    if not entry.has_mask:
        file = cohort.review_file(rows[0].folder)
        start = _starting_point(file, reviewer, has_mask=False)
        return {rows[0].folder: _with_typed(start, typed, file.basis_of(start))}
    found: dict[str, Corrections | None] = {}
    for row, start, result, values in _with_maps(cohort, entry, rows, reviewer):
        redrawn = with_map(result, start, values)
        checksums = (
            map_checksum(row.slide_folder, row.result.core, values, is_reviewed=is_reviewed)
            for is_reviewed in {False, bool(row.review_state)}
        )
        if exported.intersection(checksums):  # outlines that nobody changed must not undo later work
            is_news, redrawn = all_rows and redrawn is start, start
        else:
            is_news = all_rows or redrawn is not start or row.draft is not None
        found[row.folder] = _with_typed(redrawn, typed, result) if is_news or typed else None
    return found


def _typed(entry: Entry) -> dict[str, str]:
    """The score and the assessments that a row gives, by their names in `Corrections`."""
    answers = {name: getattr(entry, name) for name in ANSWER_COLUMNS if getattr(entry, name) is not None}
    typed = {name: "present" if answer else "absent" for name, answer in answers.items()}
    return typed | {"score": str(entry.score)} if entry.score else typed


def _with_typed(corrections: Corrections, typed: dict[str, str], result: Result) -> Corrections:
    corrections = Corrections(**dict(corrections) | typed)
    if found := subtype_contradictions(result, corrections):
        raise SlideError(" ".join(found))
    return corrections


def _starting_point(file: ReviewFile, reviewer: str, *, has_mask: bool) -> Corrections:
    """The entries that a row changes. A named reviewer never signs what another reader has typed, unseen."""
    review = file.reviews.start_for(reviewer or default_reviewer())
    if review and reviewer and review.reviewer and not review.is_by(reviewer):
        review = file.reviews.reading_of(reviewer)
    standing = file.reviews.confirmed
    if review:
        entries = file.entries_of(review)
    elif standing and has_mask:  # which may be a correction of its exported outlines
        review, entries = standing, Corrections(**file.entries_of(standing).model_dump(include=_OF_THE_MAP))
    else:
        return Corrections(reviewer=reviewer)
    return entries.model_copy(
        update={"reviewer": reviewer, "basis": review.basis if review.measured.tissue_mm2 else None}
    )


def _with_maps(
    cohort: Cohort, entry: Entry, rows: list[Row], reviewer: str
) -> Iterator[tuple[Row, Corrections, Result, Array]]:
    """For each result: the entries to change, their basis, and its part of the mask, as in `outlines_as_values`."""
    whole, tissue = None, []
    is_outlines = all(path.suffix.lower() in ANNOTATION_SUFFIXES for path in entry.masks if path)
    for row in rows:
        file = cohort.review_file(row.folder)
        start = _starting_point(file, reviewer, has_mask=True)
        result = file.basis_of(start)
        if result.maps is None:
            continue
        whole = whole or _read_masks(entry, result)
        values = whole.crop(result.maps.box, GLASS).values * result.maps.examination.all_tissue
        tissue.append(Raster(result.maps.examination.all_tissue, result.maps.box, MAP_MPP))
        if not is_outlines:
            values = mask_as_values(result, values, is_scored=entry.score is not None)
        yield row, start, result, values
    if whole is None:
        raise SlideError("its result has no map to correct; give it a score alone")
    _require_cancer_kept(whole, tissue)
    if entry.score == BENIGN_SCORE and is_cancer(whole.values).any():
        raise SlideError("its score is benign, but its mask shows cancer")


def _require_cancer_kept(mask: Raster, tissues: list[Raster]) -> None:
    """Raise SlideError if all its cancer, or any focus, touches none of the graded `tissues`."""
    cancer, graded = is_cancer(mask.values), np.zeros(mask.values.shape, bool)
    for tissue in tissues:
        shared = tissue.box & mask.box
        graded[shared.within(mask.box)] |= tissue.crop(shared).values
    kept = regions_with(cancer, graded, 1)
    for box, cells in regions(cancer & ~kept):
        if not kept.any() or cells_to_mm2(np.count_nonzero(cells)) >= SMALLEST_FOCUS_MM2:
            raise SlideError(
                f"the cancer at ({box.x * MAP_MPP:.0f}, {box.y * MAP_MPP:.0f}) µm lies off the tissue that was graded; "
                "was it drawn on another image, or on a marker?"
            )


def _read_masks(entry: Entry, result: Result) -> Raster:
    """The row's mask over the whole slide, or its raters' majority."""
    assert result.slide
    if missing := [path for path in entry.masks if path and not path.exists()]:
        raise SlideError(f"there is no file {missing[0]}")
    with open_slide(entry.image, result.slide.given_mpp) as slide:
        return read_correction(entry, slide)
