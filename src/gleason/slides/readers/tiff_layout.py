"""Telling a TIFF's images apart: the scan, its pyramid, and the label and other pictures beside it."""

import math
import re
from collections.abc import Sequence

import numpy as np
from tifffile import RESUNIT, TiffFile, TiffFrame, TiffPage, TiffPageSeries

from gleason.errors import SlideError
from gleason.geometry import Scale
from gleason.slides.readers.metadata import UM_PER_UNIT, Channel, OmeImage, colour_channels, ome_images
from gleason.slides.readers.pyramid import SAME_SCALE, PossibleLevel, build_pyramid
from gleason.slides.source import PLAUSIBLE_MPP, Level, is_associated, several_images

_UM_PER_TIFF_UNIT: dict[int, float] = {
    RESUNIT.INCH: 25_400,
    RESUNIT.CENTIMETER: 10_000,
    RESUNIT.MILLIMETER: 1000,
    RESUNIT.MICROMETER: 1,
}
_APERIO_MPP = re.compile(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+([eE][-+]?\d+)?)")  # other makers write it too
_MAX_LABEL_PIXELS = 4_000_000
_MACRO_MPP = 4.0  # from here on it is a camera's picture of the glass, and too coarse to grade

Planes = list[list[TiffPage | TiffFrame]]
"""For each focal plane, its one page, or its red, green and blue pages."""


class TiffLayout:
    def __init__(self, tiff: TiffFile) -> None:
        self._tiff = tiff
        self._ome = ome_images(tiff.ome_metadata) if tiff.ome_metadata else []
        self._mpps = [mpp for mpp in map(self._mpp, tiff.series) if mpp]
        self._finest_mpp = min(self._mpps, default=math.inf)
        pictures = [each for each in tiff.series if not self._is_label_or_macro(each)] or tiff.series
        self.main = max(pictures, key=lambda each: (not each.keyframe.is_reduced, _area(each)))
        self.scale, self.scale_source = self._stated_scale(self.main)

        images = [self.main, *sorted(self._possible_levels(pictures), key=_area, reverse=True)]
        candidates = [self._candidate(index, each.keyframe) for index, each in enumerate(images)]
        self.levels = build_pyramid(candidates[0], candidates[1:])
        pyramid = [images[level.index] for level in self.levels]
        others = [each for each in pictures if not any(each is level for level in pyramid)]
        count = _image_count(self.main) + sum(map(self._shows_other_tissue, others))
        if count > 1:
            raise several_images(count)
        self.keyframes = {level.index: images[level.index].keyframe for level in self.levels}
        self.planes = {level.index: self._planes(images[level.index]) for level in self.levels}

    def _is_label_or_macro(self, series: TiffPageSeries) -> bool:
        """Whether it is named so or is plainly a photograph of the glass, which may be larger than the scan."""
        page, first, mpp = series.keyframe, self._tiff.series[0], self._mpp(series)
        if mpp == self._finest_mpp < _MACRO_MPP and self._mpps.count(mpp) == 1 and page.is_tiled:
            return False  # whatever its name, which may be a file's
        if _is_named_associated(series):
            return True
        if self._is_too_coarse(series) and (series.kind == "ome" or not page.is_tiled):  # else it may be a level
            return True
        # OpenSlide's rule: after a tiled first page, pages in strips are no part of the scan.
        is_finer = mpp is not None and mpp * SAME_SCALE < (self._mpp(first) or math.inf)
        return series.kind != "ome" and first.keyframe.is_tiled and not page.is_tiled and not is_finer

    def _possible_levels(self, pictures: Sequence[TiffPageSeries]) -> list[TiffPageSeries]:
        """The levels that tifffile found, and tiled pages that it could not place, as when they are padded."""
        found = self.main.levels[1:]
        for series in pictures:
            page = series.keyframe
            if series is self.main or series.kind == "ome" or not page.is_tiled:
                continue
            is_coarser = (self._relative_mpp(series) or 1) >= SAME_SCALE
            if page.is_reduced or is_coarser or self._candidate(0, page).may_be_padded:
                found += series.levels
        return [each for each in found if _layout(each) == _layout(self.main) and not _is_named_associated(each)]

    def _shows_other_tissue(self, other: TiffPageSeries) -> bool:
        """Whether an image that is neither a level nor known to be a label may be a second scan."""
        page, main = other.keyframe, self.main.keyframe
        if page.is_reduced or self._is_too_coarse(other):
            return False
        is_small = _area(other) < min(_MAX_LABEL_PIXELS, _area(self.main) / 10)
        if (self._relative_mpp(other) or math.inf) < SAME_SCALE:
            return other.kind == "ome" or not is_small  # other writers may repeat one resolution on every page
        across, down = page.imagewidth / main.imagewidth, page.imagelength / main.imagelength
        is_reduced_copy = across < 0.9 and abs(across / down - 1) < 0.02
        is_photograph = main.is_tiled and not page.is_tiled
        return not (is_small or is_reduced_copy or is_photograph)

    def _is_too_coarse(self, series: TiffPageSeries) -> bool:
        """Whether it states a camera's scale while another image states a microscope's."""
        return self._finest_mpp < _MACRO_MPP <= (self._mpp(series) or 0)

    def _mpp(self, series: TiffPageSeries) -> float | None:
        """The width of a pixel that it states, if that is plausible."""
        scale = self._stated_scale(series)[0]
        return scale.x if scale and PLAUSIBLE_MPP[0] <= scale.x <= PLAUSIBLE_MPP[1] else None

    def _relative_mpp(self, series: TiffPageSeries) -> float | None:
        own, main = self._mpp(series), self._mpp(self.main)
        return own / main if own and main else None

    def _candidate(self, index: int, page: TiffPage) -> PossibleLevel:
        width, height = page.imagewidth, page.imagelength
        tile = (page.tilewidth, page.tilelength) if page.is_tiled else (width, min(height, page.rowsperstrip))
        scale = self._scale_in_tags(page)
        return PossibleLevel(Level(index, width, height, *tile), scale.x if scale else None, page.is_tiled)

    def _planes(self, series: TiffPageSeries) -> Planes:
        axes = _page_axes(series)
        numbers = np.arange(math.prod(size for _, size in axes)).reshape([size for _, size in axes])
        focal = [position for position, (axis, _) in enumerate(axes) if axis == "Z"]
        numbers = np.moveaxis(numbers, focal[0], 0) if focal else numbers[np.newaxis]
        numbers = numbers.reshape(len(numbers), -1)
        is_grey = series.keyframe.samplesperpixel == 1
        channels = colour_channels(numbers.shape[1], self._channels()) if is_grey else [0]
        return [[self._page(series, int(plane[channel])) for channel in channels] for plane in numbers]

    def _page(self, series: TiffPageSeries, number: int) -> TiffPage | TiffFrame:
        page = series[number]
        if page is None or page.parent is not self._tiff:
            raise SlideError("some of its planes are missing or in other files; export it as a single OME-TIFF")
        return page

    def _channels(self) -> list[Channel]:
        if image := self._ome_image(self.main):
            return image.channels
        tables = (self._tiff.imagej_metadata or {}).get("LUTs", [])
        return [Channel("", int.from_bytes(table[..., -1].tobytes())) for table in tables]

    def _ome_image(self, series: TiffPageSeries) -> OmeImage | None:
        size = (series.keyframe.imagewidth, series.keyframe.imagelength)
        matching = [image for image in self._ome if image.size == size]
        return max(matching, key=lambda image: image.name == series.name, default=None)

    def _stated_scale(self, series: TiffPageSeries) -> tuple[Scale | None, str]:
        """The measured pixel size, and where it is stated. A nominal magnification, such as 20x, is never used."""
        page = series.keyframe
        if series.kind != "ome" and (match := _APERIO_MPP.search(page.description)):
            mpp = float(match[1].replace(",", "."))
            return Scale(mpp, mpp), "the Aperio header"
        if (image := self._ome_image(series)) and image.scale:
            return image.scale, "the OME metadata"
        return self._scale_in_tags(page), "the TIFF resolution tags"

    def _scale_in_tags(self, page: TiffPage) -> Scale | None:
        imagej_unit = (self._tiff.imagej_metadata or {}).get("unit", "")
        unit = UM_PER_UNIT.get(imagej_unit) or _UM_PER_TIFF_UNIT.get(page.resolutionunit)
        if unit and "XResolution" in page.tags and all(page.resolution):
            return Scale(unit / page.resolution[0], unit / page.resolution[1])
        return None


