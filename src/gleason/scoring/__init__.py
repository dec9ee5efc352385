"""From class probabilities to a grade, in two steps: which foci and patterns count, then the exact clinical rule."""

from gleason.scoring.rules import (
    BENIGN_SCORE,
    Grade,
    GradeGroupAlone,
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
    "GradeGroupAlone",
    "Rule",
    "Score",
    "Specimen",
    "grade_areas",
    "grade_map",
    "parse_score",
    "score_areas",
]
