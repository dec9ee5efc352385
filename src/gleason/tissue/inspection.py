"""The second, closer look of a survey: whether the tissue that was found can be made out."""

from dataclasses import replace

from gleason.errors import NotGradableError
from gleason.geometry import Array, Box, regions
from gleason.results.scan import Area
from gleason.slides import Slide
from gleason.tissue.legibility import find_faults, find_folds
from gleason.tissue.quality import measure_quality
from gleason.tissue.survey import Survey, area_mm2

_MAX_PLACES = 20


def inspect_tissue(slide: Slide, survey: Survey, threads: int) -> Survey:
    """`survey` less its blurred and faded tissue, with the quality of the rest. Raises NotGradableError for a mask."""
    if not survey.tissue.any():
        return survey
    if survey.is_flat:
        raise NotGradableError("the image is made of flat colours: it looks like a mask, not tissue")
    faults = find_faults(slide, survey.tissue_raster, survey.glass, threads)
    for cells, cause in ((faults.blurred, "blur"), (faults.faded, "faded")):
        if cells.any():
            survey = survey.without(cells, cause)
    quality = measure_quality(slide, survey.tissue_raster, threads)
    doubtful = {"soft": faults.soft, "pale": faults.pale, "folded": find_folds(survey)}
    areas = {name: _area_of(cells & survey.tissue, survey.box) for name, cells in doubtful.items()}
    return replace(survey, quality=quality.model_copy(update=areas))


def _area_of(cells: Array, box: Box) -> Area:
    """`cells` cover `box`."""
    places = [place.moved(box.x, box.y) for place, _ in regions(cells)[:_MAX_PLACES]]
    return Area(mm2=area_mm2(cells), places=places)
