"""The true class of each pixel: from one mask, from several raters' votes, or from a whole-image label."""

import logging
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from gleason.datasets.annotations import ANNOTATION_SUFFIXES, MAX_OUTLINE_METRES, read_annotations
from gleason.datasets.manifest import Entry
from gleason.datasets.schemes import MASK_SCHEMES, parse_class, plain_name
from gleason.errors import SlideError
from gleason.geometry import Array, Box, fill_rings
from gleason.labels import BENIGN, GROUP_VALUES, PATTERNS, UNLABELLED, ClassSet, count_values
from gleason.scoring import Score, score_areas
from gleason.slides import Slide, open_source

_MAX_ASPECT_ERROR = 0.03
_log = logging.getLogger(__name__)


def read_mask(path: Path, entry: Entry, slide: Slide, mpp: float) -> Array:
    """One of an entry's masks or annotation files, as our mask values over its whole slide at `mpp`."""
    try:
        if path.suffix.lower() in ANNOTATION_SUFFIXES:
            return _draw(path, entry, slide, mpp)
        return _translate(_sample(path, slide.box(mpp)), entry)
    except SlideError as error:
        raise SlideError(f"mask {path}: {error}") from error


def _draw(path: Path, entry: Entry, slide: Slide, mpp: float) -> Array:
    annotations = read_annotations(path, slide.source.bounds_origin)
    if annotations.passed_over:
        _log.warning("%s: passed over %d points and lines", path, annotations.passed_over)
    pixels = sum(np.hypot(*np.diff(ring, axis=0).T).sum() for each in annotations.outlines for ring in each.rings)
    if pixels * max(slide.scale) > MAX_OUTLINE_METRES * 1e6:
        raise SlideError(f"the file is past the limit of {MAX_OUTLINE_METRES} m of outline")
    mapped = {plain_name(name): value for name, value in entry.class_map}
    values, unknown = {}, []
    for name in sorted({outline.name for outline in annotations.outlines}):
        try:
            values[name] = mapped[plain_name(name)] if plain_name(name) in mapped else parse_class(name)
        except ValueError:
            unknown.append(name)
    if unknown:
        raise SlideError(
            f"the class {', '.join(map(repr, unknown[:8]))} is not known; give each a meaning (benign, 3, 4, 5, "
            "cancer or ignore) in the manifest's class_map column, as in 'Low grade=3 | Fold=ignore'"
        )
    box, to_cells = slide.box(mpp), np.array(slide.scale) / mpp
    mask = np.full((box.height, box.width), mapped.get("background", UNLABELLED), np.uint8)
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


def _sample(path: Path, box: Box) -> Array:
    """Always from full resolution: a pyramid's other levels may have averaged 3 and 5 into 4."""
    with closing(open_source(path)) as source:
        level = source.levels[0]
        slack = _MAX_ASPECT_ERROR + 2 / min(box.width, box.height, level.width, level.height)
        if abs(level.width / level.height * box.height / box.width - 1) > slack:
            raise SlideError(f"its {level.width} x {level.height} pixels do not have the shape of its image")
        xs = ((np.arange(box.width) + 0.5) * level.width / box.width).astype(int)
        ys = ((np.arange(box.height) + 0.5) * level.height / box.height).astype(int)
        stored = np.zeros((box.height, box.width), np.uint16)
        for column, row in level.tiles(level.box):
            tile = level.tile_box(column, row)
            columns = slice(*np.searchsorted(xs, (tile.x, tile.right)))
            rows = slice(*np.searchsorted(ys, (tile.y, tile.bottom)))
            if stored[rows, columns].size and (samples := source.read_tile(level, column, row)) is not None:
                picked = samples[ys[rows] - tile.y][:, xs[columns] - tile.x]
                if picked.shape[2] >= 3 and picked[..., 1:3].any() and np.ptp(picked[..., :3], axis=2).any():
                    raise SlideError("it is in colour; a mask holds class numbers, as grey, palette or red values")
                stored[rows, columns] = picked[..., 0]
        return stored


def majority_vote(masks: Sequence[Array]) -> Array:
    """Each pixel's commonest value. A tie goes to the first rater among those tied; unlabelled abstains."""
    winner = np.full_like(masks[0], UNLABELLED)
    most = np.zeros_like(masks[0])
    for mask in masks:
        votes = np.sum([mask == other for other in masks], axis=0, dtype=np.uint8) * (mask != UNLABELLED)
        winner, most = np.where(votes > most, mask, winner), np.maximum(votes, most)
    return winner


def read_truth(entry: Entry, slide: Slide, mpp: float, classes: ClassSet) -> Array:
    """The true mask values over an entry's whole slide at `mpp`, in terms that suit `classes`."""
    box = slide.box(mpp)
    if entry.has_mask:
        masks = [read_mask(path, entry, slide, mpp) for path in entry.masks if path]
        truth = majority_vote(masks) if len(masks) > 1 else masks[0]
    else:
        truth = np.full((box.height, box.width), entry.label or BENIGN, np.uint8)
    if classes.name == "grade-groups":
        # A Grade Group describes a specimen, so every cancer pixel takes its image's.
        score = entry.score or mask_score(truth)
        if score.primary:
            truth[(truth > BENIGN) & (truth <= max(PATTERNS))] = GROUP_VALUES[score.grade_group - 1]
    return truth


def mask_score(mask: Array) -> Score:
    counts = count_values(mask)
    return score_areas({pattern: counts[pattern] for pattern in PATTERNS})
