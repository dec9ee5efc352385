"""What is known about one image, and about the parts and cases that several images make up."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from gleason.datasets.outlines.schemes import ClassMap
from gleason.scoring import BENIGN_SCORE, Score, Specimen

GroupLevel = Literal["part", "case"]
GROUP_LEVELS: tuple[GroupLevel, ...] = ("part", "case")
MEASUREMENTS = ("pattern_4_percent", "tumour_length_mm")
LABEL_ORIGINS = ("blind", "corrected", "accepted")
ANSWER_COLUMNS = ("cribriform", "intraductal", "intraductal_in_grade")


@dataclass(frozen=True)
class Entry:
    """One row of a manifest."""

    image: Path
    masks: tuple[Path | None, ...] = ()
    """One per rater, in order; None where a rater did not see this image."""
    mask_scheme: str = "gleason"
    class_map: ClassMap = ()
    label: int | None = None
    """The mask value of the whole image."""
    score: Score | None = None
    """This image's own score: as stated, or else the raters' consensus."""
    patient: str = ""
    case: str = ""
    part: str = ""
    site: str = ""
    mpp: float | None = None
    split: str = ""
    tma_map: Path | None = None
    part_score: Score | None = None
    """The score of all the images of its part together. This image alone may be benign."""
    case_score: Score | None = None
    """Likewise for its case."""
    rater_scores: tuple[Score | None, ...] = ()
    """One per rater, in order; None where a rater did not score this image."""
    raters: tuple[str, ...] = ()
    """Their names, in that order. They are written, and never read back."""
    specimen: Specimen | None = None
    carried: dict[str, str] = field(default_factory=dict, hash=False)
    """The manifest's other columns, for a cohort's tables. They are read only for grading."""
    twin_group: str = ""
    """Shared by images that show the same tissue, once `mark_twins` has looked for them."""
    cribriform: bool | None = None
    intraductal: bool | None = None
    intraductal_in_grade: bool | None = None
    """These three are the `ANSWER_COLUMNS`: None where nobody has looked."""
    block: str = ""
    """The paraffin block that it was cut from."""
    label_origin: str = ""
    """Whether its truth was read `blind`, or is a model's answer that a reviewer `corrected` or `accepted`."""
    pattern_4_percent: float | None = None
    tumour_length_mm: float | None = None
    ties_to_first_rater: bool = False
    """For masks, as in the classification paper. Otherwise the higher class wins, so the raters' order is no matter."""

    @property
    def has_mask(self) -> bool:
        return any(self.masks)

    @property
    def has_pixel_truth(self) -> bool:
        """Whether each pixel's class is known. A benign score says as much as a mask."""
        return self.has_mask or self.label is not None or (self.score is not None and not self.score.primary)

    @property
    def is_scored_benign(self) -> bool:
        """By its own score, or by that of its part or case."""
        return BENIGN_SCORE in (self.score, self.part_score, self.case_score)

    @property
    def any_score(self) -> Score | None:
        """Its own, or else that of its part or its case."""
        return self.score or self.part_score or self.case_score

    @property
    def source(self) -> str:
        """Who or what this image shares with no other source. Without a patient, that is its whole site."""
        return f"patient {self.patient}" if self.patient else f"site {self.site}"

    @property
    def patient_or_image(self) -> str:
        """What intervals resample. An image without a patient counts as one."""
        return self.patient or str(self.image)

    def group_key(self, level: GroupLevel) -> tuple[str, ...]:
        """What the images of one part, or of one case, have in common. Every case may have a part `A`."""
        return (self.patient, self.case, self.part) if level == "part" else (self.patient, self.case)

    def group_score(self, level: GroupLevel) -> Score | None:
        return self.part_score if level == "part" else self.case_score


@dataclass(frozen=True)
class ScoredGroup:
    """The images of a part or a case, and the one score that they were given together."""

    level: GroupLevel
    score: Score
    entries: tuple[Entry, ...]

    @property
    def name(self) -> str:
        first = self.entries[0]
        return f"{first.case} {first.part}" if self.level == "part" else first.case


def scored_groups(entries: Iterable[Entry], level: GroupLevel) -> list[ScoredGroup]:
    """The parts that have a `part_score`, or the cases that have a `case_score`, in order of first appearance."""
    members: dict[tuple[tuple[str, ...], Score], list[Entry]] = defaultdict(list)
    for entry in entries:
        if score := entry.group_score(level):
            members[entry.group_key(level), score].append(entry)
    return [ScoredGroup(level, score, tuple(group)) for (_, score), group in members.items()]
