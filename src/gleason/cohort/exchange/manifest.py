"""Confirmed reviews as a manifest, for `evaluate` and `train`.

Masks and cut-outs are named by their content. So a new export never changes a file that an earlier manifest, or a
user's copy of one, lists, and writing the manifest itself is the one step at which the export happens.
"""

import io
from dataclasses import replace
from pathlib import Path

from PIL import Image

from gleason.cohort.exchange.files import Exported, slide_or_last_path
from gleason.cohort.store import Cohort
from gleason.datasets import Entry, write_manifest
from gleason.errors import GleasonError, UsageError
from gleason.files import Written, checksum, write_atomically
from gleason.geometry import MAP_MPP, Array, Raster
from gleason.grading.corrections import reviewed_mask
from gleason.grading.drawing import drawn_values
from gleason.labels import CANCER, GROUP_VALUES, PATTERN_4_OR_5, UNLABELLED
from gleason.results import Result, Review, Row
from gleason.scoring import Score, parse_score

_FINEST_CUT_OUT_MPP = 0.25
_VALUES_BEYOND_THE_SCHEME = (*GROUP_VALUES, PATTERN_4_OR_5)


class _Pictures:
    """The files beside a manifest. Their folder is hidden, so that `grade` does not take them for slides."""

    def __init__(self, manifest: Path) -> None:
        self._folder = manifest.with_name(f".{manifest.stem}-files")
        self._added: list[Path] = []

    def add(self, row: Row, pixels: Array, suffix: str) -> Path:
        stream = io.BytesIO()
        Image.fromarray(pixels).save(stream, Image.registered_extensions()[suffix], quality=95)
        content = stream.getvalue()
        path = self._folder / f"{row.folder.replace('/', '-')}-{checksum(content)[:12]}{suffix}"
        if not path.exists():
            write_atomically(path, content)
            self._added.append(path)
        elif path.read_bytes() != content:
            raise UsageError(f"{path} holds your own work, and would be replaced; move it, or choose another output")
        return path

    def take_back(self) -> None:
        for path in self._added:
            path.unlink()


def export_manifest(cohort: Cohort, manifest: Path) -> Exported:
    if manifest.suffix.lower() != ".csv":
        raise UsageError(f"a manifest is written as CSV, so {manifest} must end in .csv; or choose another --format")
    exported, pictures = Exported(), _Pictures(manifest)
    names = {each.reviewer.strip().casefold(): each.reviewer for row in cohort.rows for each in row.reviews.readings}
    readers = sorted(names.values()) if any(row.reviews.others for row in cohort.rows) else []
    try:
        for row in cohort.rows:
            if row.confirmed:
                with exported.leaving_out(row.title):
                    exported.entries.append(_entry(cohort, row, pictures, readers))
                if row.final.suspicious:
                    exported.left_out.append(f"{row.title}: its score, since it was confirmed as suspicious.")
                for other in row.reviews.others:
                    if other.mpp and other.mpp != row.confirmed.mpp:
                        exported.left_out.append(f"{row.title}: the mask of {other.reviewer}, made at another scale.")
            if row.draft:
                exported.left_out.append(f"{row.title}: its draft, which is not confirmed.")
        if not any(entry.score or entry.has_mask for entry in exported.entries):
            exported.entries.clear()
        if exported.entries:
            write_manifest(manifest, exported.entries)
    except BaseException:
        pictures.take_back()
        raise
    if exported.entries:
        exported.written.append(manifest)
        return exported
    cause = f"{cohort.out} has no confirmed review that can be exported"
    if manifest.exists() and not Written(manifest.parent).is_edited(manifest.name):  # it lists withdrawn reviews
        manifest.unlink()
        cause += f", so the earlier {manifest} was removed"
    raise exported.nothing(cause)


def _entry(cohort: Cohort, row: Row, pictures: _Pictures, readers: list[str]) -> Entry:
    """The score is that of the reading that stands. With `readers`, each has a score and a mask, in that order."""
    file = cohort.review_file(row.folder)
    review = file.reviews.confirmed
    assert review
    result = file.basis_of(review)
    readings = list(map(file.reviews.reading_of, readers)) or [review]
    if review.measured.suspicious:  # no truth, but an evaluation must know of it: it may be a false alarm
        readings = []
    masks = [_mask(file.basis_of(each), each, result) if each else None for each in readings]
    if readings and not (review.measured.call and (review.measured.score or any(mask is not None for mask in masks))):
        raise GleasonError("its review gives no score")
    entry = Entry(
        slide_or_last_path(cohort, row.folder),
        score=_score(review),
        rater_scores=tuple(map(_score, readings)) if readers else (),
        raters=tuple(readers),
        specimen="tma-core" if row.result.core else row.specimen,
        label_origin=file.reviews.origin(review, result),
        cribriform=review.assessed.cribriform.in_tables,
        intraductal=review.assessed.intraductal.in_tables,
        intraductal_in_grade=review.assessed.intraductal_in_grade.in_tables,
        pattern_4_percent=review.measured.percent.get("4") if review.measured.call == "cancer" else None,
        tumour_length_mm=review.measured.tumour_length_mm if readings else None,
        patient=row.result.patient,
        case=row.result.case,
        part=row.result.part,
        block=row.result.block,
        mpp=result.slide.given_mpp if result.slide else cohort.record(row.folder).mpp,
    )
    if row.result.core:  # a manifest's row is a whole image
        pixels, mpp = _cut_out(cohort, row, result)
        entry = replace(entry, image=pictures.add(row, pixels, ".jpg"), mpp=mpp)
    paths = tuple(None if mask is None else pictures.add(row, mask, ".png") for mask in masks)
    return replace(entry, masks=paths) if any(paths) else entry


def _score(review: Review | None) -> Score | None:
    score = review.measured.score if review and not review.measured.suspicious else None
    return parse_score(score) if score else None


def _mask(result: Result, review: Review, standing: Result) -> Array | None:
    """What a review of `result` vouches for, over the image that is exported for `standing`. None if nothing."""
    if not (result.maps and result.slide and standing.maps and review.is_at_scale_of(standing)):
        return None
    entered = review.model_copy(update={"rest_is_benign": review.rest_is_benign and review.is_for(result)})
    if review.measured.call == "benign" and (drawn_values(review.outlines, result.maps) == UNLABELLED).any():
        # Without a mask, the row's score would call the excluded tissue benign too.
        entered = entered.model_copy(update={"score": review.measured.score})
    mask = reviewed_mask(result, entered)
    if (mask == UNLABELLED).all():
        return None
    for value in _VALUES_BEYOND_THE_SCHEME:
        mask[mask == value] = CANCER
    image = standing.maps.box if result.core else result.slide.box
    return Raster(mask, result.maps.box, MAP_MPP).crop(image, UNLABELLED).values


def _cut_out(cohort: Cohort, row: Row, result: Result) -> tuple[Array, float]:
    """The pixels of a microarray's core, and their size in µm."""
    slide = result.slide
    if not (slide and row.result.core_circle):
        raise GleasonError("its result is damaged; grade the array again")
    x, y, radius = row.result.core_circle
    box = result.maps.box if result.maps else slide.to_box((x - radius, y - radius, x + radius, y + radius))
    factor = max(1, int(MAP_MPP / max(_FINEST_CUT_OUT_MPP, *slide.mpp)))
    with cohort.open_slide(row.folder, result) as source:
        return source.read(box.scaled(factor), MAP_MPP / factor), MAP_MPP / factor
