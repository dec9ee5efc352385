"""The grade and extent of cancer in a slide, and in each of its cores and foci.

Positions are in level-0 pixels, lengths in mm and areas in mm².
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Literal, Self

from gleason.records import Record
from gleason.results.provenance import Bounds, Point

Call = Literal["benign", "suspicious", "cancer"]
FlatRow = dict[str, str | float | None]
"""Plain values by column, as a data frame takes them."""
ReasonKind = Literal["unexamined", "suspicious", "grade", "scan", "other"]

TUMOUR_SIZES = ("tumour_mm2", "tumour_length_mm", "tumour_span_mm", "cribriform_mm2", "cribriform_diameter_mm")
LENGTHS = ("length_mm", "tumour_length_mm", "tumour_span_mm")


class ReviewReason(Record):
    """Why a person should look at a result, and where."""

    kind: ReasonKind
    text: str
    places: list[Bounds] = []
    """In level-0 pixels, the most telling first. A reason about the whole scan has the bounds of its tissue."""


class Findings(Record):
    """Of some tissue. What the model or the rule cannot give is None."""

    score: str | None = None
    """Such as `3+4`, or else `benign` or `suspicious`."""
    grade_group: int | None = None
    suspicious: bool = False
    """Benign is the likelier, but a focus here could be cancer. There is then no Grade Group."""
    tissue_mm2: float | None = None
    """That was examined."""
    unexamined_mm2: dict[str, float] = {}
    """Tissue that was not, by its cause in `UNEXAMINED`."""
    tumour_mm2: float | None = None
    percent: dict[str, float] = {}
    """Each class's share of the tumour area, by class name."""
    length_mm: float | None = None
    tumour_length_mm: float | None = None
    """Foci summed, leaving out benign tissue between them."""
    tumour_span_mm: float | None = None
    """From the start of the first focus to the end of the last."""
    cribriform_mm2: float | None = None
    """Of a whole slide or case, as are the next three. None if nobody looked, or if the glands were not outlined."""
    cribriform_percent: float | None = None
    """Of pattern 4."""
    cribriform_diameter_mm: float | None = None
    """The longest line across any one outline."""
    intraductal_mm2: float | None = None

    @property
    def call(self) -> Call | None:
        """The answer for the tissue that was examined. None if there was none."""
        if self.suspicious:
            return "suspicious"
        if self.tumour_mm2 or self.grade_group:
            return "cancer"
        return "benign" if self.grade_group == 0 else None

    def with_suspicion(self, is_suspected: bool) -> Self:
        """Tissue with no tumour is suspicious or else benign, as `is_suspected` says. Other tissue stays as it is."""
        if self.tumour_mm2 or self.call not in ("benign", "suspicious"):
            return self
        score, group = ("suspicious", None) if is_suspected else ("benign", 0)
        return self.model_copy(update={"suspicious": is_suspected, "score": score, "grade_group": group})

    def without_sizes(self) -> Self:
        """Without its lengths and areas, but for those that alone tell of a cancer: intraductal, or with no grade."""
        sizes = ["tissue_mm2", "length_mm", *(TUMOUR_SIZES if self.grade_group else ())]
        return self.model_copy(update=dict.fromkeys(sizes))

    @property
    def has_cribriform(self) -> bool:
        return bool(self.cribriform_mm2 or self.cribriform_percent)  # without a true scale there is no area

    @property
    def total_unexamined_mm2(self) -> float:
        return round(sum(self.unexamined_mm2.values()), 6)

    @property
    def involved_percent(self) -> float | None:
        return self._of_length(self.tumour_length_mm)

    @property
    def span_percent(self) -> float | None:
        return self._of_length(self.tumour_span_mm)

    def _of_length(self, part: float | None) -> float | None:
        return round(100 * part / self.length_mm, 1) if part is not None and self.length_mm else None


