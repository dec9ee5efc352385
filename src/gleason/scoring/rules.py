"""The clinical scoring rules (ISUP 2014 and 2019, GUPS 2019), as pure functions of pattern areas."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from gleason.geometry import Array
from gleason.labels import GROUP_VALUES, PATTERN_4_OR_5, PATTERNS, ClassSet, count_values

Specimen = Literal["biopsy", "resection", "tma-core", "tma"]
Rule = Literal["isup", "max"]

_MINOR_SHARE = 0.05 - 1e-9  # exactly 5% is not minor, whatever rounding does to it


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


BENIGN_SCORE = Score(0, 0)


@dataclass(frozen=True)
class Grade:
    """As much of a grade as the model and the rule can give; `note` says why a part is missing."""

    score: Score | None
    grade_group: int | None
    note: str = ""

    @property
    def is_cancer(self) -> bool:
        return self.grade_group != 0


def parse_score(text: str) -> Score:
    """Understand `3+4`, `3 + 4 = 7`, `benign`, `negative` and `0+0`. Raises ValueError otherwise."""
    compact = re.sub(r"\s", "", text.lower()).removeprefix("gleason")
    if compact in ("benign", "negative", "0+0"):
        return BENIGN_SCORE
    if match := re.fullmatch(r"([345])\+([345])(?:=(\d+))?", compact):
        score = Score(int(match[1]), int(match[2]))
        if match[3] and int(match[3]) != score.primary + score.secondary:
            raise ValueError(f"the score {text!r} does not add up")
        return score
    if compact.isdigit():
        raise ValueError(f"the score {text!r} is ambiguous: give both patterns, as in 3+4 or 4+3")
    raise ValueError(f"{text!r} is not a score such as 3+4 or benign")


def score_areas(areas: Mapping[int, float], specimen: Specimen = "biopsy") -> Score:
    """Score the areas, in any one unit, of patterns 3, 4 and 5."""
    total = sum(areas.get(pattern, 0) for pattern in PATTERNS)
    if not total:
        return BENIGN_SCORE
    shares = {pattern: areas[pattern] / total for pattern in PATTERNS if areas.get(pattern)}
    primary, *rest = sorted(shares, key=lambda pattern: (shares[pattern], pattern), reverse=True)
    rest = [pattern for pattern in rest if pattern > primary or shares[pattern] >= _MINOR_SHARE]
    if not rest:
        return Score(primary, primary)
    if specimen != "resection":
        return Score(primary, max(rest))
    if rest[1:] == [5]:
        return Score(primary, 5) if shares[5] >= _MINOR_SHARE else Score(primary, rest[0], minor=5)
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
