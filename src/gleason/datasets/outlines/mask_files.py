"""One mask or annotation file, as our mask values. Each cancer in it ends up on tissue, or the file is refused."""

import logging
import re
import threading
from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from weakref import WeakKeyDictionary

import cv2
import numpy as np
import shapely
from cachetools import cached

from gleason.datasets.entry import Entry
from gleason.datasets.outlines.annotations import (
    ANNOTATION_SUFFIXES,
    MAX_OUTLINE_METRES,
    UNCLASSIFIED,
    Shape,
    read_annotations,
)
from gleason.datasets.outlines.schemes import IS_CANCER, MASK_SCHEMES, ClassMap, class_value
from gleason.errors import NotGradableError, SlideError
from gleason.geometry import MAP_MPP, Array, Box, Raster, fill_rings
from gleason.labels import CANCER, GLASS, SUBTYPES, UNLABELLED
from gleason.slides import Slide, open_source
from gleason.slides.source import Level
from gleason.tissue import find_tissue
from gleason.tissue.detection import Tissue

_MAX_ASPECT_ERROR = 0.03
_LEAST_ON_TISSUE = 0.02
"""Of a cancer's area. A box round a slanting needle core is mostly glass."""
_SLIVER_UM2 = 2000
"""A brush leaves pieces of up to this size beside what it paints."""
_WORDS_OF_CANCER = re.compile(r"(?i)cancer|carcinom|cribri|intraduct|gleason|tumou?r|(\bgp?|pattern|[345] ?\+) ?[345]")
"""A mark may be a note with any name, so it is no error if its class is not known. These say that it is a cancer."""
_log = logging.getLogger(__name__)


class ContradictedMaskError(SlideError):
    """A mask does not fit its image, or its row's score or label. It is no truth, though the score still is."""


def read_mask(path: Path, entry: Entry, slide: Slide, mpp: float) -> Array:
    """One of an entry's masks or annotation files, as our mask values over its whole slide at `mpp`."""
    try:
        if path.suffix.lower() in ANNOTATION_SUFFIXES:
            return _draw(path, entry, slide, mpp)
        mask = _translate(_sample(path, slide, mpp), entry)
        cancer = cv2.LUT(mask, IS_CANCER.view(np.uint8)).view(bool)
        if cancer.any() and _material(slide, mpp)[cancer].mean() < _LEAST_ON_TISSUE:
            raise ContradictedMaskError("its cancer lies off the tissue; was it drawn on another image, or flipped?")
        return mask
    except SlideError as error:
        raise type(error)(f"mask {path}: {error}") from error


@cached(WeakKeyDictionary(), key=lambda slide: slide, lock=threading.Lock())
def overview_and_tissue(slide: Slide) -> tuple[Array, Tissue]:
    """In cells of `MAP_MPP`. They are found once for an open slide, however many masks and checks need them."""
    overview = slide.read(slide.box(MAP_MPP), MAP_MPP)
    return overview, find_tissue(overview)


def _material(slide: Slide, mpp: float) -> Array:
    """Whether each cell at `mpp` is anything but glass: a person can see cancer under ink, and in faded tissue."""
    box = slide.box(MAP_MPP)
    try:
        found = np.any(overview_and_tissue(slide)[1], axis=0)
    except NotGradableError:  # which is no fault of the mask
        found = np.ones((box.height, box.width), bool)
    return Raster(found, box, MAP_MPP).resampled(slide.box(mpp), mpp, nearest=True).values


def _draw(path: Path, entry: Entry, slide: Slide, mpp: float) -> Array:
    outlines, marks = _read_shapes(path, entry.class_map, slide, mpp)
    if unknown := {f"{each.name!r} {each.colour}".strip() for each in outlines if _value(each, entry) is None}:
        raise SlideError(
            f"the class {', '.join(sorted(unknown)[:8])} is not known; give each a meaning (benign, 3, 4, 5, "
            "cribriform, cancer or ignore) in the manifest's class_map column, as in 'Low grade=3 | Fold=ignore'"
        )
    box, background = slide.box(mpp), class_value("background", entry.class_map)
    mask = np.full((box.height, box.width), UNLABELLED if background is None else background, np.uint8)
    missed = 0
    # Largest first, so that a focus drawn inside a wider outline keeps its own class.
    for outline in sorted(outlines, key=_area, reverse=True):
        window, inside = fill_rings(outline.rings, box)
        value = _value(outline, entry)
        if value in (4, CANCER):  # which says less, so a model's foci do not hide the glands outlined over them
            inside &= np.isin(mask[window.within()], list(SUBTYPES), invert=True)
        mask[window.within()][inside] = value or GLASS
        missed += not window.area
    if missed and missed == len(outlines):
        raise SlideError("every outline lies outside the image; were they drawn on another one?")
    cancers = defaultdict(list)
    for shape in (*outlines, *marks):
        value = _value(shape, entry)
        if value is None and _WORDS_OF_CANCER.search(shape.name):
            value = CANCER
        if value and (IS_CANCER[value] or value in SUBTYPES):
            cancers[value].append(shape)
    if cancers:
        material = _material(slide, mpp)
        for value, shapes in cancers.items():
            shown = IS_CANCER[mask] if value == CANCER else mask == value
            if value in (4, CANCER):
                shown |= np.isin(mask, list(SUBTYPES))
            _require_shown(shapes, Raster(shown, box, mpp), material)
    return mask


