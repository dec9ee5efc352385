"""Looking a slide over before the network does: where the tissue is, and what must be left out."""

from gleason.tissue.detection import find_tissue
from gleason.tissue.inspection import inspect_tissue
from gleason.tissue.overview import survey_slide
from gleason.tissue.survey import Survey

__all__ = ["Survey", "find_tissue", "inspect_tissue", "survey_slide"]
