"""What is recorded of an encoder: which network it is, and how tiles are cut for it."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue

from gleason.files import checksum
from gleason.inference.tiling import Tiling
from gleason.records import Record

Pooling = Literal["own", "class", "mean", "class+mean"]

# Of red, green and blue, in pixels that run from 0 to 1. Values that were meant for 0 to 255 would spoil every answer.
_Mean = Annotated[float, Field(ge=0, le=1)]
_Deviation = Annotated[float, Field(gt=0, le=1)]
Means = tuple[_Mean, _Mean, _Mean]
Deviations = tuple[_Deviation, _Deviation, _Deviation]


class EncoderSettings(Record):
    """How tiles are cut for a pretrained encoder, and how its output becomes one vector. None is the model's own."""

    mpp: float = Field(1.0, ge=0.05, le=40)
    tile: int | None = Field(None, ge=16, le=4096)
    """Side of a tile, in pixels of `mpp`."""
    input_size: int | None = Field(None, ge=16, le=4096)
    """What a tile is resized to or, with `crop`, cut down to."""
    crop: bool = False
    mean: Means | None = None
    std: Deviations | None = None
    pooling: Pooling = "own"
    precision: Literal["int8", "full"] = "int8"
    """On a CPU. An encoder whose features change too much in int8 runs in full precision whatever this says."""
    arguments: dict[str, JsonValue] = {}
    """For timm's constructor, or changes to a transformers configuration."""


class EncoderCard(Record):
    """Which frozen network turns tiles into features."""

    name: str
    """A hub name or a folder's own name, never a path. Empty if another tool's files do not say."""
    source: Literal["pretrained", "bundle", "features"]
    """A timm or transformers model, another bundle's network, or one known only by another tool's feature files."""
    checksum: str = ""
    """Of its weights and their configuration."""
    settings: EncoderSettings = EncoderSettings()
    tiling: Tiling
    """A vector of features describes one stride."""
    width: int = Field(ge=1)
    terms: str = "Not stated"

    @property
    def tile_um(self) -> float:
        return self.tiling.stride * self.tiling.mpp

    @property
    def identity(self) -> str:
        """Two encoders of the same identity give the same features, but for rounding."""
        return checksum(self.model_dump_json(exclude={"name": True, "terms": True, "settings": {"precision"}}))

    def __hash__(self) -> int:
        return hash(self.identity)
