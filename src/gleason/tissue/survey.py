"""Surveying a slide: the tissue to examine, and the tissue that cannot be examined.

`survey_slide` looks at the overview. `inspect_tissue` then looks closer at the tissue that it found.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import cv2
import numpy as np

from gleason.errors import NotGradableError
from gleason.geometry import (
    CELL_MM2,
    MAP_MPP,
    Array,
    Box,
    Raster,
    cells_to_mm2,
    morph,
    occupied_boxes,
    regions,
    without_specks,
)
from gleason.results import Examination, ModelInfo, SlideInfo
from gleason.results.scan import CHECK_SCALE, UNEXAMINED, Area, Quality, area_by_cause
from gleason.slides import Slide
from gleason.tissue.colours import pieces_without_eosin
from gleason.tissue.detection import MIN_FRAGMENT_MM2, NOT_H_AND_E, Tissue, find_tissue, trim_halo
from gleason.tissue.faults import faded_tissue, find_faults, find_folds
from gleason.tissue.glass import Glass, measure_glass
from gleason.tissue.hidden import continued_under, is_masked_background, tissue_under_ink, white_tiles
from gleason.tissue.quality import measure_quality
from gleason.tissue.scanner import coverslip_edges, remove_stripes

_BORDER_CELLS = 24
_FINEST_USUAL_MPP = 0.15
_REACH_CELLS = round(3000 / MAP_MPP)
_MAX_PLACES = 20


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
    def all_tissue(self) -> Array:
        """Whether or not it can be examined."""
        return self.tissue | (self.unexamined > 0)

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
        if model.calls_cribriform:
            probabilities, cribriform = probabilities[..., :-1].copy(), probabilities[..., -1]
            findings["cribriform"] = cribriform > probabilities[..., 1:].max(axis=2)
            probabilities[..., 2] += np.minimum(cribriform, 255 - probabilities[..., 2])  # they are pattern 4
        return Examination(
            image, slide, model, self.box, self.tissue, self.unexamined, probabilities, quality=self.quality, **findings
        )

    def cells_in(self, boxes: list[Box]) -> Array:
        cells = np.zeros_like(self.tissue)
        for box in boxes:
            cells[(box & self.box).within(self.box)] = True
        return cells


def survey_slide(slide: Slide, threads: int = 1) -> Survey:
    """The tissue on a slide's overview, cropped to it. Raises NotGradableError if the slide is not H&E."""
    whole = slide.box(MAP_MPP)
    overview = slide.read(whole, MAP_MPP, threads)
    remove_stripes(overview)
    glass = measure_glass(overview)
    found = find_tissue(overview, threads, glass)
    if (edges := coverslip_edges(overview, found.stained | found.discoloured | found.faint | found.marks, glass)).any():
        found = Tissue(*(cells & ~edges for cells in found))
    survey = Survey(whole, overview, found.stained, np.zeros(found.stained.shape, np.uint8), glass=glass)
    if found.plain.any() and not survey.is_flat:  # a mask is not to pass for a pen on bare glass
        found.marks[found.plain] = True
        found.stained[:] = without_specks(found.stained & ~found.plain, MIN_FRAGMENT_MM2 / CELL_MM2)
    trim_halo(found.stained, overview)
    for box, cells in regions(found.faint):
        faded = faded_tissue(slide, overview[box.within()], Raster(cells, box, MAP_MPP), glass, threads)
        survey.unexamined[box.within()][faded & ~survey.tissue[box.within()]] = UNEXAMINED["faded"].code
    unscanned = slide.unscanned(MAP_MPP)
    # Marks far from any tissue hide none, so the rest of the glass is passed over.
    for box in occupied_boxes(found.stained | found.discoloured, 2 * _REACH_CELLS):
        window = (box.grown(_REACH_CELLS) & whole).within()
        part = Tissue(*(cells[window] for cells in found))
        for cause, cells in _hidden_tissue(overview[window], part, unscanned[window], glass):
            survey.unexamined[window][cells] = UNEXAMINED[cause].code
            survey.tissue[window][cells] = False
    if survey.unexamined_mm2.get("discoloured", 0) > 2 * cells_to_mm2(np.count_nonzero(survey.tissue)):
        raise NotGradableError(NOT_H_AND_E)
    if damage := slide.damage(MAP_MPP):
        survey = survey.without(survey.cells_in(damage), "unreadable")
    if max(slide.scale) < _FINEST_USUAL_MPP and not survey.tissue.any():  # a wrong scale shrinks tissue to specks
        raise NotGradableError(f"no tissue was found at an unusual {max(slide.scale):.2g} µm/px: {CHECK_SCALE}")
    occupied = Box.around(survey.all_tissue)
    return survey.within(occupied.grown(_BORDER_CELLS) & whole) if occupied.area else survey


def _hidden_tissue(overview: Array, found: Tissue, unscanned: Array, glass: Glass) -> list[tuple[str, Array]]:
    """Each cause for which tissue cannot be examined, with its cells. A later cause overrules an earlier one."""
    inked = tissue_under_ink(overview, found.stained, found.discoloured, found.marks)
    visible = found.stained | found.discoloured
    otherwise_stained = pieces_without_eosin(overview, visible & ~inked, glass)
    hidden = [("discoloured", found.discoloured | otherwise_stained), ("ink", inked)]
    if unscanned.any():  # a reduced level can show tissue whose tile is missing at full resolution
        hidden.append(("unscanned", morph(unscanned & visible, cv2.MORPH_OPEN, 1)))
    blank = unscanned | found.black | white_tiles(overview, glass)
    if blank.any() and not is_masked_background(blank, visible):
        hidden.append(("unscanned", continued_under(blank, visible)))
    return [(cause, cells) for cause, cells in hidden if cells.any()]


def inspect_tissue(slide: Slide, survey: Survey, threads: int) -> Survey:
    """`survey` less its blurred and faded tissue, with the quality of the rest. Raises NotGradableError for a mask."""
    if not survey.tissue.any():
        return survey
    if survey.is_flat:
        raise NotGradableError("the image is made of flat colours: it looks like a mask, not tissue")
    faults = find_faults(slide, survey.tissue_raster, survey.glass, threads)
    survey = survey.without(faults.blurred, "blur").without(faults.faded, "faded")
    quality = measure_quality(slide, survey.tissue_raster, survey.glass, threads)
    folded = find_folds(survey.overview, survey.tissue, survey.glass)
    doubtful = {"soft": faults.soft, "pale": faults.pale, "folded": folded}
    areas = {name: _area_of(cells & survey.tissue, survey.box) for name, cells in doubtful.items()}
    return replace(survey, quality=quality.model_copy(update=areas))


def _area_of(cells: Array, box: Box) -> Area:
    """`cells` cover `box`."""
    places = [place.moved(box.x, box.y) for place, _ in regions(cells)[:_MAX_PLACES]]
    return Area(mm2=cells_to_mm2(np.count_nonzero(cells)), places=places)
