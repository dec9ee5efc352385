"""All that was read from a slide's pixels. Everything else is derived from it, without the slide or the network."""

from dataclasses import dataclass, field

from gleason.geometry import Array, Box
from gleason.results.findings import ReviewReason
from gleason.results.provenance import ModelInfo, SlideInfo
from gleason.results.scan import Quality
from gleason.scoring.likelihood import recalibrated


@dataclass(frozen=True)
class ArrayPicture:
    """A whole tissue microarray, for checking its grid: a JPEG of `box`, and any warning about it."""

    box: Box
    jpeg: bytes
    warning: str


@dataclass(frozen=True)
class CloseUp:
    box: Box
    """In cells."""
    jpeg: bytes


@dataclass(frozen=True)
class SecondLook:
    """A focus that was run again in other poses, with the range of its strengths."""

    place: Box
    """In the examination's arrays."""
    weakest: float
    strongest: float


@dataclass(frozen=True, eq=False)
class Examination:
    """Its arrays cover `box` on the lattice of `MAP_MPP` µm cells."""

    image: str
    slide: SlideInfo
    model: ModelInfo
    box: Box
    examined: Array
    """Whether each cell is tissue that the network saw."""
    unexamined: Array
    """Tissue that it did not see: 0, or the code of a cause in `UNEXAMINED`."""
    probabilities: Array
    """(rows, columns, classes), from 0 to 255. They mean something only where tissue was examined."""
    overview: bytes = b""
    """A JPEG of `box`, with a whole number of pixels to a cell."""
    close_ups: list[CloseUp] = field(default_factory=list)
    """Of the places where cancer, and each of its patterns, is likeliest."""
    novelty: float = 0
    """How far the tissue lies outside the model's training data."""
    quality: Quality = field(default_factory=Quality)
    slide_groups: list[float] = field(default_factory=list)
    """The probabilities of benign and of Grade Groups 1 to 5 before calibration, from a model that judges slides."""
    second_looks: list[SecondLook] = field(default_factory=list)
    warnings: list[ReviewReason] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """These two hold under any settings: they are about a core's place in its array, or about a feature file."""
    cribriform: Array | None = None
    """From a model that calls them: whether cribriform glands are each cell's likeliest kind of cancer."""

    @property
    def all_tissue(self) -> Array:
        """Every cell that is not glass, examined or not."""
        return self.examined | (self.unexamined > 0)

    @property
    def calibrated_groups(self) -> list[float]:
        """`slide_groups`, as the model's certainty has them."""
        return recalibrated(self.slide_groups, self.model.certainty)
