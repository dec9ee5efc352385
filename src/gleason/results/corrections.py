"""All that a reviewer can enter. Positions are in level-0 pixels, so that they fit any map of the slide."""

import getpass
from enum import StrEnum
from typing import Annotated, Any, Literal, Self

import shapely
from pydantic import Field, field_validator, model_validator

from gleason.labels import CANCER, CLASS_SETS, SUBTYPES, TissueClass
from gleason.records import Record
from gleason.results.findings import Findings
from gleason.scoring import parse_score

MAX_OUTLINES = 5_000
MAX_CORE_OUTLINES = 100
MAX_POINTS = 500_000

EXCLUDED = "excluded"
"""The label of tissue that counts in no measurement."""
ERASED = "erased"
"""The label of a focus that imported outlines lack. It is no tumour, but nobody has vouched that it is benign."""
UNGRADED_CANCER = TissueClass("cancer", "Cancer", CANCER, (0, 200, 200), ())
"""Tumour whose patterns are not known: the reviewer's score differs from the map's, or an outline names none."""
TISSUE_CLASSES: dict[str, TissueClass] = {
    **{member.name: member for class_set in CLASS_SETS.values() for member in class_set.classes},
    **{member.name: member for member in (UNGRADED_CANCER, *SUBTYPES.values())},
}
"""By name, every class that an outline, or a focus of a corrected result, can have."""

Coordinate = Annotated[float, Field(ge=-1e7, le=1e7)]
Ring = Annotated[list[tuple[Coordinate, Coordinate]], Field(min_length=3, max_length=MAX_POINTS)]


class Region(Record):
    """The points that lie inside an odd number of `rings`, so it may have holes and several parts."""

    rings: list[Ring] = Field(min_length=1, max_length=MAX_POINTS)

    @classmethod
    def of(cls, shape: shapely.Geometry, **fields: Any) -> Self:
        """The region of a polygon or multipolygon in level-0 pixels, as in `Outline.of(shape, label="4")`."""
        rings = shapely.get_rings(shapely.get_parts(shape))
        return cls(rings=[shapely.get_coordinates(ring)[:-1].round(2).tolist() for ring in rings], **fields)


class Outline(Region):
    label: str
    """A name in `TISSUE_CLASSES`, or `EXCLUDED` or `ERASED`."""

    @field_validator("label")
    @classmethod
    def _is_a_label(cls, label: str) -> str:
        labels = (*TISSUE_CLASSES, EXCLUDED, ERASED)
        if label not in labels:
            raise ValueError(f"{label!r} is none of {', '.join(labels)}")
        return label


class Assessment(StrEnum):
    """Of something that only a person can judge. It is true only if it is present."""

    PRESENT = "present"
    ABSENT = "absent"
    NOT_ASSESSED = "not assessed"

    def __bool__(self) -> bool:
        return self is Assessment.PRESENT

    @property
    def in_tables(self) -> bool | None:
        return None if self is Assessment.NOT_ASSESSED else bool(self)


_SIGNS_OF_CANCER = (
    *("cribriform", "intraductal", "intraductal_in_grade", "perineural_invasion", "lymphovascular_invasion"),
    *("fat_invasion", "seminal_vesicle_invasion", "atypical_glands"),
)

HistologicalType = Literal[
    "not assessed", "acinar adenocarcinoma", "ductal adenocarcinoma", "small cell neuroendocrine carcinoma", "other"
]


def _assessment(title: str) -> Assessment:
    return Field(Assessment.NOT_ASSESSED, title=title)


class Assessments(Record):
    """What a biopsy report holds beside grade and extent, as a person has ticked it."""

    histological_type: HistologicalType = "not assessed"
    cribriform: Assessment = _assessment("Cribriform glands")
    intraductal: Assessment = _assessment("Intraductal carcinoma")
    intraductal_in_grade: Assessment = _assessment("Intraductal carcinoma within the graded tumour")
    perineural_invasion: Assessment = _assessment("Perineural invasion")
    lymphovascular_invasion: Assessment = _assessment("Lymphovascular invasion")
    fat_invasion: Assessment = _assessment("Invasion of periprostatic fat")
    seminal_vesicle_invasion: Assessment = _assessment("Invasion of seminal vesicle")
    atypical_glands: Assessment = _assessment("Atypical glands")
    high_grade_pin: Assessment = _assessment("High-grade PIN")
    treatment_effect: Assessment = _assessment("Treatment effect")

    def as_mapped(self, measured: Findings) -> Self:
        """With the answers that follow from the glands on a map. Outlined intraductal carcinoma is graded if ticked."""
        answers = {"cribriform": Assessment.PRESENT} if measured.has_cribriform else {}
        if measured.intraductal_mm2:
            in_grade = self.intraductal_in_grade or Assessment.ABSENT
            answers |= {"intraductal": Assessment.PRESENT, "intraductal_in_grade": in_grade}
        return self.model_copy(update=answers)

    @property
    def signs_of_cancer(self) -> list[str]:
        """In words, what was found that a benign slide cannot show."""
        signs = [ASSESSMENTS[name] for name in _SIGNS_OF_CANCER if getattr(self, name)]
        if self.histological_type not in ("not assessed", "other"):
            signs.append(self.histological_type.capitalize())
        return signs


ASSESSMENTS = {name: field.title for name, field in Assessments.model_fields.items() if field.title}
"""The title of each field of `Assessments` that is an `Assessment`, in the order of a report."""


def default_reviewer() -> str:
    """The name under which the user is logged in. A container may run under a user who has none."""
    try:
        return getpass.getuser()
    except (OSError, KeyError):
        return ""


class Corrections(Assessments):
    """All that a reviewer can enter."""

    confirmed: bool = False
    """Until then the review is a draft, and counts in no table of cases and no export."""
    reviewer: str = Field("", max_length=200)
    blind: bool = False
    """Whether it was made on a clean map, without sight of the model or of other readers."""
    basis: str | None = Field(None, pattern=r"^\w{1,64}$")
    """The fingerprint of the result to correct. By default, that of the reviewer's last review, or the present one."""
    score: str | None = None
    """The reviewer's own score. Without one, the score follows the corrected map."""
    note: str = Field("", max_length=20_000)
    outlines: list[Outline] = Field([], max_length=MAX_OUTLINES)
    """In the order of drawing: a later one paints over an earlier one."""
    core_outlines: list[Region] = Field([], max_length=MAX_CORE_OUTLINES)
    """The tissue in each is one needle core. So one round two pieces joins them, and one round a part splits it off."""
    parted_cores: list[tuple[Coordinate, Coordinate]] = Field([], max_length=MAX_CORE_OUTLINES)
    """A point on each core that counts by itself, and as no level of another, on this slide or any other."""
    rest_is_benign: bool = False
    """Whether the reviewer vouches that the examined tissue outside the foci is benign."""

    @field_validator("score")
    @classmethod
    def _is_a_score(cls, score: str | None) -> str | None:
        return None if score is None else str(parse_score(score))

    @model_validator(mode="after")
    def _is_not_too_large(self) -> Self:
        points = sum(len(ring) for region in (*self.outlines, *self.core_outlines) for ring in region.rings)
        if points > MAX_POINTS:
            raise ValueError(f"the outlines have {points:,} points, and a review holds {MAX_POINTS:,} at most")
        return self

    @property
    def entries(self) -> "Corrections":
        """What was entered about the slide, without who did it, how, or whether it was confirmed."""
        names = set(Corrections.model_fields) - {"confirmed", "reviewer", "blind"}
        return Corrections.model_construct(**{name: getattr(self, name) for name in names})
