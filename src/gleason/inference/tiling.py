"""How a slide is cut up for a network."""

from typing import Self

from pydantic import ConfigDict, Field, model_validator

from gleason.records import Record


class Tiling(Record):
    """How a slide is fed to a network. Lengths are in input pixels.

    The network sees a core with a margin all round, and answers for the core alone.
    """

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    mpp: float = Field(ge=0.05, le=40)
    tile: int = Field(ge=16, le=4096)
    """Side of a square input of the largest size, margins included. A core may be longer, of the same area."""
    margin: int = Field(ge=0)
    stride: int = Field(ge=1)
    """Side of one output cell."""
    square: int = Field(ge=8, alias="grain")  # as cards store it, and as their checksums cover it
    """A core's position and size are multiples of this. Where it equals `core`, every input is one tile."""

    @classmethod
    def fixed(cls, mpp: float, tile: int) -> Self:
        """Square tiles side by side, with one answer each."""
        return cls(mpp=mpp, tile=tile, margin=0, stride=tile, square=tile)

    @property
    def core(self) -> int:
        return self.tile - 2 * self.margin

    @property
    def is_fixed(self) -> bool:
        return self.square == self.core

    @model_validator(mode="after")
    def _divides_evenly(self) -> Self:
        if self.core <= 0 or self.core % self.square or self.square % self.stride:
            raise ValueError("the stride must divide the square, and the square the tile less its margins")
        return self
