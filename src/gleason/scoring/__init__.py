"""From class probabilities to a grade, in two steps: which foci are believed, then the exact clinical rule."""

from gleason.scoring.foci import believed_classes, believed_tumour, raw_classes
from gleason.scoring.rules import (
    BENIGN_SCORE,
    Grade,
    Rule,
    Score,
    Specimen,
    grade_areas,
    grade_map,
    parse_score,
    score_areas,
)

__all__ = [
    "BENIGN_SCORE",
    "Grade",
    "Rule",
    "Score",
    "Specimen",
    "believed_classes",
    "believed_tumour",
    "grade_areas",
    "grade_map",
    "parse_score",
    "raw_classes",
    "score_areas",
]