def _read_shapes(path: Path, class_map: ClassMap, slide: Slide, mpp: float) -> tuple[list[Shape], list[Shape]]:
    """A file's outlines and marks, in the slide's cells at `mpp`."""
    annotations, suffix = read_annotations(path, slide.source.bounds_origin), path.suffix.lower()
    # QuPath's regions frame a place to look at, and say nothing of its tissue.
    is_region_a_class = class_value("Region*", class_map) is not None
    outlines = [each for each in annotations.outlines if each.name != "Region*" or is_region_a_class]
    if annotations.detections and not outlines:
        raise SlideError("it holds only detections, such as cells or tiles; export the annotations from QuPath")
    if annotations.marks and not outlines:  # an empty file says that there is no cancer, but arrows point to some
        raise ContradictedMaskError("it holds only points and lines; outline the cancer, or give a score alone")
    if suffix in (".geojson", ".json") and outlines and slide.source.scenes > 1:
        raise SlideError(
            f"QuPath opens each of this slide's {slide.source.scenes} scenes as an image of its own, and does not say "
            "which one outlines belong to; save each scene as a file, and grade and outline those"
        )
    if annotations.marks:
        _log.warning("%s: passed over %d points and lines", path, len(annotations.marks))
    if annotations.detections:
        _log.warning("%s: passed over %d detections, such as cells and tiles", path, annotations.detections)
    factor, shift = _nanometres_to_pixels(slide) if suffix == ".ndpa" else (1, 0)
    outlines, marks = (
        [replace(each, rings=[(ring * factor + shift) * slide.scale / mpp for ring in each.rings]) for each in shapes]
        for shapes in (outlines, annotations.marks)
    )
    cells = sum(np.hypot(*np.diff(ring, axis=0).T).sum() for each in outlines for ring in each.rings)
    if cells * mpp > MAX_OUTLINE_METRES * 1e6:
        raise SlideError(f"the file is past the limit of {MAX_OUTLINE_METRES} m of outline")
    return outlines, marks


def _nanometres_to_pixels(slide: Slide) -> tuple[Array, Array]:
    """A factor and a shift. NDP.view measures from the centre of the glass, by the scanner's own scale."""
    if not (slide.source.centre_nm and slide.source.scale):
        raise SlideError(
            "NDP.view's annotations can only be placed on the .ndpi file that they were drawn on; "
            "for another image, give QuPath GeoJSON, ASAP XML, ImageScope XML or a mask"
        )
    factor = 1 / (1000 * np.array(slide.source.scale))
    return factor, np.array([slide.width, slide.height]) / 2 - factor * slide.source.centre_nm


def _value(shape: Shape, entry: Entry) -> int | None:
    names = (shape.colour, shape.name, UNCLASSIFIED) if shape.colour else (shape.name,)
    return next((value for name in names if (value := class_value(name, entry.class_map)) is not None), None)


def _area(outline: Shape) -> float:
    return float(shapely.Polygon(outline.rings[0]).area)


