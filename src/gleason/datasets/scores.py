"""A row's score, from whichever columns a lab keeps it in."""

import re

from gleason.datasets.tables.rows import Record
from gleason.scoring.rules import SCORES, GradeGroupAlone, Score, possible_scores

SCORE_COLUMNS = ("score", "primary", "secondary", "grade_group")

_GROUPS_ALONE = {4: GradeGroupAlone(4, 4), 5: GradeGroupAlone(4, 5)}


def read_score(record: Record) -> Score | None:
    """The score that fits every one of `SCORE_COLUMNS` that is filled, or their Grade Group if several scores do."""
    cells = {column: record[column] for column in SCORE_COLUMNS if column in record}
    if not cells:
        return None
    scores = set.intersection(*(_allowed_by(column, cell) for column, cell in cells.items()))
    stated = " and ".join(f"the {column} {cell!r}" for column, cell in cells.items())
    if not scores:
        raise ValueError(f"{stated} contradict each other")
    group, *others = {score.grade_group for score in scores}
    if others:
        raise ValueError(f"{stated} is ambiguous: give both patterns, as in 3+4 or 4+3")
    return scores.pop() if len(scores) == 1 else _GROUPS_ALONE[group]


def _allowed_by(column: str, cell: str) -> set[Score]:
    number = re.fullmatch(r"(?:pattern|group|gp?)?\s*(\d)(?:[.,]0+)?", cell.lower())
    if column == "score" or not number:
        return possible_scores(cell)
    if scores := {score for score in SCORES if getattr(score, column) == int(number[1])}:
        return scores
    raise ValueError(f"there is no {column} {cell!r}")
