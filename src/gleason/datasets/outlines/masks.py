"""The true class of each pixel: from one mask, from several raters' votes, or from a whole-image label."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gleason.datasets.entry import Entry
from gleason.datasets.outlines.annotations import ANNOTATION_SUFFIXES
from gleason.datasets.outlines.mask_files import ContradictedMaskError, overview_and_tissue, read_mask
from gleason.datasets.outlines.schemes import IS_CANCER
from gleason.errors import SlideError
from gleason.geometry import MAP_MPP, Array, Raster
from gleason.labels import (
    BENIGN,
    CLASS_SETS,
    CRIBRIFORM,
    GLASS,
    GROUP_VALUES,
    INTRADUCTAL,
    PATTERNS,
    UNLABELLED,
    ClassSet,
    as_patterns,
    count_values,
)
from gleason.scoring import BENIGN_SCORE, GradeGroupAlone, Score, score_areas
from gleason.slides import Slide

_PATTERN_CLASSES = CLASS_SETS["patterns"]
_ROOM_FOR_CANCER = 0.1
"""A mask that leaves this share of the tissue unlabelled may rightly show none of its image's cancer."""
_MOST_LUMENS = 0.25
"""Of the tissue. A mask that calls more of it glass may mean something else by 0."""
_ONE_CLASS = (
    "its mask marks one class, with {value}; if that is cancer, write '0=benign | {value}=cancer' "
    "in the class_map column, and if there is none, give the score benign"
)


def read_truth(entry: Entry, slide: Slide, mpp: float, classes: ClassSet) -> Array:
    """The true mask values over an entry's whole slide at `mpp`, in terms that suit `classes`.

    Raises ContradictedMaskError, after which the caller should report it and go on without this image's pixels.
    """
    box = slide.box(mpp)
    if entry.has_mask:
        truth = _merged_masks(entry, slide, mpp)
        truth[truth == INTRADUCTAL] = UNLABELLED  # it is neither benign nor of a pattern
        if contradiction := _contradiction(Raster(truth, box, mpp), entry, slide):
            raise ContradictedMaskError(f"its mask contradicts its row, and is not used: {contradiction}")
    else:
        truth = np.full((box.height, box.width), entry.label or BENIGN, np.uint8)
    if classes.name == "grade-groups":
        # A Grade Group describes a specimen, so every cancer pixel takes its image's.
        score, truth = entry.score or mask_score(truth), as_patterns(truth)
        if score.primary:
            truth[(truth > BENIGN) & (truth <= max(PATTERNS))] = GROUP_VALUES[score.grade_group - 1]
    return truth


def read_correction(entry: Entry, slide: Slide) -> Raster:
    """An entry's masks as a review of its slide. What no outline covers is glass, to tell it from what is ignored."""
    mask = _merged_masks(replace(entry, class_map=(("background", GLASS), *entry.class_map)), slide, MAP_MPP)
    values = np.unique(mask).tolist()
    is_binary = values in ([BENIGN], [GLASS, BENIGN], [GLASS, UNLABELLED], [GLASS, BENIGN, UNLABELLED])
    if is_binary and not (_has_stated_classes(entry) or entry.score == BENIGN_SCORE):
        marked = next(value for value in values if value)
        raise SlideError(_ONE_CLASS.format(value=marked))
    return Raster(mask, slide.box(MAP_MPP), MAP_MPP)


def _has_stated_classes(entry: Entry) -> bool:
    """Otherwise its mask may be a binary one, whose 1 means cancer where ours means benign."""
    is_drawn = all(path.suffix.lower() in ANNOTATION_SUFFIXES for path in entry.masks if path)
    is_mapped = any(name.isdecimal() and value != UNLABELLED for name, value in entry.class_map)
    return is_drawn or is_mapped or entry.mask_scheme != "gleason"


