"""Making a review of a map that was corrected in another program.

The map is the whole word on where the cancer is: a focus that it lacks is erased. That does not vouch for it as
benign, since the outlines may have been drawn without sight of it.
"""

import numpy as np

from gleason.errors import SlideError
from gleason.geometry import CELL_MM2, Array
from gleason.grading.corrections import corrected, is_cancer, reviewed_mask
from gleason.grading.drawing import drawn_values, outline_around
from gleason.labels import BENIGN, CANCER, GLASS, UNLABELLED, as_patterns
from gleason.results import Corrections, Result
from gleason.results.corrections import ERASED, EXCLUDED, TISSUE_CLASSES
from gleason.scoring import BENIGN_SCORE
from gleason.thresholds import SMALLEST_FOCUS_MM2

_LABELS = {member.value: name for name, member in TISSUE_CLASSES.items()} | {UNLABELLED: EXCLUDED}


def outlines_as_values(result: Result, corrections: Corrections) -> Array:
    """What an export's outlines say of each cell: its class, `UNLABELLED` if it is excluded, or else `GLASS`."""
    assert result.maps
    revised = corrected(result, corrections).maps
    assert revised
    values = np.where(revised.classes > BENIGN, revised.classes, np.uint8(GLASS))
    values[reviewed_mask(result, corrections) == BENIGN] = BENIGN
    values[drawn_values(corrections.outlines, result.maps) == UNLABELLED] = UNLABELLED
    return revised.with_subtypes(values)


def with_map(result: Result, earlier: Corrections, values: Array) -> Corrections:
    """`earlier`, with the outlines that give the map `values`, which is in the terms of `outlines_as_values`."""
    maps = result.maps
    assert maps
    before, tissue = outlines_as_values(result, earlier), maps.examination.all_tissue
    values = values * tissue
    if np.array_equal(values, before):
        return earlier

    # A typed score stands while the tumour is as it was, or still has no patterns of its own.
    is_tumour_unchanged = (as_patterns(values) == as_patterns(before))[is_cancer(values) | is_cancer(before)].all()
    is_ungraded = (values == CANCER).any() and earlier.score != str(BENIGN_SCORE)
    score = earlier.score if is_tumour_unchanged or is_ungraded else None

    # Outlining a pattern makes it count. So what did not count is left to the model, unless that pattern was changed.
    shown, outlines = corrected(result, earlier).maps, []
    assert shown
    for value in np.unique(values[values != GLASS]).tolist():
        cells = values == value
        if np.array_equal(cells, before == value):
            cells &= shown.classes == shown.scored
        if cells.any():
            outlines.append(outline_around(cells, _LABELS[value], maps))
    if (lacking := (values == GLASS) & (maps.classes > BENIGN)).any():
        outlines.append(outline_around(lacking, ERASED, maps))
    # Whatever is still endorsed as benign is now among the outlines.
    return Corrections(**dict(earlier) | {"outlines": outlines, "score": score, "rest_is_benign": False})


def mask_as_values(result: Result, mask: Array, *, is_scored: bool) -> Array:
    """A mask in the terms of `outlines_as_values`. What it leaves unlabelled is not benign, nor is it its cancer.

    So the model's tumour there is excluded. Raises SlideError if that alone would make the slide benign.
    """
    assert result.maps
    is_unlabelled, is_tumour = mask == UNLABELLED, result.maps.classes > BENIGN
    open_mm2 = np.count_nonzero(is_unlabelled & is_tumour) * CELL_MM2
    if open_mm2 >= SMALLEST_FOCUS_MM2 and not is_scored and not is_cancer(mask).any():
        raise SlideError(
            f"its mask shows no cancer, but leaves {open_mm2:.2f} mm² of the model's cancer unlabelled; "
            "label that tissue, or give the row a score"
        )
    return np.where(is_unlabelled & ~is_tumour, np.uint8(GLASS), mask)
