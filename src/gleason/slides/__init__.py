"""Any image, read at a physical scale."""

from gleason.slides.cache import TileCache
from gleason.slides.finding import files_by_slide, find_slides, slide_files, slide_path
from gleason.slides.formats import open_source
from gleason.slides.kinds import IMAGE_SUFFIXES
from gleason.slides.opening import array_slide, check_mpp, open_slide, slide_facts
from gleason.slides.slide import Slide
from gleason.slides.source import Source

__all__ = [
    "IMAGE_SUFFIXES",
    "Slide",
    "Source",
    "TileCache",
    "array_slide",
    "check_mpp",
    "files_by_slide",
    "find_slides",
    "open_slide",
    "open_source",
    "slide_facts",
    "slide_files",
    "slide_path",
]
