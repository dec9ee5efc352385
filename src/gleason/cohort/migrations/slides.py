"""Knowing a slide by what earlier releases stored of it: only a sample, or a content that took in more files."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from gleason.cohort.storage import read_result
from gleason.errors import GleasonError
from gleason.files import as_text, content_id, file_stamp, sampled_id
from gleason.geometry import MAP_MPP, Array
from gleason.pictures import from_jpeg, to_jpeg
from gleason.results.folder import RESULT
from gleason.results.slide_record import SlideRecord
from gleason.slides import open_slide, slide_path
from gleason.slides.finding import LEFT_BY_BROWSING

_COMPARED_CELLS = 8  # overviews are compared in squares of this side, which JPEG's noise averages out in
_MOST_DIFFERENCE = 20  # grey levels, in any one square: twice what compression alone does to real tissue


def files_as_recorded(files: tuple[Path, ...], records: Iterable[SlideRecord]) -> tuple[Path, ...]:
    """With the likes of `.DS_Store` in the slide's folder, if one of `records` is from when those counted in it."""
    path = slide_path(files)
    folder = path.with_suffix("") if path.suffix.lower() == ".mrxs" else path
    added = [file for file in folder.rglob("*") if LEFT_BY_BROWSING.fullmatch(file.name)] if len(files) > 1 else []
    if not added:
        return files
    with suppress(OSError):  # whatever reads the slide will say why
        sample, stamp = sampled_id(max(*files, *added, key=os.path.getsize)), file_stamp(*files)
        alike = [each for each in records if each.sample == sample and not (stamp and each.stamp == stamp)]
        if any(each.content == content_id(*files, *added, known={each.stamp: each.content}) for each in alike):
            return (*files, *added)
    return files


def shows_stored_tissue(files: tuple[Path, ...], record: SlideRecord, folder: Path) -> bool:
    """A sample alone cannot tell apart two uncompressed scans of one size, so compare the stored overviews too."""
    if _predate(files, record, folder):
        return True
    for inner in record.inner_folders:
        try:
            result = read_result(folder / inner, with_maps=True)
        except GleasonError:
            continue
        if not (result.maps and result.slide):
            continue
        stored, box = from_jpeg(result.maps.overview), result.maps.box
        factor = stored.shape[1] // box.width
        try:
            with open_slide(slide_path(files), result.slide.given_mpp) as slide:
                present = slide.read(box.scaled(factor), MAP_MPP / factor)
        except GleasonError:  # as for a feature file, the sample must do
            return bool(record.sample)
        if not look_alike(stored, from_jpeg(to_jpeg(present)), factor):
            return False
    return True


def _predate(files: tuple[Path, ...], record: SlideRecord, folder: Path) -> bool:
    """Whether they have lain at the recorded path, untouched, since before the result was stored."""
    result = folder / record.inner_folders[0] / RESULT
    if as_text(slide_path(files)) != record.path or not record.sample or not result.exists():
        return False
    touched = max(max(stat.st_mtime, stat.st_ctime) for stat in map(os.stat, files))
    return touched < result.stat().st_mtime


def look_alike(first: Array, second: Array, pixels_per_cell: int = 1) -> bool:
    """Whether two overviews differ by no more than compression makes them."""
    if first.shape != second.shape:
        return False
    side = _COMPARED_CELLS * pixels_per_cell
    difference = cv2.blur(first.astype(np.float32) - second, (side, side))
    return bool(np.abs(difference).max() <= _MOST_DIFFERENCE)
