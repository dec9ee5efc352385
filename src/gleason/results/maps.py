"""The rasters behind a result: its examination, and what was made of that. Stored as `maps.npz`."""

import io
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import shapely

from gleason.geometry import Array, Box, values_at
from gleason.labels import BENIGN, SUBTYPES, TissueClass
from gleason.records import Record
from gleason.results.examination import CloseUp, Examination, SecondLook
from gleason.results.findings import ReviewReason
from gleason.results.outlines import outline, region_outlines
from gleason.results.provenance import ModelInfo, SlideInfo
from gleason.results.scan import UNEXAMINED, Quality


class _PlainFields(Record):
    """Those of an examination that are stored as JSON."""

    novelty: float = 0
    quality: Quality = Quality()
    slide_groups: list[float] = []
    second_looks: list[SecondLook] = []
    warnings: list[ReviewReason] = []
    notes: list[str] = []


@dataclass(frozen=True, eq=False)
class Maps:
    """Arrays that cover `box` on the lattice of `MAP_MPP` µm cells."""

    examination: Examination
    classes: Array
    """Mask values: 0 where no tissue was examined."""
    cores: Array
    """The number of each cell's needle core, examined or not. 0 for glass and loose fragments."""
    foci: Array
    scored: Array
    """`classes`, but a pattern that has too little evidence to count is one that does. The score follows this."""
    subtypes: Array | None = None
    """A value of `SUBTYPES`, or 0. None if neither the model nor a reviewer marks any."""

    @property
    def box(self) -> Box:
        return self.examination.box

    @property
    def probabilities(self) -> Array:
        return self.examination.probabilities

    @property
    def unexamined(self) -> Array:
        return self.examination.unexamined

    @property
    def overview(self) -> bytes:
        return self.examination.overview

    @cached_property
    def focus_outlines(self) -> dict[int, shapely.Geometry]:
        """By the number of the focus, in cells."""
        return {
            int(self.foci[cell]): shape
            for value in np.unique(self.classes[self.classes > BENIGN])
            for cell, shape in region_outlines(self.classes == value, self.box)
        }

    @cached_property
    def subtype_outlines(self) -> list[tuple[TissueClass, shapely.Geometry]]:
        """Each connected region of a subtype, in cells."""
        if self.subtypes is None:
            return []
        kinds = SUBTYPES.values()
        return [(kind, shape) for kind in kinds for _, shape in region_outlines(self.subtypes == kind.value, self.box)]

    def with_subtypes(self, values: Array) -> Array:
        """Mask values on this lattice, with the subtypes laid over them."""
        return values if self.subtypes is None else np.where(self.subtypes > 0, self.subtypes, values)

    def unexamined_outline(self, cause: str) -> shapely.Geometry:
        return outline(self.unexamined == UNEXAMINED[cause].code, self.box)

    def focus_in(self, close_up: CloseUp) -> int:
        """The number of the focus that fills most of a close-up's middle, or 0 if there is none."""
        middle = close_up.box.grown(-close_up.box.width // 4) & self.box
        numbers = self.foci[middle.within(self.box)]
        return int(np.bincount(numbers[numbers > 0], minlength=1).argmax())

    def to_bytes(self) -> bytes:
        # Most of a slide is glass, so only the values of its tissue are kept.
        examination = self.examination
        examined, passed_over = examination.examined, self.unexamined > 0
        arrays: dict[str, Any] = {
            "box": astuple(self.box),
            "examined": np.packbits(examined),
            "classes": self.classes[examined],
            "scored": self.scored[examined],
            "probabilities": values_at(self.probabilities, examined),
            "cores": self.cores[examined],
            "foci": self.foci[examined],
            "passed_over": np.packbits(passed_over),
            "left_out": self.unexamined[passed_over],
            "left_out_cores": self.cores[passed_over],
            "readings": _PlainFields.model_validate(examination, from_attributes=True).model_dump_json(),
            "overview": np.frombuffer(self.overview, np.uint8),
            "close_up_boxes": [astuple(close_up.box) for close_up in examination.close_ups],
        }
        if examination.cribriform is not None and self.subtypes is not None:
            arrays |= {"cribriform": examination.cribriform[examined], "subtypes": self.subtypes[examined]}
        for index, close_up in enumerate(examination.close_ups):
            arrays[f"close_up_{index}"] = np.frombuffer(close_up.jpeg, np.uint8)
        stream = io.BytesIO()
        np.savez(stream, **arrays)
        return stream.getvalue()

    @classmethod
    def from_arrays(cls, stored: Mapping[str, Array], image: str, slide: SlideInfo, model: ModelInfo) -> "Maps":
        """From the arrays that `to_bytes` stores."""
        box = Box(*stored["box"].tolist())
        examined, passed_over = (
            np.unpackbits(stored[name], count=box.area).view(bool).reshape(box.height, box.width)
            for name in ("examined", "passed_over")
        )

        def spread(name: str, cells: Array = examined) -> Array:
            values = stored[name]
            dense = np.zeros((*cells.shape, *values.shape[1:]), values.dtype)
            dense[cells] = values
            return dense

        close_ups = [
            CloseUp(Box(*place), stored[f"close_up_{index}"].tobytes())
            for index, place in enumerate(stored["close_up_boxes"].tolist())
        ]
        cribriform, subtypes = (spread(name) if name in stored else None for name in ("cribriform", "subtypes"))
        examination = Examination(
            image,
            slide,
            model,
            box,
            examined,
            spread("left_out", passed_over),
            spread("probabilities"),
            stored["overview"].tobytes(),
            close_ups,
            cribriform=cribriform,
            **dict(_PlainFields.model_validate_json(stored["readings"].item())),
        )
        cores = spread("cores")
        cores[passed_over] = stored["left_out_cores"]
        return cls(examination, spread("classes"), cores, spread("foci"), spread("scored"), subtypes)
