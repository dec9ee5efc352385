"""A DICOM series as one slide.

OpenSlide is not used for it, since it takes a level's factor from its padded size and refuses YBR_FULL.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from gleason.errors import SlideError
from gleason.geometry import Array
from gleason.slides.finding import slide_files
from gleason.slides.readers.dicom_frames import DicomFile
from gleason.slides.readers.jpeg import with_reductions
from gleason.slides.readers.pyramid import SAME_SCALE, PossibleLevel, build_pyramid
from gleason.slides.rgb import is_rgb_decoded_as_ycbcr
from gleason.slides.source import DamagedTileError, Level, Source, several_images

_SAME_PLACE_MM = 0.01

Frames = dict[tuple[int, int, int], tuple[DicomFile, int]]
"""For a focal plane, row and column, the file that holds that tile and the number of its frame."""


class DicomSource(Source):
    format = "DICOM"

    def __init__(self, path: Path) -> None:
        paths = slide_files(path)
        files = {file.header.get("SOPInstanceUID"): file for file in map(DicomFile, paths)}  # a copy counts once
        self._images = _group_by_level([file for file in files.values() if file.is_scan])
        if not self._images:
            raise SlideError("the DICOM series holds no whole-slide image; are some of its files missing?")
        full = self._images[0]
        if (count := _count_scans(self._images)) > 1:
            raise several_images(count)
        self.scale, self.scale_source = full.files[0].scale, "the DICOM pixel spacing"
        self.profile = full.files[0].profile
        self.focal_planes = full.focal_planes
        others = [image.candidate for image in self._images[1:] if image.focal_planes == full.focal_planes]
        self.levels = []
        for level in build_pyramid(full.candidate, others):
            is_jpeg = all(file.is_jpeg for file in self._images[level.index].files)
            self.levels += with_reductions(level) if is_jpeg else [level]
        self._jpeg_is_rgb = False
        if full.files[0].is_jpeg:
            self._jpeg_is_rgb = is_rgb_decoded_as_ycbcr(self)

    @cached_property
    def stored_tiles(self) -> Array:
        columns, rows = self.levels[0].grid
        stored = np.zeros((rows, columns), bool)
        for plane, row, column in self._images[0].frames:
            if plane == self.focal_plane:
                stored[row, column] = True
        return stored

    def read_tile(self, level: Level, column: int, row: int) -> Array | None:
        found = self._images[level.index].frames.get((self.focal_plane, row, column))
        if found is None:
            return None
        file, number = found
        try:
            return file.read_frame(number, level, jpeg_is_rgb=self._jpeg_is_rgb)
        except (ValueError, RuntimeError, IndexError) as error:  # what the codecs raise
            raise DamagedTileError(str(error)) from error


class _Image:
    """The files of one level: several if it is too large for one (a concatenation), or if each is a focal plane."""

    def __init__(self, index: int, files: Sequence[DicomFile]) -> None:
        self.files = sorted(files, key=lambda file: file.origin_mm[2])
        first = self.files[0]
        level = Level(index, *first.size, first.header.Columns, first.header.Rows)
        self.candidate = PossibleLevel(level, first.scale.x if first.scale else None)
        self._stacks: dict[str, list[DicomFile]] = {}
        for file in self.files:
            file.require_readable()
            self._stacks.setdefault(file.header.get("ConcatenationUID") or file.header.SOPInstanceUID, []).append(file)
        self.focal_planes = sum(stack[0].focal_planes for stack in self._stacks.values())

    @cached_property
    def frames(self) -> Frames:
        try:
            return self._place_frames()
        except (AttributeError, IndexError, TypeError, ValueError) as error:
            raise SlideError("the DICOM header does not say where its frames lie") from error

    def _place_frames(self) -> Frames:
        columns, rows = self.candidate.level.grid
        frames: Frames = {}
        first_plane = 0
        for stack in self._stacks.values():
            planes, count_before = stack[0].focal_planes, len(frames)
            for file in stack:
                for number, (plane, row, column) in enumerate(file.places(self.candidate.level).tolist()):
                    if plane < planes and row < rows and column < columns:
                        frames.setdefault((first_plane + plane, row, column), (file, number))
            header = stack[0].header
            is_short = len(frames) - count_before < planes * rows * columns
            lacks_parts = len(stack) < (header.get("InConcatenationTotalNumber") or 1)
            if lacks_parts or (is_short and header.get("DimensionOrganizationType") == "TILED_FULL"):
                raise SlideError("the DICOM series lacks some of its frames; copy all its files again")
            first_plane += planes
        return frames


def _group_by_level(files: Sequence[DicomFile]) -> list[_Image]:
    """The levels, largest first. Padded levels may share a size, but not a spacing."""
    groups: dict[tuple[int, float], list[DicomFile]] = {}
    for file in files:
        groups.setdefault((-math.prod(file.size), file.scale.x if file.scale else 0), []).append(file)
    return [_Image(index, groups[key]) for index, key in enumerate(sorted(groups))]


def _count_scans(images: Sequence[_Image]) -> int:
    """How many different parts of the glass were scanned at the finest scale."""
    finest = images[0].candidate.mpp
    places: list[list[float]] = []
    for image in images:
        mpp = image.candidate.mpp
        if image is images[0] or (mpp and finest and mpp < finest * SAME_SCALE):
            for file in image.files:
                if all(math.dist(file.origin_mm[:2], place) > _SAME_PLACE_MM for place in places):
                    places.append(file.origin_mm[:2])
    return len(places)
