"""Looking a slide over before the network does: where the tissue is, and what must be left out."""

from gleason.tissue.detection import find_tissue
from gleason.tissue.survey import Survey, inspect_tissue, survey_slide

__all__ = ["Survey", "find_tissue", "inspect_tissue", "survey_slide"]
