"""What the slides of a case, or of one of its parts, add up to. Confirmed reviews take the place of the model."""

from dataclasses import dataclass

from gleason.results.corrections import Assessment
from gleason.results.findings import Call, Core, Findings, as_one_core, highest_level
from gleason.results.row import Row


@dataclass(frozen=True)
class Placed:
    """The findings of a slide, core or nodule, and where that is in words, such as `part A, a.svs, core 2`."""

    findings: Findings
    where: str


@dataclass(frozen=True, eq=False)
class CoreLevel:
    """A section of a needle core, on the slide of `row`."""

    row: Row
    section: Core

    @property
    def where(self) -> str:
        return f"{self.row.title}, {self.section.name}"

    @property
    def is_parted(self) -> bool:
        return bool(self.row.confirmed and self.row.confirmed.parted_cores) and not self.section.profile


@dataclass(frozen=True, eq=False)
class CaseCore:
    levels: list[CoreLevel]
    doubts: list[CoreLevel]
    """Sections that may or may not be of this core: some among its `levels`, and at most one of another core."""

    @property
    def findings(self) -> Core:
        return as_one_core([level.section for level in self.levels])

    @property
    def highest(self) -> CoreLevel:
        section = highest_level(level.section for level in self.levels)
        return next(level for level in self.levels if level.section is section)

    @property
    def lesser(self) -> list[CoreLevel]:
        return [level for level in self.levels if level is not self.highest]


@dataclass(frozen=True)
class Summary:
    """A figure that is not known is None."""

    part: str
    """Empty for a whole case, and for its slides that have no part."""
    rows: list[Row]
    call: Call | None
    """None if no cancer was found, but tissue that could hold some was not examined."""
    highest: Placed | None
    """The highest grade of any core, nodule, slide or part."""
    pooled: Findings
    """All its tissue together. For a case, the score is the global score."""
    open_scores: list[str]
    """If the slides leave the pooled score open, the lowest and the highest that it could be."""
    needle_cores: list[CaseCore]
    cores: int | None
    positive_cores: int | None
    least_counts: tuple[int, int]
    """Of positive cores, and of all: what is known even if a slide has only a score."""
    most_involved: Placed | None
    """The needle core with the greatest share of its length in tumour, foci summed; then the longest tumour."""
    longest_tumour_mm: float | None
    unexamined_slides: list[Row]
    """Those that failed, were not reached or could not be graded."""
    histological_types: list[str]
    assessments: dict[str, Assessment]
    """By the names in `ASSESSMENTS`."""
    notes: list[str]

    @property
    def reviewed(self) -> int:
        return sum(row.confirmed is not None for row in self.rows)

    @property
    def needs_review(self) -> bool:
        in_doubt = [level.row for core in self.needle_cores if core.doubts for level in (core.levels[0], *core.doubts)]
        is_unanswered = any(not row.confirmed for row in (*self.unexamined_slides, *in_doubt))
        return is_unanswered or any(row.awaits_review for row in self.rows)

    @property
    def reviewers(self) -> list[str]:
        return sorted({row.confirmed.reviewer for row in self.rows if row.confirmed and row.confirmed.reviewer})


@dataclass(frozen=True)
class Case:
    patient: str
    name: str
    whole: Summary
    parts: list[Summary]
    """In natural order. Slides that have no part make one more, the last."""
