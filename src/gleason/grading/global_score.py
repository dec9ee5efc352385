"""The score of several slides' tumour together, as far as their own scores and measurements decide it."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np

from gleason.geometry import CELL_MM2, Array
from gleason.labels import PATTERNS
from gleason.results import Findings
from gleason.scoring import Score, Specimen, parse_score, score_areas
from gleason.scoring.rules import MINOR_SHARE

_NEARLY_HALF = 0.499
_WHOLE_SLIDE_MM2 = 26 * 76

_ONLY = dict(zip(PATTERNS, np.eye(len(PATTERNS)), strict=True))
"""For each pattern, the areas of 1 mm² of tumour that is all of that pattern."""
_COMPARISONS = [
    *(one - other for one, other in permutations(_ONLY.values(), 2)),
    *(sign * (one - MINOR_SHARE) for one in _ONLY.values() for sign in (1, -1)),
]
"""The scoring rules compare each pattern with another, and with 5% of the tumour. These weigh areas accordingly."""


def possible_global_scores(slides: Sequence[Findings], specimen: Specimen) -> set[Score]:
    """The global score of slides that all have cancer and a score or, if they leave it open, its extremes.

    A slide whose score does not come from measured areas may hold its two patterns in any shares that give that score.
    If its tumour was not outlined, that may have any size.
    """
    choices = [_possible_areas(slide, specimen) for slide in slides]
    # Where the areas that most favour each side of each comparison agree on the score, so do all areas between them.
    totals = [np.sum([max(areas, key=weights.dot) for areas in choices], axis=0) for weights in _COMPARISONS]
    return {_score_of(total, specimen) for total in totals}


def is_score_measured(slide: Findings, specimen: Specimen) -> bool:
    """Whether a slide's score is the one that the areas of its patterns give."""
    if not (slide.percent and slide.tumour_mm2):
        return False
    return str(_score_of(_measured_areas(slide, specimen), specimen)) == slide.score


def _possible_areas(slide: Findings, specimen: Specimen) -> list[Array]:
    """The mm² of each pattern as measured, or else at each extreme that the slide's score allows."""
    if is_score_measured(slide, specimen):
        return [_measured_areas(slide, specimen)]
    score = parse_score(slide.score or "")
    least_share = MINOR_SHARE if score.secondary < score.primary else CELL_MM2
    sizes = [slide.tumour_mm2] if slide.tumour_mm2 else [CELL_MM2, slide.tissue_mm2 or _WHOLE_SLIDE_MM2]
    return [
        size * ((1 - share) * _ONLY[score.primary] + share * _ONLY[score.secondary])
        for size in sizes
        for share in (least_share, _NEARLY_HALF)
    ]


def _measured_areas(slide: Findings, specimen: Specimen) -> Array:
    """The mm² of each pattern that counts. One that was measured, but would change the slide's score, does not."""
    areas = np.array([(slide.tumour_mm2 or 0) * slide.percent.get(str(pattern), 0) / 100 for pattern in PATTERNS])
    named = [index for index, pattern in enumerate(PATTERNS) if str(pattern) in (slide.score or "")]
    areas[named] = areas[named].clip(min=CELL_MM2)  # a share may have been rounded to nothing
    if not named or str(_score_of(areas, specimen)) == slide.score:
        return areas
    return np.bincount(np.arange(len(PATTERNS)).clip(named[0], named[-1]), areas, len(PATTERNS))


def _score_of(areas: Array, specimen: Specimen) -> Score:
    score = score_areas(dict(zip(PATTERNS, areas.tolist(), strict=True)), specimen)
    return Score(score.primary, score.secondary)  # without a minor pattern, which changes no grade