def _area(series: TiffPageSeries) -> int:
    return series.keyframe.imagewidth * series.keyframe.imagelength


def _is_named_associated(series: TiffPageSeries) -> bool:
    # Only a description's start, and not the first page's, which may say anything about the whole file.
    page = series.keyframe
    return is_associated(series.name) or (page.index != 0 and is_associated(page.description[:80]))


def _page_axes(series: TiffPageSeries) -> list[tuple[str, int]]:
    """The name and length of each axis along which a series has several pages."""
    axes = list(zip(series.axes, series.shape, strict=True))
    in_page = 1
    while in_page < series.keyframe.size:
        in_page *= axes.pop()[1]
    axes = [(axis, size) for axis, size in axes if size > 1]
    # Stacking a picture's red, green and blue, as ImageJ does, labels them slices.
    is_three_greys = series.keyframe.samplesperpixel == 1 and [size for _, size in axes] == [3]
    return [("C", 3)] if is_three_greys and (axes[0][0] == "Z" or series.kind == "imagej") else axes


def _layout(series: TiffPageSeries) -> tuple[object, ...]:
    return _page_axes(series), series.keyframe.imagedepth, series.keyframe.samplesperpixel, series.dtype


def _image_count(series: TiffPageSeries) -> int:
    """How many separate pictures a series holds. Channels and focal planes show the same one."""
    return math.prod(size for axis, size in _page_axes(series) if axis not in "SCZ")
