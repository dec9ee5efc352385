"""The rasters behind a result: enough to rescore it and redraw its report without the slide or the network."""

import io
from dataclasses import astuple, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from pydantic_core import core_schema

from gleason.geometry import Array, Box
from gleason.labels import BENIGN
from gleason.results.outlines import outline, region_outlines

LEFT_OUT = {"ink": 1, "blur": 2, "unreadable": 3}
CLOSE_UP_UM = 448


@dataclass(frozen=True, eq=False)
class Maps:
    """Arrays that cover `box` on the lattice of `MAP_MPP` µm cells."""

    box: Box
    classes: Array
    """Mask values: 0 where no tissue was examined."""
    probabilities: Array
    """(rows, columns, classes), from 0 to 255."""
    cores: Array
    foci: Array
    left_out: Array
    """0, or a value of `LEFT_OUT`."""
    overview: bytes
    """A JPEG of `box`, with a whole number of pixels to a cell."""
    close_ups: dict[int, bytes]
    """JPEGs, `CLOSE_UP_UM` wide, by the number of the focus at whose centre each was taken."""

    @cached_property
    def focus_outlines(self) -> dict[int, shapely.Geometry]:
        """By the number of the focus, in cells."""
        return {
            int(self.foci[cell]): shape
            for value in np.unique(self.classes[self.classes > BENIGN])
            for cell, shape in region_outlines(self.classes == value, self.box)
        }

    def left_out_outline(self, cause: str) -> shapely.Geometry:
        return outline(self.left_out == LEFT_OUT[cause], self.box)

    def to_bytes(self) -> bytes:
        # Most of a slide is glass, so only the examined cells' values are kept.
        examined = self.classes > 0
        arrays = {name: getattr(self, name)[examined] for name in ("classes", "probabilities", "cores", "foci")}
        arrays["left_out"] = self.left_out[self.left_out > 0]
        arrays |= {"examined": np.packbits(examined), "passed_over": np.packbits(self.left_out > 0)}
        pictures = {"overview": self.overview} | {f"focus_{n}": jpeg for n, jpeg in self.close_ups.items()}
        arrays |= {name: np.frombuffer(jpeg, np.uint8) for name, jpeg in pictures.items()}
        stream = io.BytesIO()
        np.savez(stream, box=astuple(self.box), **arrays)
        return stream.getvalue()

    @classmethod
    def load(cls, path: Path) -> "Maps":
        with np.load(path) as stored:
            box = Box(*stored["box"].tolist())

            def spread(name: str, where: str = "examined") -> Array:
                values = stored[name]
                dense = np.zeros((box.area, *values.shape[1:]), values.dtype)
                dense[np.unpackbits(stored[where], count=box.area).view(bool)] = values
                return dense.reshape(box.height, box.width, *values.shape[1:])

            return cls(
                box,
                spread("classes"),
                spread("probabilities"),
                spread("cores"),
                spread("foci"),
                spread("left_out", "passed_over"),
                stored["overview"].tobytes(),
                {int(name[6:]): stored[name].tobytes() for name in stored if name.startswith("focus_")},
            )

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        return core_schema.is_instance_schema(cls)


@dataclass(frozen=True)
class ArrayPicture:
    """A whole tissue microarray, for checking its grid: a JPEG of `box`, and any warning about it."""

    box: Box
    jpeg: bytes
    warning: str
