"""What a result came from: the slide, the model and the settings."""

from collections.abc import Callable
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from gleason.errors import UsageError, explain
from gleason.geometry import MAP_MPP, Box
from gleason.labels import CLASS_SETS, ClassSet, ClassSetName
from gleason.records import Record
from gleason.scoring import Rule, Specimen
from gleason.slides import Slide
from gleason.thresholds import Certainty, Thresholds

Task = Literal["segmentation", "classification", "scores"]
Point = tuple[float, float]
Bounds = tuple[float, float, float, float]
"""Left, top, right and bottom."""

NOMINAL_SCALE = "its magnification"
"""The `mpp_source` of a slide that is known only as, say, 20x: anything from 0.3 to 0.6 µm/px."""


class Settings(Record):
    specimen: Specimen = "biopsy"
    rule: Rule = "isup"
    cleanup_um: float = Field(0, ge=0, le=1000)
    """With the max rule, findings thinner than this are opened away first."""

    @model_validator(mode="wrap")
    @classmethod
    def _are_usable(cls, fields: Any, validate: Callable[[Any], Self]) -> Self:
        try:
            settings = validate(fields)
        except ValidationError as error:
            raise UsageError(explain(error)) from error
        if settings.cleanup_um and settings.rule != "max":
            raise UsageError("clean-up (--cleanup-um) goes with --rule max; the isup rule has the bundle's thresholds")
        return settings


class ModelInfo(Record):
    name: str = ""
    checksum: str = ""
    task: Task = "segmentation"
    class_set: ClassSetName = "patterns"
    thresholds: Thresholds = Thresholds()
    certainty: Certainty = Certainty()
    novelty_limit: float | None = None
    is_unproven: bool = False
    mpp: float | None = None
    """The scale that it reads slides at. Results of format 1 do not say."""
    calls_cribriform: bool = False
    """Its network then has one more output, after those of the classes, and that for pattern 4 is of the rest."""

    @property
    def classes(self) -> ClassSet:
        return CLASS_SETS[self.class_set]

    @property
    def outputs(self) -> int:
        return len(self.classes) + self.calls_cribriform


class SlideInfo(Record):
    format: str
    width: int
    height: int
    mpp: tuple[float, float]
    mpp_source: str
    bounds_origin: tuple[int, int]

    @classmethod
    def of(cls, slide: Slide) -> Self:
        """The slide's size and scale. Nothing else from its header is kept: that may name the patient."""
        return cls(
            format=slide.source.format,
            width=slide.width,
            height=slide.height,
            mpp=slide.scale,
            mpp_source=slide.scale_source,
            bounds_origin=slide.source.bounds_origin,
        )

    @property
    def given_mpp(self) -> float | None:
        """The scale to open the slide with again, if it did not come from the file."""
        return self.mpp[0] if self.mpp_source == "the user" else None

    @property
    def box(self) -> Box:
        """The whole slide, in cells."""
        width, height = self.to_cells(self.width, self.height)
        return Box(0, 0, max(1, round(width)), max(1, round(height)))

    def to_pixels(self, column: float, row: float) -> Point:
        """From a position on the maps' lattice to level-0 pixels."""
        return round(column * MAP_MPP / self.mpp[0], 1), round(row * MAP_MPP / self.mpp[1], 1)

    def to_cells(self, x: float, y: float) -> Point:
        return x * self.mpp[0] / MAP_MPP, y * self.mpp[1] / MAP_MPP

    def to_box(self, bounds: Bounds) -> Box:
        """From level-0 pixels to the nearest whole cells."""
        return Box.between(*map(round, (*self.to_cells(*bounds[:2]), *self.to_cells(*bounds[2:]))))

    def to_bounds(self, cells: Box) -> Bounds:
        return (*self.to_pixels(cells.x, cells.y), *self.to_pixels(cells.right, cells.bottom))
