"""Any image, read at a physical scale."""

from gleason.slides.formats import IMAGE_SUFFIXES, open_source
from gleason.slides.slide import Slide, TileCache, check_mpp, open_slide, slide_facts
from gleason.slides.source import Source
from gleason.slides.tissue import Tissue, find_tissue

__all__ = [
    "IMAGE_SUFFIXES",
    "Slide",
    "Source",
    "TileCache",
    "Tissue",
    "check_mpp",
    "find_tissue",
    "open_slide",
    "open_source",
    "slide_facts",
]
