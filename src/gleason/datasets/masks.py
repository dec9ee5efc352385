"""The true class of each pixel: from one mask, from several raters' votes, or from a whole-image label."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from gleason.datasets.manifest import Entry
from gleason.datasets.schemes import MASK_SCHEMES
from gleason.errors import SlideError
from gleason.geometry import Array, Box
from gleason.labels import BENIGN, GROUP_VALUES, PATTERNS, UNLABELLED, ClassSet, count_values
from gleason.scoring import Score, score_areas
from gleason.slides import open_source

_MAX_ASPECT_ERROR = 0.03


def read_mask(path: Path, box: Box, scheme: str = "gleason") -> Array:
    """A mask of any size, stretched over `box` by nearest neighbour and translated to our values."""
    try:
        stored = _sample(path, box)
    except SlideError as error:
        raise SlideError(f"mask {path}: {error}") from error
    meanings = MASK_SCHEMES[scheme]
    if unknown := np.setdiff1d(stored[np.isin(stored, list(meanings), invert=True)], []).tolist():
        raise SlideError(
            f"mask {path} holds the value {', '.join(f'{value:g}' for value in unknown[:8])}, which has no "
            f"meaning in the scheme {scheme!r}; name its encoding in a mask_scheme column"
        )
    table = np.zeros(256, np.uint8)
    table[list(meanings)] = list(meanings.values())
    return table[stored.astype(np.uint8)]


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
                stored[rows, columns] = samples[ys[rows] - tile.y, :, 0][:, xs[columns] - tile.x]
        return stored


def majority_vote(masks: Sequence[Array]) -> Array:
    """Each pixel's commonest value. A tie goes to the first rater among those tied; unlabelled abstains."""
    winner = np.full_like(masks[0], UNLABELLED)
    most = np.zeros_like(masks[0])
    for mask in masks:
        votes = np.sum([mask == other for other in masks], axis=0, dtype=np.uint8) * (mask != UNLABELLED)
        winner, most = np.where(votes > most, mask, winner), np.maximum(votes, most)
    return winner


def read_truth(entry: Entry, box: Box, classes: ClassSet) -> Array:
    """The true mask values of an entry whose image covers `box`, in terms that suit `classes`."""
    if entry.has_mask:
        masks = [read_mask(path, box, entry.mask_scheme) for path in entry.masks if path]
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
