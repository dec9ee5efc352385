"""One mask or annotation file, as our mask values."""

import logging
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from gleason.datasets.entry import Entry
from gleason.datasets.outlines.annotations import ANNOTATION_SUFFIXES, MAX_OUTLINE_METRES, read_annotations
from gleason.datasets.outlines.schemes import MASK_SCHEMES, class_value
from gleason.errors import SlideError
from gleason.geometry import Array, Box, fill_rings
from gleason.labels import UNLABELLED
from gleason.slides import Slide, open_source
from gleason.slides.source import Level

_MAX_ASPECT_ERROR = 0.03
_log = logging.getLogger(__name__)


def read_mask(path: Path, entry: Entry, slide: Slide, mpp: float) -> Array:
    """One of an entry's masks or annotation files, as our mask values over its whole slide at `mpp`."""
    try:
        if path.suffix.lower() in ANNOTATION_SUFFIXES:
            return _draw(path, entry, slide, mpp)
        return _translate(_sample(path, slide, mpp), entry)
    except SlideError as error:
        raise SlideError(f"mask {path}: {error}") from error


def _draw(path: Path, entry: Entry, slide: Slide, mpp: float) -> Array:
    annotations = read_annotations(path, slide.source.bounds_origin)
    if annotations.detections and not annotations.outlines:
        raise SlideError("it holds only detections, such as cells or tiles; export the annotations from QuPath")
    if annotations.passed_over:
        _log.warning("%s: passed over %d points and lines", path, annotations.passed_over)
    if annotations.detections:
        _log.warning("%s: passed over %d detections, such as cells and tiles", path, annotations.detections)
    pixels = sum(np.hypot(*np.diff(ring, axis=0).T).sum() for each in annotations.outlines for ring in each.rings)
    if pixels * max(slide.scale) > MAX_OUTLINE_METRES * 1e6:
        raise SlideError(f"the file is past the limit of {MAX_OUTLINE_METRES} m of outline")
    names = {outline.name for outline in annotations.outlines}
    values = {name: value for name in names if (value := class_value(name, entry.class_map)) is not None}
    if unknown := sorted(names - values.keys()):
        raise SlideError(
            f"the class {', '.join(map(repr, unknown[:8]))} is not known; give each a meaning (benign, 3, 4, 5, "
            "cancer or ignore) in the manifest's class_map column, as in 'Low grade=3 | Fold=ignore'"
        )
    box, to_cells = slide.box(mpp), np.array(slide.scale) / mpp
    background = class_value("background", entry.class_map)
    mask = np.full((box.height, box.width), UNLABELLED if background is None else background, np.uint8)
    missed = 0
    # Largest first, so that a focus drawn inside a wider outline keeps its own class.
    for outline in sorted(annotations.outlines, key=lambda each: -np.ptp(each.rings[0], axis=0).prod()):
        window, inside = fill_rings([ring * to_cells for ring in outline.rings], box)
        mask[window.within()][inside] = values[outline.name]
        missed += not window.area
    if missed and missed == len(annotations.outlines):
        raise SlideError("every outline lies outside the image; were they drawn on another one?")
    return mask


def _translate(stored: Array, entry: Entry) -> Array:
    remapped = {int(name): value for name, value in entry.class_map if name.isdecimal() and int(name) < 256}
    meanings = MASK_SCHEMES[entry.mask_scheme] | remapped
    if unknown := np.unique(stored[np.isin(stored, list(meanings), invert=True)]).tolist():
        raise SlideError(
            f"it holds the value {', '.join(map(str, unknown[:8]))}, which has no meaning in the scheme "
            f"{entry.mask_scheme!r}; name its encoding in the manifest's mask_scheme or class_map column"
        )
    table = np.zeros(256, np.uint8)
    table[list(meanings)] = list(meanings.values())
    return table[stored]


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
                stored[rows, columns] = _class_numbers(samples[ys[rows] - tile.y][:, xs[columns] - tile.x])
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
