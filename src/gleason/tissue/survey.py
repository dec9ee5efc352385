"""What a survey finds: the tissue to examine, and the tissue that cannot be examined."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gleason.geometry import MAP_MPP, Array, Box, Raster, cells_to_mm2
from gleason.results import Examination, ModelInfo, SlideInfo
from gleason.results.scan import UNEXAMINED, Quality, area_by_cause
from gleason.tissue.glass import Glass


@dataclass(frozen=True)
class Survey:
    """Arrays that cover `box` on the lattice of `MAP_MPP` µm cells."""

    box: Box
    overview: Array
    tissue: Array
    """What the network is to examine."""
    unexamined: Array
    """Tissue that it cannot: 0, or the code of a cause in `UNEXAMINED`."""
    quality: Quality = field(default_factory=Quality)
    glass: Glass = field(default_factory=Glass)

    def within(self, box: Box, keep: Array | np.bool = np.True_) -> "Survey":
        """The part in `box`, with only those cells of it that `keep` marks."""
        window = box.within(self.box)
        tissue, unexamined = self.tissue[window] & keep, self.unexamined[window] * keep
        return Survey(box, self.overview[window], tissue, unexamined, glass=self.glass)

    def without(self, cells: Array, cause: str) -> "Survey":
        unexamined = np.where(cells, np.uint8(UNEXAMINED[cause].code), self.unexamined)
        return replace(self, tissue=self.tissue & ~cells, unexamined=unexamined)

    @property
    def tissue_raster(self) -> Raster:
        return Raster(self.tissue, self.box, MAP_MPP)

    @property
    def unexamined_mm2(self) -> dict[str, float]:
        return area_by_cause(self.unexamined)

    @property
    def is_flat(self) -> bool:
        """Whether the tissue is in fact painted in plain colours, as a mask is."""
        rows = slice(None, None, 1 + len(self.tissue) // 500)
        green, tissue = self.overview[rows, :, 1], self.tissue[rows, 1:]
        return bool(np.count_nonzero((green[:, 1:] == green[:, :-1]) & tissue) > 0.8 * np.count_nonzero(tissue))

    def examination(
        self, image: str, slide: SlideInfo, model: ModelInfo, probabilities: Array, **findings: Any
    ) -> Examination:
        """Of this tissue, once a model has given its `probabilities`."""
        return Examination(
            image, slide, model, self.box, self.tissue, self.unexamined, probabilities, quality=self.quality, **findings
        )

    def cells_in(self, boxes: list[Box]) -> Array:
        cells = np.zeros_like(self.tissue)
        for box in boxes:
            cells[(box & self.box).within(self.box)] = True
        return cells


def area_mm2(cells: Array) -> float:
    return cells_to_mm2(np.count_nonzero(cells))