def _require_shown(shapes: list[Shape], cancer: Raster, material: Array) -> None:
    """Raise unless the cells of their class of `cancer` lie on tissue within each outline, and under each mark."""
    on_tissue = cancer.values & material
    for shape in shapes:
        points = shape.rings[0]
        if shape.is_area:
            window, inside = fill_rings(shape.rings, cancer.box)
            is_kept = on_tissue[window.within()][inside].sum() > _LEAST_ON_TISSUE * inside.sum()
            is_kept = is_kept or (_area(shape) * cancer.mpp**2 < _SLIVER_UM2 and on_tissue.any())
            cause = "lies off the tissue, or under other outlines; was it drawn on another image, or flipped?"
        else:
            columns, rows = points.clip(0, (cancer.box.width - 1, cancer.box.height - 1)).astype(int).T
            is_kept = 2 * cancer.values[rows, columns].sum() >= len(points)
            cause = "is a point or an open line, outside any outline of its class; outline that cancer, or delete it"
        if not is_kept:
            x, y = points.mean(axis=0) * cancer.mpp
            raise ContradictedMaskError(f"the {shape.name!r} at ({x:.0f}, {y:.0f}) µm {cause}")


def _translate(stored: Array, entry: Entry) -> Array:
    remapped = {int(name): value for name, value in entry.class_map if name.isdecimal() and int(name) < 256}
    meanings = MASK_SCHEMES[entry.mask_scheme] | remapped
    starts_run = np.diff(stored, prepend=~stored[:, :1]) != 0  # these few cells hold every value
    if unknown := sorted(set(np.unique(stored[starts_run]).tolist()) - meanings.keys()):
        raise SlideError(
            f"it holds the value {', '.join(map(str, unknown[:8]))}, which has no meaning in the scheme "
            f"{entry.mask_scheme!r}; name its encoding in the manifest's mask_scheme or class_map column"
        )
    table = np.zeros(256, np.uint8)
    table[list(meanings)] = list(meanings.values())
    return cv2.LUT(stored.astype(np.uint8), table)


def _sample(path: Path, slide: Slide, mpp: float) -> Array:
    """Always from full resolution: a pyramid's other levels may have averaged 3 and 5 into 4."""
    with closing(open_source(path)) as source:
        if source.is_lossy:
            raise SlideError("JPEG compression has changed its class numbers; export it again, as PNG or lossless TIFF")
        level, box = source.levels[0], slide.box(mpp)
        width, height = _size_of_image_in(level, slide, box)
        xs = ((np.arange(box.width) + 0.5) * width / box.width).astype(int)
        ys = ((np.arange(box.height) + 0.5) * height / box.height).astype(int)
        stored = np.zeros((box.height, box.width), np.uint16)
        for column, row in level.tiles(level.box):
            tile = level.tile_box(column, row)
            columns = slice(*np.searchsorted(xs, (tile.x, tile.right)))
            rows = slice(*np.searchsorted(ys, (tile.y, tile.bottom)))
            if stored[rows, columns].size and (samples := source.read_tile(level, column, row)) is not None:
                stored[rows, columns] = _class_numbers(samples.take(ys[rows] - tile.y, 0).take(xs[columns] - tile.x, 1))
        return stored


def _size_of_image_in(mask: Level, slide: Slide, box: Box) -> tuple[int, int]:
    """How many of the mask's pixels span the image, across and down."""
    image = slide.source.levels[0]
    is_padded = _is_padded_copy(mask, image) or _is_padded_copy(image, mask)
    if is_padded and _shape_error(mask.box, image.box) > 0:
        return image.width, image.height
    # An image whose pixels are not square has one shape in pixels, and another on the glass.
    if min(_shape_error(mask.box, image.box), _shape_error(mask.box, box)) > _MAX_ASPECT_ERROR:
        raise SlideError(f"its {mask.width} x {mask.height} pixels do not have the shape of its image")
    return mask.width, mask.height


def _is_padded_copy(padded: Level, other: Level) -> bool:
    """Whether `padded` has the size of `other`, rounded up to whole tiles."""
    columns, rows = replace(padded, width=other.width, height=other.height).grid
    whole_tiles = (columns * padded.tile_width, rows * padded.tile_height)
    return min(columns, rows) > 1 and (padded.width, padded.height) == whole_tiles


def _shape_error(first: Box, second: Box) -> float:
    """The share by which two aspect ratios differ, less what rounding to whole pixels can explain."""
    rounding = 2 / min(first.width, first.height, second.width, second.height)
    return abs(first.width / first.height * second.height / second.width - 1) - rounding


def _class_numbers(samples: Array) -> Array:
    if samples.shape[2] >= 3 and samples[..., 1:3].any() and np.ptp(samples[..., :3], axis=2).any():
        raise SlideError("it is in colour; a mask holds class numbers, as grey, palette or red values")
    numbers = samples[..., 0]
    if numbers.dtype.kind == "f" and (numbers != numbers.round()).any():
        raise SlideError("it holds fractions, as a map of probabilities does; a mask holds whole class numbers")
    return numbers
