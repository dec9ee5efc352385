"""The first look of a survey, at the overview: where the tissue is, and what hides any of it."""

import cv2
import numpy as np

from gleason.errors import NotGradableError
from gleason.geometry import CELL_MM2, MAP_MPP, Array, Box, Raster, morph, occupied_boxes, regions, without_specks
from gleason.results.scan import CHECK_SCALE, UNEXAMINED
from gleason.slides import Slide
from gleason.tissue.colours import pinkness
from gleason.tissue.detection import NOT_H_AND_E, Tissue, find_tissue, trim_halo
from gleason.tissue.glass import Glass, measure_glass
from gleason.tissue.hidden import continued_under, is_masked_background, white_tiles
from gleason.tissue.ink import tissue_under_ink
from gleason.tissue.legibility import with_nuclei
from gleason.tissue.stains import pieces_without_eosin
from gleason.tissue.survey import Survey, area_mm2

_BORDER_CELLS = 24
_MIN_BESIDE_PEN_MM2 = 0.004
_EOSIN_PINKNESS = 0.06
_FINEST_USUAL_MPP = 0.15
_REACH_CELLS = round(3000 / MAP_MPP)


def survey_slide(slide: Slide, threads: int = 1) -> Survey:
    """The tissue on a slide's overview, cropped to it. Raises NotGradableError if the slide is not H&E."""
    whole = slide.box(MAP_MPP)
    overview = slide.read(whole, MAP_MPP, threads)
    glass = measure_glass(overview)
    found = find_tissue(overview, threads, glass)
    survey = Survey(whole, overview, found.stained, np.zeros(found.stained.shape, np.uint8), glass=glass)
    if found.plain.any() and not survey.is_flat:  # a mask is not to pass for a pen on bare glass
        found.marks[found.plain] = True
        found.stained[:] = without_specks(found.stained & ~found.plain, _MIN_BESIDE_PEN_MM2 / CELL_MM2)
    trim_halo(found.stained, overview, threads)
    for box, cells in regions(found.faint):
        faded = _faded_tissue(slide, overview, Raster(cells, box, MAP_MPP), glass, threads)
        survey.unexamined[box.within()][faded] = UNEXAMINED["faded"].code
    unscanned = slide.unscanned(MAP_MPP)
    # Marks far from any tissue hide none, so the rest of the glass is passed over.
    for box in occupied_boxes(found.stained | found.discoloured, 2 * _REACH_CELLS):
        window = (box.grown(_REACH_CELLS) & whole).within()
        part = Tissue(*(cells[window] for cells in found))
        for cause, cells in _hidden_tissue(overview[window], part, unscanned[window], glass):
            survey.unexamined[window][cells] = UNEXAMINED[cause].code
            survey.tissue[window][cells] = False
    _require_h_and_e(survey)
    if damage := slide.damage(MAP_MPP):
        survey = survey.without(survey.cells_in(damage), "unreadable")
    if max(slide.scale) < _FINEST_USUAL_MPP and not survey.tissue.any():  # a wrong scale shrinks tissue to specks
        raise NotGradableError(f"no tissue was found at an unusual {max(slide.scale):.2g} µm/px: {CHECK_SCALE}")
    occupied = Box.around(survey.tissue | (survey.unexamined > 0))
    return survey.within(occupied.grown(_BORDER_CELLS) & whole) if occupied.area else survey


def _faded_tissue(slide: Slide, overview: Array, faint: Raster, glass: Glass, threads: int) -> Array:
    """The cells of a `faint` piece that are tissue."""
    # Noise can drown faded nuclei, and then only the hue is left to go by. Beside pure white, glass looks as pink.
    if glass.noise and pinkness(overview[faint.box.within()][faint.values], glass) > _EOSIN_PINKNESS:
        return faint.values
    return with_nuclei(slide, faint, glass, threads)


def _require_h_and_e(survey: Survey) -> None:
    if survey.unexamined_mm2.get("discoloured", 0) > 2 * area_mm2(survey.tissue):
        raise NotGradableError(NOT_H_AND_E)


def _hidden_tissue(overview: Array, found: Tissue, unscanned: Array, glass: Glass) -> list[tuple[str, Array]]:
    """Each cause for which tissue cannot be examined, with its cells. A later cause overrules an earlier one."""
    inked = np.zeros_like(found.stained)
    if found.marks.any() or found.discoloured.any():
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
