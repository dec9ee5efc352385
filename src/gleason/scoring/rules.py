"""The clinical scoring rules (ISUP 2014 and 2019, GUPS 2019), as pure functions of pattern areas."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from gleason.geometry import Array
from gleason.labels import GROUP_VALUES, PATTERN_4_OR_5, PATTERNS, ClassSet, count_values

Specimen = Literal["biopsy", "resection", "tma-core", "tma"]
Rule = Literal["isup", "max"]

MINOR_SHARE = 0.05
_LEAST_MAJOR_SHARE = MINOR_SHARE - 1e-9  # exactly 5% is not minor, whatever rounding does to it


@dataclass(frozen=True)
class Score:
    """A Gleason score. Both patterns are 0 for benign tissue."""

    primary: int
    secondary: int
    minor: int | None = None

    def __str__(self) -> str:
        return f"{self.primary}+{self.secondary}" if self.primary else "benign"

    @property
    def grade_group(self) -> int:
        total = self.primary + self.secondary
        if total == 7:
            return 2 if self.primary == 3 else 3
        return {0: 0, 6: 1, 8: 4, 9: 5, 10: 5}[total]


class GradeGroupAlone(Score):
    """Grade Group 4 or 5, from a table that gives no patterns. Those that it holds are only the group's usual ones."""

    def __str__(self) -> str:
        return f"GG{self.grade_group}"


BENIGN_SCORE = Score(0, 0)
SCORES = frozenset({BENIGN_SCORE, *(Score(first, second) for first in PATTERNS for second in PATTERNS)})

_STATEMENT = re.compile(
    r"(?P<patterns>[345]\s*\+\s*[345]|0\s*\+\s*0|benign|negative|7\s?[ab])(?!\d)"
    r"|(?:who|isup|gg|grade[\s-]*group)(?:[\s/:-]|isup|gg|grade?|group)*(?P<group>[0-5])(?!\d)"
    r"|(?<!\d)(?P<total>10|[06-9])(?:\.0+)?(?!\d)"
)
_FILLER = re.compile(r"(gleason|score|sum|gs|[\s=(),;:/\[\]-])*")
_OTHER_NAMES = {"negative": "benign", "0+0": "benign", "7a": "3+4", "7b": "4+3"}


@dataclass(frozen=True)
class Grade:
    """As much of a grade as the model and the rule can give; `note` says why a part is missing."""

    score: Score | None
    grade_group: int | None
    note: str = ""

    @property
    def is_cancer(self) -> bool:
        return self.grade_group != 0


def possible_scores(text: str) -> set[Score]:
    """The scores that fit all that a text says, such as `3+4`, `8 (4+4)`, `7a`, `GG5` or `negative`.

    Raises ValueError if it says anything else, or contradicts itself.
    """
    statements = list(_STATEMENT.finditer(text.lower()))
    if not statements or not _FILLER.fullmatch(_STATEMENT.sub("", text.lower())):
        raise ValueError(f"{text!r} is not a score such as 3+4, GG2 or benign")
    scores = set(SCORES)
    for statement in statements:
        if statement["group"]:
            scores = {each for each in scores if each.grade_group == int(statement["group"])}
        elif statement["total"]:
            scores = {each for each in scores if each.primary + each.secondary == int(statement["total"])}
        else:
            name = re.sub(r"\s", "", statement["patterns"])
            scores = {each for each in scores if str(each) == _OTHER_NAMES.get(name, name)}
    if not scores:
        raise ValueError(f"the score {text!r} does not add up")
    return scores


def parse_score(text: str) -> Score:
    """The one score that a text can mean. Raises ValueError otherwise."""
    score, *others = possible_scores(text)
    if others:
        raise ValueError(f"the score {text!r} is ambiguous: give both patterns, as in 3+4 or 4+3")
    return score


def score_areas(areas: Mapping[int, float], specimen: Specimen = "biopsy") -> Score:
    """Score the areas, in any one unit, of patterns 3, 4 and 5."""
    total = sum(areas.get(pattern, 0) for pattern in PATTERNS)
    if not total:
        return BENIGN_SCORE
    shares = {pattern: areas[pattern] / total for pattern in PATTERNS if areas.get(pattern)}
    primary, *rest = sorted(shares, key=lambda pattern: (shares[pattern], pattern), reverse=True)
    rest = [pattern for pattern in rest if pattern > primary or shares[pattern] >= _LEAST_MAJOR_SHARE]
    if not rest:
        return Score(primary, primary)
    if specimen != "resection":
        return Score(primary, max(rest))
    if rest[1:] == [5]:
        return Score(primary, 5) if shares[5] >= _LEAST_MAJOR_SHARE else Score(primary, rest[0], minor=5)
    return Score(primary, rest[0])


def grade_areas(
    areas: Mapping[int, float], classes: ClassSet, specimen: Specimen = "biopsy", rule: Rule = "isup"
) -> Grade:
    """Grade the areas of a model's classes, keyed by mask value."""
    highest = max((member.value for member in classes.cancers if areas.get(member.value)), default=None)
    if highest is None:
        return Grade(BENIGN_SCORE, 0)
    if classes.name == "grade-groups":
        note = "No score: this model's classes are Grade Groups, and the highest one found is given."
        return Grade(None, GROUP_VALUES.index(highest) + 1, note)
    if classes.name == "three-class":
        found = "4 or 5" if highest == PATTERN_4_OR_5 else "3"
        return Grade(None, None, f"Cancer, up to pattern {found}. No score: this model merges patterns 4 and 5.")
    if rule == "max":
        note = f"No score: the max rule gives the Grade Group of the highest pattern found ({highest}) alone."
        return Grade(None, Score(highest, highest).grade_group, note)
    score = score_areas(areas, specimen)
    return Grade(score, score.grade_group, f"With minor pattern {score.minor}." if score.minor else "")


def grade_map(found: Array, classes: ClassSet, specimen: Specimen = "biopsy", rule: Rule = "isup") -> Grade:
    """Grade a map of mask values."""
    return grade_areas(dict(enumerate(count_values(found))), classes, specimen, rule)
