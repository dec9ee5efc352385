"""From class probabilities to a grade, in two steps: which foci are believed, then the exact clinical rule."""

from gleason.scoring.foci import Belief, believe, raw_classes
from gleason.scoring.likelihood import group_probabilities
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
    "Belief",
    "Grade",
    "Rule",
    "Score",
    "Specimen",
    "believe",
    "grade_areas",
    "grade_map",
    "group_probabilities",
    "parse_score",
    "raw_classes",
    "score_areas",
]