def _merged_masks(entry: Entry, slide: Slide, mpp: float) -> Array:
    masks = [read_mask(path, entry, slide, mpp) for path in entry.masks if path]
    if len(masks) == 1:
        return masks[0]
    if any(_may_be_binary(Raster(mask, slide.box(mpp), mpp), entry, slide) for mask in masks):
        raise ContradictedMaskError(f"a rater's mask is not used: {_ONE_CLASS.format(value=BENIGN)}")
    # Cribriform is a vote for 4.
    exact, patterns = merge_masks(masks, entry), merge_masks(list(map(as_patterns, masks)), entry)
    return np.where(as_patterns(exact) == patterns, exact, patterns)


def merge_masks(masks: Sequence[Array], entry: Entry) -> Array:
    return majority_vote(masks if entry.ties_to_first_rater else list(np.sort(masks, axis=0)[::-1]))


def majority_vote(masks: Sequence[Array]) -> Array:
    """Each pixel's commonest class. A tie goes to the first rater among those tied.

    Unlabelled pixels do not vote. Nor does glass, which is also what a rater leaves where they drew nothing.
    """
    winner = np.full_like(masks[0], UNLABELLED)
    most = np.zeros_like(masks[0])
    for mask in masks:
        winner[(most == 0) & (mask == GLASS)] = GLASS
        votes: Array = np.array([mask == other for other in masks]).sum(axis=0, dtype=np.uint8)
        votes[(mask == UNLABELLED) | (mask == GLASS)] = 0
        winner, most = np.where(votes > most, mask, winner), np.maximum(votes, most)
    return winner


def mask_score(mask: Array) -> Score:
    counts = count_values(as_patterns(mask))
    return score_areas({pattern: counts[pattern] for pattern in PATTERNS})


def _contradiction(mask: Raster, entry: Entry, slide: Slide) -> str:
    """How the mask differs from what the row says of the image, or nothing if both can be true."""
    counts = count_values(mask.values)
    cancer = counts[IS_CANCER].sum()
    if counts[CRIBRIFORM] and entry.cribriform is False:
        return "the row says that there are no cribriform glands, but the mask shows some"
    if entry.is_scored_benign:
        return "the score is benign, but the mask shows cancer" if cancer else ""
    if not entry.score and entry.label in (None, BENIGN):
        return _ONE_CLASS.format(value=BENIGN) if _may_be_binary(mask, entry, slide) else ""
    stated = f"the score is {entry.score}" if entry.score else "the label says cancer"
    if not cancer and not (counts[BENIGN] and _share_of_tissue(mask, UNLABELLED, slide) >= _ROOM_FOR_CANCER):
        return (
            f"{stated}, but the mask shows no cancer "
            "(if its values mean something else, say so in the class_map column, as in '0=benign | 1=cancer')"
        )
    if entry.score and not isinstance(entry.score, GradeGroupAlone):
        # Under the scoring rules, a score's two patterns always cover at least half of the tumour.
        named = _PATTERN_CLASSES.index[[entry.score.primary, entry.score.secondary]]
        if counts[_PATTERN_CLASSES.allowed[:, named].any(axis=1)].sum() < cancer / 2:
            return f"{stated}, but most of the mask's cancer is of another pattern"
    return ""


def _may_be_binary(mask: Raster, entry: Entry, slide: Slide) -> bool:
    if entry.is_scored_benign or entry.label == BENIGN or _has_stated_classes(entry) or IS_CANCER[mask.values].any():
        return False
    return BENIGN in mask.values and _share_of_tissue(mask, GLASS, slide) > _MOST_LUMENS


def _share_of_tissue(mask: Raster, value: int, slide: Slide) -> float:
    """The share of the slide's tissue to which the mask gives this value."""
    if value not in mask.values:
        return 0
    tissue = overview_and_tissue(slide)[1].stained
    cells = mask.resampled(slide.box(MAP_MPP), MAP_MPP, nearest=True).values == value
    return float((cells & tissue).sum() / max(1, tissue.sum()))