class Core(Findings):
    """A needle core. Number 0 gathers loose fragments, which have no length."""

    number: int
    axis: list[Point] = []
    repeats: int | None = None
    """An earlier core that this one looks like another section of."""
    is_level: bool = False
    """Whether that is sure, so that the two count as one core."""
    profile: str = ""
    """By which its other levels are known. Empty if it is too short, or if a reviewer has parted it from them."""

    @property
    def name(self) -> str:
        return f"core {self.number}" if self.number else "fragments"

    def as_row(self) -> FlatRow:
        row: FlatRow = {"core": self.number, "call": self.call, "score": self.score, "grade_group": self.grade_group}
        row |= {"tissue_mm2": self.tissue_mm2, "unexamined_mm2": self.total_unexamined_mm2}
        row |= {"tumour_mm2": self.tumour_mm2}
        row |= {f"pattern_{name}_percent": percent for name, percent in self.percent.items()}
        for name in ("length_mm", "tumour_length_mm", "involved_percent", "tumour_span_mm", "span_percent"):
            row[name] = getattr(self, name)
        return row


def highest_level(levels: Iterable[Core]) -> Core:
    """The section whose grade is its core's. Cancer without a grade might be the highest."""

    def severity(core: Core) -> tuple[object, ...]:
        grade = (core.grade_group or 6, core.score or "") if core.call == "cancer" else (0, "")
        return grade, core.suspicious, core.tumour_length_mm or 0, core.length_mm or 0

    return max(levels, key=severity)


def as_one_core(levels: Sequence[Core]) -> Core:
    """A core has the highest grade and the longest tumour of its levels."""
    longest = max(levels, key=lambda core: (core.tumour_length_mm or 0, core.length_mm or 0))
    return highest_level(levels).model_copy(update={name: getattr(longest, name) for name in LENGTHS})


class Nodule(Findings):
    """Foci of a resection that lie close together."""

    bounds: Bounds


class Focus(Record):
    """A connected region of one class. Its number is its value in `Maps.foci`."""

    number: int
    name: str
    core: int
    area_mm2: float | None
    probability: float
    """Of cancer, averaged over the focus."""
    centre: Point
    bounds: Bounds

    def as_row(self) -> FlatRow:
        row: FlatRow = {"focus": self.number, "pattern": self.name, "core": self.core}
        row |= {"area_mm2": self.area_mm2, "cancer_probability": self.probability}
        return row | dict(zip(("x", "y", "left", "top", "right", "bottom"), (*self.centre, *self.bounds), strict=True))


class Measurements(Findings):
    cores: list[Core] = []
    nodules: list[Nodule] = []
    """Of a resection, largest first."""
    grade_note: str = ""

    def with_suspected_cores(self, numbers: Collection[int | None]) -> Self:
        """Suspicious in the cores of these `numbers`, and so as a whole if there is any, unless cancer was found."""
        cores = [core.with_suspicion(core.number in numbers) for core in self.cores]
        return self.with_suspicion(bool(numbers)).model_copy(update={"cores": cores})

    @property
    def needle_cores(self) -> list[Core]:
        return [core for core in self.cores if core.number]

    @property
    def levels(self) -> list[list[Core]]:
        """The sections of each core. Loose fragments count as one more core if they hold cancer."""
        levels: dict[int | None, list[Core]] = {}
        for core in self.cores:
            if core.number or core.tumour_mm2:
                levels.setdefault(core.repeats if core.is_level else core.number, []).append(core)
        return list(levels.values())

    @property
    def counted_cores(self) -> list[Core]:
        """The cores of "2 of 3 positive"."""
        return list(map(as_one_core, self.levels))

    @property
    def repeated_cores(self) -> int:
        numbers = {core.number for core in self.needle_cores}
        return sum(core.repeats in numbers for core in self.needle_cores)

    @property
    def positive_cores(self) -> int:
        return sum(bool(core.tumour_mm2) for core in self.counted_cores)
