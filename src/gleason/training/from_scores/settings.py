"""The recipe's choices for a head that learns from scores."""

from pydantic import Field

from gleason.records import Record


class Head(Record):
    hidden: int = Field(128, ge=4)
    """Width of the layer that the head adds to each tile's features."""
    dropout: float = Field(0.25, ge=0, lt=1)
    benign_mixing: float = Field(0.5, ge=0, le=1)
    """The share of training slides that are joined with benign ones, so that a small cancer counts as a large one."""
    max_tiles: int = Field(20_000, ge=16)
    """A slide, part or case with more tiles is trained on a random sample of them."""
    context: float = Field(0.5, ge=0, lt=1)
    """The share of a tile's answer that comes from the tiles round it."""
