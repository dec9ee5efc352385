"""The model card: everything that grading needs to know about a network, and where it came from."""

from typing import Literal, Self

from pydantic import Field, JsonValue, model_validator

from gleason.features.card import EncoderCard
from gleason.inference.tiling import Tiling
from gleason.labels import CLASS_SETS, ClassSet, ClassSetName
from gleason.records import Record
from gleason.results.provenance import Task
from gleason.thresholds import Certainty, Thresholds

BUNDLE_FORMAT = 3
"""Format 2 adds heads on an encoder, and names no patients. Format 3 has other thresholds for patterns."""


class TrainingData(Record):
    """What the network was trained on or had its thresholds fitted on."""

    images_by_site: dict[str, int]
    patients: list[str] = []
    """Hashed ids, in format 1 only. Such hashes can be guessed, so they now stay in the run folder."""
    images: list[str]
    """Hashes of their content."""
    credit: str = ""


class Card(Record):
    format_version: int = BUNDLE_FORMAT
    name: str
    product_version: str
    task: Task
    architecture: dict[str, JsonValue]
    class_set: ClassSetName
    classes: list[str]
    calls_cribriform: bool = False
    tiling: Tiling
    encoder: EncoderCard | None = None
    """If there is one, the bundle's graph is a head, which takes this encoder's features instead of pixels."""
    colour: Literal["rgbx8"] = "rgbx8"
    """8-bit RGB as scanned, with a fourth channel that is ignored. The graph normalises it."""
    thresholds: Thresholds
    certainty: Certainty = Certainty()
    novelty_limit: float | None
    """Tissue whose median novelty is higher asks for review. None if too few images were there to set it."""
    is_unproven: bool = False
    """Whether too few patients were held out to show that it is better than chance. Its results then ask for review."""
    temperature: float = Field(gt=0)
    """The graph divides its logits by this."""
    training_data: TrainingData
    metrics: dict[str, JsonValue]
    licence: str
    checksums: dict[str, str]

    @property
    def labels(self) -> ClassSet:
        return CLASS_SETS[self.class_set]

    @model_validator(mode="after")
    def _classes_match(self) -> Self:
        if self.classes != self.labels.names:
            raise ValueError(f"the classes of {self.class_set!r} are {', '.join(self.labels.names)}")
        return self
