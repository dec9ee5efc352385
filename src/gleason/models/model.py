"""What the two kinds of model have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from gleason.errors import SlideError
from gleason.features.tiles import TileFeatures
from gleason.inference.graphs import Device, Network
from gleason.inference.tiling import Tiling
from gleason.labels import ClassSet
from gleason.results import Examination, ModelInfo
from gleason.slides import Slide
from gleason.threads import OnProgress
from gleason.tissue import Survey


@dataclass(frozen=True, kw_only=True)
class Model(Network, ABC):
    """A network that is ready to grade with."""

    info: ModelInfo
    """The part of its card that every result keeps."""
    tiling: Tiling
    graph_checksum: str = ""
    """Of all that decides an examination: not of thresholds or certainty."""
    device: Device = "cpu"
    folder: Path | None = None
    """Of its bundle."""

    @property
    def classes(self) -> ClassSet:
        return self.info.classes

    @property
    def network(self) -> Network:
        """The part of it that reads a slide's pixels."""
        return self

    def changed(self, **info: Any) -> Self:
        """The same network, with other values in its `info`, such as thresholds."""
        return replace(self, info=self.info.model_copy(update=info))

    @abstractmethod
    def examine(
        self, slide: Slide, threads: int = 1, on_progress: OnProgress | None = None, survey: Survey | None = None
    ) -> Examination:
        """Its probabilities for all the tissue that can be examined, and the cause for all that cannot.

        Give a finished `survey` to examine only its tissue, such as one core of a microarray.
        Raises NotGradableError if the image is not H&E at a usable scale, and SlideError if it cannot be read.
        """

    def examine_features(self, image: str, tiles: TileFeatures) -> Examination:
        """As `examine`, from a slide's features alone. Raises SlideError if they are not those that it takes."""
        raise SlideError(
            f"the model {self.info.name} reads pixels, not features; grade the slide itself, "
            "or give --model a bundle that was trained on such features"
        )
