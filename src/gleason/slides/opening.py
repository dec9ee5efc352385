"""From a file or an array to a slide with a scale that can be trusted."""

import pkgutil
import struct
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, UnidentifiedImageError
from tifffile import TiffFileError

from gleason.errors import ScaleError, SlideError, UsageError
from gleason.files import StrPath
from gleason.geometry import Array, Box, Scale
from gleason.slides.finding import slide_files, slide_path
from gleason.slides.formats import format_of, why_unreadable
from gleason.slides.readers.plain import ArraySource
from gleason.slides.slide import Slide, TileCache
from gleason.slides.source import PLAUSIBLE_MPP, Source

MAX_AREA_MM2 = 10_000
"""Over twice a whole-mount slide."""
MAX_FOCAL_PLANES = 200

_MAX_PIXEL_ASPECT = 2.01
_HOW_TO_SET_SCALE = "give the size of a pixel in µm with --mpp, or in a manifest's mpp column"
_HEADER_ERRORS = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError, struct.error)
_FOCUS_FIELDS, _FOCUS_FIELD_SIDE, _FOCUS_MPP = 24, 128, 1.0


def open_slide(path: StrPath, mpp: float | None = None, *, cache: TileCache | None = None) -> Slide:
    """The slide or image at `path`. `mpp`, in µm per pixel, overrides the file's own scale."""
    check_mpp(mpp)
    with ExitStack() as on_error:
        source = on_error.enter_context(closing(open_source(Path(path))))
        slide = _with_scale(Path(path), source, mpp, cache)
        on_error.pop_all()
    return slide


def array_slide(image: Array | Image.Image, mpp: float | None) -> Slide:
    """A slide of a PIL image, or of an RGB or RGBA array of (height, width, channels). Its path is `array`."""
    if mpp is None:
        raise UsageError("an image in memory has no scale; give the size of a pixel in µm, as in mpp=0.5")
    check_mpp(mpp)
    return _with_scale(Path("array"), ArraySource(image), mpp, cache=None)


def open_source(path: Path) -> Source:
    """An image or a mask as stored, whether or not it has a scale."""
    try:
        if path.is_dir():
            path = slide_path(slide_files(path))
        if not (found := format_of(path)):
            raise SlideError(why_unreadable(path))
        reader = pkgutil.resolve_name(f"gleason.slides.readers.{found.reader}")
        try:
            return reader(path)
        except (*_HEADER_ERRORS, TiffFileError, UnidentifiedImageError) as error:
            raise SlideError(f"the {found.name} is truncated or its header is damaged; copy it again") from error
    except Image.DecompressionBombError as error:
        raise SlideError("the image is past the limit of pixels in one piece; save a tiled TIFF") from error
    except OSError as error:
        raise SlideError(f"the file cannot be read: {error.strerror or 'it is truncated or damaged'}") from error


def check_mpp(mpp: float | None) -> None:
    low, high = PLAUSIBLE_MPP
    if mpp is not None and not low <= mpp <= high:
        raise UsageError(f"an mpp (--mpp) of {mpp:g} is implausible: it must be {low:g} to {high:g} µm/px")


def _with_scale(path: Path, source: Source, mpp: float | None, cache: TileCache | None) -> Slide:
    scale, scale_source = (Scale(mpp, mpp), "the user") if mpp else (_trusted_scale(source), source.scale_source)
    slide = Slide(path, source, scale, scale_source, cache)
    width_mm, height_mm = _extent_mm(slide)
    if width_mm * height_mm > MAX_AREA_MM2:
        raise SlideError(
            f"{width_mm:.0f} x {height_mm:.0f} mm is past the limit of {MAX_AREA_MM2:,} mm² for a slide; "
            f"if {slide.scale.x:.3g} µm/px is wrong, {_HOW_TO_SET_SCALE}"
        )
    if source.focal_planes == 1:
        return slide
    if source.focal_planes > MAX_FOCAL_PLANES:
        raise SlideError(f"{source.focal_planes} focal planes is past the limit of {MAX_FOCAL_PLANES}; export fewer")
    planes = [Slide(path, source.at_plane(plane), scale, scale_source) for plane in range(source.focal_planes)]
    return Slide(path, _sharpest(planes).source, scale, scale_source, cache)


def _sharpest(planes: Sequence[Slide]) -> Slide:
    """The focal plane with the most fine detail, over fields spread across the tissue."""
    middle = planes[len(planes) // 2]
    mpp = max(_FOCUS_MPP, *middle.scale)
    field_um = mpp * _FOCUS_FIELD_SIDE
    chroma = np.ptp(middle.read(middle.box(field_um), field_um), axis=2)
    stained = np.argwhere(chroma >= chroma.max() / 3)
    chosen = stained[:: 1 + len(stained) // _FOCUS_FIELDS].tolist()
    fields = [Box(column, row, 1, 1).scaled(_FOCUS_FIELD_SIDE) & middle.box(mpp) for row, column in chosen]
    return max(planes, key=lambda plane: sum(_detail(plane, field, mpp) for field in fields))


def _detail(slide: Slide, field: Box, mpp: float) -> float:
    """The energy in a band of detail as fine as a nucleus's edge, which leaves out the camera's noise."""
    green = slide.read(field, mpp)[..., 1].astype(np.float32)
    band = cv2.GaussianBlur(green, (0, 0), 0.7) - cv2.GaussianBlur(green, (0, 0), 1.5)
    return float(np.square(band).sum())


def _extent_mm(slide: Slide) -> tuple[float, float]:
    return slide.width * slide.scale.x / 1000, slide.height * slide.scale.y / 1000


def _trusted_scale(source: Source) -> Scale:
    if source.scale is None:
        raise ScaleError(f"the file does not state its scale; {_HOW_TO_SET_SCALE}")
    low, high = PLAUSIBLE_MPP
    for mpp in source.scale:
        if not low <= mpp <= high:
            raise ScaleError(f"the file claims {mpp:.3g} µm/px, which is implausible; {_HOW_TO_SET_SCALE}")
    if max(source.scale) > _MAX_PIXEL_ASPECT * min(source.scale):  # as when a converter swaps width and height
        x, y = source.scale
        raise ScaleError(f"the file claims pixels of {x:.3g} by {y:.3g} µm, which no scanner has; {_HOW_TO_SET_SCALE}")
    return source.scale


def slide_facts(path: StrPath, mpp: float | None = None) -> dict[str, object]:
    """What a file is. One without a usable scale is still described."""
    with closing(open_source(Path(path))) as source:
        levels = [level for level in source.levels if level.reduction == 1]
        facts: dict[str, object] = {"Format": source.format, "Size": f"{levels[0].width} x {levels[0].height} pixels"}
        facts["Levels"] = ", ".join(f"{level.width} x {level.height} (1/{level.downsample[0]:.4g})" for level in levels)
    try:
        with open_slide(path, mpp) as slide:
            facts["Scale"] = f"{slide.scale.x:.4g} x {slide.scale.y:.4g} µm/px, from {slide.scale_source}"
            if (planes := slide.source.focal_planes) > 1:
                facts["Focal planes"] = f"{planes}, of which number {slide.source.focal_plane + 1} is the sharpest"
            facts["Extent"] = "{:.2f} x {:.2f} mm".format(*_extent_mm(slide))
    except ScaleError as error:
        facts["Scale"] = f"unknown: {error}"
    return facts
